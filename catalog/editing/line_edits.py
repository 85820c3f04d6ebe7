"""Edits by line number. All the numbers of one call count in the file as the agent read it."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple
from zlib import crc32

from catalog.context import Context
from catalog.editing.document import Document, Span
from catalog.fs.views import stamp
from catalog.viewing.glimpses import glimpse_stamp
from catalog.viewing.numbering import Numbering
from protocol.errors import Conflict, Failed, Invalid, OverLimit
from protocol.text import quoted, size


class LineEdit(NamedTuple):
    first: int
    last: int
    """For an insertion, `first - 1`: the line that it follows."""
    new: str
    old: str = ""
    """If given, only this text within the lines is replaced."""
    replace_all: bool = False

    @property
    def named(self) -> tuple[int, int]:
        """The lines that the agent must know."""
        return min(self.first, self.last), self.last

    def __str__(self) -> str:
        return _lines_named(*self.named)


class LineEditor:
    def __init__(self, document: Document, ctx: Context) -> None:
        self._document = document
        self._ctx = ctx
        text = document.plain
        self._ends_open = text[-1:] not in ("", "\n")
        self._text = text + "\n" * self._ends_open
        self._lines = _lines_of(document)
        self._starts = [0, *accumulate(len(line) + 1 for line in self._lines)]
        glimpse = glimpse_stamp(document.status) if document.status else ""
        self._numbering = Numbering(document.path, self._lines, _stamp_of(document), glimpse, ctx)
        self._kept: list[tuple[int, int]] = []
        self._result = ""

    def apply(self, edits: Sequence[LineEdit]) -> None:
        edits = sorted(edits, key=lambda edit: (edit.first, edit.last))
        for one, following in pairwise(edits):
            if following.first <= one.last:
                raise Invalid(f"The edits at {one} and at {following} overlap, so nothing was written. Join them.")
        spans = [self._span(edit) for edit in edits]
        document = self._document
        # With a last line break for the moment, the last line is like any other.
        if self._ends_open:
            document.replace([Span(len(self._text) - 1, len(self._text) - 1, "\n")])
        document.replace(spans)
        if self._ends_open and (end := len(document.plain)):
            document.replace([Span(end - 1, end, "")] if document.plain[-1] == "\n" else [])
        self._kept, self._result = list(self._unshifted(edits, spans)), document.text

    def remember(self) -> None:
        """Once the file is saved: the lines that kept their numbers need not be read again."""
        if self._document.text == self._result:
            self._numbering.carry_over(self._kept, _lines_of(self._document), _stamp_of(self._document))

    def _span(self, edit: LineEdit) -> Span:
        new = edit.new.replace("\r\n", "\n")
        if edit.old:
            new = self._replaced_within(edit, edit.old.replace("\r\n", "\n"), new)
        else:
            self._require_known(edit)
            new += "\n" * (new[-1:] not in ("", "\n"))
        return Span(self._starts[edit.first - 1], self._starts[edit.last], new)

    def _require_known(self, edit: LineEdit) -> None:
        first, last = edit.named
        if last == 0 or self._numbering.holds(first, last):
            return
        if self._numbering.has_gone_stale(first, last):
            raise self._conflict(edit)
        self._require_inside(edit)
        raise Conflict(
            f"You have not read {edit} of {quoted(self._document.name)} as it is now, so nothing was written. "
            f"Cat with offset={first}, limit={last - first + 1} first, or give the text to replace in `old`."
        )

    def _require_inside(self, edit: LineEdit) -> None:
        if edit.last > len(self._lines):
            raise Failed(
                f"{quoted(self._document.name)} ends at line {len(self._lines)}, before line {edit.last}, so nothing "
                f"was written. To add at the end, use after={len(self._lines)}."
            )

    def _conflict(self, edit: LineEdit) -> Conflict:
        first, last = edit.named
        now = self._numbering.now_at(first, last)
        if now in (None, first):
            what = f"has changed at or around {edit} since you read it"
        else:
            what = f"has shifted: what you read at {edit} is now at {_lines_named(now, now + last - first)}"
        return Conflict(
            f"{quoted(self._document.name)} {what}. Nothing was written. Read the lines again with Cat, or edit by "
            "`old` alone. Several `edits` in one call all go by the numbers that you read."
        )

    def _replaced_within(self, edit: LineEdit, old: str, new: str) -> str:
        """The text vouches for the place, so the numbers may come from Outline or a compiler."""
        name, count = quoted(self._document.name), len(self._lines)
        is_repeated = self._text.count(old) > 1
        text = self._text[self._starts[min(edit.first - 1, count)] : self._starts[min(edit.last, count)]]
        if (is_repeated or old not in text) and self._numbering.has_gone_stale(*edit.named):
            raise self._conflict(edit)
        self._require_inside(edit)
        if (at := text.find(old)) < 0:
            raise Conflict(f"`old` is not at {edit} of {name}, so nothing was written. The text is {quoted(text)}.")
        if not edit.replace_all and text.find(old, at + 1) >= 0:
            raise Failed(
                f"`old` occurs several times at {edit} of {name}, so nothing was written. "
                "Add nearby text to pick one, or pass replace_all=true."
            )
        if text.count(old) * (len(new) - len(old)) > (most := self._ctx.limits.write_bytes):
            raise OverLimit(f"That would add more than {size(most)} (limits.write_bytes).")
        if self._text.count(old) > text.count(old) and not self._numbering.holds(*edit.named):
            self._document.notes.append(f"`old` also occurs outside {edit}, which you had not read. Check the diff.")
        return text.replace(old, new)

    def _unshifted(self, edits: Sequence[LineEdit], spans: Sequence[Span]) -> Iterator[tuple[int, int]]:
        """The ranges whose numbers mean the same before and after, whichever the agent goes by."""
        at, shift = 1, 0
        for edit, span in zip(edits, spans, strict=True):
            growth = span.new.count("\n") - (edit.last - edit.first + 1)
            if not shift:
                yield at, edit.first - 1 if growth else edit.last
            at, shift = edit.last + 1, shift + growth
        if not shift:
            yield at, len(self._lines)


def _lines_of(document: Document) -> list[str]:
    return document.plain.removesuffix("\n").split("\n") if document.text else []


def _stamp_of(document: Document) -> str:
    data = document.data
    return stamp(len(data), crc32(data), 0)


def _lines_named(first: int, last: int) -> str:
    return f"line {first}" if first == last else f"lines {first}-{last}"
