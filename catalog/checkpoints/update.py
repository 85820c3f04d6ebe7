"""Taking one checkpoint: bring the index up to date, and give each difference to the commands that were running."""

import contextlib
import errno
import os
from collections.abc import Iterator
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

    def run(self) -> CheckpointReport:
        index, order = self._index, self._order
        afresh = tuple(root for root in self._coverage.roots if not index.entry(root).mode)
        scan = Scan(self._ctx, index, self._coverage)
        scan.look_at([*map(os.fsdecode, order.paths), *self._tools.paths, *afresh])
        for path, old, _, _ in scan.candidates.values():
            if old.links > 1:
                self._twins[path] = tuple(os.fsencode(name) for name in index.names_of(old) if name != path)
        for batch in self._batches(list(scan.candidates.values())):
            self._apply(batch)
        if index.last_change != self._tools.last_change:
            index.last_change = self._tools.last_change
        # One that the daemon no longer knows has ended too.
        for command in {one.call: one for one in (*index.commands(), *order.commands)}.values():
            if command.is_job or command.call in order.ended or command not in order.commands:
                self._file(command)
        index.commit()
        unfiled = frozenset(command.call for command in index.commands())
        return CheckpointReport(tuple(self._filed), unfiled, tuple(self._postponed), afresh)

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
        for candidate in read:
            path, old, new, is_discovery = candidate
            if path in unfinished:
                self._postponed.append(os.fsencode(path))
                if not is_discovery:
                    index.release(new.digest)
                    continue
            if self._order.commands and not (is_discovery and not old.mode):
                self._attribute(path, old, new)
            if new != old:
                index.replace(path, old, new)
        index.commit()
        self._stored_bytes = index.size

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

    def _attribute(self, path: str, old: Entry, new: Entry) -> None:
        if new.omission is Omission.NOT_COVERED and new.is_folder and not old.is_folder:
            new = NOTHING
        if Omission.NOT_COVERED in (old.omission, new.omission) or old.is_like(new):
            return
        if self._tools.explains(path, old, new):
            return
        running = [one for one in self._order.commands if any(is_within(path, root) for root in one.roots)]
        able = [one for one in running if one.has_checkpoint]
        ignored = self._coverage.is_ignored(path, (new if new.mode else old).is_folder)
        # A job's record is only for what no other command's holds.
        for command in [one for one in able if not one.is_job] or able[:1]:
            alongside = {(other.agent, other.tool) for other in running if other is not command}
            alongside |= {(agent, "") for agent in (*command.neighbours, *self._tools.agents_at(path))}
            is_late = bool(command.last_seen_ns) and _changed_at(path) >= command.last_seen_ns
            twins = self._twins.get(path, ())[:MOST_TWINS]
            self._add(command, path, Difference(old, new, ignored, twins, frozenset(alongside), is_late))

    def _add(self, command: WatchedCommand, path: str, difference: Difference) -> None:
        if earlier := self._index.difference(command.call, path):
            if earlier.after.is_like(difference.before):
                alongside = earlier.alongside | difference.alongside
                is_late = earlier.is_late or difference.is_late
                difference = replace(earlier, after=difference.after, alongside=alongside, is_late=is_late)
            else:  # a file tool came between, and one change could not be reversed without losing that version
                self._file(replace(command, step_change=0))
        self._index.set_difference(command, path, difference)

    def _file(self, command: WatchedCommand) -> None:
        if filed := file_change(self._ctx, self._index, command):
            self._filed.append(filed)
        self._index.forget(command.call)


def _changed_at(path: str) -> int:
    """For a path that has gone, the nearest folder above it bounds the time."""
    for place in lineage(path):
        with contextlib.suppress(OSError):
            return os.lstat(place).st_ctime_ns
    return 0
