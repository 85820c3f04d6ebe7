"""Finding where a patch's hunks belong by their text. Line numbers only settle a tie."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from itertools import accumulate, pairwise

from catalog.editing.document import Document, Span
from catalog.editing.patches import Hunk
from catalog.fs.reading import visible
from protocol.errors import Failed
from protocol.text import quoted, some


class _Index:
    """Where each line of a file occurs, under each way of comparing lines. Built when first needed."""

    def __init__(self, lines: list[str]) -> None:
        self.lines = lines
        self._built: dict[Callable[[str], str], tuple[list[str], dict[str, list[int]]]] = {}

    def places(self, wanted: list[str], simplify: Callable[[str], str]) -> list[int]:
        if simplify not in self._built:
            self._built[simplify] = list(map(simplify, self.lines)), {}
            lines, numbers = self._built[simplify]
            for at, line in enumerate(lines):
                numbers.setdefault(line, []).append(at)
        (lines, numbers), wanted = self._built[simplify], list(map(simplify, wanted))
        rarest = min(range(len(wanted)), key=lambda at: len(numbers.get(wanted[at], ())))
        starts = (at - rarest for at in numbers.get(wanted[rarest], ()) if at >= rarest)
        return [start for start in starts if lines[start : start + len(wanted)] == wanted]


def apply(document: Document, hunks: list[Hunk]) -> None:
    plain = document.plain
    was_open = bool(plain) and not plain.endswith("\n")
    if was_open:  # so that the last line is like any other
        document.replace([Span(len(plain), len(plain), "\n")])
        plain = document.plain
    lines = plain.split("\n")[:-1]
    index = _Index(lines)
    offsets = [0, *accumulate(len(line) + 1 for line in lines)]
    placed: list[tuple[int, int, Hunk]] = []
    after = drift = 0
    for number, hunk in enumerate(hunks, 1):
        try:
            start = _locate(hunk, index, after, drift)
        except Failed as problem:
            raise Failed(f"Nothing was changed: hunk {number} of {quoted(document.name)} {problem}") from None
        after, drift = start + len(hunk.old), 0 if hunk.line is None else start - hunk.line
        placed.append((start, after, hunk))
    placed.sort(key=lambda place: place[:2])
    spans = sorted((span for start, _, hunk in placed for span in _spans(hunk, start, offsets)), key=lambda s: s[:2])
    if any(one.end > following.start or one == following for one, following in pairwise(spans)):
        raise Failed(f"Nothing was changed: two hunks change the same lines of {quoted(document.name)}. Merge them.")
    if spans and spans[0].start == 0 and document.encoding.bom:  # `git diff` shows the mark as part of line 1
        spans[0] = spans[0]._replace(new=spans[0].new.removeprefix("\ufeff"))
    document.replace(spans)
    ends_open = was_open
    for _, end, hunk in placed:
        if end == len(lines) and (hunk.new_ends_open or hunk.old_ends_open):
            ends_open = hunk.new_ends_open
    if ends_open and (plain := document.plain).endswith("\n"):
        document.replace([Span(len(plain) - 1, len(plain), "")])


def _spans(hunk: Hunk, at: int, offsets: list[int]) -> Iterator[Span]:
    """One for each run of removed and added lines. Context is never rewritten."""
    first, added = at, list[str]()
    for sign, text in [*hunk.lines, (" ", "")]:
        if sign == "+":
            added.append(text + "\n")
            continue
        if sign == " ":
            if added or first < at:
                yield Span(offsets[first], offsets[at], "".join(added))
            first, added = at + 1, []
        at += 1


def _locate(hunk: Hunk, index: _Index, after: int, drift: int) -> int:
    old, lines = hunk.old, index.lines
    named = () if hunk.line is None else (hunk.line + drift, hunk.line) if old else (hunk.line,)
    for expected in named:
        if 0 <= expected <= len(lines) and lines[expected : expected + len(old)] == old:
            return expected
    if not old:
        headings = _headings(hunk, lines)
        if hunk.line is None and not hunk.headings:
            return len(lines)
        if len(headings) == 1 and hunk.line is None:
            return headings[0] + 1
        raise Failed("has no context lines, and its header names no one place in the file. Add context.")
    places = index.places(old, str) or index.places(old, str.rstrip) or index.places(old, _as_shown)
    if not places:
        from catalog.editing.mismatch import explain

        new = [text for sign, text in hunk.lines if sign != "-"]
        applied = " It seems to have been applied already." if new and index.places(new, str) else ""
        raise Failed(f"does not match the file.{applied} " + explain("\n".join(lines), "\n".join(old)))
    for expected in named:
        if expected in places:
            return expected
    if (hunk.at_end or hunk.old_ends_open) and len(lines) - len(old) in places:
        return len(lines) - len(old)
    headings = _headings(hunk, lines) if hunk.line is None or len(places) > 1 else []
    if len(headings) == 1 and hunk.line is None and places[-1] + len(old) <= headings[0]:
        raise Failed(
            f"fits only above {quoted(hunk.headings[-1])} (line {headings[0] + 1}), which its `@@` puts it under. "
            "Read that part again."
        )
    later = [place for place in places if place >= after] or places
    if len(headings) == 1:
        later = (
            [place for place in later if place >= headings[0]][:1]
            or [place for place in places if place + len(old) > headings[0]][:1]
            or later
        )
    if len(later) > 1:
        numbers = some([str(place + 1) for place in later], 20)
        raise Failed(f"fits at each of lines {numbers}. Add context, or give its exact line in the `@@` header.")
    return later[0]


def _headings(hunk: Hunk, lines: list[str]) -> list[int]:
    """The lines that the hunk's `@@` may mean. Each `@@` beneath another means its first line from there on."""
    if not hunk.headings:
        return []
    found = [at for at, line in enumerate(lines) if hunk.headings[0] in line]
    for inner in hunk.headings[1:]:
        below = [at for at, line in enumerate(lines) if inner in line]
        found = sorted({first for outer in found for first in below[bisect_right(below, outer) :][:1]})
    return found


def _as_shown(line: str) -> str:
    """Cat marks bad bytes, and `git diff` keeps the byte order mark."""
    return visible(line).removeprefix("\ufeff").rstrip()
