"""Taking secrets out of what a server sends."""

import base64
import json
import os
import zlib
from collections.abc import Iterable, Iterator, Mapping
from urllib.parse import quote, quote_plus, unquote

from broker.egress.streams import PIECE_BYTES

_SHORTEST = 6  # replacing a shorter one would garble ordinary replies
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS


def echoes(secrets: Iterable[tuple[str, str]]) -> dict[bytes, bytes]:
    """The forms in which a server may repeat each value, with the same form of its placeholder."""
    pairs = (pair for value, placeholder in secrets for pair in zip(_forms(value), _forms(placeholder), strict=True))
    return {form: shown for form, shown in reversed(list(pairs)) if len(form) >= _SHORTEST}


def _forms(text: str) -> Iterator[bytes]:
    raw, escaped = os.fsencode(text), json.dumps(text)[1:-1]
    yield raw
    yield from map(os.fsencode, (escaped, escaped.replace("/", "\\/"), unquote(text)))
    yield from map(os.fsencode, (quote(raw, safe=""), quote(raw), quote_plus(raw)))
    for before in range(3):  # inside longer base64, less the characters that it shares with its neighbours
        yield base64.b64encode(bytes(before) + raw)[(before * 4 + 2) // 3 : (before + len(raw)) * 4 // 3]


class Scrubber:
    """Replaces secrets in a stream, wherever its pieces are cut. Only what may begin a secret is held back."""

    def __init__(self, replacements: Mapping[bytes, bytes]) -> None:
        self._replacements = sorted(replacements.items(), key=lambda pair: -len(pair[0]))
        self._held = b""

    def whole(self, data: bytes) -> bytes:
        for secret, shown in self._replacements:
            data = data.replace(secret, shown)
        return data

    def feed(self, data: bytes, *, is_last: bool = False) -> bytes:
        data = self.whole(self._held + data)
        safe = min((_start_of(secret, data) for secret, _ in self._replacements if not is_last), default=len(data))
        self._held = data[safe:]
        return data[:safe]


def _start_of(secret: bytes, data: bytes) -> int:
    """Where the data's end begins to look like the secret's start."""
    at = max(0, len(data) - len(secret) + 1)
    while (at := data.find(secret[0], at)) >= 0:
        if secret.startswith(data[at:]):
            return at
        at += 1
    return len(data)


class Unpacker:
    """Decompresses a body in pieces of bounded size."""

    CODINGS = (b"gzip", b"x-gzip", b"deflate")

    def __init__(self) -> None:
        self._zlib = zlib.decompressobj(_GZIP_OR_ZLIB)

    def feed(self, data: bytes) -> Iterator[bytes]:
        """Raises zlib.error."""
        piece = b""
        while data or (len(piece) == PIECE_BYTES and not self._zlib.eof):
            if self._zlib.eof:  # gzip may have several members
                self._zlib = zlib.decompressobj(_GZIP_OR_ZLIB)
            yield (piece := self._zlib.decompress(data, PIECE_BYTES))
            data = self._zlib.unused_data if self._zlib.eof else self._zlib.unconsumed_tail


class Frames:
    """Follows the frames that a WebSocket server sends. The end of one must not be held back: it may be the last."""

    def __init__(self) -> None:
        self._head = b""
        self._left = 0

    def end_with(self, data: bytes) -> bool:
        """Whether a frame ends where this next piece does."""
        data, at = self._head + data, self._left
        while len(data) - at >= 2:
            length = data[at + 1] & 0x7F
            body = at + 2 + {126: 2, 127: 8}.get(length, 0)
            if body > len(data):
                break
            at = body + (length if length < 126 else int.from_bytes(data[at + 2 : body]))
        self._head, self._left = data[at:], max(0, at - len(data))
        return at == len(data)
