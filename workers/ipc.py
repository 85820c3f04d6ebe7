"""The sandbox's System V objects and POSIX message queues. They outlive the processes that made them."""

import ctypes
import errno
import functools
import os
import resource

_ROOM_FOR_ONE_QUEUE = 160  # the kernel counts about 100 bytes for the smallest
_PROBE = b"/stockade-probe"


def shared_memory_bytes() -> int:
    """What the segments hold, whether or not any process has them attached."""
    return sum(int(segment["rss"]) + int(segment["swap"]) for segment in _table("shm"))


def has_objects() -> bool:
    """Whether any segment, message queue or semaphore set exists."""
    return any(map(_table, ("shm", "msg", "sem"))) or _has_posix_queue()


def _has_posix_queue() -> bool:
    """Only a mount could list them. But they share one allowance, so with room for just one, a new one is refused."""
    limits = resource.getrlimit(resource.RLIMIT_MSGQUEUE)
    if 0 <= limits[1] < _ROOM_FOR_ONE_QUEUE:
        return False
    resource.setrlimit(resource.RLIMIT_MSGQUEUE, (_ROOM_FOR_ONE_QUEUE, limits[1]))
    one_byte = (ctypes.c_long * 8)(0, 1, 1)  # struct mq_attr
    queue = _realtime().mq_open(_PROBE, os.O_CREAT | os.O_EXCL, 0o600, one_byte)
    resource.setrlimit(resource.RLIMIT_MSGQUEUE, limits)
    if queue < 0:
        return ctypes.get_errno() in (errno.EMFILE, errno.EEXIST, errno.ENOSPC)
    os.close(queue)
    _realtime().mq_unlink(_PROBE)
    return False


@functools.cache
def _realtime() -> ctypes.CDLL:
    return ctypes.CDLL("librt.so.1", use_errno=True)


def _table(kind: str) -> list[dict[str, str]]:
    try:
        with open(f"/proc/sysvipc/{kind}", "rb", buffering=0) as file:
            columns, *rows = (line.split() for line in file.read().decode().splitlines())
    except FileNotFoundError:  # a kernel without System V IPC
        return []
    return [dict(zip(columns, row, strict=False)) for row in rows]
