"""`python -I -S cover_program.py PROCESS_FD`: enter a process's mount namespace, and cover paths there.

Its input has one order for each, between NULs: `f` and a path to freeze, or `m` and a file to mask. It goes by
descriptor and follows no link, and each mount is read-only before it is in place. It imports nothing once inside.
"""

import ctypes
import errno
import fcntl
import os
import struct
import sys

_NS_GET_USERNS = 0xB701
_OPEN_TREE, _MOVE_MOUNT, _OPENAT2, _MOUNT_SETATTR = 428, 429, 437, 442  # the same on every architecture
_AT_FDCWD, _AT_EMPTY_PATH, _AT_RECURSIVE, _OPEN_TREE_CLONE = -100, 0x1000, 0x8000, 0x1
_MOVE_BY_DESCRIPTORS = 0x4 | 0x40
_RESOLVE_NO_SYMLINKS = 0x4
_READ_ONLY, _NO_SETUID, _NO_DEVICES = 0x1, 0x2, 0x4
_HAS_GONE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)

_libc = ctypes.CDLL(None, use_errno=True)
_syscall, _setns = _libc.syscall, _libc.setns


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(number := ctypes.get_errno(), os.strerror(number))
    return result


def _call(*arguments: int | bytes) -> int:
    return _checked(_syscall(*(ctypes.c_long(one) if isinstance(one, int) else one for one in arguments)))


def _open(path: bytes) -> int:
    how = struct.pack("3Q", os.O_PATH, 0, _RESOLVE_NO_SYMLINKS)
    return _call(_OPENAT2, _AT_FDCWD, path, how, len(how))


def _mount(source: int, target: int, attributes: int) -> None:
    tree = _call(_OPEN_TREE, source, b"", _OPEN_TREE_CLONE | _AT_EMPTY_PATH | _AT_RECURSIVE)
    try:
        change = struct.pack("4Q", attributes, 0, 0, 0)
        _call(_MOUNT_SETATTR, tree, b"", _AT_EMPTY_PATH | _AT_RECURSIVE, change, len(change))
        _call(_MOVE_MOUNT, tree, b"", target, b"", _MOVE_BY_DESCRIPTORS)
    finally:
        os.close(tree)


def _cover(path: bytes, mask: int | None) -> None:
    target = _open(path)
    try:
        if mask is None:
            _mount(target, target, _READ_ONLY | _NO_SETUID | _NO_DEVICES)
        else:  # a device can be written on a read-only mount, but its mode cannot be changed
            _mount(mask, target, _READ_ONLY | _NO_SETUID)
    finally:
        os.close(target)


def main() -> None:
    orders = sys.stdin.buffer.read().split(b"\0")
    namespace = os.open("ns/mnt", os.O_RDONLY, dir_fd=int(sys.argv[1]))
    _checked(_setns(fcntl.ioctl(namespace, _NS_GET_USERNS), 0))
    _checked(_setns(namespace, 0))
    null = _open(b"/dev/null")
    for order in orders:
        try:
            _cover(order[1:], null if order.startswith(b"m") else None)
        except OSError as error:
            if error.errno not in _HAS_GONE:
                raise


if __name__ == "__main__":
    try:
        main()
    except OSError as failure:
        sys.exit(str(failure))
