"""Ordering, folding and cutting lines."""

import csv
from collections.abc import Callable, Iterator, Sequence
from typing import Annotated, Literal

from catalog.context import Context
from catalog.fs.reading import TextFile
from catalog.rules import Between, Doc, Grammar, Text
from catalog.spec import Args
from catalog.tools.text import COREUTILS, text
from catalog.tools.text.streams import LONGEST_LINE, Source, finish, plain_file, send, text_of, whole_lines
from protocol.errors import Failed, Invalid
from protocol.levels import Access
from protocol.outcome import Outcome
from protocol.text import quoted

_SPAN = r"(?:[1-9]\d{0,8}(?:-(?:[1-9]\d{0,8})?)?|-[1-9]\d{0,8})"
Spans = Grammar("a list of positions from 1, such as `2`, `1,3` or `2-4,7-`", rf"{_SPAN}(?:, ?{_SPAN})*")


def separator(given: str) -> str:
    """One character. Models often spell a tab out."""
    if len(character := given.replace("\\t", "\t")) != 1 or character in '\r\n"':
        raise Invalid(f"delimiter: {quoted(given)} is not one separating character. Awk takes longer ones.")
    return character


class SortArgs(Args, frozen=True):
    path: Source = None
    order: Annotated[
        Literal["text", "numeric", "size", "version"], Doc("`size` reads 2K and 1G; `version` puts 1.9 before 1.10.")
    ] = "text"
    field: Annotated[int | None, Between(1, 10_000), Doc("Sort by this field, from 1.")] = None
    delimiter: Annotated[str, Text, Doc("The character between fields. By default white space.")] = ""
    reverse: Annotated[bool, Doc("Largest first.")] = False
    unique: Annotated[bool, Doc("Keep one of the lines that sort as equal.")] = False
    ignore_case: Annotated[bool, Doc("Treat a-z as A-Z.")] = False


@text.procedure(access=Access.READ, programs=("sort",), install=COREUTILS)
def sort(args: SortArgs, ctx: Context) -> Outcome:
    """Sort the lines of a file or the pipe. Text is ordered by code point, whatever the locale."""
    switches = {
        "--general-numeric-sort": args.order == "numeric",
        "--human-numeric-sort": args.order == "size",
        "--version-sort": args.order == "version",
        "--reverse": args.reverse,
        "--unique": args.unique,
        "--ignore-case": args.ignore_case,
        "--ignore-leading-blanks": bool(args.field) and not args.delimiter,
    }
    argv = ["--buffer-size=48M", "--temporary-directory=/tmp", *(flag for flag, on in switches.items() if on)]
    argv += [f"--key={args.field},{args.field}"] if args.field else []
    argv += [f"--field-separator={separator(args.delimiter)}"] if args.delimiter else []
    with text_of(args.path, ctx) as source, plain_file(source) as path:
        return finish(ctx.run([*argv, "--", path], env={"LC_ALL": "C"}), source)


class UniqArgs(Args, frozen=True):
    path: Source = None
    count: Annotated[bool, Doc("Start each line with how often it occurs.")] = False
    only: Annotated[Literal["repeated", "single"] | None, Doc("Only lines that do, or do not, repeat.")] = None
    ignore_case: Annotated[bool, Doc("Treat a-z as A-Z.")] = False


@text.procedure(access=Access.READ, programs=("uniq",), install=COREUTILS)
def uniq(args: UniqArgs, ctx: Context) -> Outcome:
    """Fold equal neighbouring lines into one. Pipe Sort into it to fold all."""
    switches = {
        "--count": args.count,
        "--repeated": args.only == "repeated",
        "--unique": args.only == "single",
        "--ignore-case": args.ignore_case,
    }
    with text_of(args.path, ctx) as source, plain_file(source) as path:
        argv = [*(flag for flag, on in switches.items() if on), "--", path]
        return finish(ctx.run(argv, env={"LC_ALL": "C"}), source)


class CutArgs(Args, frozen=True):
    path: Source = None
    fields: Annotated[str, Spans, Doc("Fields to keep, from 1, in this order: `3,1`, `2-4` or `5-`.")] = ""
    characters: Annotated[str, Spans, Doc("Or characters to keep.")] = ""
    delimiter: Annotated[str, Text, Doc("The character between fields. By default a tab.")] = ""
    csv: Annotated[bool, Doc("Fields may be quoted, and the default delimiter is a comma.")] = False

    def __post_init__(self) -> None:
        if bool(self.fields) == bool(self.characters):
            raise Invalid("Give either `fields` or `characters`, such as `1,3`.")


@text.native(access=Access.READ)
def cut(args: CutArgs, ctx: Context) -> Outcome:
    """Keep some fields or characters of each line."""
    spans = [_span(span.strip()) for span in (args.fields or args.characters).split(",")]

    def pick(parts: Sequence[str]) -> list[str]:
        return [part for span in spans for part in parts[span]]

    with text_of(args.path, ctx) as source:
        if args.characters:
            lines = ("".join(pick(line.rstrip("\r\n"))) + "\n" for line in whole_lines(source))
            return send(lines, ctx, source.notes)
        delimiter = separator(args.delimiter or ("," if args.csv else "\t"))
        sample = next(source.chunks())
        if sample and delimiter not in sample:
            source.notes.append(f"The text starts without any {delimiter!r}, so lines are one field. Set `delimiter`.")
        elif not args.csv and f'{delimiter}"' in sample:
            source.notes.append("Some fields look quoted. Set `csv` if a delimiter can occur inside quotes.")
        if args.csv:
            return send(_csv_records(source, delimiter, pick), ctx, source.notes)
        lines = (delimiter.join(pick(line.rstrip("\r\n").split(delimiter))) + "\n" for line in whole_lines(source))
        return send(lines, ctx, source.notes)


def _span(span: str) -> slice:
    first, dash, last = span.partition("-")
    if first and last and int(last) < int(first):
        raise Invalid(f"The range {quoted(span)} runs backwards. Write `{last}-{first}`.")
    return slice(int(first or 1) - 1, int(last) if last else None if dash else int(first))


class _Echo:
    def write(self, record: str) -> str:
        return record


def _csv_records(source: TextFile, delimiter: str, pick: Callable[[Sequence[str]], list[str]]) -> Iterator[str]:
    csv.field_size_limit(LONGEST_LINE)
    reader = csv.reader(whole_lines(source), delimiter=delimiter, strict=True)
    writer = csv.writer(_Echo(), delimiter=delimiter, lineterminator="\n")
    try:
        for record in reader:
            picked = pick(record)
            yield "\n" if picked == [""] else writer.writerow(picked)
    except csv.Error as error:
        raise Failed(
            f"Line {reader.line_num:,} is not valid CSV: {error}. Check `delimiter`, or unset `csv`."
        ) from None
