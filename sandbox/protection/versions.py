"""The last few versions of each guarded file, kept in the daemon's memory in case a command gets to change one."""

from collections.abc import Iterable

from sandbox.files import read_in_place
from sandbox.protection.scan import Stamp, stamp

_MOST_VERSIONS = 4
_MOST_BYTES = 256 << 10
_MOST_GONE = 64


class Versions:
    """One thread at a time updates it, and any may read it."""

    def __init__(self) -> None:
        self._files: dict[str, tuple[Stamp, tuple[bytes, ...]]] = {}

    def of(self, path: str) -> tuple[bytes, ...]:
        """Oldest first."""
        return self._files.get(path, (None, ()))[1]

    def update(self, paths: Iterable[str]) -> None:
        """Blocking."""
        present = {}
        for path in paths:
            then, versions = self._files.get(path, (None, ()))
            if (now := stamp(path)) != then and 0 < len(content := read_in_place(path, _MOST_BYTES)) < _MOST_BYTES:
                versions = (*(one for one in versions if one != content), content)[-_MOST_VERSIONS:]
            present[path] = now, versions
        gone = [item for item in self._files.items() if item[0] not in present]
        self._files = dict(gone[-_MOST_GONE:]) | present
