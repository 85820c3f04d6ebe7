"""Counting and translating characters. Coreutils would work on bytes, and break all but ASCII."""

import re
import string
from collections.abc import Iterator
from typing import Annotated

from catalog.context import Context
from catalog.fs.reading import NotText, TextFile
from catalog.rules import Content, Doc
from catalog.spec import Args
from catalog.tools.text import text
from catalog.tools.text.streams import Source, Sources, send, text_of
from protocol.errors import Invalid
from protocol.levels import Access
from protocol.outcome import Outcome
from protocol.text import one_line, quoted

_CLASSES = {
    "alnum": string.digits + string.ascii_uppercase + string.ascii_lowercase,
    "alpha": string.ascii_uppercase + string.ascii_lowercase,
    "blank": "\t ",
    "cntrl": "".join(map(chr, [*range(32), 127])),
    "digit": string.digits,
    "lower": string.ascii_lowercase,
    "print": "".join(map(chr, range(32, 127))),
    "punct": string.punctuation,
    "space": "\t\n\v\f\r ",
    "upper": string.ascii_uppercase,
    "xdigit": string.digits + "ABCDEFabcdef",
}
_ESCAPES = dict(zip("abfnrtv", "\a\b\f\n\r\t\v", strict=True))
_ONE = r"\\[0-7]{1,3}|\\.|."
_MEMBER = re.compile(rf"\[:(\w+):\]|({_ONE})(?:-({_ONE}))?", re.DOTALL)
_MOST_IN_A_SET = 100_000


class WcArgs(Args, frozen=True):
    paths: Sources = ()


@text.native(access=Access.READ)
def wc(args: WcArgs, ctx: Context) -> Outcome:
    """Count lines, words, characters and bytes. A last line counts even without a line break."""
    rows, notes = [], []
    for path in args.paths or (None,):
        try:
            with text_of(path, ctx) as source:
                rows.append((_counts(source), one_line(source.path)))
                notes += source.notes
        except NotText as binary:
            if len(args.paths) < 2:
                raise
            notes.append(f"Not counted: {binary}")
    total = [sum(counts[column] for counts, _ in rows) for column in range(4)]
    rows += [(total, "total")] * (len(rows) > 1)
    table = "".join("\t".join(map(str, (*counts, name))) + "\n" for counts, name in rows)
    heading = "" if ctx.piped else "lines\twords\tchars\tbytes\n"
    return Outcome(heading + table, notes=tuple(notes), facts={"lines": total[0], "words": total[1], "bytes": total[3]})


def _counts(source: TextFile) -> list[int]:
    lines = words = characters = 0
    last = source.newline
    for chunk in filter(None, source.chunks()):
        lines += chunk.count(source.newline)
        words += len(chunk.split()) - (not last.isspace() and not chunk[0].isspace())
        characters += len(chunk)
        last = chunk[-1]
    return [lines + (last != source.newline), words, characters, source.size]


class TrArgs(Args, frozen=True):
    characters: Annotated[str, Content, Doc("A set, such as `a-z`, `,;`, `\\t` or `[:digit:]`.")]
    to: Annotated[str, Content, Doc("Their replacements, in order; the last one repeats.")] = ""
    path: Source = None
    delete: Annotated[bool, Doc("Remove them instead.")] = False
    squeeze: Annotated[bool, Doc("Fold runs of a character of `to`, or else of `characters`.")] = False
    complement: Annotated[bool, Doc("Act on all other characters.")] = False

    def __post_init__(self) -> None:
        if not self.characters or not (self.to or self.delete or self.squeeze):
            raise Invalid("Give `characters`, and one of `to`, `delete` and `squeeze`.")
        if self.delete and self.to and not self.squeeze:
            raise Invalid("`delete` removes characters and `to` replaces them. Give one of the two.")


@text.native(access=Access.READ)
def tr(args: TrArgs, ctx: Context) -> Outcome:
    """Replace, delete or squeeze characters. The file itself is not changed."""
    with text_of(args.path, ctx) as source:
        pieces = _translated(source, args)
        return send(
            pieces if ctx.piped else (piece.replace(source.newline, "\n") for piece in pieces), ctx, source.notes
        )


def _translated(source: TextFile, args: TrArgs) -> Iterator[str]:
    chosen, to = _expand(args.characters), _expand(args.to)
    among = f"[{'^' * args.complement}{re.escape(chosen)}]"
    table = {
        ord(old): None if args.delete else to[min(at, len(to) - 1)]
        for at, old in enumerate(chosen)
        if to or args.delete
    }
    others = re.compile(among)
    runs = re.compile(rf"({f'[{re.escape(to)}]' if to else among})\1++")
    last = ""
    for chunk in source.chunks():
        if table and args.complement:
            chunk = others.sub("" if args.delete else to[-1].replace("\\", r"\\"), chunk)
        elif table:
            chunk = chunk.translate(table)
        if args.squeeze:
            chunk = runs.sub(r"\1", last + chunk)[len(last) :]
            last = chunk[-1:] or last
        yield chunk


def _expand(members: str) -> str:
    expanded = ""
    for match in _MEMBER.finditer(members):
        name, first, last = match.groups()
        if name and name not in _CLASSES:
            raise Invalid(f"{quoted(match[0])} is not a class. The classes: {', '.join(_CLASSES)}.")
        span = _CLASSES[name] if name else "".join(map(chr, range(_code(first), _code(last or first) + 1)))
        if not span:
            raise Invalid(f"The range {quoted(match[0])} runs backwards. Put a literal `-` first or last.")
        if len(expanded := expanded + span) > _MOST_IN_A_SET:
            raise Invalid(f"A set has more than {_MOST_IN_A_SET:,} characters. Use `complement`.")
    return expanded


def _code(spelt: str) -> int:
    if len(spelt) == 1:
        return ord(spelt)
    return int(spelt[1:], 8) if spelt[1] in "01234567" else ord(_ESCAPES.get(spelt[1], spelt[1]))
