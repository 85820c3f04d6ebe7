"""Handing ripgrep a text in pieces: one that it cannot decode, or one with a line that it would hold whole."""

from collections.abc import Iterator
from typing import NamedTuple

from catalog.fs.encoding import SAMPLE_BYTES
from catalog.fs.reading import TextFile
from protocol.limits import KIB, MIB

_PIECE = 2 * MIB
_PROBED_EVERY = 4 * MIB
_OVERLAP = 4 * KIB


class Piece(NamedTuple):
    data: bytes
    """UTF-8: whole lines, or a part of one line."""
    lines_before: int
    is_part: bool


def has_giant_line(text: TextFile) -> bool:
    """A look at a few places, since reading it all would cost more than the search."""
    for place in range(0, text.size - _PROBED_EVERY, _PROBED_EVERY):
        text.file.seek(place)
        if b"\n" not in text.file.read(SAMPLE_BYTES):
            return True
    return False


def pieces(text: TextFile) -> Iterator[Piece]:
    held, before, is_inside = "", 0, False
    for chunk in text.chunks():
        held += chunk.replace(text.newline, "\n")
        if is_inside and (end := held.find("\n") + 1):
            yield Piece(_encoded(held[:end]), before, True)
            held, before, is_inside = held[end:], before + 1, False
        if len(held) < _PIECE:
            continue
        if end := held.rfind("\n") + 1:
            yield Piece(_encoded(held[:end]), before, False)
            held, before = held[end:], before + held.count("\n")
        else:
            yield Piece(_encoded(held), before, True)
            held, is_inside = held[-_OVERLAP:], True
    yield Piece(_encoded(held), before, is_inside)


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
