from pathlib import Path
from typing import Annotated

from catalog.context import Context
from catalog.flags import flags
from catalog.reports import javascript
from catalog.reports.report import answer_with
from catalog.reports.running import decoded, has_option, read_report, report_folder, reporter_source, run
from catalog.rules import Content, Doc, PassThrough, ReadPath, Text
from catalog.spec import Args, Command
from catalog.tools.ecosystem import explicit
from catalog.tools.node import node
from catalog.versions import require_version
from protocol.errors import Invalid
from protocol.levels import Access
from protocol.outcome import Outcome


class NodeRunArgs(Args, frozen=True):
    script: Annotated[str | None, ReadPath, Doc("File to run.")] = None
    code: Annotated[str | None, Text, Doc("Source to run, as with -e.")] = None
    test: Annotated[bool, Doc("Run node's own test runner, on `script` or on all tests.")] = False
    args: Annotated[tuple[str, ...], PassThrough, Doc("Its arguments.")] = ()
    options: Annotated[tuple[str, ...], PassThrough, Doc("For node itself, such as --import=tsx.")] = ()
    stdin: Annotated[str | None, Content, Doc("Its standard input.")] = None

    def __post_init__(self) -> None:
        if bool(self.code) == bool(self.script or self.test):
            raise Invalid("Give either `script` or `code`, or ask for `test`.")


def _run_node(args: NodeRunArgs, command: Command, ctx: Context) -> Outcome:
    if not args.test:
        return run(command, ctx).outcome()
    inherited = ctx.env.get("NODE_OPTIONS", "").split()
    theirs = [*inherited, *command.argv]
    with report_folder() as folder:
        Path(folder, "reporter.mjs").write_text(reporter_source("node-test.mjs"), encoding="utf-8")
        ours = flags(test_reporter=f"{folder}/reporter.mjs", test_reporter_destination=f"{folder}/results.json")
        # Node pairs reporters with destinations in order, those of NODE_OPTIONS first, and with two assumes neither.
        shown = [] if has_option(theirs, "--test-reporter") else ["--test-reporter=spec"]
        if not has_option(theirs, "--test-reporter-destination"):
            shown.append("--test-reporter-destination=stdout")
        ours = [*shown, *ours] if has_option(inherited, "--test-reporter") else [*ours, *shown]
        finished = run(command, ctx, [*ours, *command.argv])
        results = decoded(read_report(f"{folder}/results.json"), javascript.NodeResults)
    if results:
        return answer_with(results.report(), finished, ctx, with_log=any("coverage" in option for option in theirs))
    require_version(ctx, "node")  # only now, so that a run that works does not pay for the question
    return finished.outcome()


@node.command(
    access=Access.RUN, programs=("node", "nodejs"), project_programs=True, run_and_report=_run_node, everyday=True
)
def node_run(args: NodeRunArgs) -> Command:
    """Run a JavaScript file, a piece of code, or `node --test`."""
    script = [explicit(args.script)] if args.script else []
    what = script or [f"--eval={args.code}", "--"]
    argv = ["--test", *args.args, *script] if args.test else [*what, *args.args]
    return Command([*args.options, *argv], stdin=None if args.stdin is None else args.stdin.encode())
