"""Showing one part of a list whose length is not known, and saying when there is more."""

from collections.abc import Sequence
from typing import Annotated

from catalog.rules import Between, Obvious
from protocol.outcome import Outcome

Offset = Annotated[int, Between(1, 1_000_000), Obvious("First to show, from 1.")]


class Page:
    """Its source is asked for `needed` items. That is one more than it shows, which tells whether the list goes on."""

    def __init__(self, offset: int, limit: int, *, skipped: int = 0) -> None:
        """`skipped` is how many the source leaves out by itself."""
        self._offset, self._limit, self._start = offset, limit, offset - 1 - skipped
        self.needed = self._start + limit + 1

    def of(self, items: Sequence[str]) -> Outcome:
        """Each item ends with a newline."""
        shown, notes = items[self._start : self.needed - 1], []
        if has_more := len(items) >= self.needed:
            notes.append(f"There are more: offset={self._offset + self._limit} goes on.")
        elif self._offset > 1 and not shown:
            notes.append(f"The list ends before offset={self._offset}.")
        return Outcome("".join(shown), notes=tuple(notes), exit_code=0, truncated=has_more)
