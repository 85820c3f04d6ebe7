"""npm's installs. One that a registry turns away is done again in two steps, only the first holding credentials."""

import contextlib
import re
from typing import Annotated

from catalog.context import Context
from catalog.flags import flags
from catalog.host import Host
from catalog.reports.endings import ending
from catalog.rules import Doc
from catalog.spec import Args
from catalog.tools.ecosystem import INSTALLS, MoreOptions, summarise_install
from catalog.tools.node import NPM_SETTINGS, REGISTRY, node
from catalog.tools.node.arguments import Dev, Member, PackageName, Packages
from catalog.tools.node.projects import require_manager
from catalog.versions import require_version
from protocol.grants import Grants
from protocol.levels import Access
from protocol.outcome import Outcome, Status

# Registries answer 404 for a private package too, so as not to tell that it exists.
_TURNED_AWAY = re.compile(rb"^npm (?:error|ERR!) code E40[134]$", re.MULTILINE)
_GIT_DEPENDENCIES = (
    "One exception: npm before 11 runs a git dependency's `prepare` script even with scripts off. "
    "If the project has such a dependency, tell the user to upgrade npm."
)
_ROOT_SCRIPTS = ("prepublish", "preprepare", "prepare", "postprepare")

IgnoreScripts = Annotated[bool, Doc("Run no install scripts.")]
OmitDev = Annotated[bool, Doc("Leave out development dependencies.")]


class NpmInstallArgs(Args, frozen=True):
    packages: Packages = ()
    dev: Dev = False
    exact: Annotated[bool, Doc("Save the exact version, not a range.")] = False
    workspace: Member = None
    omit_dev: OmitDev = False
    ignore_scripts: IgnoreScripts = False
    legacy_peer_deps: Annotated[bool, Doc("Ignore conflicts between peer dependencies.")] = False


@node.daemon(**INSTALLS, steps_are_commands=True, everyday=True)
async def npm_install(args: NpmInstallArgs, host: Host) -> Outcome:
    """Install the project's dependencies with npm, or add packages to them."""
    saving = flags(save_dev=args.dev, save_exact=args.exact, workspace=args.workspace)
    options = flags(omit="dev" if args.omit_dev else None, legacy_peer_deps=args.legacy_peer_deps)
    return await _install(host, Install(("install", *saving, *options), args.packages, args.ignore_scripts))


class NpmCiArgs(Args, frozen=True):
    omit_dev: OmitDev = False
    ignore_scripts: IgnoreScripts = False


@node.daemon(**INSTALLS, steps_are_commands=True)
async def npm_ci(args: NpmCiArgs, host: Host) -> Outcome:
    """Replace node_modules with exactly what package-lock.json lists."""
    return await _install(host, Install(("ci", *flags(omit="dev" if args.omit_dev else None)), (), args.ignore_scripts))


class NpmUninstallArgs(Args, frozen=True):
    packages: Annotated[tuple[str, ...], PackageName, Doc("Their names.")]
    workspace: Member = None


@node.daemon(**INSTALLS, steps_are_commands=True)
async def npm_uninstall(args: NpmUninstallArgs, host: Host) -> Outcome:
    """Remove packages from package.json and node_modules."""
    return await _install(host, Install(("uninstall", *flags(workspace=args.workspace)), args.packages, False))


class Install(Args, frozen=True):
    command: MoreOptions
    packages: Packages
    ignore_scripts: bool


async def _install(host: Host, install: Install) -> Outcome:
    public = await host.step(npm_install_step, install)
    if not public.data:
        return public
    fetched = await host.step(npm_fetch_private, install)
    if not fetched.data and fetched.status is not Status.DENIED:
        return public
    if fetched.status is not Status.OK:
        return fetched
    if not install.ignore_scripts:
        built = await host.step(npm_build_step, install)
        if built.status is not Status.OK:
            return built
        fetched.text = (fetched.text or "") + (built.text or "")
    said = "Fetched with your registry credentials and scripts off. No script saw the credentials."
    fetched.notes = (said, *fetched.notes)
    return fetched


@node.procedure(access=Access.RUN, internal=True)
def npm_install_step(args: Install, ctx: Context) -> Outcome:
    """Hands back data if a registry turned it away."""
    require_manager("npm", ctx)
    finished = ctx.run([*args.command, *flags(ignore_scripts=args.ignore_scripts), "--", *args.packages])
    outcome = summarise_install(args, finished, ctx)
    if finished.exit_code and _TURNED_AWAY.search(finished.output):
        outcome.data = b"turned away"
    return outcome


@node.procedure(access=Access.WRITE, internal=True, slow=True, grants=REGISTRY | Grants(secret_paths=NPM_SETTINGS))
def npm_fetch_private(args: Install, ctx: Context) -> Outcome:
    """Hands back data if the user has credentials to try."""
    if not _has_credentials(ctx):
        return Outcome("")
    version = require_version(ctx, "npm")
    # The command line outranks a project's .npmrc, which could name a program to run or a place to keep a request.
    # Some versions run a linked folder's `prepare` despite --ignore-scripts, so the shell is taken away too.
    sealed = flags(
        ignore_scripts=True,
        script_shell="/bin/true",
        git="/bin/false",
        cache="/tmp/npm-cache",
        logs_dir="/tmp/npm-logs",
        no_audit=True,
    )
    # To copy a folder, npm before 11 packs it, and that runs its `prepare` whatever these options say.
    finished = ctx.run([*args.command, *sealed, "--install-links=false", "--", *args.packages])
    outcome = finished.outcome(finished.text if finished.exit_code else ending(finished.text))
    outcome.data = b"tried"
    if version < (11,):
        outcome.notes += (_GIT_DEPENDENCIES,)
    return outcome


@node.procedure(access=Access.RUN, internal=True)
def npm_build_step(args: Install, ctx: Context) -> Outcome:
    """The scripts that the install would have run."""
    finished = ctx.run(["rebuild"])
    told = finished.text
    for script in () if args.packages else _ROOT_SCRIPTS:
        if not finished.exit_code:
            # --ignore-scripts leaves out only `pre` and `post` here, which are in the list by themselves.
            finished = ctx.run(["run", "--if-present", "--ignore-scripts", script])
            told += finished.text
    return finished.outcome(told if finished.exit_code else ending(told))


def _has_credentials(ctx: Context) -> bool:
    named = ctx.env.get("NPM_CONFIG_USERCONFIG") or ctx.env.get("npm_config_userconfig")
    for path in (named or f"{ctx.env.get('HOME')}/.npmrc", *(path for path in NPM_SETTINGS if path[0] == "/")):
        with contextlib.suppress(OSError), open(path, errors="replace") as file:
            if re.search(r"_auth|_password|://[^/\s]*@", file.read()):
                return True
    return False
