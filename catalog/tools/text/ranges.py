"""Parts of a file, by line."""

from collections.abc import Iterator
from itertools import islice
from typing import Annotated

from catalog.context import Context
from catalog.fs.reading import TextFile
from catalog.rules import Between, Doc, Grammar
from catalog.spec import Args
from catalog.tools.text import text
from catalog.tools.text.streams import Source, finish, plain_file, send, text_of
from protocol.errors import Invalid
from protocol.levels import Access
from protocol.limits import MIB
from protocol.outcome import Outcome
from protocol.text import size

Lines = Annotated[int, Between(0, 1_000_000_000), Doc("How many lines.")]
LineRange = Grammar(
    "a range of lines, such as `30:40`, `30:`, `:40` or `30:+10`", r"\d{1,12}(:(\+?\d{1,12})?)?|:\d{1,12}"
)
_SHOWN_OF_A_LINE = 2000
_MOST_WHOLE = 16 * MIB


class HeadArgs(Args, frozen=True):
    path: Source = None
    lines: Lines = 10


@text.native(access=Access.READ)
def head(args: HeadArgs, ctx: Context) -> Outcome:
    """Show the first lines of a file or the pipe."""
    with text_of(args.path, ctx) as source:
        return send(_lines(source, source.start, args.lines, ctx), ctx, source.notes)


class TailArgs(Args, frozen=True):
    path: Source = None
    lines: Lines = 10
    from_line: Annotated[int | None, Between(1, 1e12), Doc("Instead, all from this line on.")] = None


@text.native(access=Access.READ)
def tail(args: TailArgs, ctx: Context) -> Outcome:
    """Show the last lines of a file or the pipe."""
    with text_of(args.path, ctx) as source:
        start = source.seek_line(args.from_line or -args.lines) if args.from_line or args.lines else source.size
        return send(_lines(source, start, None, ctx), ctx, source.notes)


def _lines(source: TextFile, start: int, count: int | None, ctx: Context) -> Iterator[str]:
    if not ctx.piped:
        for line in islice(source.lines(start, longest=_SHOWN_OF_A_LINE), count):
            yield line.replace(source.newline, "\n")
        return
    for chunk in source.chunks(start):
        if count is not None:
            if (found := chunk.count(source.newline)) >= count:
                yield chunk[: len(chunk) - len(chunk.split(source.newline, count)[-1])]
                return
            count -= found
        yield chunk


class BatArgs(Args, frozen=True):
    path: Source = None
    ranges: Annotated[tuple[str, ...], LineRange, Doc("Lines to show, such as `30:40`, `:10` or `90:+5`.")] = ()
    show_all: Annotated[bool, Doc("Make tabs, spaces, line endings and other invisible characters visible.")] = False


@text.procedure(access=Access.READ, programs=("bat", "batcat"), install="Install the `bat` package.")
def bat(args: BatArgs, ctx: Context) -> Outcome:
    """Show several numbered ranges of a file at once, or its invisible characters."""
    # No config and no pager: either could name a program to run.
    argv = ["--no-config", "--paging=never", "--color=never", "--wrap=never", "--tabs=0"]
    argv += ["--style=plain"] if ctx.piped else ["--style=numbers,snip", "--decorations=always", "--terminal-width=40"]
    argv += [*(f"--line-range={span}" for span in args.ranges), *(["--show-all"] if args.show_all else [])]
    with text_of(args.path, ctx) as source:
        if source.size > _MOST_WHOLE and not (args.ranges and all(span[-1] != ":" for span in args.ranges)):
            raise Invalid(f"The file is {size(source.size)}. Name the lines that you want in `ranges`, such as `1:40`.")
        with plain_file(source, keep_endings=args.show_all) as path:
            return finish(ctx.run([*argv, "--", path]), source)
