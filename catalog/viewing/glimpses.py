"""Lines that a search showed. They count as read for an edit by number, though their file does not."""

import contextlib
import os
from collections.abc import Iterable

from catalog.context import Context
from protocol.shown import Shown

MARK = "~"
"""Starts the stamp of such lines, which may be cut or lack their indentation."""


def glimpse_stamp(status: os.stat_result) -> str:
    """Cheaper than a checksum of every file with a match."""
    return f"{MARK}{status.st_ino}:{status.st_size}@{status.st_mtime_ns}"


def glimpsed(path: str, rows: Iterable[tuple[int, str]], since_ns: int, ctx: Context) -> None:
    """`since_ns` is when the search began. Of a file that changed later, nobody knows which version was searched."""
    with contextlib.suppress(OSError):
        if (status := os.stat(path)).st_ctime_ns <= since_ns:
            text = "".join(f"{number}\t{line}\n" for number, line in rows)
            ctx.showed(Shown(os.path.realpath(path), glimpse_stamp(status), text))
