"""A workspace's undo history: numbered journals, capped by size and age, shared by all of its workers."""

import contextlib
import fcntl
import os
import stat
import time
from collections.abc import Iterator
from typing import NamedTuple

from msgspec import DecodeError, Struct, json
from msgspec.structs import replace

from catalog.fs.journal import FORMAT, Header, HistoryUnwritable, Journal, Put, Workplace, newer_format
from catalog.history.staging import erase, temporary_prefix
from protocol.errors import Failed
from protocol.limits import Limits
from protocol.recovery import RecoveredChange
from protocol.workspace import UNDO_STORE

_BLOCK_BYTES = 4096
_LEDGER_BYTES = 160
_HELD = ".held"
_PENDING = f"{UNDO_STORE}/pending"
_DRAFT = f"{UNDO_STORE}/draft"
_THINNED = f"{UNDO_STORE}/thinned"


class _Version(Struct):
    format: int


class _Ledger(_Version):
    """Running totals, so that a change need not list the history. They can be rebuilt from it."""

    last: int = 0
    bytes: int = 0
    oldest_time: float = 0
    thinned: int = 0
    """No change up to this number has ignored files left to drop."""


class Entry(NamedTuple):
    number: int
    header: Header
    interrupted: bool
    undone: bool
    damaged: bool = False
    """Its header cannot be read, so nobody knows whose change it was. Only the time is true."""


class History:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits

    @contextlib.contextmanager
    def locked(self) -> Iterator[int]:
        """Exclude the workspace's other workers. The kernel lets go if this one dies."""
        ledger = os.open(f"{UNDO_STORE}/ledger", os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(ledger, fcntl.LOCK_EX)
            yield ledger
        finally:
            os.close(ledger)

    def begin(self, header: Header, notes: list[str]) -> tuple[str, Journal]:
        """A new journal and its token. First files journals that were abandoned long ago, and tells `notes`."""
        token = os.urandom(6).hex()
        try:
            with self.locked() as ledger:
                self._read(ledger)
                for name in self._pending():
                    if self._has_expired(name) and (change := self._recover(ledger, name)):
                        notes.append(change.note)
                journal = Journal.for_writing(f"{_PENDING}/{token}", "x+")
                fcntl.flock(journal.file, fcntl.LOCK_EX)
        except OSError as error:
            raise HistoryUnwritable(error) from None
        journal.begin(header)
        return token, journal

    def recover(self, *, after_restart: bool) -> Iterator[RecoveredChange]:
        """File the changes whose workers have died. They are not reversed: by now somebody may have built on them."""
        with self.locked() as ledger:
            self._read(ledger)
            for name in self._pending():
                if (after_restart or not _is_held(name)) and (change := self._recover(ledger, name, after_restart)):
                    yield change

    def keep(self, token: str, journal: Journal) -> int:
        """Give a finished journal its number."""
        journal.end()
        with self.locked() as ledger:
            return self._keep(ledger, f"{_PENDING}/{token}", journal)

    @contextlib.contextmanager
    def draft(self, header: Header) -> Iterator[Journal]:
        """A journal for a change that is already made, to `publish`. Checkpoints take turns, so one name serves."""
        with _drafted(_DRAFT, header) as journal:
            yield journal

    def publish(self, draft: Journal, *, replacing: int = 0) -> int:
        """Give a draft a new number, or that of a change which it includes."""
        draft.end()
        with self.locked() as ledger:
            return self._keep(ledger, _DRAFT, draft, replacing)

    def last_number(self) -> int:
        with self.locked() as ledger:
            return self._read(ledger).last

    def unfinished(self) -> Iterator[Journal]:
        """The journals of the changes that file tools are making now."""
        for name in self._pending():
            with contextlib.suppress(FileNotFoundError), open(f"{_PENDING}/{name}", "rb") as file:
                yield Journal(file)

    def drop(self, token: str, journal: Journal) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(f"{_PENDING}/{token}")
        with contextlib.suppress(OSError):  # closing flushes, and the disk may be full
            journal.file.close()

    def hold(self, token: str, journal: Journal) -> None:
        """Keep an unfinished journal from recovery while a program makes its change."""
        journal.file.flush()
        os.rename(f"{_PENDING}/{token}", f"{_PENDING}/{token}{_HELD}")
        journal.file.close()

    def resume(self, token: str) -> tuple[str, Journal]:
        journal = Journal.for_writing(f"{_PENDING}/{token}{_HELD}", "r+")
        fcntl.flock(journal.file, fcntl.LOCK_EX)
        with self.locked():  # recovery must not miss it under both names
            os.rename(f"{_PENDING}/{token}{_HELD}", f"{_PENDING}/{token}")
        return token, journal

    def entries(self) -> Iterator[Entry]:
        """Newest first. Needs no write access."""
        undone: set[int] = set()
        numbers = self._numbers()
        if numbers and (lost := self._lost_after(numbers[-1])):
            yield lost
        for number in reversed(numbers):
            try:
                with self.open(number) as journal:
                    start = journal.header()
                    header, interrupted = start or (Header("", "", os.fstat(journal.file.fileno()).st_mtime), False)
            except FileNotFoundError:
                continue
            if header.time < time.time() - self._limits.undo_age_s:
                continue
            yield Entry(number, header, interrupted, number in undone, damaged=start is None)
            if number not in undone and not interrupted:
                undone.update((header.undoes, *header.also_undoes))

    def _lost_after(self, newest: int) -> Entry | None:
        """The last change, if its journal is gone. The history itself removes only earlier ones."""
        with contextlib.suppress(OSError, DecodeError, UnicodeError), open(f"{UNDO_STORE}/ledger", "rb") as ledger:
            fcntl.flock(ledger, fcntl.LOCK_SH)  # a number is taken just before its journal appears
            last = json.decode(ledger.read(_BLOCK_BYTES), type=_Ledger).last
            if last > newest and not os.path.exists(self._path(last)):
                return Entry(last, Header("", "", os.fstat(ledger.fileno()).st_mtime), False, False, damaged=True)
        return None

    @contextlib.contextmanager
    def open(self, number: int) -> Iterator[Journal]:
        with open(self._path(number), "rb") as file:
            yield Journal(file)

    def _path(self, number: int) -> str:
        return f"{UNDO_STORE}/{number}.change"

    def _numbers(self) -> list[int]:
        names = os.listdir(UNDO_STORE) if os.path.isdir(UNDO_STORE) else []
        return sorted(int(name[:-7]) for name in names if name.endswith(".change") and name[:-7].isdecimal())

    def _read(self, ledger: int) -> _Ledger:
        data = os.pread(ledger, _BLOCK_BYTES, 0)
        try:
            if (version := json.decode(data, type=_Version).format) > FORMAT:
                raise newer_format(version)
            return json.decode(data, type=_Ledger)
        except (DecodeError, UnicodeError):
            os.ftruncate(ledger, 0)
            totals = self._sweep(0)
            with contextlib.suppress(OSError):  # on a full disk; they can be rebuilt again
                self._write(ledger, totals)
            return totals

    def _write(self, ledger: int, totals: _Ledger) -> None:
        os.pwrite(ledger, json.encode(totals).ljust(_LEDGER_BYTES), 0)

    def _keep(self, ledger: int, path: str, journal: Journal, replacing: int = 0) -> int:
        totals = self._read(ledger)
        totals.last += not replacing
        number = replacing or totals.last
        totals.bytes += _on_disk(os.fstat(journal.file.fileno()))
        self._write(ledger, totals)  # first: a crash may skip a number, but never reuses one
        os.rename(path, self._path(number))
        journal.file.close()
        # The slack here and in `_sweep` keeps a full history from being listed after every change.
        if totals.bytes > self._limits.undo_bytes or time.time() > totals.oldest_time + self._limits.undo_age_s * 1.02:
            with contextlib.suppress(OSError):
                self._write(ledger, self._sweep(totals.last, totals.thinned))
        return number

    def _sweep(self, last: int, thinned: int = 0) -> _Ledger:
        statuses = {number: os.stat(self._path(number)) for number in self._numbers()}
        totals = _Ledger(FORMAT, max([last, *statuses]), 0, time.time(), self._thin(statuses, last, thinned))
        expiry, is_full = time.time() - self._limits.undo_age_s, False
        for number, status in reversed(statuses.items()):
            is_full = is_full or totals.bytes + _on_disk(status) > self._limits.undo_bytes * 0.9
            if number != last and (is_full or status.st_mtime < expiry):
                os.unlink(self._path(number))
            else:
                totals.bytes += _on_disk(status)
                totals.oldest_time = min(totals.oldest_time, status.st_mtime)
        return totals

    def _thin(self, statuses: dict[int, os.stat_result], last: int, thinned: int) -> int:
        """Make room by dropping ignored files from the oldest changes, before any real work has to go.

        Keeps `statuses` true, and returns the number up to which that is now done.
        """
        excess = sum(map(_on_disk, statuses.values())) - self._limits.undo_bytes * 0.9
        for number in [number for number in statuses if number > thinned and number != last]:
            if excess <= 0:
                break
            thinned, status = number, statuses[number]
            with contextlib.suppress(OSError, Failed):  # on a full disk, or if it is damaged
                if smaller := self._drop_ignored(number, status):
                    statuses[number] = smaller
                else:
                    del statuses[number]
                excess -= _on_disk(status) - (_on_disk(smaller) if smaller else 0)
        return thinned

    def _drop_ignored(self, number: int, status: os.stat_result) -> os.stat_result | None:
        """Returns the journal's status afterwards, or None if nothing was left of it."""
        with self.open(number) as old:
            start = old.header()
            if not start or start[1] or not start[0].has_ignored or not (found := old.steps())[1]:
                return status
            steps = [step for step in found[0] if not (isinstance(step, Put) and step.ignored)]
            if not (steps or start[0].undoes):
                os.unlink(self._path(number))
                return None
            with _drafted(_THINNED, replace(start[0], has_ignored=False, lost_ignored=True)) as new:
                for step in steps:
                    if isinstance(step, Put) and stat.S_ISREG(step.before.mode) and start[0].recorded:
                        step = replace(step, before=new.add_content(step.before, old.content(step.before)))
                    new.add(step)
                new.end()
                os.utime(_THINNED, ns=(status.st_atime_ns, status.st_mtime_ns))  # it expires by that time
                os.rename(_THINNED, self._path(number))
        return os.stat(self._path(number))

    def _pending(self) -> list[str]:
        """The names of the unfinished journals, the one written longest ago first."""
        try:
            return sorted(os.listdir(_PENDING), key=_written_at)
        except FileNotFoundError:
            os.mkdir(_PENDING, 0o700)
            return []

    def _has_expired(self, name: str) -> bool:
        return time.time() - _written_at(name) > self._limits.long_timeout_s

    def _recover(self, ledger: int, name: str, wait: bool = False) -> RecoveredChange | None:
        """None if the journal's worker is alive, or made no step. With `wait`, that worker is known to be dying."""
        with contextlib.suppress(BlockingIOError, FileNotFoundError), open(f"{_PENDING}/{name}", "r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            if os.path.exists(file.name):  # it may have been dropped or held since it was opened
                return self._file_interrupted(ledger, name, Journal(file))
        return None

    def _file_interrupted(self, ledger: int, name: str, journal: Journal) -> RecoveredChange | None:
        start = journal.header()
        steps = journal.steps()[0] if start else []
        for folder in [os.fsdecode(step.path) for step in steps if isinstance(step, Workplace)]:
            with contextlib.suppress(OSError):
                for leftover in os.listdir(folder):
                    if leftover.startswith(temporary_prefix(name)):
                        erase(f"{folder}/{leftover}")
        if start is None or all(isinstance(step, Workplace) for step in steps):
            os.unlink(f"{_PENDING}/{name}")
            return None
        journal.mark_interrupted()
        number = self._keep(ledger, f"{_PENDING}/{name}", journal)
        return RecoveredChange(number, start[0].agent, start[0].summary, start[0].recorded)


@contextlib.contextmanager
def _drafted(path: str, header: Header) -> Iterator[Journal]:
    """A new journal that is removed again, unless the block renames it."""
    journal = Journal.for_writing(path, "w+")
    try:
        journal.begin(header)
        yield journal
    finally:
        with contextlib.suppress(OSError):  # closing flushes, and the disk may be full
            journal.file.close()
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)


def _is_held(name: str) -> bool:
    return name.endswith(_HELD)


def _written_at(name: str) -> float:
    try:
        return os.stat(f"{_PENDING}/{name}").st_mtime
    except FileNotFoundError:  # its change has just ended
        return time.time()


def _on_disk(status: os.stat_result) -> int:
    return -(-status.st_size // _BLOCK_BYTES) * _BLOCK_BYTES
