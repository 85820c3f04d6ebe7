"""The caps on one command's memory and processes. This namespace's /proc shows that command alone."""

import os
from collections.abc import Iterable

from protocol.errors import OverLimit
from protocol.limits import KIB, Limits
from protocol.text import size

_PAGE = os.sysconf("SC_PAGESIZE")


def check_usage(limits: Limits, private_folders: Iterable[str]) -> None:
    pids = [name for name in os.listdir("/proc") if name.isdigit() and name != "1"]
    if len(pids) > limits.processes:
        raise OverLimit(
            f"The command was ended: it ran more than {limits.processes} processes. "
            "Run fewer at once, or ask the operator to raise limits.processes."
        )
    room = limits.memory_bytes - sum(map(_held_in, private_folders))
    # The resident size counts a shared page once for each process, so the slower, fair measure has the last word.
    if sum(map(_resident, pids)) > room and sum(map(_proportional, pids)) > room:
        raise OverLimit(
            f"The command was ended: it used more than {size(limits.memory_bytes)} of memory, counting its files in "
            "/tmp and HOME. Use less, or ask the operator to raise limits.memory_bytes."
        )


def _held_in(folder: str) -> int:
    try:
        usage = os.statvfs(folder)
    except OSError:
        return 0
    return (usage.f_blocks - usage.f_bfree) * usage.f_frsize


def _resident(pid: str) -> int:
    try:
        with open(f"/proc/{pid}/statm", "rb", buffering=0) as file:
            return int(file.read(256).split()[1]) * _PAGE
    except (OSError, IndexError):
        return 0


def _proportional(pid: str) -> int:
    """Without the pages of mapped files, which the kernel can drop."""
    try:
        with open(f"/proc/{pid}/smaps_rollup", "rb") as file:
            sizes = [int(line.split()[1]) for line in file if line.startswith((b"Pss_Anon:", b"Pss_Shmem:"))]
    except OSError:
        sizes = []
    return sum(sizes) * KIB if sizes else _resident(pid)
