"""Stamps that stand for what an agent last saw of a file, so that a stale overwrite can be refused."""

import os
from zlib import crc32

OPEN_FLAGS = os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY
"""Opening a named pipe would otherwise wait for a writer."""

CHECKED_BYTES = 16 * 1024 * 1024
"""A larger file is known by its size and time alone: summing it would spoil reading by range."""

_BLOCK_BYTES = 1024 * 1024


def checksum(descriptor: int) -> int:
    total = at = 0
    while block := os.pread(descriptor, _BLOCK_BYTES, at):
        total, at = crc32(block, total), at + len(block)
    return total


def stamp(size: int, crc: int, mtime_ns: int) -> str:
    return f"{size}:{crc}" if size <= CHECKED_BYTES else f"{size}@{mtime_ns}"


def stamp_of(descriptor: int) -> str:
    """For `ctx.saw(resolved_path, stamp_of(file.fileno()))`. Take it before reading, so that it is never too new."""
    status = os.fstat(descriptor)
    return stamp(status.st_size, checksum(descriptor) if status.st_size <= CHECKED_BYTES else 0, status.st_mtime_ns)
