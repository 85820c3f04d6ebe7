"""Whether line numbers still mean the lines that an agent was shown under them."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

from catalog.context import Context
from catalog.fs.reading import visible
from catalog.viewing.glimpses import MARK
from protocol.shown import Shown

_ROW = r"(?m)^(\d+)\t(.*)$"
_LEAST_RUN = 3
"""Fewer lines than this could be alike by chance."""


class _Row(NamedTuple):
    stamp: str
    text: str


class Numbering:
    """A file's `lines` in the version `stamp`, against the latest row that the agent saw under each number.

    A search calls the same version `glimpse`.
    """

    def __init__(self, path: str, lines: list[str], stamp: str, glimpse: str, ctx: Context) -> None:
        self._path = path
        self._lines = lines
        self._stamp = stamp
        self._ctx = ctx
        self._rows: dict[int, _Row] = {}
        self._versions: dict[str, dict[int, str]] = defaultdict(dict)
        self._anchored: set[int] = set()
        for shown in ctx.shown:
            if shown.path == path:
                for number, text in re.findall(_ROW, shown.rows or ""):
                    self._learn(int(number), _Row(shown.stamp, text), glimpse)

    def _learn(self, number: int, row: _Row, glimpse: str) -> None:
        if row.stamp == glimpse:
            line = visible("".join(self._lines[number - 1 : number]))
            if line.split() != row.text.split():
                return  # it was cut, or the search counted lines in another way
            row = _Row(self._stamp, line)
        elif (
            row.stamp.startswith(MARK) and number in self._rows and self._rows[number].text.split() == row.text.split()
        ):
            return  # the earlier reading has its neighbours too
        self._rows[number] = row
        self._versions[row.stamp][number] = row.text

    def holds(self, first: int, last: int) -> bool:
        """Whether these lines are where the agent saw them, and unchanged. In an unchanged file, the ends will do."""
        has_current_ends = self._is_current(first) and self._is_current(last)
        return last <= len(self._lines) and all(
            self._is_current(number) or self._is_anchored(number) if number in self._rows else has_current_ends
            for number in range(first, last + 1)
        )

    def has_gone_stale(self, first: int, last: int) -> bool:
        """Whether any that the agent did see among these lines is no longer so."""
        return any(first <= number <= last and not self.holds(number, number) for number in self._rows)

    def now_at(self, first: int, last: int) -> int | None:
        """Where the lines that were shown under these numbers start now, if their text or its neighbours tell."""
        seen = self._versions[self._rows[first].stamp] if first in self._rows else {}
        if last - first >= len(seen) or any(number not in seen for number in range(first, last + 1)):
            return None
        for reach in (0, _LEAST_RUN):
            numbers = [number for number in range(first - reach, last + reach + 1) if number in seen]
            if (at := _only_place(_block(seen[number] for number in numbers), self._text)) is not None:
                return self._text.count("\n", 0, at + 1) + first - numbers[0]
        return None

    def carry_over(self, kept: Iterable[tuple[int, int]], lines: list[str], stamp: str) -> None:
        """After the agent's own edit, which made `lines` and left the ranges `kept` under their old numbers."""
        versions: dict[str, list[str]] = defaultdict(list)
        unshifted = {number for first, last in kept for number in range(first, min(last, len(lines)) + 1)}
        for number, row in sorted(self._rows.items()):
            if number in unshifted and self._is_current(number):
                is_same = lines[number - 1] == self._lines[number - 1]
                row = _Row(stamp, row.text if is_same else visible(lines[number - 1]))
            versions[row.stamp].append(f"{number}\t{row.text}\n")
        self._ctx.showed(Shown(self._path, ""))
        for version, rows in versions.items():
            self._ctx.showed(Shown(self._path, version, "".join(rows)))

    @cached_property
    def _text(self) -> str:
        return visible(_block(self._lines))

    def _is_current(self, number: int) -> bool:
        """The text is compared too, since another `encoding` can number the same bytes differently."""
        row = self._rows.get(number)
        if row is None or row.stamp != self._stamp or number > len(self._lines):
            return False
        return visible(self._lines[number - 1]).startswith(row.text.partition("…")[0])  # the rest may be left out

    def _is_anchored(self, number: int) -> bool:
        """In a file that has changed: the line lies inside a run that is as it was, and that is like no other."""
        if number not in self._anchored:
            self._ctx.check()
            seen = self._versions[self._rows[number].stamp]

            def is_same(at: int) -> bool:
                return 0 < at <= len(self._lines) and seen.get(at) == visible(self._lines[at - 1])

            if not is_same(first := (last := number)):
                return False
            while is_same(first - 1):
                first -= 1
            while is_same(last + 1):
                last += 1
            run = _block(seen[at] for at in range(first, last + 1))
            texts = (self._text, _block(seen[at] for at in sorted(seen)))
            is_long = first == 1 or last - first + 1 >= _LEAST_RUN
            if is_long and all(_only_place(run, text) is not None for text in texts):
                # A line next to the change may belong to it, as one `}` is like another.
                inner = range(first + (first - 1 in seen), last + 1 - (last + 1 in seen))
                self._anchored.update(at for at in inner if self._rows[at].stamp == self._rows[number].stamp)
        return number in self._anchored


def _block(lines: Iterable[str]) -> str:
    return "\n" + "\n".join(lines) + "\n"


def _only_place(part: str, text: str) -> int | None:
    at = text.find(part)
    return at if at >= 0 and text.find(part, at + 1) < 0 else None
