"""The caps on one command's memory and processes. This namespace's /proc shows that command alone."""

import contextlib
import os
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

from protocol.errors import OverLimit
from protocol.limits import KIB, Limits
from protocol.text import size
from workers import ipc

_PAGE = os.sysconf("SC_PAGESIZE")
_BLOCK_BYTES = 512
_IN_MEMORY = (b"/memfd:", b"/dev/zero", b"[anon_shmem:")


def check_usage(limits: Limits, private_folders: Sequence[str]) -> None:
    """Raise OverLimit if the command is past a cap."""
    pids = _pids()
    if len(pids) > limits.processes:
        raise OverLimit(
            f"The command was ended: it ran more than {limits.processes} processes. "
            "Run fewer at once, or ask the user to raise limits.processes."
        )
    shared = _SharedMemory(pids, private_folders)
    room = limits.memory_bytes - shared.bytes
    # Each measure is slower than the one before, and counts fewer pages twice.
    if (
        sum(map(_resident_bytes, pids)) > room
        and sum(map(_proportional_bytes, pids)) > room
        and (own := sum(map(shared.beyond, pids))) > room
        and own + _SharedMemory(pids, private_folders).bytes > limits.memory_bytes  # it may have been freed meanwhile
    ):
        raise OverLimit(
            f"The command was ended: it used more than {size(limits.memory_bytes)} of memory, counting shared memory "
            "and files in memory. Use less, or ask the user to raise limits.memory_bytes."
        )


def running_programs() -> list[str]:
    """The names of the command's processes that have not ended."""
    names = set()
    for pid in _pids():
        with contextlib.suppress(OSError), open(f"/proc/{pid}/stat", "rb") as file:
            name, _, rest = file.read().partition(b"(")[2].rpartition(b") ")
            if not rest.startswith(b"Z"):
                names.add(os.fsdecode(name))
    return sorted(names)


def _pids() -> list[str]:
    return [name for name in os.listdir("/proc") if name.isdigit() and name != "1"]


class _SharedMemory:
    """Memory that is held even if no process maps it: files in private folders, memfds and System V segments."""

    def __init__(self, pids: Iterable[str], private_folders: Iterable[str]) -> None:
        self._private: set[int] = set()
        self._memfds = {(file.st_dev, file.st_ino): file.st_blocks for pid in pids for file in _open_memfds(pid)}
        self.bytes = sum(self._memfds.values()) * _BLOCK_BYTES + ipc.shared_memory_bytes()
        for folder in private_folders:
            with contextlib.suppress(OSError):
                usage = os.statvfs(folder)
                self.bytes += (usage.f_blocks - usage.f_bfree) * usage.f_frsize
                self._private.add(os.stat(folder).st_dev)

    def beyond(self, pid: str) -> int:
        """A process's proportional size, less what `bytes` has counted.

        It comes from one reading. A difference of two would count twice whatever was unmapped between them.
        """
        total, share, is_left_out = 0, 0, False
        try:
            with open(f"/proc/{pid}/smaps", "rb") as file:
                for fields in map(bytes.split, file):
                    if not fields[0].endswith(b":"):
                        is_left_out = self._is_left_out(*fields[3:6])
                    elif fields[0] == b"Pss:":
                        share = int(fields[1])
                    elif fields[0] == b"Anonymous:":
                        total += share if is_left_out else min(share, int(fields[1]))
        except OSError:
            return _resident_bytes(pid)
        return total * KIB

    def _is_left_out(self, device: bytes, inode: bytes, name: bytes = b"") -> bool:
        """Whether a mapping is of shared memory that `bytes` cannot see. Of any other, only private pages count."""
        number = os.makedev(*(int(part, 16) for part in device.split(b":")))
        is_in_memory = name.startswith(_IN_MEMORY) or number in self._other_tmpfs
        return is_in_memory and (number, int(inode)) not in self._memfds

    @cached_property
    def _other_tmpfs(self) -> set[int]:
        """Such as the workspace's. Their files are not all the command's, so only those that it maps count."""
        with open("/proc/self/mountinfo", "rb") as file:
            devices = (line.split()[2].split(b":") for line in file if b" - tmpfs " in line)
            return {os.makedev(*map(int, device)) for device in devices} - self._private


def _open_memfds(pid: str) -> Iterator[os.stat_result]:
    with contextlib.suppress(OSError):
        for descriptor in os.listdir(f"/proc/{pid}/fd"):
            with contextlib.suppress(FileNotFoundError):
                if os.readlink(link := f"/proc/{pid}/fd/{descriptor}").startswith("/memfd:"):
                    yield os.stat(link)


def _resident_bytes(pid: str) -> int:
    try:
        with open(f"/proc/{pid}/statm", "rb", buffering=0) as file:
            return int(file.read(256).split()[1]) * _PAGE
    except (OSError, IndexError):
        return 0


def _proportional_bytes(pid: str) -> int:
    """A process's share of the pages that it maps, without those of files on disk, which the kernel can drop."""
    try:
        with open(f"/proc/{pid}/smaps_rollup", "rb") as file:
            sizes = [int(line.split()[1]) for line in file if line.startswith((b"Pss_Anon:", b"Pss_Shmem:"))]
    except OSError:
        sizes = []
    return sum(sizes) * KIB if sizes else _resident_bytes(pid)
