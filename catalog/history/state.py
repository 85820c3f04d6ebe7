"""The workspace as last seen: an entry for each path that the history covers."""

import os
from enum import IntEnum

from msgspec import msgpack
from msgspec.structs import replace

from catalog.fs.trees import lineage
from catalog.history.database import Database
from catalog.history.model import NOTHING, Action, Entry, Scope, Step

_encode, _decode = msgpack.Encoder().encode, msgpack.Decoder(Entry).decode
_TREE = "(path = ?1 OR (path > ?2 AND path < ?3))"


class Standing(IntEnum):
    """What an entry is to the queries that must not read them all. Those below 0 have an index."""

    DISPOSABLE_FOLDER = -2
    UNSAVED = -1  # and not disposable either
    OTHER = 0
    SAVED = 1
    SAVED_OUTPUT = 2

    @staticmethod
    def of(entry: Entry) -> "Standing":
        if entry.scope or not entry.is_file:
            return Standing.DISPOSABLE_FOLDER if entry.scope is Scope.DISPOSABLE else Standing.OTHER
        if entry.content:
            return Standing.SAVED_OUTPUT if entry.is_output else Standing.SAVED
        return Standing.OTHER if entry.is_output else Standing.UNSAVED


class State:
    def __init__(self, database: Database) -> None:
        self._run = database.run

    def at(self, path: str) -> Entry:
        rows = self._run("SELECT entry FROM state WHERE path = ?", os.fsencode(path))
        return _decode(rows[0][0]) if rows else NOTHING

    def tree(self, top: str) -> dict[str, Entry]:
        """The entries at and beneath a path."""
        rows = self._run(f"SELECT path, entry FROM state WHERE {_TREE}", *_bounds(top))
        return {os.fsdecode(path): _decode(entry) for path, entry in rows}

    def names_of(self, entry: Entry) -> list[str]:
        """The paths at which its inode was last seen."""
        return [os.fsdecode(path) for (path,) in self._run("SELECT path FROM state WHERE inode = ?", entry.inode)]

    def paths(self, standing: Standing) -> list[str]:
        rows = self._run("SELECT path FROM state WHERE standing < 0 AND standing = ?", standing)
        return [os.fsdecode(path) for (path,) in rows]

    def saved_bytes(self) -> dict[int, int]:
        """By standing."""
        return dict(self._run("SELECT standing, sum(size) FROM state WHERE standing > 0 GROUP BY standing"))

    def contents(self, standing: Standing) -> list[bytes]:
        return [_decode(row[0]).content for row in self._run("SELECT entry FROM state WHERE standing = ?", standing)]

    def covers(self, path: str) -> bool:
        parent = self.at(os.path.dirname(path))
        return (parent.is_folder and not parent.scope) or self.at(path).mode != 0

    def is_disposable(self, path: str) -> bool:
        nearest = next((entry for entry in map(self.at, lineage(path)) if entry.mode), NOTHING)
        return nearest.is_output or nearest.scope is Scope.DISPOSABLE

    def put(self, path: str, entry: Entry) -> None:
        if entry.mode:
            row = (os.fsencode(path), entry.inode, Standing.of(entry), entry.size, _encode(entry))
            self._run("REPLACE INTO state VALUES (?, ?, ?, ?, ?)", *row)
        else:
            self._run("DELETE FROM state WHERE path = ?", os.fsencode(path))

    def follow(self, step: Step) -> None:
        """Take in a step that has been made, so that no checkpoint takes it for a command's."""
        path, tree = step.path, self.tree(step.source) if step.action is Action.MOVE else {}
        if step.action is Action.MODE and (old := self.at(path)).mode:
            self.put(path, replace(old, mode=step.after.mode))
        if step.action not in (Action.PUT, Action.MOVE) or step.is_idle:
            return
        is_covered = self.covers(path)
        for top in step.paths:
            self._run(f"DELETE FROM state WHERE {_TREE}", *_bounds(top))
        if is_covered and step.action is Action.PUT:
            self.put(path, step.after)
        elif is_covered:
            # What comes from beyond the covered paths is not new, and a checkpoint has yet to look at it.
            for inner, entry in (tree or {step.source: Entry(step.after.mode, scope=Scope.GUARDED)}).items():
                self.put(path + inner[len(step.source) :], entry)


def _bounds(top: str) -> tuple[bytes, bytes, bytes]:
    return (raw := os.fsencode(top)), raw + b"/", raw + b"0"  # `0` is the byte after `/`
