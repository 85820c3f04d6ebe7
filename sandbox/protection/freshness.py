"""Whether a warm sandbox still matches the host. The workspace's watch tells when its guarded paths change."""

import os
import select
import stat
import time

from sandbox.git.index import fingerprint
from sandbox.mount_table import escaped, read_table
from sandbox.plan.model import Exposure, Plan
from sandbox.protection.scan import stamp

_INSTALLS_S = 1.0  # no protection rests on these, so they are not looked at for every call


class Freshness:
    """Make one just before the launch, and have it `follow` the sandbox once that stands."""

    def __init__(self, plan: Plan) -> None:
        self._present: list[tuple[bytes, int, int, int | None]] = []
        self._absent: list[bytes] = []
        self._guarded = plan.guarded
        self._indexed = plan.indexed
        self._table: int | None = None
        self._changes = select.poll()
        self._has_its_mounts = False
        self._installs = {path: stamp(path) for path in plan.installs}
        self._installs_due = time.monotonic() + _INSTALLS_S
        covers = (Exposure.MASKED, Exposure.STAND_IN)
        masked = {view.path for view in plan.views if view.exposure in covers and not view.content}
        for path in plan.watched:
            try:
                found = os.stat(raw := os.fsencode(path))
            except OSError:
                self._absent.append(raw)
            else:
                # A plan may hold a copy of a file, or rest on what it said, so a change in place counts too.
                # For a folder that is named with a slash at its end, so does a change of its entries.
                counts = (stat.S_ISREG(found.st_mode) and path not in masked) or path.endswith("/")
                written = found.st_ctime_ns if counts else None
                self._present.append((raw, found.st_ino, found.st_dev, written))

    def follow(self, process: int) -> None:
        """`process` is a descriptor of the folder in /proc of a process inside. Raises OSError.

        The kernel reports each change to a sandbox's mounts. To compare inode numbers would not do, since two quick
        replacements of a file can end on the number of the first.
        """
        self._table = os.open("mountinfo", os.O_RDONLY, dir_fd=process)
        self._changes.register(self._table, select.POLLPRI)
        mounted = read_table(self._table) if self._guarded else {}
        self._has_its_mounts = all(escaped(path) in mounted for path in self._guarded)

    def holds(self) -> bool:
        try:
            for path, inode, device, written in self._present:
                found = os.stat(path)
                if found.st_ino != inode or found.st_dev != device or written not in (None, found.st_ctime_ns):
                    return False
        except OSError:
            return False
        for path in self._absent:
            if os.access(path, os.F_OK):
                return False
        for it in self._indexed:
            if fingerprint(it.gitdir, it.prefixes) != it.fingerprint:
                return False
        if self._installs and (now := time.monotonic()) > self._installs_due:
            if any(stamp(path) != then for path, then in self._installs.items()):
                return False
            self._installs_due = now + _INSTALLS_S
        if self._changes.poll(0):  # it says so only once
            self._has_its_mounts = False
        return self._has_its_mounts

    def close(self) -> None:
        self._has_its_mounts = False
        if (table := self._table) is not None:
            self._table, self._changes = None, select.poll()
            os.close(table)
