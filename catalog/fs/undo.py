"""Reversing a recorded change, as a change of its own."""

import os
import stat
from collections.abc import Iterator, Sequence
from typing import Protocol

from catalog.confinement import relative
from catalog.context import Context
from catalog.fs import trees
from catalog.fs.history import Entry
from catalog.fs.journal import Attributes, Move, Put, State, Step, Workplace, paths_of, state_of
from catalog.fs.net_steps import still_in_effect
from catalog.fs.views import CHECKED_BYTES
from catalog.history.change import Change, stamp_at
from protocol.errors import Conflict, Denied, Failed
from protocol.text import quoted
from protocol.workspace import TEMPORARY, is_within


class Record(Protocol):
    """What there is to reverse: a change's journal, or the net effect of several."""

    def steps(self) -> tuple[Sequence[Step | Workplace], bool]: ...

    def content(self, state: State) -> Iterator[bytes]: ...


class Reversal:
    def __init__(self, ctx: Context, entry: Entry, journal: Record, *, force: bool) -> None:
        """An entry with the number 0 stands for several changes."""
        self._refusal = f"Change {entry.number} was not undone" if entry.number else "Nothing was undone"
        self._ctx = ctx
        self._entry = entry
        self._journal = journal
        self._force = force
        steps, is_whole = journal.steps()
        if not (is_whole or entry.interrupted):
            raise Failed(f"The record of change {entry.number} is damaged, so it cannot be undone.")
        if entry.header.call:
            steps = still_in_effect(steps, state_of)
        self.steps: list[Step] = [
            step
            for step in reversed(steps)
            if not isinstance(step, Workplace) and (entry.interrupted or not isinstance(step, Put) or step.after)
        ]
        """In the order of reversal."""
        creations = [step for step in self.steps if isinstance(step, Put) and not step.before.mode]
        self._created = {os.fsdecode(step.path) for step in creations}
        self._folders = {
            os.fsdecode(s.path) for s in creations if s.after and stat.S_ISDIR(s.after.mode) and not s.implied
        }

    def check(self) -> None:
        """Raise before anything is touched. A step that depends on an earlier one is checked only in its turn."""
        seen: set[str] = set()
        for step in self.steps:
            paths = paths_of(step)
            if all(seen.isdisjoint(trees.lineage(path)) for path in paths):
                for path in paths:
                    self._require_writable(path)
                self._is_needed(step)
            seen.update(paths)
        if (doubt := self._entry.header.doubt) and not self._force:
            raise Conflict(
                f"{self._refusal}: {doubt}. With force=true and dry_run=true you see what "
                "would be reversed, and with force=true alone it is (Undo can bring it back)."
            )

    @property
    def ignored(self) -> frozenset[bytes]:
        return frozenset(step.path for step in self.steps if isinstance(step, Put) and step.ignored)

    @property
    def weight(self) -> int:
        """The bytes that recording the reversal would take."""
        return sum(trees.ENTRY_BYTES + (s.after.size if isinstance(s, Put) and s.after else 0) for s in self.steps)

    def run(self, change: Change) -> Iterator[str]:
        """Yields a line for each step that it makes."""
        for step in self.steps:
            if not self._is_needed(step):
                continue
            path = os.fsdecode(step.path)
            if isinstance(step, Move):
                change.rename(path, os.fsdecode(step.source), overwrite=self._force)
            elif isinstance(step, Attributes):
                change.chmod(path, step.modes[0]) if step.mtime_ns is None else change.touch(path, step.mtime_ns)
            elif step.before.mode:
                self._restore(change, path, step.before)
            elif step.implied and os.path.isdir(path) and (strangers := self._strangers(path)):
                change.notes += self._why_it_stays(path, strangers)
                continue
            elif not self._goes_with_its_folder(path):
                change.remove(path)
            yield self.describe(step)

    def plan(self) -> tuple[list[Step], list[str]]:
        """The steps that `run` would make, and its notes on the folders that would stay. Nothing is touched."""
        steps, notes = [], []
        is_there: dict[str, bool] = {}  # for each path that the steps so far would change
        for step in self.steps:
            path = os.fsdecode(step.path)
            is_foreseeable = all(is_there.keys().isdisjoint(trees.lineage(one)) for one in paths_of(step))
            if is_foreseeable and not self._is_needed(step):
                continue
            if isinstance(step, Move):
                is_there |= {path: False, os.fsdecode(step.source): True}
            elif isinstance(step, Attributes) or step.before.mode:
                is_there[path] = True
            else:
                found = self._strangers(path) if step.implied and os.access(f"{path}/.", os.R_OK) else []
                if strangers := [one for one in found if is_there.get(one, True)]:
                    notes += self._why_it_stays(path, strangers)
                    continue
                is_there[path] = False
            steps.append(step)
        return steps, notes

    def describe(self, step: Step) -> str:
        name = relative(os.fsdecode(step.path), self._ctx.cwd)
        if isinstance(step, Move):
            return f"move {name} back to {relative(os.fsdecode(step.source), self._ctx.cwd)}"
        if isinstance(step, Attributes):
            return f"set the {f'mode to {step.modes[0]:o}' if step.mtime_ns is None else 'time back'} on {name}"
        return f"restore {name}" if step.before.mode else f"remove {name}"

    def _require_writable(self, path: str) -> None:
        try:
            if not (trees.is_packaged(self._ctx, path) or trees.is_vacant(self._ctx, path)):
                self._ctx.confinement.write(relative(path, self._ctx.cwd), self._ctx.cwd, follow=False)
        except Denied as refusal:
            raise Denied(f"{self._refusal}: {refusal} An earlier change can be named with `change`.") from None

    def _is_needed(self, step: Step) -> bool:
        """False if things already are as they were before it. Raises Conflict if they are neither that nor after."""
        path = os.fsdecode(step.path)
        for one in paths_of(step):
            if any(map(os.path.islink, trees.lineage(os.path.dirname(one)))):
                raise self._conflict(one, "is now behind a link", can_force=False)
        if isinstance(step, Move):
            return self._is_moved(step, path)
        if isinstance(step, Attributes):
            return self._is_set(step, path)
        now = state_of(path)
        if step.before.matches(now) and not (step.after and step.after.matches(now)):
            return False
        if step.after is None or not step.after.matches(now):
            self._object(path, "has changed since" if now.mode else "has been removed since")
        elif path in self._folders and stat.S_ISDIR(now.mode) and (strangers := self._strangers(path, deep=True)):
            self._object(strangers[0], "has been added since")
        return True

    def _is_moved(self, step: Move, path: str) -> bool:
        source, now = os.fsdecode(step.source), trees.status_of(path)
        if trees.is_taken(source, path):
            if now is None or self._entry.interrupted:
                return False
            self._object(source, "exists again")
        if now is None:
            raise self._conflict(path, "has been removed since", can_force=False)
        if stat.S_IFMT(now.st_mode) != step.kind or stamp_at(path, self._ctx) != step.stamp:
            self._object(path, "has changed since")
        return True

    def _is_set(self, step: Attributes, path: str) -> bool:
        try:
            now = trees.status_of(path)
        except PermissionError:
            return True  # an earlier step of the reversal opens its folder again
        if now is None or stat.S_ISLNK(now.st_mode):
            self._object(path, "has been removed or replaced since")
            return False
        if step.mtime_ns is None and stat.S_IMODE(now.st_mode) not in step.modes:
            self._object(path, "has had its mode changed since")
        return True

    def _restore(self, change: Change, path: str, before: State) -> None:
        change.allow_restoring(path)
        now = trees.status_of(path)
        if now and stat.S_IFMT(now.st_mode) != stat.S_IFMT(before.mode):
            change.remove(path)
            now = None
        if stat.S_ISDIR(before.mode):
            change.mkdir(path, before.mode)
        elif stat.S_ISLNK(before.mode):
            change.symlink(os.fsdecode(before.target), path, based_on=now)
        elif stat.S_ISFIFO(before.mode) and not now:
            change.fifo(path, before.mode)
        elif not stat.S_ISREG(before.mode):
            change.notes.append(f"{self._name(path)} was a socket or a device, which cannot be restored.")
        elif twin := self._twin(before):
            change.hardlink(twin, path, based_on=now)
        else:
            # With its old time, a file that is changed back would look already built to make and cargo.
            keeps_time = now is None or before.size > CHECKED_BYTES
            mtime_ns = before.mtime_ns if keeps_time else None
            with change.stream(path, mode=before.mode, mtime_ns=mtime_ns, follow=False, based_on=now) as file:
                file.writelines(self._journal.content(before))

    def _twin(self, before: State) -> str | None:
        for twin in map(os.fsdecode, before.twins):
            may_link = any(is_within(twin, root) for root in self._ctx.workspace.writable_roots)
            may_link = may_link and os.path.realpath(twin) == twin and not trees.is_guarded(self._ctx, twin)
            if may_link and before.matches(state_of(twin)):
                return twin
        return None

    def _strangers(self, folder: str, *, deep: bool = False) -> list[str]:
        """What is in a folder that the change made, but was not put there by it."""
        paths = [f"{folder}/{name}" for name in os.listdir(folder) if not name.startswith(TEMPORARY)]
        if deep:
            paths = [path for path, _ in trees.tree_at(self._ctx, folder) if f"/{TEMPORARY}" not in path]
        elif not self._goes_with_its_folder(folder):
            return paths
        return [path for path in paths if path not in self._created]

    def _why_it_stays(self, folder: str, strangers: list[str]) -> list[str]:
        """Only for a command's folder, and only for the innermost of those that stay."""
        if self._entry.header.call and not self._created.intersection(strangers):
            return [f"{self._name(folder)} stays, since it holds {self._name(strangers[0])}."]
        return []

    def _goes_with_its_folder(self, path: str) -> bool:
        while (path := os.path.dirname(path)) in self._created:
            if path in self._folders:
                return True
        return False

    def _object(self, path: str, what: str) -> None:
        if not self._force:
            raise self._conflict(path, what, can_force=True)

    def _conflict(self, path: str, what: str, *, can_force: bool) -> Conflict:
        forcing = ". Or pass force=true to discard what is there (Undo can bring it back)" if can_force else ""
        return Conflict(
            f"{self._refusal}: {self._name(path)} {what}. "
            f"If Changes lists a later change that did this, undo that first{forcing}."
        )

    def _name(self, path: str) -> str:
        return quoted(relative(path, self._ctx.cwd))
