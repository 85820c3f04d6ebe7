from typing import Annotated

from catalog.rules import CommandName, Content, Doc, Obvious, PassThrough
from catalog.spec import Args, Command
from catalog.tools.system import system
from protocol.levels import Access


class ExecArgs(Args, frozen=True):
    command: Annotated[str, CommandName, Doc("The project's own program, or one on PATH; or a path.")]
    args: Annotated[tuple[str, ...], PassThrough, Obvious("Its arguments, one an item.")] = ()
    stdin: Annotated[str | None, Content, Obvious("Text for its standard input.")] = None


@system.command(access=Access.RUN, project_programs=True, everyday=True)
def exec_(args: ExecArgs) -> Command:
    """Run one program that has no tool of its own. No shell: no globs, pipes or variables."""
    return Command(args.args, program=args.command, stdin=None if args.stdin is None else args.stdin.encode())
