"""The version of each file that an agent last saw, so that a write over a newer one can be a `conflict`."""

import os
from collections.abc import Mapping

_MOST_REMEMBERED = 20_000
_MOST_FOLDERS = 16  # beyond this, sending all costs less than picking


class ReadFiles:
    def __init__(self) -> None:
        self._seen: dict[str, str] = {}

    def remember(self, seen: Mapping[str, str]) -> None:
        for path, stamp in seen.items():
            self._seen.pop(path, None)
            if stamp:
                self._seen[path] = stamp
        while len(self._seen) > _MOST_REMEMBERED:
            del self._seen[next(iter(self._seen))]

    def known_beneath(self, paths: list[str]) -> dict[str, str]:
        known = {path: self._seen[path] for path in paths if path in self._seen}
        unseen = [path for path in paths if path not in known]
        folders = tuple({os.path.realpath(path) + "/" for path in unseen if os.path.isdir(path)})
        # A tool may take a missing name for one that only looks alike.
        missing = not all(map(os.path.lexists, unseen))
        if len(folders) > _MOST_FOLDERS:
            return dict(self._seen)
        if folders or missing:
            for path, stamp in self._seen.items():
                if path.startswith(folders) or (missing and not path.isascii()):
                    known[path] = stamp
        return known
