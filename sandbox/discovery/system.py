"""The operating system's folders, and Stockade's own runtime."""

import functools
import os
import re
import shutil
import stat
import sys
import sysconfig
import time
from collections.abc import Iterator

from sandbox.files import read_regular
from sandbox.plan.layout import resolve
from sandbox.plan.model import Exposure, View

PROGRAM_FOLDERS = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32")
WIDER_FOLDERS = ("/etc", "/opt", "/nix/store", "/nix/var/nix/profiles")  # not the Nix daemon's socket
CPU_FOLDERS = ("/sys/devices/system/cpu", "/sys/devices/system/node")  # for lscpu, and whatever sizes a thread pool
DEFAULT_PATH = "/usr/local/bin:/usr/bin:/bin"

# What it takes to load a program, name a user and tell the time.
BASIC_ETC = tuple(f"/etc/{name}" for name in ("ld.so.cache", "passwd", "group", "localtime", "os-release"))
# What compilers, TLS and loopback servers look for besides.
COMMAND_ETC = tuple(
    f"/etc/{name}"
    for name in (
        *("alternatives", "hosts", "nsswitch.conf", "protocols", "services", "mime.types"),
        *(
            "ssl/certs",
            "ssl/cert.pem",
            "ssl/openssl.cnf",
            "pki/tls/certs",
            "pki/tls/cert.pem",
            "pki/tls/openssl.cnf",
            "pki/ca-trust",
        ),
        *("ca-certificates", "crypto-policies"),
    )
)

_PACKAGES = ("protocol", "sandbox", "catalog", "workers", "broker")
_SCAN_LIFE_S = 5
_MOST_HOSTS_BYTES = 64 * 1024
_ORDINARY_UID = 1000


def system_program(name: str) -> str | None:
    """Where a program is that the daemon itself runs. The system's comes first: PATH may lead into a workspace."""
    folders = [folder for folder in os.environ.get("PATH", "").split(":") if folder.startswith("/")]
    return shutil.which(name, path=":".join([DEFAULT_PATH, *folders]))


def uid_for_project_code() -> int:
    """Root without capabilities is an ordinary user, and programs such as Postgres go by the number alone."""
    return os.getuid() or _ORDINARY_UID


def is_provided(path: str) -> bool:
    """Whether a sandbox has its own `path`, which the host's must not replace. Settings often name /dev/null."""
    if path.startswith("/dev/shm/"):
        return False
    return path == "/tmp" or f"{path}/".startswith(("/dev/", "/proc/", "/sys/"))


def etc_secrets() -> tuple[View, ...]:
    """Covers for what this user can read in /etc and others cannot. A burst of plans shares one scan."""
    return _etc_secrets(int(time.monotonic() / _SCAN_LIFE_S))


@functools.lru_cache(maxsize=1)
def _etc_secrets(_period: int) -> tuple[View, ...]:
    return tuple(secrets_in("/etc"))


def secrets_in(folder: str) -> Iterator[View]:
    """What the kernel refuses anyway needs no cover, and for an ordinary user that is nearly all."""
    try:
        entries = list(os.scandir(folder))
    except OSError:
        return
    for entry in entries:
        try:
            if entry.is_symlink():
                continue
            mode = entry.stat().st_mode
        except OSError:
            continue
        if not stat.S_ISDIR(mode):
            if stat.S_ISSOCK(mode) or (not mode & stat.S_IROTH and os.access(entry.path, os.R_OK)):
                yield View(entry.path, Exposure.MASKED)
        elif mode & stat.S_IROTH and mode & stat.S_IXOTH:
            yield from secrets_in(entry.path)
        elif os.access(entry.path, os.R_OK) or os.access(entry.path, os.X_OK):
            yield View(entry.path, Exposure.EMPTY)


@functools.lru_cache(maxsize=16)
def account(name: str, home: str, uid: int | None = None) -> tuple[View, ...]:
    """A line for this user where /etc/passwd has none, as in a container or under LDAP. ssh does not run without.

    With `uid`, the line must have that number and this home too: Java, for one, takes its home folder from there.
    """
    try:
        with open("/etc/passwd", "rb") as file:
            lines = file.read().splitlines()
    except OSError:
        return ()
    own = next((row for line in lines if len(row := line.split(b":")) == 7 and row[2] == b"%d" % os.getuid()), None)
    if (own and uid is None) or {":", "\n"} & set(name + home):
        return ()
    row = [*(own or os.fsencode(f"{name}:x::{os.getgid()}:::/bin/sh").split(b":"))]
    row[2], row[5] = b"%d" % (os.getuid() if uid is None else uid), os.fsencode(home)
    content = b"\n".join([b":".join(row), *lines, b""])  # the first line with a name or a number counts
    return () if row == own else (View(resolve("/etc/passwd"), Exposure.TEXT, content=content),)


def own_name() -> tuple[View, ...]:
    """The machine's name on the loopback, where /etc/hosts lacks it or gives it an address that no sandbox has."""
    name, content = os.fsencode(os.uname().nodename), read_regular(path := resolve("/etc/hosts"), _MOST_HOSTS_BYTES)
    if len(content) in (0, _MOST_HOSTS_BYTES) or re.search(rb"(?m)^127\.[^#\n]*\s%b(?!\S)" % re.escape(name), content):
        return ()
    return (View(path, Exposure.TEXT, content=b"127.0.0.1 %b\n%b" % (name, content)),)


@functools.cache
def runtime() -> tuple[str, ...]:
    """What a worker needs to start. Of an editable checkout, that is the packages alone."""
    beside = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
    paths = [sys.prefix] if sys.prefix != sys.base_prefix else []
    paths += [f"{sys.base_prefix}/lib", f"{sys.base_prefix}/{sys.platlibdir}", sys.executable]
    paths += [sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")]
    paths += [f"{beside}/{package}" for package in _PACKAGES]
    return tuple(path for path in dict.fromkeys(paths) if os.path.exists(path))
