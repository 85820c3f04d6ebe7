"""The audit log's files: `audit.jsonl`, and before it `audit.1.jsonl`, `audit.2.jsonl` and so on, oldest first."""

import contextlib
import io
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator
from typing import BinaryIO, NamedTuple

from broker.store.home import Home

VERSION = 1
_POLL_S = 0.1
_BLOCK_BYTES = 65_536

Tail = Callable[[Iterator[bytes]], list[bytes]]
"""Picks from the lines that are already there, newest first, and returns its choice oldest first."""


class Place(NamedTuple):
    """Where a line starts. It stays right through a rotation, since the current file has the number it will get."""

    file: int
    offset: int


def current_path(home: Home) -> str:
    return f"{home.state_dir}/audit/audit.jsonl"


def unwritten_path(home: Home) -> str:
    """A file whose size is the number of lines that the log lacks. A size can be set on a full disk."""
    return f"{home.state_dir}/audit.unwritten"


def count_unwritten(home: Home) -> int:
    try:
        return os.path.getsize(unwritten_path(home))
    except OSError:
        return 0


def unwritten_warning(home: Home) -> str | None:
    """What to tell the user, if the log lacks lines and does not yet say so itself."""
    if count := count_unwritten(home):
        return f"{count:,} of the audit log's lines could not be written. Free space on the disk of {home.state_dir}."
    return None


def rotate(path: str, keep: int) -> None:
    """Numbers only grow, so a file is renamed once and a reader never loses its place. `keep` counts the next."""
    older = _rotated(path)
    number = max(older, default=0) + 1
    older[number] = f"{path.removesuffix('jsonl')}{number}.jsonl"
    with contextlib.suppress(FileNotFoundError):
        os.rename(path, older[number])
    for old in list(older.values())[: max(0, len(older) - keep + 1)]:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(old)


def read_lines(path: str, *, follow: bool, tail: Tail | None = None) -> Iterator[bytes | None]:
    """Every whole line, oldest first. When following, None says that the reader has caught up for now."""
    done = 0
    while True:
        current = _opened(path)
        with current or contextlib.nullcontext():
            # Listed after the opening: if a rotation came between, `current` is in the list, and is read last.
            older = []
            for number, name in _rotated(path).items():
                if current and _is_at(current, name):
                    break
                if number > done:
                    older.append(name)
                    done = number
            if tail:
                yield from _from_the_end(current or io.BytesIO(), older, tail)
            else:
                for name in older:
                    with _opened(name) or io.BytesIO() as file:
                        yield from file
            tail = None
            if current:
                yield from _until_replaced(current, path, follow)
                done = next((number for number, name in _rotated(path).items() if _is_at(current, name)), done)
        if not follow:
            return
        if not current:
            yield None
            time.sleep(_POLL_S)


def blocks_before(path: str, end: Place | None) -> Iterator[tuple[Place, bytes]]:
    """The log from `end`, or from its end, backwards. Each block is whole lines, and comes with its place."""
    with _opened(path) or contextlib.nullcontext() as current:
        names = _rotated(path)  # after the opening, as in `read_lines`
        its_number = next((number for number, name in names.items() if current and _is_at(current, name)), None)
        its_number = its_number or max(names, default=0) + 1
        for number in sorted({*names, its_number}, reverse=True):
            if end and number > end.file:
                continue
            with (current if number == its_number else _opened(names[number])) or io.BytesIO() as file:
                offset, rest = file.seek(0, os.SEEK_END), b""
                offset = min(offset, end.offset) if end and number == end.file else offset
                while offset:
                    start = file.seek(max(0, offset - _BLOCK_BYTES))
                    data = file.read(offset - start) + rest
                    cut = (data.find(b"\n") + 1 or len(data)) if start else 0
                    if block := data[cut : data.rfind(b"\n") + 1]:
                        yield Place(number, start + cut), block
                    offset, rest = start, data[:cut]


def _from_the_end(current: BinaryIO, older: list[str], tail: Tail) -> Iterable[bytes]:
    """Leaves `current` just after its last whole line."""

    def newest_first() -> Iterator[bytes]:
        yield from _backwards(current, size)
        for name in reversed(older):
            with _opened(name) or io.BytesIO() as file:
                yield from _backwards(file, file.seek(0, os.SEEK_END))

    size = current.seek(0, os.SEEK_END)
    lines = newest_first()
    unfinished = next(lines)
    chosen = tail(lines)
    current.seek(size - len(unfinished))
    return chosen


def _backwards(file: BinaryIO, end: int) -> Iterator[bytes]:
    """What follows the last newline, then each line before it."""
    rest = b""
    while end:
        start = file.seek(max(0, end - _BLOCK_BYTES))
        rest, *lines = (file.read(end - start) + rest).split(b"\n")
        yield from reversed(lines)
        end = start
    yield rest


def _until_replaced(file: BinaryIO, path: str, follow: bool) -> Iterator[bytes | None]:
    unfinished = b""
    while True:
        is_last_look = not follow or not _is_at(file, path)
        for line in file:
            unfinished += line
            if line.endswith(b"\n"):
                yield unfinished
                unfinished = b""
        if is_last_look:
            return
        if os.fstat(file.fileno()).st_size < file.tell():
            file.seek(0)
            unfinished = b""
        yield None
        time.sleep(_POLL_S)


def _rotated(path: str) -> dict[int, str]:
    folder = os.path.dirname(path)
    names = os.listdir(folder) if os.path.isdir(folder) else []
    matches = filter(None, (re.fullmatch(r"audit\.([0-9]+)\.jsonl", name) for name in names))
    return dict(sorted((int(match[1]), f"{folder}/{match[0]}") for match in matches))


def _opened(path: str) -> BinaryIO | None:
    try:
        return open(path, "rb")
    except FileNotFoundError:
        return None


def _is_at(file: BinaryIO, path: str) -> bool:
    try:
        return os.path.samestat(os.fstat(file.fileno()), os.stat(path))
    except FileNotFoundError:
        return False
