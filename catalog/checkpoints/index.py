"""The last checkpoint: an entry for each path, contents by hash, and what each running command has changed so far.

All three are in one SQLite file, so that a kill or a full disk leaves them consistent with one another.
"""

import contextlib
import hashlib
import os
import sqlite3
import stat
import zlib
from enum import IntEnum
from typing import Self

from msgspec import Struct, msgpack

from catalog.fs.trees import lineage, status_of
from protocol.checkpoints import INDEX_NAME, WatchedCommand
from protocol.errors import Failed
from protocol.limits import MIB
from protocol.workspace import UNDO_STORE

FORMAT = 1

_PATH = f"{UNDO_STORE}/{INDEX_NAME}"
_COMPRESSED_BYTES = MIB  # larger files are mostly binaries, which take long and gain little
_LOCK_S = 30
_SCHEMA = f"""
PRAGMA auto_vacuum = FULL;
BEGIN;
CREATE TABLE entries (path BLOB PRIMARY KEY, inode INTEGER, digest BLOB, entry BLOB) WITHOUT ROWID;
CREATE INDEX entries_by_inode ON entries (inode);
CREATE INDEX entries_by_digest ON entries (digest);
CREATE TABLE contents (digest BLOB UNIQUE, data BLOB);
CREATE TABLE commands (call TEXT PRIMARY KEY, command BLOB);
CREATE TABLE differences (call TEXT, path BLOB, digest BLOB, difference BLOB, PRIMARY KEY (call, path)) WITHOUT ROWID;
CREATE INDEX differences_by_digest ON differences (digest);
CREATE TABLE progress (last_change INTEGER);
PRAGMA user_version = {FORMAT};
COMMIT;
"""


class Omission(IntEnum):
    """Why a file's content, or a folder's list of names, is not in the index."""

    NONE = 0
    TOO_LARGE = 1
    NO_ROOM = 2
    UNREADABLE = 3
    NOT_COVERED = 4


class Entry(Struct, frozen=True, array_like=True):
    """What is at a path."""

    mode: int = 0
    """With the kind's bits. 0 if nothing is there."""
    omission: Omission = Omission.NONE
    inode: int = 0
    size: int = 0
    mtime_ns: int = 0
    ctime_ns: int = 0
    links: int = 1
    is_settled: bool = True
    """False if it was read so soon after a write that another write could keep its times."""
    crc: int = 0
    digest: bytes = b""
    target: bytes = b""

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def is_file(self) -> bool:
        return stat.S_ISREG(self.mode)

    def has_content_of(self, other: "Entry") -> bool:
        if stat.S_IFMT(self.mode) != stat.S_IFMT(other.mode):
            return False
        if self.is_file and not (self.digest and other.digest):
            return (self.inode, self.size, self.mtime_ns) == (other.inode, other.size, other.mtime_ns)
        return (self.digest, self.target) == (other.digest, other.target)

    def is_like(self, other: "Entry") -> bool:
        """Whether Undo would have nothing to do between the two."""
        return self.mode == other.mode and self.has_content_of(other)


NOTHING = Entry()


class Difference(Struct, frozen=True, array_like=True):
    """How one path changed while a command ran."""

    before: Entry
    after: Entry
    ignored: bool
    twins: tuple[bytes, ...]
    """The old file's other names."""
    alongside: frozenset[tuple[str, str]]
    """Who else could have done it: each agent, with its tool if that is known."""
    is_late: bool
    """It happened after the command was last seen running."""
    is_in_long_run: bool = False
    """It happened after the command had begun to count as a job."""


_encode = msgpack.Encoder().encode
_decode_entry = msgpack.Decoder(Entry).decode
_decode_difference = msgpack.Decoder(Difference).decode


def is_damage(error: Exception) -> bool:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    return isinstance(error, zlib.error) or code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def discard() -> None:
    for path in (_PATH, f"{_PATH}-journal"):
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)


class Index:
    """Nothing lasts until `commit`, and the end of a `with` block drops the rest.

    It stays open between the blocks, since opening it costs as much as a small checkpoint.
    """

    _db: sqlite3.Connection

    def __init__(self) -> None:
        self._opened: os.stat_result | None = None
        self._released: set[bytes] = set()

    def __enter__(self) -> Self:
        try:
            if not (self._opened and (now := status_of(_PATH)) and os.path.samestat(self._opened, now)):
                self._open()
            self._db.execute("BEGIN")  # or each query would take the file's lock anew
            if not (found := self._number("PRAGMA user_version")):
                self._db.rollback()
                self._db.executescript(_SCHEMA)
            elif found > FORMAT:
                raise Failed(f"The checkpoint has format {found}, and this Stockade knows {FORMAT}. Upgrade Stockade.")
        except BaseException:
            self._close()
            raise
        return self

    def __exit__(self, kind: object, _error: object, _trace: object) -> None:
        self._released.clear()
        self._close() if kind else self._db.rollback()

    def _open(self) -> None:
        self._close()
        self._db = sqlite3.connect(_PATH, timeout=_LOCK_S)
        self._opened = os.stat(_PATH)
        self._db.execute("PRAGMA synchronous = OFF")  # like the journals, which are not synced either
        self._db.execute("PRAGMA secure_delete = OFF")

    def _close(self) -> None:
        if self._opened:
            self._opened = None
            self._db.close()

    def commit(self) -> None:
        self._db.executemany(
            "DELETE FROM contents WHERE digest = ?1 AND NOT EXISTS (SELECT 1 FROM entries WHERE digest = ?1) "
            "AND NOT EXISTS (SELECT 1 FROM differences WHERE digest = ?1)",
            [(digest,) for digest in self._released if digest],
        )
        self._released.clear()
        self._db.commit()
        self._db.execute("BEGIN")

    @property
    def size(self) -> int:
        return self._number("PRAGMA page_count") * self._number("PRAGMA page_size")

    @property
    def last_change(self) -> int | None:
        """The number of the latest change in the history that the entries take into account."""
        row = self._db.execute("SELECT last_change FROM progress").fetchone()
        return row[0] if row else None

    @last_change.setter
    def last_change(self, number: int) -> None:
        self._db.execute("REPLACE INTO progress (rowid, last_change) VALUES (1, ?)", (number,))

    def entry(self, path: str) -> Entry:
        row = self._db.execute("SELECT entry FROM entries WHERE path = ?", (os.fsencode(path),)).fetchone()
        return _decode_entry(row[0]) if row else NOTHING

    def tree(self, path: str) -> dict[str, Entry]:
        """The entries at and beneath a path."""
        rows = self._db.execute(
            "SELECT path, entry FROM entries WHERE path = ? OR (path > ? AND path < ?)",
            (raw := os.fsencode(path), raw + b"/", raw + b"0"),  # `0` is the byte after `/`
        )
        return {os.fsdecode(inner): _decode_entry(entry) for inner, entry in rows}

    def names_of(self, entry: Entry) -> list[str]:
        """The paths at which this file was last seen."""
        rows = self._db.execute("SELECT path FROM entries WHERE inode = ?", (_signed(entry.inode),))
        return [os.fsdecode(path) for (path,) in rows]

    def replace(self, path: str, old: Entry, new: Entry) -> None:
        self._released.add(old.digest)
        if new.mode:
            row = (os.fsencode(path), _signed(new.inode), new.digest, _encode(new))
            self._db.execute("REPLACE INTO entries VALUES (?, ?, ?, ?)", row)
        else:
            self._db.execute("DELETE FROM entries WHERE path = ?", (os.fsencode(path),))

    def store(self, data: bytes) -> bytes:
        """Returns the digest, for an entry that is about to be added."""
        digest = hashlib.sha256(data).digest()
        if not self._db.execute("SELECT 1 FROM contents WHERE digest = ?", (digest,)).fetchone():
            packed = zlib.compress(data, 1 if len(data) <= _COMPRESSED_BYTES else 0)
            self._db.execute("INSERT INTO contents VALUES (?, ?)", (digest, packed))
        return digest

    def release(self, digest: bytes) -> None:
        """For content that was stored and is not needed after all."""
        self._released.add(digest)

    def content(self, digest: bytes) -> bytes:
        row = self._db.execute("SELECT data FROM contents WHERE digest = ?", (digest,)).fetchone()
        return zlib.decompress(row[0] if row else b"")

    def commands(self) -> list[WatchedCommand]:
        """Those that have differences."""
        rows = self._db.execute("SELECT command FROM commands ORDER BY rowid")
        return [msgpack.decode(command, type=WatchedCommand) for (command,) in rows]

    def difference(self, call: str, path: str) -> Difference | None:
        query = "SELECT difference FROM differences WHERE call = ? AND path = ?"
        row = self._db.execute(query, (call, os.fsencode(path))).fetchone()
        return _decode_difference(row[0]) if row else None

    def has_difference_near(self, call: str, path: str) -> bool:
        """At, above or beneath the path."""
        query = "SELECT 1 FROM differences WHERE call = ? AND path > ? AND path < ?"
        beneath = self._db.execute(query, (call, (raw := os.fsencode(path)) + b"/", raw + b"0")).fetchone()
        return bool(beneath) or any(self.difference(call, place) for place in lineage(path))

    def differences(self, call: str) -> dict[str, Difference]:
        rows = self._db.execute("SELECT path, difference FROM differences WHERE call = ?", (call,))
        return {os.fsdecode(path): _decode_difference(difference) for path, difference in rows}

    def set_difference(self, command: WatchedCommand, path: str, difference: Difference) -> None:
        self._db.execute("INSERT OR IGNORE INTO commands VALUES (?, ?)", (command.call, _encode(command)))
        row = (command.call, os.fsencode(path), difference.before.digest, _encode(difference))
        self._db.execute("REPLACE INTO differences VALUES (?, ?, ?, ?)", row)

    def forget(self, call: str) -> None:
        rows = self._db.execute("SELECT digest FROM differences WHERE call = ?", (call,))
        self._released.update(digest for (digest,) in rows)
        self._db.execute("DELETE FROM differences WHERE call = ?", (call,))
        self._db.execute("DELETE FROM commands WHERE call = ?", (call,))

    def _number(self, query: str) -> int:
        return int(self._db.execute(query).fetchone()[0])


INDEX = Index()
"""A worker sees one history for life."""


def _signed(inode: int) -> int:
    """SQLite's integers have 63 bits, and an overlay's inode numbers have 64."""
    return inode & (2**63 - 1)
