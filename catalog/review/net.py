"""The net effect of several changes, found by reversing their steps in memory. Nothing here writes."""

import os
import stat
from collections import defaultdict
from collections.abc import Iterator
from functools import cache, partial
from typing import NamedTuple

from msgspec.structs import replace

from catalog.confinement import relative
from catalog.context import Context
from catalog.fs.history import Entry, History
from catalog.fs.journal import ABSENT, Attributes, Move, Put, State, Workplace, paths_of, state_of
from catalog.fs.net_steps import still_in_effect
from catalog.fs.reading import CHUNK_BYTES, open_bytes
from catalog.review.selection import Filter, select
from protocol.errors import Failed
from protocol.text import quoted, some
from protocol.workspace import TEMPORARY

_UNSEEN_MODE = stat.S_IFREG | 0o600


class Version(NamedTuple):
    """What was at a path at some time."""

    state: State
    source: int | str = 0
    """Where a file's bytes are: the number of a change, or the path that has them now."""
    foreign: "ForeignEdit | None" = None
    """Going back to this version discards an edit that none of the changes made."""


class ForeignEdit(NamedTuple):
    left: State | None
    """What the change before it had left."""
    found: Version


class Difference(NamedTuple):
    path: str
    old: Version
    now: State
    ignored: bool


class NetChange:
    """How the files differ now from what they would be without the changes that match a filter."""

    def __init__(self, ctx: Context, wanted: Filter) -> None:
        self._ctx = ctx
        self._history = History(ctx.limits)
        self.entries, self.notes = select(self._history, wanted)
        self.damaged: list[int] = []
        self.present = cache(_present)
        self._past: dict[str, Version] = {}
        self._children: dict[str, set[str]] = defaultdict(set)
        self._ignored: dict[str, bool] = {}
        self._occupied: set[str] = set()
        self._unreachable: set[str] = set()
        for entry in self.entries:
            self._reverse(entry)
        self.differences = [
            Difference(path, old, now, self._ignored.get(path, False))
            for path, old in sorted(self._past.items())
            if not (old.state.matches(now := self.present(path)) and old.state.mode == now.mode)
        ]
        self.kept_folders = sorted(path for path in self._occupied if stat.S_ISDIR(self._at(path).state.mode))
        """The changes made them, but they now hold something else too."""
        if self._unreachable:
            self.notes.append(f"Left out, as hidden or outside the roots: {self.names(sorted(self._unreachable))}.")

    def names(self, paths: list[str]) -> str:
        return some([quoted(relative(path, self._ctx.cwd)) for path in paths])

    def content(self, version: Version) -> Iterator[bytes]:
        if isinstance(version.source, int):
            with self._history.open(version.source) as journal:
                yield from journal.content(version.state)
        else:
            with open_bytes(version.source, self._ctx) as file:
                yield from iter(partial(file.read, CHUNK_BYTES), b"")

    def _reverse(self, entry: Entry) -> None:
        try:
            with self._history.open(entry.number) as journal:
                steps, is_whole = journal.steps()
        except FileNotFoundError:
            raise Failed(f"Change {entry.number} has just left the history, which is capped. Try again.") from None
        if entry.damaged or not (is_whole or entry.interrupted):
            self.damaged.append(entry.number)
            return
        if entry.header.call:
            steps = still_in_effect(steps, lambda path: self._at(path).state if self._is_reachable(path) else ABSENT)
        for step in reversed(steps):
            self._ctx.check()
            if isinstance(step, Workplace) or not all(map(self._is_reachable, paths_of(step))):
                continue
            path = os.fsdecode(step.path)
            if isinstance(step, Move):
                self._reverse_move(step, path, entry)
            elif isinstance(step, Attributes):
                self._reverse_attributes(step, path)
            elif step.after or entry.interrupted:
                self._reverse_put(step, path, entry)

    def _reverse_put(self, step: Put, path: str, entry: Entry) -> None:
        self._ignored[path] = step.ignored and self._ignored.get(path, True)
        later = self._at(path)
        as_left = step.after is not None and step.after.matches(later.state)
        if not step.before.mode and stat.S_ISDIR(later.state.mode) and as_left:
            self._vacate(path)
        elif as_left:
            self._go_back(path, Version(step.before, entry.number, later.foreign))
        elif not step.before.matches(later.state):
            self._go_back(path, Version(step.before, entry.number, ForeignEdit(step.after, later)))

    def _reverse_attributes(self, step: Attributes, path: str) -> None:
        later = self._at(path)
        kind, mode = stat.S_IFMT(later.state.mode), stat.S_IMODE(later.state.mode)
        if step.mtime_ns is None and kind and kind != stat.S_IFLNK:
            before, after = (replace(later.state, mode=kind | one) for one in step.modes)
            foreign = later.foreign if mode in step.modes else ForeignEdit(after, later)
            self._go_back(path, Version(before, later.source, foreign))

    def _reverse_move(self, step: Move, path: str, entry: Entry) -> None:
        source = os.fsdecode(step.source)
        moved, in_the_way = self._at(path), self._at(source)
        if in_the_way.state.mode and (entry.interrupted or not moved.state.mode):
            return
        if stat.S_IFMT(moved.state.mode) != step.kind:
            self.notes.append(f"Left out: {self.names([source])} was moved to {self.names([path])}, which is gone.")
            return
        tree = self._tree(path)
        for inner in tree:
            version, home = self._at(inner), source + inner[len(path) :]
            if (taken := self._at(home)).state.mode:
                version = version._replace(foreign=ForeignEdit(ABSENT, taken))
            elif inner == path and step.stamp not in ("", version.state.stamp):
                version = version._replace(foreign=ForeignEdit(None, version))
            elif version.foreign:  # it was made at another path, so no earlier step here can cancel it
                version = version._replace(foreign=version.foreign._replace(left=None))
            self._go_back(home, version._replace(foreign=version.foreign or taken.foreign))
        for inner in reversed(tree):
            self._vacate(inner)

    def _vacate(self, path: str) -> None:
        if any(self._at(child).state.mode for child in self._listing(path)):
            self._occupied.add(path)
        else:
            self._go_back(path, Version(ABSENT, foreign=self._at(path).foreign))

    def _go_back(self, path: str, version: Version) -> None:
        foreign = version.foreign
        if foreign and foreign.left and _is_same(foreign.left, version.state):
            version = foreign.found  # the changes before that edit cancel out, so it can stay
        self._past[path] = version
        self._children[os.path.dirname(path)].add(path)

    def _at(self, path: str) -> Version:
        return self._past.get(path) or Version(self.present(path), path)

    def _listing(self, path: str) -> set[str]:
        if not stat.S_ISDIR(self._at(path).state.mode):
            return set()
        names = os.listdir(path) if stat.S_ISDIR(self.present(path).mode) else []
        return self._children[path] | {f"{path}/{name}" for name in names if not name.startswith(TEMPORARY)}

    def _tree(self, top: str) -> list[str]:
        """Each folder before what it holds."""
        tree = [top]
        for path in tree:
            self._ctx.check()
            tree += [child for child in self._listing(path) if self._is_reachable(child) and self._at(child).state.mode]
        return tree

    def _is_reachable(self, path: str) -> bool:
        """The history is shared with agents that have other roots, and must not show this one their files."""
        if self._ctx.confinement.contains(path) and not self._ctx.confinement.is_hidden(path):
            return True
        self._unreachable.add(path)
        return False


def _present(path: str) -> State:
    """What lies behind a link is another path's."""
    folder = os.path.dirname(path)
    try:
        return state_of(path) if os.path.realpath(folder) == folder else ABSENT
    except PermissionError:
        is_closed = not os.access(folder, os.X_OK)
        return State(_UNSEEN_MODE if is_closed else os.lstat(path).st_mode, size=-1)  # it matches nothing


def _is_same(left: State, state: State) -> bool:
    """A file tool records a new folder without its mode."""
    return left.matches(state) and left.mode in (state.mode, stat.S_IFDIR)
