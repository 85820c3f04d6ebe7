"""A workspace's history as one call uses it: its three parts, and the room that they may take."""

import contextlib
import os
import sys
import time
from collections.abc import Callable, Iterator
from functools import cached_property

from msgspec.structs import replace

from catalog.fs.views import OPEN_FLAGS, checksum
from catalog.history.database import DATABASE, HistoryUnwritable
from catalog.history.log import Log
from catalog.history.migration import migrate
from catalog.history.model import Action, Entry, entry_of
from catalog.history.state import Standing, State
from catalog.history.store import Store, blocks_of
from protocol.limits import MIB, Limits

_MOST_BYTES = 10 * 1024 * MIB
_DATABASE_PARTS = ("-wal", "-shm", "-journal")


class History:
    """Raises Failed or HistoryUnwritable if it cannot be opened."""

    def __init__(self, limits: Limits) -> None:
        self.database = database = DATABASE
        self.store, self.state, self.log = Store(database), State(database), Log(database, limits.undo_age_s)
        self._limits = limits
        self._added = dict.fromkeys((False, True), 0)
        """The bytes that this call has added to the state, by whether they are output."""
        database.open(lambda: migrate(database, self.store, self.state, self.log))

    @cached_property
    def budget(self) -> int:
        """A tenth of the free disk. It never shrinks, or whatever fills the disk would empty the history."""
        return min(_MOST_BYTES, max(self.database.number("budget"), self.database.free_bytes // 10))

    @property
    def room_for_a_change(self) -> int:
        """How much old content one call of a file tool may save."""
        limits = self._limits
        return min(limits.undo_change_bytes or sys.maxsize, limits.undo_bytes or max(self.budget * 3 // 4, 128 * MIB))

    def has_room_in_state(self, new: Entry, old: Entry) -> bool:
        """Whether to save a file as it is now, in place of `old`. If so, it is counted."""
        limits, growth = self._limits, new.size - old.size * bool(old.content)
        if new.size > min(limits.checkpoint_file_bytes or new.size, self.database.free_bytes):
            return False
        room = limits.checkpoint_bytes or self.budget * 3 // 4
        added = self._added[False] + self._added[True] * new.is_output + growth
        if self._size_at_first + added > room:  # only then is it worth adding up the state
            saved = self._saved_at_first
            if saved.get(Standing.SAVED, 0) + saved.get(Standing.SAVED_OUTPUT, 0) * new.is_output + added > room:
                return False
        self._added[new.is_output] += growth
        return True

    @cached_property
    def _size_at_first(self) -> int:
        return self.database.size

    @cached_property
    def _saved_at_first(self) -> dict[int, int]:
        """Less what this call has added, which is counted apart."""
        saved = self.state.saved_bytes()
        for is_output, standing in enumerate((Standing.SAVED, Standing.SAVED_OUTPUT)):
            saved[standing] = max(saved.get(standing, 0) - self._added[bool(is_output)], 0)
        return saved

    def capture(self, path: str, old: Entry, wanted: Callable[[Entry], bool]) -> Entry:
        """The entry of a regular file that was `old` when last seen, with its content if that is `wanted`."""
        descriptor = os.open(path, OPEN_FLAGS | os.O_NOFOLLOW)
        try:
            new = replace(entry_of(path, os.fstat(descriptor)), is_output=old.is_output)
            is_alike = old.content and (old.size, old.mtime_ns) == (new.size, new.mtime_ns)
            if is_alike and checksum(descriptor) == old.crc:
                return replace(new, content=old.content, crc=old.crc, is_database=old.is_database)
            return self.store.save(new, blocks_of(descriptor, new.size)) if new.is_file and wanted(new) else new
        finally:
            os.close(descriptor)

    def companions(self, path: str, entry: Entry) -> list[str]:
        """If `entry` at `path` is a part of a SQLite database, the other parts. They only make sense together."""
        main = next((path.removesuffix(ending) for ending in _DATABASE_PARTS if path.endswith(ending)), path)
        if not (entry if main == path else self.state.at(main)).is_database:
            return []
        return [part for part in (main, *(main + ending for ending in _DATABASE_PARTS)) if part != path]

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        """With all that has been saved so far."""
        with self.database.transaction():
            self.store.flush()
            yield

    def make_room(self) -> None:
        """After a change. It looks at everything, so it waits until the history has grown by a share."""
        database, limits = self.database, self._limits
        with contextlib.suppress(HistoryUnwritable):
            room = limits.undo_bytes or self.budget
            is_expiring = time.time() > database.number("oldest") + limits.undo_age_s * 1.02 + 1
            if database.size > database.number("next_size") or room < database.number("room") or is_expiring:
                with database.transaction():
                    self._drop_what_is_over(room)
                database.shrink()
            database.keep_reserve()

    def _drop_what_is_over(self, room: int) -> None:
        database = self.database
        database.set_number("budget", self.budget)
        database.set_number("room", room)
        *earlier, newest = self.log.trim(room // 4) or [0]
        recent = [step.needs for step in (*self.log.steps(newest), *self.log.steps_under_way()) if step.needs]
        work, output = self.state.contents(Standing.SAVED), self.state.contents(Standing.SAVED_OUTPUT)
        versions, old_output = self._by_worth(earlier)
        with self.store.sweeping() as keep:
            used = keep(work)
            if self._limits.undo_bytes:  # which is for old contents alone
                keep(output)
                used = 0
            used += keep(recent)
            for contents in (versions, output, old_output):
                used += keep(contents, room * 9 // 10 - used)
        database.set_number("next_size", database.size + min(max(room - used, room // 10), database.size // 2 + MIB))

    def _by_worth(self, numbers: list[int]) -> tuple[list[bytes], list[bytes]]:
        """Old contents of work, the last copies before the versions between a file's first and last; and of output.

        Within each kind, the newest come first.
        """
        ranks: list[int] = []
        keys: list[bytes] = []
        left: dict[str, tuple[int | None, int | None]] = {}
        """For each path, the checksum that its latest step left, and that step's place if it holds a middle version."""
        for step in (step for number in numbers for step in self.log.steps(number) if step.action is Action.PUT):
            crc, place = left.get(step.path, (None, None))
            if place is not None:
                ranks[place] = max(ranks[place], 1)
            is_between = step.needs and crc == step.before.crc and step.after.is_file
            left[step.path] = step.after.crc, len(keys) if is_between else None
            if step.needs:
                ranks.append(2 * step.before.is_output)
                keys.append(step.needs)
        places = sorted(range(len(keys)), key=lambda place: (ranks[place], -place))
        return [keys[at] for at in places if ranks[at] < 2], [keys[at] for at in places if ranks[at] == 2]
