"""Bringing a history of format 1 into the database.

That format has a journal for each change, `N.change`, and the last checkpoint in a SQLite file of its own, `index`.
Each is taken in by one transaction, and none is removed before all are safe, so a killed migration can go on.
"""

import contextlib
import os
import sqlite3
import stat
import struct
import time
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO

from msgspec import DecodeError, json, msgpack
from msgspec.structs import replace

from catalog.history.database import LEDGER, Database
from catalog.history.log import Log
from catalog.history.model import UNKNOWN, Action, Entry, Header, Scope, Step, in_order
from catalog.history.state import State
from catalog.history.store import Store, blocks_of
from protocol.workspace import DEPENDENCY_FOLDERS, PENDING, UNDO_STORE

_START = struct.Struct("<13sH?")  # magic, format, whether the change was interrupted
_FRAME = struct.Struct("<cQ")  # H for the header, C for content or S for a step; then the length
_MAGIC = b"stockade undo"
_INDEX = f"{UNDO_STORE}/index"
_NOT_COVERED = 4


def migrate(database: Database, store: Store, state: State, log: Log) -> None:
    journals = {int(name[:-7]) for name in _names(UNDO_STORE) if name.endswith(".change") and name[:-7].isdecimal()}
    with contextlib.suppress(DecodeError, KeyError, TypeError), open(LEDGER, "rb") as ledger:
        journals |= {json.decode(ledger.read())["last"]} - {0}  # if that journal is gone, Undo must stop there
    for number in sorted(journals):
        if not database.run("SELECT 1 FROM changes WHERE number = ?", number):
            header, steps, _ = _read_journal(f"{UNDO_STORE}/{number}.change", store)
            with database.transaction():
                log.finish(f"journal {number}", replace(header, number=number), steps)
                store.release()
    for token in _names(PENDING):
        with open(path := f"{PENDING}/{token}", "rb") as file:
            if file.read(len(_MAGIC)) != _MAGIC:
                continue
        header, steps, folders = _read_journal(path, store, is_pending=True)
        with database.transaction():
            log.drop(token)
            log.add(token, header, steps)
            store.release()
        with open(draft := f"{UNDO_STORE}/draft", "wb") as file:
            file.write(b"".join(folder + b"\0" for folder in folders))
        os.rename(draft, path)
    if os.path.exists(_INDEX) and not database.number("has_index"):
        with contextlib.suppress(sqlite3.DatabaseError, zlib.error), contextlib.closing(sqlite3.connect(_INDEX)) as old:
            _take_index(old, database, store, state, log)  # if it is damaged, a new checkpoint takes its place
    database.run("PRAGMA wal_checkpoint(FULL)")  # on the disk, before the originals go
    for name in (*(f"{number}.change" for number in journals), "index", "index-journal", "draft", "thinned"):
        with contextlib.suppress(FileNotFoundError):
            os.unlink(f"{UNDO_STORE}/{name}")


def _names(folder: str) -> list[str]:
    return os.listdir(folder) if os.path.isdir(folder) else []


def _read_journal(path: str, store: Store, *, is_pending: bool = False) -> tuple[Header, list[Step], list[bytes]]:
    """Its header, its steps, and the folders that may hold its temporary files."""
    header, steps, folders, is_whole = Header(agent="", summary="", time=time.time()), [], [], False
    with contextlib.suppress(FileNotFoundError, struct.error, DecodeError), open(path, "rb") as file:
        header.time = os.fstat(file.fileno()).st_mtime
        magic, _, is_interrupted = _START.unpack(file.read(_START.size))
        old: dict[str, Any] = {}
        for kind, body in _frames(file) if magic == _MAGIC else ():
            is_whole = kind != b"!" and (kind, body) != (b"C", None)
            if kind == b"H" and body:
                old, header = body, _header_of(body, is_interrupted)
            elif kind == b"S" and body["type"] == "Workplace":
                folders.append(body["path"])
            elif kind == b"S" and (body.get("after", True) is not None or is_interrupted or is_pending):
                steps.append(_step_of(body, file, store if old.get("recorded") else None))
            is_whole = is_whole and (not old.get("has_end") or (kind == b"H" and not body))
    if not (is_whole or header.is_interrupted or is_pending):
        header.problem = "damaged"
    return header, steps, folders


def _frames(file: BinaryIO) -> Iterator[tuple[bytes, Any]]:
    """Each kind with its decoded body. The last is `!` if the file is cut short."""
    size = os.fstat(file.fileno()).st_size
    while head := file.read(_FRAME.size):
        kind, length = _FRAME.unpack(head) if len(head) == _FRAME.size else (b"!", 0)
        if kind not in b"HCS" or file.tell() + length > size:
            yield b"!", None
            return
        if kind == b"C":
            file.seek(length, os.SEEK_CUR)
        yield kind, msgpack.decode(file.read(length)) if length and kind != b"C" else None


def _header_of(old: dict[str, Any], is_interrupted: bool) -> Header:
    return Header(
        **{name: old[name] for name in ("agent", "summary", "time")},
        call=old.get("call", ""),
        unsure=old.get("doubt", ""),
        undoes=tuple(filter(None, (old["undoes"], *old.get("also_undoes", ())))),
        is_interrupted=is_interrupted,
        problem="" if old["recorded"] else "not recorded",
    )


def _step_of(old: dict[str, Any], file: BinaryIO, store: Store | None) -> Step:
    path = os.fsdecode(old["path"])
    if old["type"] == "Move":
        size, is_timed, value = old["stamp"].replace(":", "@@").partition("@")
        moved = Entry(old["kind"], size=int(size or 0))
        if is_timed:
            moved = replace(moved, crc=int(value[1:])) if value[0] == "@" else replace(moved, mtime_ns=int(value))
        return Step(Action.MOVE, path, after=moved, source=os.fsdecode(old["source"]))
    if old["type"] == "Attributes" and old["mtime_ns"] is not None:
        return Step(Action.TIME, path, Entry(mtime_ns=old["mtime_ns"]))
    if old["type"] == "Attributes":
        return Step(Action.MODE, path, Entry(old["modes"][0]), Entry(old["modes"][1]))
    before, is_ignored = _entry_of(old["before"]), old.get("ignored", False)
    if before.is_file and store:
        saved = store.save(before, blocks_of(file.fileno(), before.size, old["before"].get("content_at", 0)))
        before = replace(saved, is_output=is_ignored) if saved.crc == before.crc else before
    after = UNKNOWN if old["after"] is None else _entry_of(old["after"])
    return Step(Action.PUT, path, before, after, "", is_ignored, after.is_folder and not old.get("implied"))


def _entry_of(old: dict[str, Any]) -> Entry:
    values = (old.get(name, none) for name, none in (("mode", 0), ("target", b""), ("size", 0), ("crc", 0)))
    others = tuple(old.get("twins", ()))
    return replace(Entry(*values), mtime_ns=old.get("mtime_ns", 0), links=1 + len(others), other_names=others)


def _take_index(old: sqlite3.Connection, database: Database, store: Store, state: State, log: Log) -> None:
    """The checkpoint matters only if a command was running: it has the old content of what that changed."""

    def entry(values: list[Any]) -> Entry:
        mode, omission, _, size, mtime_ns, _, _, _, crc, digest, target = values
        if not stat.S_ISREG(mode) or omission == _NOT_COVERED:
            return Entry(mode, target, scope=Scope.GUARDED if omission else Scope.WHOLE)
        found = Entry(mode, size=size, crc=crc or None, mtime_ns=mtime_ns)
        for (data,) in old.execute("SELECT data FROM contents WHERE digest = ?", (digest,)):
            return store.save(found, [zlib.decompress(data)])
        return found

    changes = []
    for call, packed in old.execute("SELECT call, command FROM commands ORDER BY rowid").fetchall():
        command, steps = msgpack.decode(packed), []
        header = Header(agent=command["agent"], summary=command["tool"], time=time.time(), call=call)
        for path, difference in old.execute("SELECT path, difference FROM differences WHERE call = ?", (call,)):
            before, after, is_ignored, other_names, *doubts = msgpack.decode(difference)
            header.unsure = "others may have written while its command ran" if any(doubts) else header.unsure
            before, after = replace(entry(before), other_names=tuple(other_names)), entry(after)
            action = Action.MODE if before.has_content_of(after) else Action.PUT
            steps.append(Step(action, os.fsdecode(path), before, after, is_ignored=is_ignored))
        changes.append((header, in_order(steps)))
    rows = old.execute("SELECT path, entry FROM entries") if _names(f"{UNDO_STORE}/running") else ()
    entries = {os.fsdecode(path): entry(msgpack.decode(packed)) for path, packed in rows}
    with database.transaction():
        for path, found in entries.items():
            state.put(path, found)
            # That format covered none of these, and they must not pass for new.
            for name in DEPENDENCY_FOLDERS if found.is_folder and not found.scope else ():
                if os.path.isdir(f"{path}/{name}"):
                    state.put(f"{path}/{name}", Entry(stat.S_IFDIR, scope=Scope.GUARDED))
        for header, steps in changes:
            log.finish(f"index {header.call}", header, steps)
        database.set_number("has_index", 1)
        store.release()
