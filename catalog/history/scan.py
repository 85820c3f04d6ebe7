"""Finding the paths that may differ from the state. No file is read."""

import os
import stat
from collections.abc import Collection, Iterable
from typing import NamedTuple

from msgspec.structs import replace

from catalog.context import Context
from catalog.fs.trees import lineage, status_of
from catalog.history.coverage import Coverage
from catalog.history.model import NOTHING, UNKNOWN, Entry, Scope, entry_of
from catalog.history.state import State
from protocol.workspace import TEMPORARY, is_unwatched_folder

_COVERED_KINDS = (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK, stat.S_IFIFO)


class Candidate(NamedTuple):
    path: str
    old: Entry
    new: Entry
    is_news: bool
    """False if it has only come into the history's view, or left it."""


class Scan:
    def __init__(self, ctx: Context, state: State, coverage: Coverage, paths: Iterable[str]) -> None:
        """A file that is named is a candidate whatever its times say: a write through `mmap` may keep them."""
        self.candidates: dict[str, Candidate] = {}
        self.unwatched: list[str] = []
        """Covered folders that the daemon does not watch by itself."""
        self._ctx = ctx
        self._state = state
        self._coverage = coverage
        self._walkable: dict[str, bool] = {}
        self._walk_all(set(filter(coverage.root_of, paths)))
        # A write raises an event for one name of a file only.
        linked = [one for found in self.candidates.values() for one in (found.old, found.new) if one.links > 1]
        names = {name for entry in linked for name in state.names_of(entry)} - self.candidates.keys()
        self._walk_all(set(filter(coverage.root_of, names)))

    def _walk_all(self, paths: Collection[str]) -> None:
        self._written = paths
        tops = set(map(self._start_for, paths))
        for top in tops:
            if tops.isdisjoint(lineage(os.path.dirname(top))):
                self._walk(top)

    def _above(self, path: str) -> list[str]:
        """The folders above it within its root, the root first."""
        root = self._coverage.root_of(path) or path
        return [folder for folder in lineage(os.path.dirname(path)) if len(folder) >= len(root)][::-1]

    def _start_for(self, path: str) -> str:
        """The path itself, unless a folder above it is new, not wholly covered, or no longer a folder."""
        return next((folder for folder in self._above(path) if not self._is_walkable(folder)), path)

    def _is_walkable(self, folder: str) -> bool:
        if folder not in self._walkable:
            old = self._state.at(folder)
            is_folder = not os.path.islink(folder) and os.path.isdir(folder) and os.access(folder, os.R_OK | os.X_OK)
            is_covered = old.is_folder and not old.scope and not self._coverage.is_guarded(folder)
            self._walkable[folder] = is_folder and is_covered
        return self._walkable[folder]

    def _walk(self, top: str) -> None:
        unseen = self._state.tree(top)
        is_unwatched = any(map(is_unwatched_folder, self._above(top)[1:]))
        ahead = [(top, top in unseen or top not in self._coverage.roots, False, is_unwatched)]
        while ahead:
            path, is_news, in_disposable, is_unwatched = ahead.pop()
            old = unseen.pop(path, NOTHING)
            new, names = self._inspect(path, old, in_disposable)
            if not self._is_unchanged(path, old, new):
                is_visible = Scope.GUARDED not in (old.scope, new.scope)
                self.candidates[path] = Candidate(path, old, new, is_visible and (is_news or old.mode != 0))
            if is_unwatched := new.is_folder and (is_unwatched or is_unwatched_folder(path)):
                self.unwatched += [path] * (not new.scope or bool(names))
            is_news = (is_news or old.mode != 0) and not old.scope
            ahead += [(f"{path}/{name}", is_news, new.scope is Scope.DISPOSABLE, is_unwatched) for name in names]
        for path, old in unseen.items():
            self._miss(path, old)

    def _miss(self, path: str, old: Entry) -> None:
        """An entry that the walk did not come by. What cannot be seen has not been removed."""
        above = [one.new for one in map(self.candidates.get, lineage(os.path.dirname(path))) if one]
        try:
            is_gone = any(one.mode and not one.is_folder for one in above) or not status_of(path)
            is_guarded = any(one.scope is Scope.GUARDED for one in (old, *above))
            self.candidates[path] = Candidate(path, old, NOTHING, is_gone and not is_guarded)
        except PermissionError:
            if path in self._written and old.is_file and old.size >= 0:  # and then its folder was closed
                self.candidates[path] = Candidate(path, old, replace(UNKNOWN, is_output=True), True)

    def _inspect(self, path: str, old: Entry, in_disposable: bool) -> tuple[Entry, list[str]]:
        """What is at a path, and the covered names in it."""
        coverage = self._coverage
        try:
            new = entry_of(path, os.lstat(path))
        except OSError:  # it has gone, or its path is too long for any tool
            return NOTHING, []
        if coverage.is_guarded(path):  # whatever its cover looks like, since another agent may see the file
            return Entry(new.mode, scope=Scope.GUARDED), []
        if new.kind not in _COVERED_KINDS or path.rpartition("/")[2].startswith(TEMPORARY):
            return NOTHING, []
        if not new.is_folder:
            return new, []
        self._ctx.check()
        try:
            if in_disposable or coverage.scope_of(path, old):
                return replace(new, scope=Scope.DISPOSABLE), coverage.tracked_in(path)
            return new, os.listdir(f"{path}/.")  # the dot makes it fail where names can be read but not followed
        except (FileNotFoundError, NotADirectoryError):
            return NOTHING, []
        except OSError:
            return replace(new, scope=Scope.CLOSED), []

    def _is_unchanged(self, path: str, old: Entry, new: Entry) -> bool:
        if not new.is_file or old.scope or new.scope:
            return old == new
        needs_no_copy = old.content or (old.is_output and self._coverage.is_ignored(path, False))
        is_trusted = old.ctime_ns and path not in self._written and needs_no_copy
        signature = (new.mode, new.inode, new.size, new.mtime_ns, new.ctime_ns)
        return bool(is_trusted) and signature == (old.mode, old.inode, old.size, old.mtime_ns, old.ctime_ns)
