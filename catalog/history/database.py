"""The SQLite file that holds a whole history, so that a kill or a full disk leaves its parts consistent."""

import contextlib
import errno
import fcntl
import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from msgspec import DecodeError, Struct, json

from catalog.fs.trees import status_of
from protocol.errors import Failed
from protocol.history import DATABASE_NAME
from protocol.limits import KIB, MIB
from protocol.workspace import UNDO_STORE

FORMAT = 2
LEDGER = f"{UNDO_STORE}/ledger"

_PATH = f"{UNDO_STORE}/{DATABASE_NAME}"
_RESERVE = f"{UNDO_STORE}/reserve"
_PAGE_BYTES = 4096
_SCHEMA = """
CREATE TABLE IF NOT EXISTS numbers (name TEXT PRIMARY KEY, value INTEGER) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS chunks (key BLOB, bytes INTEGER, data BLOB, UNIQUE (key, bytes));
CREATE TABLE IF NOT EXISTS held (holder BLOB, time REAL, keys BLOB);
CREATE TABLE IF NOT EXISTS state (
    path BLOB PRIMARY KEY, inode INTEGER, standing INTEGER, size INTEGER, entry BLOB) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS state_by_inode ON state (inode);
CREATE INDEX IF NOT EXISTS state_by_standing ON state (standing) WHERE standing < 0;
CREATE TABLE IF NOT EXISTS changes (
    token TEXT PRIMARY KEY, number INTEGER UNIQUE, call TEXT, header BLOB) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS changes_by_call ON changes (call) WHERE call != '';
CREATE TABLE IF NOT EXISTS steps (token TEXT, needs BLOB, step BLOB);
CREATE INDEX IF NOT EXISTS steps_by_token ON steps (token);
"""


class _Ledger(Struct):
    format: int


class HistoryUnwritable(OSError):
    """A failure on the history's disk, which need not be the disk of the file that is being changed."""

    def __init__(self, code: int | None = errno.ENOSPC, cause: str = "") -> None:
        advice = "free space there" if code in (errno.ENOSPC, errno.EDQUOT) else "check that disk"
        super().__init__(
            code,
            f"The undo history cannot be written: {cause or os.strerror(code or 0)}. It is on the disk of Stockade's "
            f"state folder, which `stockade doctor` names. Ask the user to {advice}",
        )


class Database:
    """A worker sees one history for life, and keeps it open: opening costs as much as a small change."""

    _connection: sqlite3.Connection

    def __init__(self) -> None:
        self._opened: os.stat_result | None = None
        self._ledger: int | None = None

    def open(self, migrate: Callable[[], None]) -> None:
        """Before each use. `migrate` brings what an earlier release left into the open file, and may be repeated."""
        with self.locked() as ledger:
            try:
                found = json.decode(os.pread(ledger, KIB, 0), type=_Ledger).format
            except (DecodeError, UnicodeError):
                found = 0
            if found > FORMAT:
                raise Failed(
                    f"This workspace's undo history has format {found}, and this Stockade knows {FORMAT}, so nothing "
                    "was changed. Upgrade Stockade, or ask the user to move that history away."
                )
            if not (self._opened and (now := status_of(_PATH)) and os.path.samestat(self._opened, now)):
                self._connect()
            self._connection.rollback()  # a deadline can strike between any two lines
            if found < FORMAT:
                migrate()
                with contextlib.suppress(OSError):
                    os.ftruncate(ledger, os.pwrite(ledger, json.encode(_Ledger(FORMAT)), 0))

    def _connect(self) -> None:
        self._opened = None
        self._draw_on_reserve()
        with self._translated():
            self._connection = connection = sqlite3.connect(_PATH, timeout=30, isolation_level=None)
            log_bytes = min(MIB, _disk()[1] // 50)
            connection.executescript(
                "PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
                f"PRAGMA secure_delete = OFF; PRAGMA journal_size_limit = {log_bytes};"
                f"PRAGMA wal_autocheckpoint = {log_bytes // _PAGE_BYTES}; BEGIN; {_SCHEMA} COMMIT;"
            )
        self._opened = os.stat(_PATH)

    @contextlib.contextmanager
    def locked(self) -> Iterator[int]:
        """Exclude the workspace's other workers. The kernel lets go if this one dies."""
        if self._ledger is not None:
            yield self._ledger
            return
        ledger = os.open(LEDGER, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(ledger, fcntl.LOCK_EX)
            self._ledger = ledger
            yield ledger
        finally:
            self._ledger = None
            os.close(ledger)

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        if self._connection.in_transaction:
            yield
            return
        with self.locked():
            self._draw_on_reserve()
            try:
                self.run("BEGIN IMMEDIATE")
                yield
                self.run("COMMIT")
            finally:
                self._connection.rollback()

    def run(self, statement: str, *values: object) -> list[Any]:
        try:  # `_translated` would double the cost
            return self._connection.execute(statement, values).fetchall()
        except sqlite3.DatabaseError as error:
            raise self._problem(error) from None

    def run_many(self, statement: str, rows: Iterable[Sequence[object]]) -> None:
        with self._translated():
            self._connection.executemany(statement, rows)

    def number(self, name: str) -> int:
        return next((int(value) for (value,) in self.run("SELECT value FROM numbers WHERE name = ?", name)), 0)

    def set_number(self, name: str, value: int) -> None:
        self.run("REPLACE INTO numbers VALUES (?, ?)", name, value)

    @property
    def size(self) -> int:
        return int(self.run("PRAGMA page_count")[0][0] - self.run("PRAGMA freelist_count")[0][0]) * _PAGE_BYTES

    @property
    def free_bytes(self) -> int:
        """What contents may take of its disk. They must not take the last of it from the audit log and the rest."""
        free, total = _disk()
        return free - min(64 * MIB, total // 20)

    def shrink(self) -> None:
        """In steps, since each needs room in SQLite's log."""
        with self._translated():
            while self.run("PRAGMA freelist_count")[0][0]:
                with self.locked():
                    self._connection.executescript("PRAGMA incremental_vacuum(1000)")

    def keep_reserve(self) -> None:
        """A file that gives up its room once the disk is full, so that a deletion can still be recorded."""
        wanted, present = min(max(self.size // 8, 128 * KIB), 64 * MIB), status_of(_RESERVE)
        if (not present or present.st_size < wanted // 2) and self.free_bytes > 2 * wanted:
            with contextlib.suppress(OSError), open(_RESERVE, "ab") as file:
                os.posix_fallocate(file.fileno(), 0, wanted)

    def _draw_on_reserve(self) -> None:
        if self.free_bytes < 0:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(_RESERVE)

    @contextlib.contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            raise self._problem(error) from None

    def _problem(self, error: sqlite3.DatabaseError) -> Exception:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            for ending in ("", "-wal", "-shm"):
                with contextlib.suppress(FileNotFoundError):
                    os.rename(_PATH + ending, f"{UNDO_STORE}/damaged.db{ending}")
            return Failed(
                "The undo history was damaged, so it was set aside and starts afresh. Earlier changes cannot be undone."
            )
        is_full = code == sqlite3.SQLITE_FULL or self.free_bytes < 0
        return HistoryUnwritable() if is_full else HistoryUnwritable(errno.EIO, str(error))


def _disk() -> tuple[int, int]:
    """Its free and its total bytes."""
    disk = os.statvfs(UNDO_STORE)
    return disk.f_bavail * disk.f_frsize, disk.f_blocks * disk.f_frsize


DATABASE = Database()
