import contextlib
import fnmatch
import os
from typing import Annotated

from catalog.context import Context
from catalog.flags import flags
from catalog.reports import junit
from catalog.reports import maven as maven_report
from catalog.reports.endings import brief_if_ok
from catalog.reports.report import answer_with, matched_nothing, parsable, ran_no_test
from catalog.reports.running import read_report, run
from catalog.rules import Doc, Grammar, Keys, Name, PassThrough
from catalog.spec import Args, Command
from catalog.tools.build import build
from catalog.tools.ecosystem import MoreOptions
from protocol.levels import Access
from protocol.outcome import Outcome
from protocol.workspace import DEPENDENCY_FOLDERS

_HOLDS_NO_REPORTS = DEPENDENCY_FOLDERS | {"src", "classes", "test-classes"}
_USE_THE_PROXY = "-Daether.connector.http.useSystemProperties=true"  # from 3.9 on, Maven ignores the JVM's otherwise


class MavenArgs(Args, frozen=True):
    goals: Annotated[tuple[str, ...], Name, Doc("Phases or goals, such as `test` or `dependency:tree`.")]
    properties: Annotated[dict[str, str] | None, Keys(Name), PassThrough, Doc("As with -D, such as `test`.")] = None
    profiles: Annotated[tuple[str, ...], Name, Doc("Profiles to turn on.")] = ()
    projects: Annotated[
        tuple[str, ...], Grammar("a module's folder or `:artifactId`", r"[\w:][\w.:/-]*"), Doc("Only these modules.")
    ] = ()
    offline: Annotated[bool, Doc("Use only what is cached.")] = False
    args: MoreOptions = ()


def _surefire_reports(ctx: Context) -> set[tuple[str, int]]:
    """Each report under `cwd`, with the time of its last change. No option can send them to another folder."""
    found = set()
    for folder, folders, files in os.walk(ctx.cwd):
        ctx.check()
        folders[:] = [name for name in folders if name not in _HOLDS_NO_REPORTS]
        for name in fnmatch.filter(files, "TEST-*.xml"):
            with contextlib.suppress(OSError):
                found.add((f"{folder}/{name}", os.stat(f"{folder}/{name}").st_ctime_ns))
    return found


def _run_maven(args: MavenArgs, command: Command, ctx: Context) -> Outcome:
    stale = _surefire_reports(ctx)
    finished = run(command, ctx)
    cases = [case for path, _ in sorted(_surefire_reports(ctx) - stale) for case in junit.cases(read_report(path))]
    log = parsable(finished.text)
    logged = maven_report.tests_logged(log)
    report = maven_report.parse(log, cases, failed=finished.exit_code != 0)
    # A plugin's own goal, such as `dependency:tree`, is run for what it prints.
    prints = any(":" in goal for goal in args.goals)
    with_log = prints or logged not in (0, len(cases))
    if report is None or (logged and not cases):
        outcome = finished.outcome() if prints else brief_if_ok(finished, ctx)
    else:
        outcome = answer_with(report, finished, ctx, with_log=with_log, is_build=not prints)
    if finished.exit_code:
        return outcome
    if absent := [name for name in args.profiles if f'The requested profile "{name}" could not be activated' in log]:
        return matched_nothing(outcome, f"There is no profile {', '.join(absent)}, so Maven ran without it.")
    if "test" in (args.properties or {}) and ran_no_test(outcome):
        return matched_nothing(outcome, "No test matches the property `test`. Check it, and `projects`.")
    return outcome


@build.command(
    access=Access.RUN,
    programs=("mvn",),
    install="Install Maven.",
    run_and_report=_run_maven,
    everyday=True,
    markers=("pom.xml",),
    only_checks=True,
)
def maven(args: MavenArgs) -> Command:
    """Run Maven. Answers with the counts, then each compile error and failed test with its file and line."""
    properties = [f"-D{name}={value}" for name, value in (args.properties or {}).items()]
    which = flags(activate_profiles=",".join(args.profiles), projects=",".join(args.projects), offline=args.offline)
    argv = ["--batch-mode", "--no-transfer-progress", _USE_THE_PROXY, *which, *properties, *args.args, *args.goals]
    return Command(argv)
