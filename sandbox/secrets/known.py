"""The contents of a workspace's hidden files, each read again only once it has changed."""

import time
from collections.abc import Mapping

from sandbox.secrets.contents import Contents, contents_of
from sandbox.secrets.placeholders import Secret

Stamp = tuple[int, int, int] | None

_SAVING_S = 0.02


class KnownSecrets:
    """For one thread at a time."""

    def __init__(self) -> None:
        self.secrets: tuple[Secret, ...] = ()
        """In the order of their files' paths. It stays the same object until one of them changes."""
        self.contents: dict[str, Contents] = {}
        self._files: Mapping[str, tuple[str, Stamp]] = {}

    def stamp_of(self, path: str) -> Stamp:
        return self._files[path][1]

    def update(self, files: Mapping[str, tuple[str, Stamp]]) -> None:
        """Blocking. Each file has the name that tells its format, and something that differs once the file does."""
        self.contents = {
            path: self.contents[path] if self._files.get(path) == files[path] else self._read(path, files[path][0])
            for path in sorted(files)
        }
        self._files = files
        if (secrets := tuple(secret for one in self.contents.values() for secret in one.secrets)) != self.secrets:
            self.secrets = secrets

    def _read(self, path: str, name: str) -> Contents:
        found = contents_of(path, name)
        if not found.names and path in self.contents and self.contents[path].names:
            time.sleep(_SAVING_S)  # a save in place empties the file first, which should cost no new sandboxes
            return contents_of(path, name)
        return found
