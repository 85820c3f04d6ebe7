"""Contents, as compressed chunks by hash. Chunks end where the content says, so an edit costs about what it changed."""

import contextlib
import functools
import hashlib
import math
import os
import time
from collections.abc import Callable, Iterable, Iterator
from zlib import crc32

import zstandard
from msgspec import msgpack
from msgspec.structs import replace
from pyfastcdc import FastCDC

from catalog.fs.reading import CHUNK_BYTES
from catalog.history.database import Database
from catalog.history.model import Entry
from protocol.errors import Failed
from protocol.limits import KIB, MIB

_KEY_BYTES = 32
_LIST = b"+"  # after a key, if its chunk lists the keys of a content's chunks
_BATCH_BYTES = 4 * MIB
_HELD_S = 24 * 3600
_cut = FastCDC(16 * KIB).cut_buf
_compressor = functools.cache(lambda: zstandard.ZstdCompressor(level=1))
_decompressor = functools.cache(zstandard.ZstdDecompressor)


class Store:
    """What it saves is held against `sweeping` until `release`, by when the state or a step must refer to it."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._holder = os.urandom(8)
        self._waiting: dict[bytes, bytes] = {}
        self._waiting_bytes = 0

    def save(self, entry: Entry, blocks: Iterable[bytes]) -> Entry:
        """The entry with these bytes as its content."""
        keys, rest, size, crc, is_database = list[bytes](), b"", 0, 0, False
        for block in blocks:
            is_database |= not size and block.startswith(b"SQLite format 3\0")
            size, crc = size + len(block), crc32(block, crc)
            *whole, rest = [bytes(chunk.data) for chunk in _cut(rest + block)] or [b""]
            keys += map(self._add, whole)
        keys.append(self._add(rest))
        key = self._add(b"".join(keys), _LIST) if keys[1:] else keys[0]
        return replace(entry, content=key, size=size, crc=crc, is_database=is_database)

    def _add(self, data: bytes, mark: bytes = b"") -> bytes:
        self._waiting[key := hashlib.sha256(data).digest() + mark] = data
        self._waiting_bytes += len(data)
        if self._waiting_bytes > _BATCH_BYTES:
            self.flush()
        return key

    def flush(self) -> None:
        waiting, self._waiting, self._waiting_bytes = self._waiting, {}, 0
        if waiting:
            with self._database.transaction():
                new = ((key, _compressor().compress(data)) for key, data in waiting.items() if not self.has(key))
                self._database.run_many("INSERT INTO chunks VALUES (?, ?, ?)", [(k, len(it), it) for k, it in new])
                keys = msgpack.encode(list(waiting))
                self._database.run("INSERT INTO held VALUES (?, ?, ?)", self._holder, time.time(), keys)

    def release(self) -> None:
        self.flush()
        self.forget()

    def forget(self) -> None:
        self._database.run("DELETE FROM held WHERE holder = ?", self._holder)

    def has(self, key: bytes) -> bool:
        return bool(self._database.run("SELECT 1 FROM chunks WHERE key = ?", key))

    def read(self, key: bytes) -> Iterator[bytes]:
        return map(self._chunk, self._parts(key) or [key])

    def starts_with(self, key: bytes, entry: Entry) -> bool:
        crc, left = 0, entry.size
        for chunk in self.read(key):
            crc, left = crc32(chunk[: max(left, 0)], crc), left - len(chunk)
        return crc == entry.crc

    @contextlib.contextmanager
    def sweeping(self) -> Iterator[Callable[..., int]]:
        """Within a transaction: drop all contents but those that the block keeps."""
        unused: dict[bytes, int] = dict(self._database.run("SELECT key, bytes FROM chunks"))

        def keep(keys: Iterable[bytes], room: float = math.inf) -> int:
            """Keep those that fit, in order. Returns the bytes that this adds."""
            used = 0
            for key in filter(unused.__contains__, keys):
                chunks = [chunk for chunk in {key, *self._parts(key)} if chunk in unused]
                if used + sum(map(unused.__getitem__, chunks)) <= room:
                    used += sum(map(unused.pop, chunks))
            return used

        yield keep
        self._database.run("DELETE FROM held WHERE time < ?", time.time() - _HELD_S)  # by a worker that died
        keep(key for (keys,) in self._database.run("SELECT keys FROM held") for key in msgpack.decode(keys))
        self._database.run_many("DELETE FROM chunks WHERE key = ?", zip(unused))

    def _parts(self, key: bytes) -> list[bytes]:
        listed = self._chunk(key) if len(key) > _KEY_BYTES else b""
        return [listed[at : at + _KEY_BYTES] for at in range(0, len(listed), _KEY_BYTES)]

    def _chunk(self, key: bytes) -> bytes:
        for (packed,) in self._database.run("SELECT data FROM chunks WHERE key = ?", key):
            try:
                if key.startswith(hashlib.sha256(data := _decompressor().decompress(packed)).digest()):
                    return data
            except zstandard.ZstdError:
                break
        raise Failed("The saved content is damaged or has just left the history, so nothing was changed.")


def blocks_of(descriptor: int, size: int, start: int = 0) -> Iterator[bytes]:
    """No more than `size` bytes, since a log can grow as fast as it is read."""
    for at in range(0, size, CHUNK_BYTES):
        yield os.pread(descriptor, min(CHUNK_BYTES, size - at), start + at)
