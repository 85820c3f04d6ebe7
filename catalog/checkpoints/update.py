"""Taking one checkpoint: bring the index up to date, and give each difference to the commands that were running."""

import contextlib
import errno
import os
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple
from zlib import crc32

from msgspec.structs import replace

from catalog.checkpoints.coverage import Coverage
from catalog.checkpoints.filing import file_change
from catalog.checkpoints.index import NOTHING, Difference, Entry, Index, Omission
from catalog.checkpoints.scan import Candidate, Scan, entry_of
from catalog.checkpoints.tool_writes import ToolWrites
from catalog.context import Context
from catalog.fs.history import History
from catalog.fs.journal import MOST_TWINS, HistoryUnwritable
from catalog.fs.trees import lineage
from catalog.fs.views import OPEN_FLAGS, checksum
from protocol.checkpoints import CheckpointOrder, CheckpointReport, FiledChange, WatchedCommand
from protocol.limits import MIB
from protocol.workspace import UNDO_STORE, is_within

_BATCH_BYTES = 16 * MIB
_BATCH_PATHS = 4000
_RESERVE_BYTES = 64 * MIB


class _Found(NamedTuple):
    command: WatchedCommand
    path: str
    difference: Difference


class Update:
    def __init__(self, ctx: Context, index: Index, order: CheckpointOrder) -> None:
        self._ctx = ctx
        self._index = index
        self._order = order
        self._coverage = Coverage(ctx)
        self._history = History(ctx.limits)
        self._tools = ToolWrites(self._history, index.last_change)
        self._filed: list[FiledChange] = []
        self._postponed: list[bytes] = []
        self._twins: dict[str, tuple[bytes, ...]] = {}
        self._stored_bytes = index.size
        self._began_ns = time.time_ns()

    def run(self) -> CheckpointReport:
        index, order = self._index, self._order
        afresh = tuple(root for root in self._coverage.roots if not index.entry(root).mode)
        scan = Scan(self._ctx, index, self._coverage)
        scan.look_at([*map(os.fsdecode, order.paths), *self._tools.paths, *afresh])
        for path, old, _, _ in scan.candidates.values():
            if old.links > 1:
                self._twins[path] = tuple(os.fsencode(name) for name in index.names_of(old) if name != path)
        for place, batch in enumerate(self._batches(list(scan.candidates.values()))):
            if place:
                index.commit()
                self._stored_bytes = index.size
            self._apply(batch)
        if index.last_change != self._tools.last_change:
            index.last_change = self._tools.last_change
        index.commit()
        if due := self._due():
            for command in due:
                self._file(command)
            index.commit()
        unfiled = frozenset(command.call for command in index.commands())
        return CheckpointReport(tuple(self._filed), unfiled, tuple(self._postponed), afresh)

    def _due(self) -> list[WatchedCommand]:
        """The commands whose differences now go into the history."""
        order, due = self._order, []
        holders = {one.call: one for one in self._index.commands()}
        running = {one.call: one for one in order.commands}
        for call, command in (holders | running).items():
            # One that the daemon no longer knows has ended too.
            if command.is_job or call in order.ended or call not in running:
                due += [command] * (call in holders or bool(command.step_change))
            elif call in holders and self._has_changed(command, map(os.fsdecode, order.about_to_write)):
                due.append(replace(command, step_change=0))
        return due

    def _has_changed(self, command: WatchedCommand, paths: Iterable[str]) -> bool:
        return any(self._index.has_difference_near(command.call, path) for path in paths)

    def _batches(self, candidates: list[Candidate]) -> Iterator[list[Candidate]]:
        """Each is committed by itself, so that a first checkpoint that is cut short need not begin again.

        A folder comes after all in it: until the index has the folder, what turns up there counts as a discovery.
        """
        folders = sorted((one for one in candidates if one.new.is_folder), key=lambda one: one.path, reverse=True)
        others = [one for one in candidates if not one.new.is_folder]
        if self._stored_bytes + sum(one.new.size for one in others) > self._ctx.limits.checkpoint_bytes // 2:
            others.sort(key=lambda one: (self._coverage.is_ignored(one.path, False), one.new.size))
        batch: list[Candidate] = []
        weight = 0
        for candidate in (*others, *folders):
            batch.append(candidate)
            weight += candidate.new.size
            if weight >= _BATCH_BYTES or len(batch) >= _BATCH_PATHS:
                yield batch
                batch, weight = [], 0
        if batch:
            yield batch

    def _apply(self, batch: list[Candidate]) -> None:
        index = self._index
        self._require_reserve()
        read = [one._replace(new=self._with_content(one)) for one in batch]
        unfinished = self._tools.under_way()
        kept = []
        found: list[_Found] = []
        for candidate in read:
            path, old, new, is_discovery = candidate
            if path in unfinished:
                self._postponed.append(os.fsencode(path))
                if not is_discovery:
                    index.release(new.digest)
                    continue
            kept.append(candidate)
            if self._order.commands and not (is_discovery and not old.mode):
                found += self._attributed(path, old, new)
        self._file_overtaken(found)
        for command, path, difference in found:
            self._add(command, path, difference)
        for path, old, new, _ in kept:
            if new != old:
                index.replace(path, old, new)

    def _require_reserve(self) -> None:
        """A precaution must not take the last of the disk from the audit log and the file tools."""
        disk = os.statvfs(UNDO_STORE)
        reserve = min(_RESERVE_BYTES, disk.f_blocks * disk.f_frsize // 20)
        if not self._order.commands and disk.f_bavail * disk.f_frsize < reserve:
            raise HistoryUnwritable(OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)))

    def _with_content(self, candidate: Candidate) -> Entry:
        path, old, new, _ = candidate
        if not new.is_file or new.omission:
            return new
        try:
            with open(os.open(path, OPEN_FLAGS | os.O_NOFOLLOW), "rb", buffering=0) as file:
                if not (new := entry_of(os.fstat(file.fileno()))).is_file:
                    return NOTHING  # whatever took its place has raised an event of its own
                if omission := self._omission(path, new):
                    # Undo has the old content, and must be able to tell whether the file has changed since.
                    is_needed = bool(self._order.commands and (old.digest or old.crc))
                    return replace(new, omission=omission, crc=checksum(file.fileno()) if is_needed else 0)
                data = file.read(new.size)
        except (FileNotFoundError, NotADirectoryError):
            return NOTHING
        except OSError:
            if old.has_content_of(new):
                return replace(old, mode=new.mode, ctime_ns=new.ctime_ns)
            return replace(new, omission=Omission.UNREADABLE)
        self._stored_bytes += len(data)
        return replace(new, size=len(data), crc=crc32(data), digest=self._index.store(data))

    def _omission(self, path: str, new: Entry) -> Omission:
        """Ignored files are stored only in the first half of the room, so they never take the place of real work."""
        limits = self._ctx.limits
        if new.size > limits.checkpoint_file_bytes:
            return Omission.TOO_LARGE
        needed = self._stored_bytes + new.size
        if needed > limits.checkpoint_bytes // 2 and (
            needed > limits.checkpoint_bytes or self._coverage.is_ignored(path, False)
        ):
            return Omission.NO_ROOM
        return Omission.NONE

    def _attributed(self, path: str, old: Entry, new: Entry) -> Iterator[_Found]:
        if new.omission is Omission.NOT_COVERED and new.is_folder and not old.is_folder:
            new = NOTHING
        if Omission.NOT_COVERED in (old.omission, new.omission) or old.is_like(new):
            return
        if self._tools.explains(path, old, new):
            return
        running = [one for one in self._order.commands if any(is_within(path, root) for root in one.roots)]
        able = [one for one in running if one.has_checkpoint]
        ignored = self._coverage.is_ignored(path, (new if new.mode else old).is_folder)
        changed_at = _changed_at(path)
        in_front = [one for one in able if not one.is_job]
        briefly = {one.agent for one in in_front if one.long_from_ns > self._began_ns}
        owners = [one for one in in_front if one.long_from_ns > self._began_ns or one.agent not in briefly]
        # A job's record is only for what no other command's holds. A long command yields to its agent's brief ones.
        for command in owners or able[:1]:
            alongside = {(other.agent, other.tool) for other in running if other is not command}
            alongside |= {(agent, "") for agent in (*command.neighbours, *self._tools.agents_at(path))}
            is_late, is_long = (0 < moment <= changed_at for moment in (command.last_seen_ns, command.long_from_ns))
            twins = self._twins.get(path, ())[:MOST_TWINS]
            yield _Found(command, path, Difference(old, new, ignored, twins, frozenset(alongside), is_late, is_long))

    def _file_overtaken(self, found: list[_Found]) -> None:
        """End the changes that these differences cannot continue. The history must have a path's versions in order."""
        if not (found and (holders := {one.call for one in self._index.commands()})):
            return
        owners: dict[str, set[str]] = defaultdict(set)
        for command, path, _ in found:
            owners[path].add(command.call)
        for holder in [one for one in self._order.commands if one.call in holders]:
            if any(self._overtakes(one, holder, owners[one.path]) for one in found):
                self._file(replace(holder, step_change=0))

    def _overtakes(self, found: _Found, holder: WatchedCommand, owners: set[str]) -> bool:
        command, path, difference = found
        held = self._index.difference(holder.call, path)
        if command is holder:  # then a file tool came between
            return held is not None and not held.after.is_like(difference.before)
        if not self._has_changed(holder, [path]):
            return False
        if holder.call not in owners or not self._has_changed(command, [path]):
            return True
        # Commands that have shared all that happened to a path can enter the history in any order.
        own = self._index.difference(command.call, path)
        return (held and held.before) != (own and own.before)

    def _add(self, command: WatchedCommand, path: str, difference: Difference) -> None:
        if earlier := self._index.difference(command.call, path):
            difference = replace(
                earlier,
                after=difference.after,
                alongside=earlier.alongside | difference.alongside,
                is_late=earlier.is_late or difference.is_late,
                is_in_long_run=earlier.is_in_long_run or difference.is_in_long_run,
            )
        self._index.set_difference(command, path, difference)

    def _file(self, command: WatchedCommand) -> None:
        if filed := file_change(self._ctx, self._index, self._coverage, command):
            self._filed.append(filed)
        self._index.forget(command.call)


def _changed_at(path: str) -> int:
    """For a path that has gone, the nearest folder above it bounds the time."""
    for place in lineage(path):
        with contextlib.suppress(OSError):
            return os.lstat(place).st_ctime_ns
    return 0
