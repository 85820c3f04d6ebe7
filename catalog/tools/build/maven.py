from typing import Annotated
from urllib.parse import urlsplit

from catalog.context import Context, Finished
from catalog.flags import flags
from catalog.reports import builds
from catalog.reports.report import answer
from catalog.rules import Doc, Grammar, Keys, Name, PassThrough
from catalog.spec import Args, Command
from catalog.tools.build import build
from catalog.tools.ecosystem import MoreOptions
from protocol.grants import Grants, Network
from protocol.levels import Access
from protocol.outcome import Outcome

CENTRAL = Grants(
    network=Network.LISTED,
    hosts=("repo.maven.apache.org:443", "repo1.maven.org:443"),
    caches=("~/.m2/repository",),
    settings=("~/.m2/settings.xml", "~/.m2/toolchains.xml", "/etc/maven/settings.xml", "$MAVEN_HOME/conf/settings.xml"),
)


class MavenArgs(Args, frozen=True):
    goals: Annotated[tuple[str, ...], Name, Doc("Phases or goals, such as `test` or `dependency:tree`.")]
    properties: Annotated[dict[str, str] | None, Keys(Name), PassThrough, Doc("As with -D, such as `test`.")] = None
    profiles: Annotated[tuple[str, ...], Name, Doc("Profiles to turn on.")] = ()
    projects: Annotated[
        tuple[str, ...], Grammar("a module's folder or `:artifactId`", r"[\w:][\w.:/-]*"), Doc("Only these modules.")
    ] = ()
    offline: Annotated[bool, Doc("Use only what is cached.")] = False
    args: MoreOptions = ()


def _summarise(args: MavenArgs, finished: Finished, ctx: Context) -> Outcome:
    # A plugin's own goal, such as `dependency:tree`, is run for what it prints.
    return answer(builds.parse_maven, finished, ctx, with_log=any(":" in goal for goal in args.goals))


@build.command(access=Access.RUN, programs=("mvn",), install="Install Maven.", grants=CENTRAL, summarise=_summarise)
def maven(args: MavenArgs, ctx: Context) -> Command:
    """Run Maven. Answers with the counts, then each compile error and failed test with its file and line."""
    properties = [f"-D{name}={value}" for name, value in (args.properties or {}).items()]
    which = flags(activate_profiles=",".join(args.profiles), projects=",".join(args.projects), offline=args.offline)
    argv = ["--batch-mode", "--no-transfer-progress", *which, *properties, *args.args, *args.goals]
    return Command(argv, env={"MAVEN_OPTS": " ".join([ctx.env.get("MAVEN_OPTS", ""), *_java_options(ctx)])})


def _java_options(ctx: Context) -> list[str]:
    """Java reads neither HOME nor the proxy variables."""
    home = ctx.env.get("HOME", "")
    options = [f"-Duser.home={home}"] if home and not any(map(str.isspace, home)) else []
    if proxy := ctx.env.get("https_proxy"):
        address = urlsplit(proxy)
        for scheme in ("http", "https"):
            options += [f"-D{scheme}.proxyHost={address.hostname}", f"-D{scheme}.proxyPort={address.port}"]
        options.append("-Daether.connector.http.useSystemProperties=true")  # from Maven 3.9 on
    return options
