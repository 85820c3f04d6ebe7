"""What git tracks, read from its index."""

import contextlib
import os
from functools import cached_property, lru_cache

from protocol.git_index import index_names

_MOST_SEARCHES = 64


class GitIndex:
    """The paths that a repository tracks. Parsing a large index takes a tenth of a second, so it is put off."""

    def __init__(self, top: str, gitdir: str) -> None:
        self._top = top
        names = (name for name in os.listdir(gitdir) if name == "index" or name.startswith("sharedindex."))
        self._files = [_read(f"{gitdir}/{name}") for name in names]
        common = os.path.join(gitdir, os.fsdecode(_read(f"{gitdir}/commondir")).rstrip("\n"))
        self._hash_bytes = 32 if b"objectformat = sha256" in _read(f"{common}/config").lower() else 20
        self._mentions: dict[str, bool] = {}

    @cached_property
    def paths(self) -> frozenset[str]:
        """With the folders above them."""
        found = {self._top}
        for name in (name for data in self._files for name in index_names(data, self._hash_bytes)):
            path = f"{self._top}/{os.fsdecode(name)}"
            while path not in found:
                found.add(path)
                path = path.rpartition("/")[0]
        return frozenset(found)

    def has(self, path: str) -> bool:
        """A few searches of its bytes cost less than parsing it, and mostly find nothing."""
        name = path[len(self._top) + 1 :]
        is_searched = name in self._mentions or len(self._mentions) < _MOST_SEARCHES
        return (not is_searched or self._may_mention(name)) and path in self.paths

    def may_have_folder(self, name: str) -> bool:
        return self._may_mention(f"{name}/")

    def _may_mention(self, text: str) -> bool:
        if text not in self._mentions:  # version 4 does not spell names out
            self._mentions[text] = any(data[7:8] == b"\4" or os.fsencode(text) in data for data in self._files)
        return self._mentions[text]


@lru_cache(8)
def _index_as_of(top: str, gitdir: str, _stamp: tuple[int, int]) -> GitIndex:
    return GitIndex(top, gitdir)


def _read(path: str) -> bytes:
    with contextlib.suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return file.read()
    return b""


class Tracked:
    """For one call. A path belongs to the nearest repository above it."""

    def __init__(self) -> None:
        self.index_files: dict[str, tuple[int, int]] = {}
        """Those that were asked, each with its inode and time."""
        self._indexes: dict[str, tuple[str, GitIndex | None]] = {"": ("", None)}

    def has(self, path: str) -> bool:
        """Whether git tracks it, or anything beneath it."""
        index = self.index_for(path)[1]
        return index is not None and index.has(path)

    def index_for(self, path: str) -> tuple[str, GitIndex | None]:
        """The top of the repository that a path lies in, and its index."""
        folder, unknown = path.rpartition("/")[0], []
        while folder not in self._indexes and not os.path.lexists(f"{folder}/.git"):
            unknown.append(folder)
            folder = folder.rpartition("/")[0]
        if folder not in self._indexes:
            self._indexes[folder] = folder, self._open(folder)
        self._indexes.update(dict.fromkeys(unknown, self._indexes[folder]))
        return self._indexes[folder]

    def _open(self, top: str) -> GitIndex | None:
        pointer = os.fsdecode(_read(f"{top}/.git")).removeprefix("gitdir: ").rstrip("\r\n")
        gitdir = os.path.join(top, pointer or ".git")
        with contextlib.suppress(OSError, ValueError):
            stamp = (0, 0)
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                status = os.lstat(f"{gitdir}/index")
                stamp = status.st_ino, status.st_ctime_ns
            self.index_files[f"{gitdir}/index"] = stamp
            return _index_as_of(top, gitdir, stamp)
        return None
