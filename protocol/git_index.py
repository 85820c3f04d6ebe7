"""The names in git's index, versions 2 to 4."""

from collections.abc import Iterator

_STAT_BYTES = 40
_EXTENDED = 0x40
_MODE_AT = 24
SUBMODULE_MODE = (0o160000).to_bytes(4)


def index_names(data: bytes, hash_bytes: int, mode: bytes = b"") -> Iterator[bytes]:
    """With `mode`, only those that have it. A damaged index yields those before the damage."""
    try:
        yield from filter(None, _names(data, hash_bytes, mode))
    except (ValueError, IndexError):
        return


def _names(data: bytes, hash_bytes: int, mode: bytes) -> Iterator[bytes]:
    if data[:4] != b"DIRC":
        return
    version, at, name = int.from_bytes(data[4:8]), 12, b""
    for _ in range(int.from_bytes(data[8:12])):
        flags, is_wanted = at + _STAT_BYTES + hash_bytes, not mode or data.startswith(mode, at + _MODE_AT)
        start = flags + (4 if data[flags] & _EXTENDED else 2)
        if version == 4:  # each name says how much to drop from the end of the one before
            drop = data[start] & 0x7F
            while data[start] & 0x80 and drop <= len(name):
                start += 1
                drop = (drop + 1) << 7 | data[start] & 0x7F
            end = data.index(0, start + 1)
            name, at = name[: len(name) - drop] + data[start + 1 : end], end + 1
            if len(name) > 4096:
                return
        else:
            end = data.index(0, start)
            name, at = data[start:end], at + (end - at + 8 & ~7)
        if is_wanted:
            yield name
