"""The system calls that a sandbox may not make, as a classic BPF program."""

import errno
import functools
import platform
import socket
import struct

from protocol.errors import SetupError

_ARCHITECTURES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}  # column below, AUDIT_ARCH

# Numbers on x86_64 and on aarch64.
DENIED: dict[str, tuple[int, int | None]] = {
    # reading or steering another process
    "ptrace": (101, 117),
    "process_vm_readv": (310, 270),
    "process_vm_writev": (311, 271),
    "pidfd_getfd": (438, 438),
    # large parts of the kernel that builds do not need; io_uring also bypasses this filter
    "io_uring_setup": (425, 425),
    "io_uring_enter": (426, 426),
    "io_uring_register": (427, 427),
    "bpf": (321, 280),
    "perf_event_open": (298, 241),
    "userfaultfd": (323, 282),
    "modify_ldt": (154, None),
    # the user's keyrings and the kernel's log, which no namespace covers
    "add_key": (248, 217),
    "request_key": (249, 218),
    "keyctl": (250, 219),
    "syslog": (103, 116),
    # changing the view of the file system, or going round it
    "mount": (165, 40),
    "umount2": (166, 39),
    "pivot_root": (155, 41),
    "chroot": (161, 51),
    "open_tree": (428, 428),
    "move_mount": (429, 429),
    "fsopen": (430, 430),
    "fsconfig": (431, 431),
    "fsmount": (432, 432),
    "fspick": (433, 433),
    "mount_setattr": (442, 442),
    "open_tree_attr": (467, 467),
    "open_by_handle_at": (304, 265),
    "setns": (308, 268),
    # the machine itself
    "init_module": (175, 105),
    "finit_module": (313, 273),
    "delete_module": (176, 106),
    "kexec_load": (246, 104),
    "kexec_file_load": (320, 294),
    "reboot": (169, 142),
    "swapon": (167, 224),
    "swapoff": (168, 225),
    "acct": (163, 89),
    "quotactl": (179, 60),
    "iopl": (172, None),
    "ioperm": (173, None),
}
FOR_DEBUGGERS = ("ptrace", "process_vm_readv", "process_vm_writev")
"""These reach only dumpable processes of the same sandbox. Since Linux 4.8 a call that a tracer changed is filtered."""
INSPECTED = {"clone": (56, 220), "unshare": (272, 97), "clone3": (435, 435), "ioctl": (16, 29), "socket": (41, 198)}

_CLONE_NEWUSER = 0x10000000
_TYPING_IOCTLS = (0x5412, 0x541C)  # TIOCSTI, TIOCLINUX
# Others, such as vsock, reach past a network namespace.
_FAMILIES = (socket.AF_UNIX, socket.AF_INET, socket.AF_INET6, socket.AF_NETLINK)
_X32_BIT = 0x40000000

_LOAD, _IF_EQUAL, _IF_AT_LEAST, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
_NUMBER, _ARCHITECTURE, _FIRST_ARGUMENT, _SECOND_ARGUMENT = 0, 4, 16, 24  # offsets; arguments' low halves

_Code = list[tuple[int, int, int, int]]
_ALLOW: _Code = [(_RETURN, 0, 0, 0x7FFF0000)]
_KILL: _Code = [(_RETURN, 0, 0, 0x80000000)]


def _fail(code: int) -> _Code:
    return [(_RETURN, 0, 0, 0x00050000 | code)]


def _load(offset: int) -> _Code:
    return [(_LOAD, 0, 0, offset)]


def _when(test: int, value: int, then: _Code) -> _Code:
    return [(test, 0, len(then), value), *then]


def _among(values: tuple[int, ...], then: _Code) -> _Code:
    return [step for value in values for step in _when(_IF_EQUAL, value, then)]


@functools.cache
def program(machine: str = platform.machine(), *, may_debug: bool = False) -> bytes:
    if machine not in _ARCHITECTURES:
        raise SetupError(f"Stockade has no system call filter for {machine}. It runs on x86_64 and aarch64.")
    column, architecture = _ARCHITECTURES[machine]
    refuse = _fail(errno.EPERM)
    no_user_namespace = _load(_FIRST_ARGUMENT) + _when(_IF_ANY_BIT, _CLONE_NEWUSER, refuse) + _ALLOW
    checks = {
        "clone": no_user_namespace,
        "unshare": no_user_namespace,
        "clone3": _fail(errno.ENOSYS),  # its flags are behind a pointer; libc falls back to clone
        "ioctl": _load(_SECOND_ARGUMENT) + _among(_TYPING_IOCTLS, refuse) + _ALLOW,
        "socket": _load(_FIRST_ARGUMENT) + _among(_FAMILIES, _ALLOW) + _fail(errno.EAFNOSUPPORT),
    }
    # Another ABI has other numbers, so its calls would slip past the list.
    code = [*_load(_ARCHITECTURE), (_IF_EQUAL, 1, 0, architecture), *_KILL]
    code += _load(_NUMBER) + _when(_IF_AT_LEAST, _X32_BIT, _fail(errno.ENOSYS))
    for name, check in checks.items():
        code += _when(_IF_EQUAL, INSPECTED[name][column], check)
    denied = (row[column] for name, row in DENIED.items() if not (may_debug and name in FOR_DEBUGGERS))
    code += _among(tuple(number for number in denied if number is not None), refuse)
    return b"".join(struct.pack("=HBBI", *step) for step in code + _ALLOW)
