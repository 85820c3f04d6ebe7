"""Removing the lock files that a killed git left behind, and never one of the user's.

A lock names no owner, so each command keeps a log in git's folder of when it held which. Locks are exclusive: a lock
file that has not changed since a moment at which our git held it is the one that our git made.
"""

import contextlib
import fcntl
import glob
import json
import os
import tempfile
import threading
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import BinaryIO

from catalog.tools.git.inside.repository import WorkingRepository
from protocol.workspace import is_within

_LOG_PREFIX = "stockade-locks-"
_SAMPLE_S = 0.05
# Git's trace has this event once it has written an index, whose lock it then closes and keeps while hooks run.
_HELD = {"event": "region_leave", "label": "do_write_index"}


@contextlib.contextmanager
def tracking_locks(repository: WorkingRepository) -> Iterator[dict[str, str]]:
    """Clears up after earlier commands and after this one. Yields the variables that the command needs."""
    clear_abandoned_locks(repository)
    if not os.access(repository.gitdir, os.W_OK):
        yield {}
        return
    descriptor, log = tempfile.mkstemp(prefix=_LOG_PREFIX, dir=repository.gitdir)
    fcntl.flock(descriptor, fcntl.LOCK_EX)  # the kernel lets go when this worker dies, however it dies
    fcntl.fcntl(descriptor, fcntl.F_SETFL, os.O_APPEND)
    ended = threading.Event()
    sampler = threading.Thread(target=_log_open_locks, args=(descriptor, ended))
    sampler.start()
    try:
        yield {"GIT_TRACE2_EVENT": log, "GIT_TRACE2_EVENT_NESTING": "4"}
    finally:
        ended.set()
        sampler.join()
        os.close(descriptor)
        clear_abandoned_locks(repository)


def _log_open_locks(log: int, ended: threading.Event) -> None:
    """For the locks that git keeps open, as through a long checkout. This /proc shows only the sandbox's processes."""
    while not ended.wait(_SAMPLE_S):
        now = datetime.now(UTC).isoformat()
        for link in glob.glob("/proc/[0-9]*/fd/*"):
            with contextlib.suppress(OSError):
                # A link's mode tells how the file was opened. A hook that only reads a lock does not hold it.
                if (path := os.readlink(link)).endswith(".lock") and os.lstat(link).st_mode & 0o200:
                    os.write(log, f"{json.dumps({**_HELD, 'time': now, 'msg': path})}\n".encode())


def clear_abandoned_locks(repository: WorkingRepository) -> None:
    for log in glob.glob(f"{glob.escape(repository.gitdir)}/{_LOG_PREFIX}*"):
        # A hook may have put anything in the log's place.
        with (
            contextlib.suppress(OSError),
            open(os.open(log, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file,
        ):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)  # fails while its command still runs
            for event in _held_when_killed(file):
                _remove_if_unchanged(event, repository.common)
            os.unlink(log)


def _held_when_killed(log: BinaryIO) -> list[dict[str, str]]:
    """Nothing if git reached its own end, since it has then released every lock."""
    held = []
    for line in iter(lambda: log.readline(1 << 16), b""):
        if b"atexit" in line or _HELD["label"].encode() in line:
            with contextlib.suppress(ValueError, KeyError, TypeError, AttributeError, RecursionError):
                event = json.loads(os.fsdecode(line))
                if event["event"] == "atexit" and "/" not in event["sid"]:  # a hook's git has its parent's id in front
                    return []
                if _HELD.items() <= event.items():
                    held.append(event)
    return held


def _remove_if_unchanged(event: dict[str, str], common: str) -> None:
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        lock, held = os.path.realpath(event["msg"]), datetime.fromisoformat(event["time"]).timestamp()
        if lock.endswith(".lock") and is_within(lock, common) and os.stat(lock).st_mtime <= held:
            os.unlink(lock)
