"""Unpacking what `record_history.py` recorded, as if that release's daemon had just been killed there."""

import contextlib
import hashlib
import os
import sqlite3
import tarfile
import tempfile
import time
from pathlib import Path

from msgspec import json, msgpack

ARCHIVE = Path(__file__).parent / "releases/0.1.0-bd35e61/stored.tar.xz"
RECORDED_IN = "/tmp/stockade-recorded"
WORKSPACES = ("tools", "commands", "git", "checkout", "own", "held", "running", "unfiled", "pending")
_INODE, _CTIME = 2, 5  # in an entry of the index


@contextlib.contextmanager
def unpacked():
    """A folder with `home` for STOCKADE_HOME, `work/NAME` and `original/NAME`. No daemon has seen it yet."""
    with tempfile.TemporaryDirectory(prefix="stockade-", dir="/tmp") as folder:
        assert len(folder) == len(RECORDED_IN)  # journals state the length of each path
        statuses = _extract(Path(folder))
        _adapt(Path(folder, "home/state"), statuses)
        yield Path(folder)


def worktree_in(place):
    return f"{place}/home/state/worktrees/checkout-{_digest(f'{place}/work/checkout/.git')[:10]}/feature"


def _digest(path):
    return hashlib.sha256(path.encode()).hexdigest()


def _names_from(place):
    """What the release derived from the folder's path: the names of histories, records and worktrees, and a mark."""
    roots = [*(f"{place}/work/{name}" for name in WORKSPACES), worktree_in(place)]
    hashes = [_digest(root)[:length] for length in (20, 12) for root in roots]
    return [name.encode() for name in (worktree_in(place).split("/")[-2], str(place), *hashes)]


def _extract(place):
    """Returns, for each recorded inode, the time of its last change then, and its status now."""
    renamed = list(zip(_names_from(RECORDED_IN), _names_from(place), strict=True))

    def moved(data):
        for old, new in renamed:
            data = data.replace(old, new)
        return data

    def path_of(name):
        return place / os.fsdecode(moved(os.fsencode(name)))

    statuses = {}
    with tarfile.open(ARCHIVE) as archive:
        for member in archive:
            path = path_of(member.name)
            if member.isdir():
                path.mkdir()
            elif member.issym():
                path.symlink_to(member.linkname)
            elif member.islnk():
                path.hardlink_to(path_of(member.linkname))
            else:  # no compressed content holds such a name
                path.write_bytes(moved(archive.extractfile(member).read()))
        for member in reversed(archive.getmembers()):
            inode, mtime_ns, ctime_ns = map(int, member.pax_headers["comment"].split())
            path = path_of(member.name)
            if not member.issym():
                path.chmod(member.mode)
            os.utime(path, ns=(mtime_ns, mtime_ns), follow_symlinks=False)
            statuses[inode] = ctime_ns, path.lstat()
    return statuses


def _adapt(state, statuses):
    """No call sets an inode's number or its time of change, so the records follow the files instead."""

    def inode(old):
        return statuses[old][1].st_ino if old in statuses else old and old + 2**40

    def entry(fields):
        ctime_ns, now = statuses.get(fields[_INODE], (None, None))
        if fields[_CTIME] == ctime_ns:
            fields[_CTIME] = now.st_ctime_ns
        fields[_INODE] = inode(fields[_INODE])
        return fields

    for record in state.glob("own/*.json"):
        stored = json.decode(record.read_bytes())
        for one in (*stored["files"].values(), *stored["repositories"].values()):
            one["inode"] = inode(one["inode"])
        record.write_bytes(json.encode(stored))

    # A command was last seen running after its files were written, and had not yet run for long.
    now_ns, markers = time.time_ns(), list(state.glob("undo/*/running/*"))
    delay_ns = now_ns - min(marker.stat().st_mtime_ns for marker in markers)
    for marker in markers:
        stored = msgpack.decode(marker.read_bytes())
        stored["command"]["long_from_ns"] += delay_ns
        marker.write_bytes(msgpack.encode(stored))
        os.utime(marker, ns=(now_ns, now_ns))

    def command(stored):
        return stored | {"long_from_ns": stored["long_from_ns"] + delay_ns}

    changes = {
        ("entries", "entry"): entry,
        ("differences", "difference"): lambda fields: [entry(fields[0]), entry(fields[1]), *fields[2:]],
        ("commands", "command"): command,
    }
    for index in state.glob("undo/*/index"):
        with contextlib.closing(sqlite3.connect(index)) as database, database:
            database.execute("PRAGMA synchronous = OFF")
            database.create_function("moved_inode", 1, inode)
            database.execute("UPDATE entries SET inode = moved_inode(inode)")
            for (table, column), change in changes.items():
                database.create_function(f"moved_{column}", 1, _on_msgpack(change))
                database.execute(f"UPDATE {table} SET {column} = moved_{column}({column})")
            assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def _on_msgpack(change):
    return lambda data: msgpack.encode(change(msgpack.decode(data)))
