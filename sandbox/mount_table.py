"""The kernel's table of a process's mounts. Paths stay as it writes them, since most rows are never looked at."""

import os

Table = dict[bytes, list[bytes]]
"""For each mount point, the first fields of the topmost mount's row."""
DEVICE, ROOT = 2, 3


def read_table(descriptor: int) -> Table:
    """Of an open /proc/PID/mountinfo."""
    with open(descriptor, "rb", buffering=0, closefd=False) as file:
        rows = [line.split(b" ", 5) for line in file.readall().split(b"\n")[:-1]]
    return {row[4]: row for row in rows}


def table_of(process: int | str) -> Table:
    descriptor = os.open(f"/proc/{process}/mountinfo", os.O_RDONLY)
    try:
        return read_table(descriptor)
    finally:
        os.close(descriptor)


def escaped(path: str) -> bytes:
    """As the table has it."""
    return os.fsencode(path.replace("\\", r"\134").replace(" ", r"\040").replace("\t", r"\011").replace("\n", r"\012"))
