"""Leaving base64 out of text that a model reads, as in a notebook's images."""

import re
from collections.abc import Iterable, Iterator

MARK = "…[base64]"

# Encoders break it every 76 characters, which is `\n` in a JSON string.
_RUN = re.compile(r"(?<![A-Za-z0-9+/])(?:[A-Za-z0-9+/]{60,}+(?:\\n|\n)?)*[A-Za-z0-9+/]{60,}+(?:(?:\\n|\n)[\w+/]+=+|=*)")
_ITEM = re.compile(r'\s*"[A-Za-z0-9+/]{72,}=*(?:\\n)?",?\s*')
_LEAST = 200


def _is_base64(run: str) -> bool:
    """A long number, a hash or a gene sequence has only one case."""
    return run != run.lower() and run != run.upper()


def without_base64(text: str) -> str:
    return _RUN.sub(lambda run: MARK if len(run[0]) >= _LEAST and _is_base64(run[0]) else run[0], text)


def runs_in(text: str) -> list[str]:
    """What each mark of `without_base64` stands for."""
    return [run for run in _RUN.findall(text) if len(run) >= _LEAST and _is_base64(run)]


def lines_without_base64(lines: Iterable[tuple[int, str]]) -> Iterator[tuple[int, str]]:
    """Numbered lines of JSON. Of base64 that is stored as a list of lines, one mark stays."""
    is_inside = False
    for number, line in lines:
        was_inside, is_inside = (
            is_inside,
            bool(_ITEM.fullmatch(line)) and (is_inside or _is_base64(line.replace(r"\n", ""))),
        )
        if not (was_inside and is_inside):
            yield number, line[: line.index('"') + 1] + MARK if is_inside else without_base64(line)
