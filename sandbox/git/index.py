"""The paths that git tracks."""

import functools
import os
from collections.abc import Iterator

from protocol.git_index import SUBMODULE_MODE, index_names
from sandbox.files import entries, read_regular
from sandbox.git import configfile
from sandbox.git.layout import RepositoryPaths

MOST_INDEX_BYTES = 512 << 20


def tracked_paths(repository: RepositoryPaths, mode: bytes = b"") -> Iterator[str]:
    """Absolute paths; with `mode`, only those that have it. A damaged index yields those before the damage."""
    formats = configfile.values(configfile.load(f"{repository.common}/config"), "extensions.objectformat")
    hash_bytes = 32 if "sha256" in formats else 20
    for entry in entries(repository.gitdir):
        if entry.name == "index" or entry.name.startswith("sharedindex."):
            data = read_regular(entry.path, MOST_INDEX_BYTES)
            for name in index_names(data, hash_bytes, mode) if mode in data else ():
                yield f"{repository.top}/{os.fsdecode(name)}"


def tracked_starting_with(repository: RepositoryPaths, prefixes: tuple[str, ...]) -> tuple[str, ...]:
    """One plan asks several times, and a large index takes a tenth of a second to read."""
    return _starting_with(repository, prefixes, stamp) if (stamp := _stamp(repository)) else ()


def submodules(repository: RepositoryPaths) -> tuple[str, ...]:
    """Each call that can write asks, for each repository."""
    return _submodules(repository, stamp) if (stamp := _stamp(repository)) else ()


def _stamp(repository: RepositoryPaths) -> tuple[int, ...]:
    try:
        index = os.stat(f"{repository.gitdir}/index")
    except OSError:
        return ()
    return index.st_ino, index.st_ctime_ns, index.st_size


@functools.lru_cache(maxsize=4096)
def _submodules(repository: RepositoryPaths, stamp: tuple[int, ...]) -> tuple[str, ...]:
    return tuple(tracked_paths(repository, SUBMODULE_MODE))


@functools.lru_cache(maxsize=32)
def _starting_with(repository: RepositoryPaths, prefixes: tuple[str, ...], stamp: tuple[int, ...]) -> tuple[str, ...]:
    return tuple(path for path in tracked_paths(repository) if path.startswith(prefixes))
