"""Telling that a file of settings has changed, and reading it while its editor may still be at work."""

import os
import time

from broker.policy.document import read_bytes

# File times advance in ticks, so a second write within one would leave the stamp as it was.
_TICK_NS = 20_000_000
_UNSURE = (0, 0, 0)

Stamp = tuple[int, int, int] | None


def stamp_of(path: str) -> Stamp:
    """Take it before reading the file: a write that comes during the reading then shows as a change."""
    stamp = _stamp(path)
    return _UNSURE if stamp and 0 <= time.time_ns() - stamp[0] < _TICK_NS else stamp


def has_changed(path: str, stamp: Stamp) -> bool:
    # Most of these files do not exist, and `access` finds that out without an exception.
    return _stamp(path) != stamp if stamp else os.access(path, os.F_OK)


def read_settled(path: str, *, had_content: bool) -> bytes | None:
    """Editors and git empty or remove a file before they write it, and an empty policy may be a looser one."""
    content = read_bytes(path)
    for _ in range(20 * had_content):
        if content:
            break
        time.sleep(0.005)
        content = read_bytes(path)
    return content


def _stamp(path: str) -> Stamp:
    try:
        found = os.stat(path)
    except OSError:
        return None
    return (found.st_ctime_ns, found.st_ino, found.st_size)
