"""The rules for JSON-RPC batches that the daemon and `stockade stdio` must apply alike."""

from collections.abc import Iterable

BATCH_VERSION = "2025-03-26"
"""The only version of MCP that has batches."""

MOST_IN_BATCH = 100


def batch_line(lines: Iterable[bytes]) -> bytes:
    """The messages as one line that holds an array. Nothing for no messages: JSON-RPC forbids an empty array."""
    members = b",".join(line.rstrip() for line in lines)
    return b"[%b]\n" % members if members else b""
