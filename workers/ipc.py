"""The sandbox's System V objects. They belong to its IPC namespace, and outlive the processes that made them."""


def shared_memory_bytes() -> int:
    """What the segments hold, whether or not any process has them attached."""
    return sum(int(segment["rss"]) + int(segment["swap"]) for segment in _table("shm"))


def has_objects() -> bool:
    """Whether any segment, message queue or semaphore set exists."""
    return any(map(_table, ("shm", "msg", "sem")))


def _table(kind: str) -> list[dict[str, str]]:
    try:
        with open(f"/proc/sysvipc/{kind}", "rb", buffering=0) as file:
            columns, *rows = (line.split() for line in file.read().decode().splitlines())
    except FileNotFoundError:  # a kernel without System V IPC
        return []
    return [dict(zip(columns, row, strict=False)) for row in rows]
