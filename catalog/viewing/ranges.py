"""The part of a file that a caller wants to see."""

from typing import NamedTuple


class Range(NamedTuple):
    offset: int = 1
    limit: int | None = None
    column: int = 1
    symbol: str | None = None
