from typing import Annotated

from catalog.context import Context, Finished
from catalog.reports import javascript
from catalog.reports.report import answer
from catalog.rules import Content, Doc, PassThrough, ReadPath, Text
from catalog.spec import Args, Command
from catalog.tools.ecosystem import explicit
from catalog.tools.node import node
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


def _summarise(args: NodeRunArgs, finished: Finished, ctx: Context) -> Outcome | None:
    return answer(javascript.parse_tests, finished, ctx) if args.test else None


@node.command(
    access=Access.RUN, programs=("node", "nodejs"), project_programs=True, summarise=_summarise, everyday=True
)
def node_run(args: NodeRunArgs) -> Command:
    """Run a JavaScript file, a piece of code, or `node --test`."""
    script = [explicit(args.script)] if args.script else []
    what = script or [f"--eval={args.code}", "--"]
    argv = ["--test", *args.args, *script] if args.test else [*what, *args.args]
    return Command([*args.options, *argv], stdin=None if args.stdin is None else args.stdin.encode())
