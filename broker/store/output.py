"""A call's log. It is kept in memory while small, then in a file with no name, as a head and a ring."""

import os
import tempfile
from typing import BinaryIO

from protocol.limits import KIB

_IN_MEMORY = 64 * KIB


class Log:
    """Offsets count every byte ever written, so they stay valid when the middle is dropped."""

    def __init__(self, folder: str, capacity: int) -> None:
        self.size = 0
        self._folder = folder
        self._half = capacity // 2
        self._head = bytearray()
        self._tail = b""  # all that is left if the disk fills
        self._file: BinaryIO | None = None
        self._disk_failed = False

    def append(self, data: bytes) -> None:
        start, self.size = self.size, self.size + len(data)
        self._head += data[: max(0, _IN_MEMORY - start)]
        if self.size <= _IN_MEMORY:
            return
        if not self._tail:
            data, start = bytes(self._head[:start]) + data, 0
        self._tail = (self._tail + data)[-_IN_MEMORY:] if len(data) < _IN_MEMORY else data[-_IN_MEMORY:]
        if self._disk_failed:
            return
        try:
            self._file = self._file or tempfile.TemporaryFile(dir=self._folder, buffering=0)  # noqa: SIM115
            rest = memoryview(data)
            while rest:
                position, room = self._place(start)
                written = os.pwrite(self._file.fileno(), rest[:room], position)
                start, rest = start + written, rest[written:]
        except OSError:
            self._disk_failed = True
            if self._file:
                self._file.close()
                self._file = None

    def _place(self, offset: int) -> tuple[int, int]:
        """Where an offset lies in the file, and how much follows it there."""
        position = offset if offset < self._half else self._half + offset % self._half
        return position, self._half - offset % self._half

    @property
    def gap(self) -> range:
        """The offsets that were dropped."""
        kept = _IN_MEMORY if self._disk_failed else self._half
        return range(kept, max(kept, self.size - kept))

    @property
    def stored(self) -> int:
        return self.size - len(self.gap)

    def read(self, offset: int, count: int) -> bytes:
        """Stops at the gap."""
        gap = self.gap
        end = min(offset + count, gap.start if gap and offset < gap.stop else self.size)
        if end <= offset:
            return b""
        if end <= len(self._head):
            return bytes(self._head[offset:end])
        if not self._file:
            tail_start = self.size - len(self._tail)
            tail = self._tail[max(0, offset - tail_start) : end - tail_start]
            return bytes(self._head[offset:tail_start]) + tail
        parts = []
        while offset < end:
            position, room = self._place(offset)
            parts.append(os.pread(self._file.fileno(), min(room, end - offset), position))
            offset += min(room, end - offset)
        return b"".join(parts)

    def skip_gap(self, offset: int) -> int:
        return self.gap.stop if offset in self.gap else offset

    def last(self, count: int) -> bytes:
        gap = self.gap
        return self.read(max(self.size - count, gap.stop if gap else 0), count)

    def __del__(self) -> None:
        if self._file:
            self._file.close()


class Outputs:
    """One agent's latest logs, by call."""

    def __init__(self) -> None:
        self._logs: dict[str, Log] = {}

    def get(self, call: str) -> Log | None:
        return self._logs.get(call)

    def keep(self, call: str, log: Log, *, most: int, most_bytes: int) -> None:
        """A log that is dropped here frees its file once no job holds it either."""
        self._logs.pop(call, None)
        self._logs[call] = log
        while len(self._logs) > most or (
            len(self._logs) > 1 and sum(kept.stored for kept in self._logs.values()) > most_bytes
        ):
            del self._logs[next(iter(self._logs))]
