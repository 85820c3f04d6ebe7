"""Replacing known secrets with masks: in a text, or in a stream whose chunks can end anywhere.

Tools and programs shorten what they print, so parts of a value count too: a long piece of its random part, and its
start or end beside the sign of a cut.
"""

import json
import re
from bisect import bisect_left
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import quote, unquote

from protocol.limits import MIB

MASK = "[masked]"
NAMED_MASK = re.compile(r"\[masked:[\w.-]+\]")

Secrets = frozenset[tuple[str, str]]
"""Each a name, which may be empty, and a value."""
Cut = tuple[int, int]
"""Where the text before a cut ends, and where the text after it starts."""

_SHORTEST = 6
_SHORTEST_WORD = 8  # masking `secret` or `123456` would hide nothing and garble much
_PIECE = 12
_PIECE_AT_A_CUT = 4
_ANCHOR = 8
_HEAD = 24
_MOST_ALIKE = 16
_MOST_ANCHORS = 20_000
_ARMOUR = re.compile(r"-----[A-Z0-9 ]+-----")
_WORD = re.compile(
    rb"(?:(?<![^\W_])|(?<=%[0-9A-F]{2}))(?:(?:[A-Za-z][a-z]{1,13}|[A-Z]{2,13})\d{0,4}|\d{1,5})"
    rb"""(?:(?:[-_./:@ "',\\]|%[0-9A-F]{2})+|\Z)"""
)
_SURE_CUT = rb"[ \n]?\[?\xe2\x80\xa6\]?[ \n]?| \[\.\.\. |\[\d{1,9} chars\]"  # ours, ripgrep's and unittest's
_MIDDLE_CUT = rb"[\w+/=-]\.\.\.[^\s.]"  # as in a failing assertion, and unlike JavaScript's `...rest`
_is_middle_cut = re.compile(_MIDDLE_CUT).match
_is_sure_cut = re.compile(_SURE_CUT).match
_ANY_CUT = (b"...", "…".encode(), "… ".encode(), "…] ".encode(), " […".encode(), b" [...")


class _Value(NamedTuple):
    data: bytes
    mask: bytes
    telling: bytes
    """The same with NULs for words, such as `sk_test_`, which other texts share. Unless it is all words."""

    def tells(self, count: int) -> bool:
        """Whether so many of its first bytes give something away."""
        return count - self.telling.count(0, 0, count) >= _PIECE_AT_A_CUT


class _Anchor(NamedTuple):
    """A part of a value that is searched for. Each place where it occurs is then compared with the whole."""

    data: bytes
    value: _Value
    offset: int
    is_random: bool


class _Span(NamedTuple):
    start: int
    end: int
    mask: bytes


def mask_for(name: str) -> str:
    return f"[masked:{re.sub(r'[^A-Za-z0-9.-]+', '_', name)[:60]}]" if name else MASK


class Masker:
    """Finds all its secrets in one pass. `public` has those of their values and parts that are to be left alone."""

    def __init__(self, secrets: Secrets, public: Collection[bytes] = ()) -> None:
        self.secrets = secrets
        masks = {form: mask_for(name) for name, value in sorted(secrets, reverse=True) for form in _forms(value)}
        stride = max(4, sum(map(len, masks)) // _MOST_ANCHORS)
        self._anchors: dict[bytes, list[_Anchor]] = {}
        values = []
        for data, mask in masks.items():
            if data not in public and data not in mask.encode():
                values.append((anchors := list(_anchors_of(data, mask.encode(), stride, public)))[0].value)
                for anchor in anchors:
                    self._anchors.setdefault(anchor.data[:_SHORTEST], []).append(anchor)
        self._forwards = sorted(values)
        self._backwards = sorted(_Value(data[::-1], mask, telling[::-1]) for data, mask, telling in values)
        self._longest = max((len(value.data) for value in values), default=0)
        if values:
            import re2

            options = re2.Options()
            options.encoding, options.max_mem, options.log_errors = re2.Options.Encoding.LATIN1, 256 * MIB, False
            literals = sorted({anchor.data for anchors in self._anchors.values() for anchor in anchors})
            self._search = re2.compile(b"|".join([*map(re2.escape, literals), _SURE_CUT, _MIDDLE_CUT]), options).search

    def __bool__(self) -> bool:
        return bool(self._anchors)

    def text(self, text: str, cuts: Iterable[Cut] = ()) -> str:
        """`text` itself if it holds no secret. `cuts` are those that no sign in it marks, in bytes of UTF-8."""
        if not self._anchors or len(text) < _SHORTEST:
            return text
        data = text.encode("utf-8", "surrogatepass")
        masked = self.mask(data, cuts)
        return text if masked is data else masked.decode("utf-8", "surrogatepass")

    def mask(self, data: bytes, cuts: Iterable[Cut] = ()) -> bytes:
        spans = self.spans(data, cuts)
        return _replaced(data, spans, 0, len(data)) if spans else data

    def spans(self, data: bytes, cuts: Iterable[Cut] = ()) -> list[_Span]:
        """In order, and apart from each other."""
        spans: list[_Span] = []
        if not self._anchors:
            return spans
        cuts, at = list(cuts), 0
        while hit := self._search(data, at):
            at = start = hit.start()
            for run, anchor, is_first, is_last in self._runs(data, start):
                is_cut_after = is_first and data.startswith(_ANY_CUT, run.end)
                is_cut_before = is_last and data.endswith(_ANY_CUT, 0, run.start)
                is_long = anchor.is_random and run.end - run.start >= _PIECE
                if (is_first and is_last) or is_long or is_cut_after or is_cut_before:
                    spans.append(_whole_characters(data, run))
                    at = max(at, run.end - 1)
            if sign := _is_sure_cut(data, start):
                cuts.append(sign.span())
            elif _is_middle_cut(data, start):
                spans += self._round_dots(data, start + 1, start + 4)
            at += at == start
        for before, after in cuts:
            for count, value in _begun(self._forwards, data[max(0, before - _HEAD) : before]):
                spans += [_Span(before - count, before, value.mask)] * value.tells(count)
            for count, value in _begun(self._backwards, data[after : after + _HEAD][::-1]):
                spans += [_Span(after, after + count, value.mask)] * value.tells(count)
        return _merged(spans) if len(spans) > 1 else spans

    def unfinished(self, data: bytes) -> int:
        """How many of the last bytes may prove to belong to a secret, once more has come."""
        line = data[-self._longest :].rpartition(b"\n")[2] if self._anchors else b""
        count, at = next((count for count, _ in _begun(self._forwards, line[-_HEAD:], 1)), 0), 0
        while line and (hit := self._search(line, at)):
            at = hit.start() + 1
            for run, _, _, is_last in self._runs(line, hit.start()):
                at = max(at, run.end)
                if run.end == len(line) and not is_last:
                    count = max(count, run.end - run.start)
        return count

    def parts_in(self, data: bytes) -> Iterator[bytes]:
        """Which of the values, and of the parts by which they are found, occur in it."""
        at = 0
        while self._anchors and (hit := self._search(data, at)):
            for _, anchor, is_first, is_last in self._runs(data, hit.start()):
                yield anchor.data
                if is_first and is_last:
                    yield anchor.value.data
            at = hit.start() + 1

    def _round_dots(self, data: bytes, before: int, after: int) -> Iterator[_Span]:
        """A value's start, dots, and a later piece of it, which may be cut short again."""
        for count, value in _begun(self._forwards, data[max(0, before - _HEAD) : before]):
            lengths = range(min(_HEAD, len(data) - after), _PIECE_AT_A_CUT - 1, -1)
            if length := next((n for n in lengths if value.data.find(data[after : after + n], count) > 0), 0):
                yield _Span(before - count, before, value.mask)
                yield _whole_characters(data, _Span(after, after + length, value.mask))

    def _runs(self, data: bytes, at: int) -> Iterator[tuple[_Span, _Anchor, bool, bool]]:
        """For each anchor at this place, how far its value goes on both ways, and whether to its start and end."""
        for anchor in self._anchors.get(data[at : at + _SHORTEST], ()):
            if data.startswith(anchor.data, at):
                value, origin = anchor.value.data, at - anchor.offset
                start, end = origin, origin + len(value)
                if origin < 0 or not data.startswith(value, origin):
                    start, end, limit = at, at + len(anchor.data), min(end, len(data))
                    while start > max(origin, 0) and data[start - 1] == value[start - 1 - origin]:
                        start -= 1
                    while end < limit and data[end] == value[end - origin]:
                        end += 1
                yield _Span(start, end, anchor.value.mask), anchor, start == origin, end == origin + len(value)


_built = lru_cache(maxsize=64)(Masker)


def masker_for(secrets: Secrets, public: frozenset[bytes] = frozenset()) -> Masker:
    """Agents mostly have the same secrets, and a Masker takes milliseconds to build."""
    return _built(secrets, public)


NO_SECRETS = Masker(frozenset())


class MaskedStream:
    """Holds back the end of a chunk while it may be the start of a secret.

    If somebody `is_waiting` for each byte, as at a prompt, the first few pass, since any text can end with those.
    """

    def __init__(self, *, is_waiting: bool = False) -> None:
        self._least_held = _PIECE_AT_A_CUT if is_waiting else 1
        self._passed = b""
        self._held = b""

    def peek(self, data: bytes) -> bytes:
        """What `feed` would search."""
        return self._passed + self._held + data

    def feed(self, data: bytes, masker: Masker, *, is_last: bool = False) -> bytes:
        data, start = self.peek(data), len(self._passed)
        spans, count = masker.spans(data), 0 if is_last else masker.unfinished(data)
        end = len(data) - (count if count >= self._least_held else 0)
        end = max(start, next((span.start for span in spans if span.start < end < span.end), end))
        self._passed, self._held = data[max(0, end - _HEAD) : end], data[end:]
        return _replaced(data, spans, start, end)


def _forms(value: str) -> Iterator[bytes]:
    """Line by line, since tools put numbers and signs between lines; and as URLs and JSON spell it."""
    if _ARMOUR.search(value):  # a key is often put on one line
        value = _ARMOUR.sub("\n", value).replace(r"\n", "\n").replace(" ", "\n")
    for line in map(str.strip, value.splitlines()):
        if len(line) >= (_SHORTEST_WORD if line.isalpha() or line.isdigit() else _SHORTEST):
            spelt = (line, unquote(line), quote(line, "", errors="surrogateescape"), json.dumps(line)[1:-1])
            yield from (form.encode("utf-8", "surrogateescape") for form in spelt if len(form) >= _SHORTEST)


def _anchors_of(data: bytes, mask: bytes, stride: int, public: Collection[bytes]) -> Iterator[_Anchor]:
    telling = _WORD.sub(lambda word: bytes(len(word[0])), data)
    last = max(0, len(data) - _ANCHOR)
    offsets = [at for at in (*range(0, last, stride), last) if telling.count(0, at, at + _ANCHOR) < _ANCHOR // 2]
    value = _Value(data, mask, telling if offsets else data)
    yield _Anchor(data if data[:_HEAD] in public else data[:_HEAD], value, 0, is_random=False)
    for piece, at in {data[at : at + _ANCHOR]: at for at in offsets or (0, last)}.items():
        if piece not in public:
            yield _Anchor(piece, value, at, is_random=bool(offsets))


def _begun(values: list[_Value], data: bytes, least: int = _PIECE_AT_A_CUT) -> Iterator[tuple[int, _Value]]:
    """Those of the sorted values that start with the last bytes of `data` and go on, and how many; the most first."""
    for count in range(len(data), least - 1, -1):
        at = bisect_left(values, ((piece := data[-count:]) + b"\0",))
        for value in values[at : at + _MOST_ALIKE]:
            if not value.data.startswith(piece):
                break
            yield count, value


def _whole_characters(data: bytes, span: _Span) -> _Span:
    """Two different characters can have a byte in common."""
    start, end, mask = span
    while start < end and data[start] & 0xC0 == 0x80:
        start += 1
    while end < len(data) and data[end] & 0xC0 == 0x80 and data[end - 1] & 0x80:
        end += 1
    return _Span(start, end, mask)


def _merged(spans: list[_Span]) -> list[_Span]:
    merged: list[_Span] = []
    for span in sorted(spans, key=lambda span: (span.start, -span.end)):
        if merged and span.start < merged[-1].end:
            merged[-1] = merged[-1]._replace(end=max(span.end, merged[-1].end))
        else:
            merged.append(span)
    return merged


def _replaced(data: bytes, spans: list[_Span], start: int, end: int) -> bytes:
    parts: list[bytes] = []
    for span in spans:
        if span.end > start and max(span.start, start) < end:
            parts += (data[start : span.start], span.mask)
            start = span.end
    return b"".join([*parts, data[start:end]])
