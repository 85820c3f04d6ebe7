"""`python -I -S listener_program.py NAMESPACE_FD...`: print the files that Unix sockets of these networks are bound to.

A line has a file's device, as in a mount table, and its inode. The kernel answers only from inside a network namespace,
and a process with threads cannot enter one that belongs to another user namespace.
"""

import ctypes
import fcntl
import os
import socket
import struct
import sys
from collections.abc import Iterator

_NS_GET_USERNS = 0xB701
_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _DUMP = 4, 20, 0x301
_SHOW_FILE, _FILE = 0x2, 1
_REQUEST = struct.pack(
    "IHHIIBxxxIII8x", 40, _SOCK_DIAG_BY_FAMILY, _DUMP, 0, 0, socket.AF_UNIX, 0xFFFFFFFF, 0, _SHOW_FILE
)
_FIRST_ATTRIBUTE = struct.Struct("34xHII")  # after the two headers and its size: its kind, an inode and a device


def _bound_files() -> Iterator[str]:
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_SOCK_DIAG) as kernel:
        kernel.send(_REQUEST)
        while data := kernel.recv(1 << 16):
            while data:
                size, kind = struct.unpack_from("IH", data)
                if kind != _SOCK_DIAG_BY_FAMILY:  # the end, or an error
                    return
                if size >= _FIRST_ATTRIBUTE.size and (found := _FIRST_ATTRIBUTE.unpack_from(data))[0] == _FILE:
                    yield f"{found[2] >> 20}:{found[2] & 0xFFFFF} {found[1]}\n"
                data = data[size:]


def main() -> None:
    setns = ctypes.CDLL(None).setns
    for network in map(int, sys.argv[1:]):
        if not os.fork():
            if not (setns(fcntl.ioctl(network, _NS_GET_USERNS), 0) or setns(network, 0)):
                sys.stdout.writelines(_bound_files())
            return
        os.wait()


if __name__ == "__main__":
    main()
