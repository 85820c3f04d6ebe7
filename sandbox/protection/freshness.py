"""Whether a warm sandbox still matches the host."""

import os
import stat
import time
import weakref

from sandbox.plan.model import Plan
from sandbox.protection.scan import stamp

_INSTALLS_S = 1.0  # no protection rests on these, so they are not looked at for every call


class _Pin:
    """An open inode keeps its number. Otherwise two quick replacements could end on the number of the first."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        weakref.finalize(self, os.close, descriptor)


# Most paths are the same for every sandbox, and hundreds of those would use up the daemon's descriptors.
_PINS: weakref.WeakValueDictionary[tuple[int, int], _Pin] = weakref.WeakValueDictionary()


class Freshness:
    """Make one just before the launch."""

    def __init__(self, plan: Plan) -> None:
        self._present: list[tuple[bytes, int, int, int | None]] = []
        self._absent: list[bytes] = []
        self._pins: list[_Pin] = []
        self._installs = {path: stamp(path) for path in plan.installs}
        self._installs_due = time.monotonic() + _INSTALLS_S
        for path in map(os.fsencode, plan.watched):
            try:
                pin = _Pin(os.open(path, os.O_PATH))
            except OSError:
                self._absent.append(path)
            else:
                found = os.fstat(pin.descriptor)
                self._pins.append(_PINS.setdefault((found.st_dev, found.st_ino), pin))
                # A plan may hold a copy of a file, or rest on what it said, so a change in place counts too.
                written = found.st_mtime_ns if stat.S_ISREG(found.st_mode) else None
                self._present.append((path, found.st_ino, found.st_dev, written))

    def holds(self) -> bool:
        try:
            for path, inode, device, written in self._present:
                found = os.stat(path)
                if found.st_ino != inode or found.st_dev != device or written not in (None, found.st_mtime_ns):
                    return False
        except OSError:
            return False
        for path in self._absent:
            if os.access(path, os.F_OK):
                return False
        if self._installs and (now := time.monotonic()) > self._installs_due:
            if any(stamp(path) != then for path, then in self._installs.items()):
                return False
            self._installs_due = now + _INSTALLS_S
        return True

    def close(self) -> None:
        self._pins.clear()
