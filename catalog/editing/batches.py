"""Placing many replacements in one pass over a text, where doing them in order would take a pass for each."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

from catalog.editing.document import Span
from protocol.limits import KIB, MIB

_BLOCK = 4 * KIB
_SEARCH_MEMORY = 64 * MIB


def independent_spans(text: str, edits: Sequence[tuple[str, str]]) -> list[Span] | None:
    """Spans that do what the `(old, new)` pairs would do in order, each finding its `old` exactly once.

    None if an `old` is missing or repeated, or if one edit touches or makes another's `old`.
    """
    olds = [old for old, _ in edits]
    search = _searcher(olds)
    reach = max(map(len, olds))
    starts = search and _only_places(text, olds, search, reach)
    if not starts:
        return None
    order = sorted(range(len(edits)), key=starts.__getitem__)
    spans = [Span(starts[number], starts[number] + len(olds[number]), edits[number][1]) for number in order]
    if any(one.end > following.start for one, following in pairwise(spans)):
        return None
    # Kept and replaced stretches alternate. Only the text round a replacement can hold a new occurrence.
    pieces = [text[start:end] for start, end in pairwise([0, *(at for span in spans for at in span[:2]), len(text)])]
    places = {number: 2 * rank + 1 for rank, number in enumerate(order)}
    for number, (_, new) in enumerate(edits):
        at = places[number]
        pieces[at] = new
        before = _gather((pieces[index][-reach:][::-1] for index in range(at - 1, -1, -1)), reach)[::-1]
        near = before + new + _gather((pieces[index][:reach] for index in range(at + 1, len(pieces))), reach)
        for later in search.Match(_encoded(near)) or ():
            first = near.find(olds[later], max(len(before) - len(olds[later]) + 1, 0))
            if later > number and 0 <= first < len(before) + len(new):
                return None
    return spans


def _searcher(olds: list[str]) -> Any:
    """An RE2 set, which tells in one pass which of them a text holds. None if they are too much for one."""
    import re2

    options = re2.Options()
    options.encoding, options.literal = re2.Options.Encoding.LATIN1, True
    options.max_mem, options.log_errors = _SEARCH_MEMORY, False
    search = re2.Set.SearchSet(options)
    try:
        for old in olds:
            search.Add(_encoded(old))
        search.Compile()
    except re2.error:
        return None
    return search


def _only_places(text: str, olds: list[str], search: Any, reach: int) -> dict[int, int] | None:
    starts: dict[int, int] = {}
    step = max(_BLOCK, reach)
    for offset in range(0, len(text), step):
        block = text[offset : offset + step + reach]
        for number in search.Match(_encoded(block)) or ():
            at = block.find(olds[number])
            while 0 <= at < step:
                if starts.setdefault(number, offset + at) != offset + at:
                    return None
                at = block.find(olds[number], at + 1)
    return starts if len(starts) == len(olds) else None


def _gather(pieces: Iterable[str], length: int) -> str:
    gathered = ""
    for piece in pieces:
        if len(gathered := gathered + piece) >= length:
            break
    return gathered[:length]


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogatepass")
