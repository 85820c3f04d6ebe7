"""Finding the paths that may differ from the index. No file is read."""

import os
import stat
import time
from collections.abc import Collection, Iterable
from typing import NamedTuple

from msgspec.structs import replace

from catalog.checkpoints.coverage import Coverage
from catalog.checkpoints.index import NOTHING, Entry, Index, Omission
from catalog.context import Context
from catalog.fs.trees import lineage

_SETTLING_NS = 2 * 10**9  # the coarsest clock of any file system


class Candidate(NamedTuple):
    path: str
    old: Entry
    new: Entry
    """As `lstat` shows it, so a file has no digest yet."""
    is_discovery: bool
    """The index could not have known it, so it need not be new."""


def entry_of(status: os.stat_result) -> Entry:
    if not stat.S_ISREG(status.st_mode):
        return Entry(status.st_mode)
    return Entry(
        status.st_mode,
        inode=status.st_ino,
        size=status.st_size,
        mtime_ns=status.st_mtime_ns,
        ctime_ns=status.st_ctime_ns,
        links=status.st_nlink,
        is_settled=time.time_ns() - status.st_ctime_ns > _SETTLING_NS,
    )


class Scan:
    def __init__(self, ctx: Context, index: Index, coverage: Coverage) -> None:
        self.candidates: dict[str, Candidate] = {}
        self._ctx = ctx
        self._index = index
        self._coverage = coverage
        self._suspects: set[str] = set()
        self._walkable: dict[str, bool] = {}

    def look_at(self, paths: Iterable[str]) -> None:
        """A file that is named is a candidate whatever its times say: a write through `mmap` may keep them."""
        self._suspects = set(filter(self._coverage.root_of, paths))
        self._walk_all(self._suspects)
        # A write raises an event for one name of a file only.
        linked = [one for found in self.candidates.values() for one in (found.old, found.new) if one.links > 1]
        names = {name for entry in linked for name in self._index.names_of(entry)} - self.candidates.keys()
        self._suspects = set(filter(self._coverage.root_of, names))
        self._walk_all(self._suspects)

    def _walk_all(self, paths: Collection[str]) -> None:
        tops = set(map(self._start_for, paths))
        for top in tops:
            if tops.isdisjoint(lineage(os.path.dirname(top))):
                self._walk(top)

    def _start_for(self, path: str) -> str:
        """The path itself, unless a folder above it is new, not covered, or no longer a folder."""
        root = self._coverage.root_of(path) or path
        above = [folder for folder in lineage(os.path.dirname(path)) if len(folder) >= len(root)]
        return next((folder for folder in reversed(above) if not self._is_walkable(folder)), path)

    def _is_walkable(self, folder: str) -> bool:
        if folder not in self._walkable:
            old = self._index.entry(folder)
            is_folder = not os.path.islink(folder) and os.path.isdir(folder) and os.access(folder, os.R_OK | os.X_OK)
            is_covered = not old.omission and not self._coverage.is_guarded(folder)
            self._walkable[folder] = is_folder and old.is_folder and is_covered
        return self._walkable[folder]

    def _walk(self, top: str) -> None:
        unseen = self._index.tree(top)
        is_root = top in self._coverage.roots
        ahead = [(top, is_root and top not in unseen)]
        while ahead:
            path, is_discovery = ahead.pop()
            old = unseen.pop(path, NOTHING)
            new, names = self._inspect(path, old)
            if new.is_folder and new.omission:
                # What cannot be seen has not been removed.
                for inner in [inner for inner in unseen if inner.startswith(path + "/")] if old.is_folder else ():
                    self._lose_sight_of(inner, unseen.pop(inner), path, new)
            if not self._is_unchanged(path, old, new):
                self.candidates[path] = Candidate(path, old, new, is_discovery)
            is_discovery = is_discovery or (old.is_folder and bool(old.omission))
            ahead += [(f"{path}/{name}", is_discovery) for name in names]
        for path, old in unseen.items():
            self.candidates[path] = Candidate(path, old, NOTHING, False)

    def _lose_sight_of(self, path: str, old: Entry, folder: str, closed: Entry) -> None:
        """A file that was written before its folder was closed must be taken for changed."""
        was_written = any(place in self._suspects for place in lineage(path) if len(place) > len(folder))
        if was_written and old.digest and closed.omission is Omission.UNREADABLE:
            self.candidates[path] = Candidate(path, old, Entry(old.mode, Omission.UNREADABLE), False)

    def _inspect(self, path: str, old: Entry) -> tuple[Entry, list[str]]:
        """What is at a path, and the names in it if it is a covered folder."""
        coverage = self._coverage
        try:
            new = entry_of(os.lstat(path))
            if stat.S_ISLNK(new.mode):
                new = replace(new, target=os.fsencode(os.readlink(path)))
        except OSError:  # it has gone, or its path is too long for any tool
            return NOTHING, []
        is_root = new.is_folder and path in coverage.roots
        is_restorable = new.is_file or new.is_folder or stat.S_ISLNK(new.mode) or stat.S_ISFIFO(new.mode)
        if not is_root and (not is_restorable or coverage.is_never_covered(path, new.is_folder)):
            return NOTHING, []
        if coverage.is_guarded(path):
            return Entry(new.mode, Omission.NOT_COVERED), []
        if not new.is_folder:
            return new, []
        self._ctx.check()
        # A folder that is covered stays so. Otherwise one stray file would leave all the work in it unprotected.
        if not (is_root or (old.is_folder and not old.omission)) and coverage.is_generated(path):
            return Entry(new.mode, Omission.NOT_COVERED), []
        try:
            return new, os.listdir(f"{path}/.")  # the dot makes it fail where names can be read but not followed
        except (FileNotFoundError, NotADirectoryError):
            return NOTHING, []
        except OSError:
            return Entry(new.mode, Omission.UNREADABLE), []

    def _is_unchanged(self, path: str, old: Entry, new: Entry) -> bool:
        if not new.is_file or Omission.NOT_COVERED in (old.omission, new.omission):
            return old == new
        signature = (new.mode, new.inode, new.size, new.mtime_ns, new.ctime_ns)
        is_trusted = old.is_settled and path not in self._suspects
        return is_trusted and signature == (old.mode, old.inode, old.size, old.mtime_ns, old.ctime_ns)
