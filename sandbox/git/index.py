"""The names in git's index, versions 2 to 4."""

import functools
import os
from collections.abc import Iterator

from sandbox.files import entries, read_regular
from sandbox.git import configfile
from sandbox.git.layout import RepositoryPaths

MOST_INDEX_BYTES = 512 << 20
_STAT_BYTES = 40
_EXTENDED = 0x40


def tracked_paths(repository: RepositoryPaths) -> Iterator[str]:
    """Absolute paths. A damaged index yields those before the damage."""
    formats = configfile.values(configfile.load(f"{repository.common}/config"), "extensions.objectformat")
    hash_bytes = 32 if "sha256" in formats else 20
    for entry in entries(repository.gitdir):
        if entry.name == "index" or entry.name.startswith("sharedindex."):
            try:
                for name in _names(read_regular(entry.path, MOST_INDEX_BYTES), hash_bytes):
                    if name:
                        yield f"{repository.top}/{os.fsdecode(name)}"
            except (ValueError, IndexError):
                continue


def tracked_starting_with(repository: RepositoryPaths, prefixes: tuple[str, ...]) -> tuple[str, ...]:
    """One plan asks several times, and a large index takes a tenth of a second to read."""
    try:
        index = os.stat(f"{repository.gitdir}/index")
    except OSError:
        return ()
    return _starting_with(repository, prefixes, (index.st_ino, index.st_ctime_ns, index.st_size))


@functools.lru_cache(maxsize=32)
def _starting_with(repository: RepositoryPaths, prefixes: tuple[str, ...], stamp: tuple[int, ...]) -> tuple[str, ...]:
    return tuple(path for path in tracked_paths(repository) if path.startswith(prefixes))


def _names(data: bytes, hash_bytes: int) -> Iterator[bytes]:
    if data[:4] != b"DIRC":
        return
    version, at, name = int.from_bytes(data[4:8]), 12, b""
    for _ in range(int.from_bytes(data[8:12])):
        flags = at + _STAT_BYTES + hash_bytes
        start = flags + (4 if data[flags] & _EXTENDED else 2)
        if version == 4:  # each name says how much to drop from the end of the one before
            drop = data[start] & 0x7F
            while data[start] & 0x80 and drop <= len(name):
                start += 1
                drop = (drop + 1) << 7 | data[start] & 0x7F
            end = data.index(0, start + 1)
            name, at = name[: len(name) - drop] + data[start + 1 : end], end + 1
            if len(name) > 4096:
                return
        else:
            end = data.index(0, start)
            name, at = data[start:end], at + (end - at + 8 & ~7)
        yield name
