"""Emptying the sandbox's private folders between commands.

The workspace may be mounted beneath one of them, and a command may rename the folders above it. So nothing here
trusts a path. Each private folder is a new tmpfs, whose device number no other mount shares: the walk goes by
descriptor and never leaves that device.
"""

import os
import stat
import time
from collections.abc import Iterable
from typing import NamedTuple

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_MOST_DEPTH = 100
_SETTLED_NS = 100_000_000  # changes within one tick of the clock share a time


class UnsafeToClean(Exception):
    """The folders are not as the sandbox began. Only a new sandbox is sure to be clean."""


class _Folder(NamedTuple):
    """A folder that the sandbox began with: a private one, or one on the way to a mount."""

    path: str
    descriptor: int
    status: os.stat_result
    entries: dict[str, int]


def _entries(folder: int) -> dict[str, int]:
    """A folder's names with their inode numbers, so that a replaced link does not pass for the original."""
    with os.scandir(folder) as scan:
        return {entry.name: entry.inode() for entry in scan}


class PrivateFolders:
    def __init__(self, paths: Iterable[str]) -> None:
        self._folders: list[_Folder] = []
        self._clean_at: dict[str, int] = {}
        """The change time, which no command can set, at which a folder was last found as it began."""
        for path in paths:
            self._record(path, os.open(path, _FOLDER))
        self._inodes = {(folder.status.st_dev, folder.status.st_ino) for folder in self._folders}

    def _record(self, path: str, descriptor: int) -> None:
        folder = _Folder(path, descriptor, os.fstat(descriptor), _entries(descriptor))
        self._folders.append(folder)
        for name in folder.entries:
            found = os.lstat(name, dir_fd=descriptor)
            if stat.S_ISDIR(found.st_mode) and found.st_dev == folder.status.st_dev:
                self._record(f"{path}/{name}", os.open(name, _FOLDER, dir_fd=descriptor))

    def empty(self) -> None:
        """Remove what commands left. Raises UnsafeToClean before removing anything, if it can."""
        try:
            leftovers = [(folder, name) for folder in self._folders for name in self._new_in(folder)]
            for folder, name in leftovers:
                self._remove(folder.descriptor, name, folder.status.st_dev, 0)
        except OSError as error:
            raise UnsafeToClean from error

    def _new_in(self, folder: _Folder) -> set[str]:
        now, then = os.lstat(folder.path), folder.status
        if not os.path.samestat(now, then) or now.st_mode != then.st_mode:
            raise UnsafeToClean
        if self._clean_at.get(folder.path) == now.st_ctime_ns:
            return set()
        entries = _entries(folder.descriptor)
        if folder.entries.items() - entries.items():
            raise UnsafeToClean
        new = entries.keys() - folder.entries.keys()
        if not new and time.time_ns() - now.st_ctime_ns > _SETTLED_NS:
            self._clean_at[folder.path] = now.st_ctime_ns
        return new

    def _remove(self, parent: int, name: str, device: int, depth: int) -> None:
        found = os.lstat(name, dir_fd=parent)
        if found.st_dev != device or (device, found.st_ino) in self._inodes or depth > _MOST_DEPTH:
            raise UnsafeToClean
        if not stat.S_ISDIR(found.st_mode):
            os.unlink(name, dir_fd=parent)
            return
        if found.st_mode & 0o700 != 0o700:
            os.chmod(name, 0o700, dir_fd=parent)
        folder = os.open(name, _FOLDER, dir_fd=parent)
        try:
            for entry in os.listdir(folder):
                self._remove(folder, entry, device, depth + 1)
        finally:
            os.close(folder)
        os.rmdir(name, dir_fd=parent)
