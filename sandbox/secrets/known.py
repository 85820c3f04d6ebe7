"""The contents of a workspace's hidden files, each read again only once it has changed."""

from collections.abc import Mapping

from sandbox.secrets.contents import Contents, contents_of
from sandbox.secrets.placeholders import Secret


class KnownSecrets:
    """For one thread at a time."""

    def __init__(self) -> None:
        self.secrets: tuple[Secret, ...] = ()
        """In the order of their files' paths. It stays the same object until one of them changes."""
        self.contents: dict[str, Contents] = {}
        self._stamps: Mapping[str, object] = {}

    def update(self, stamps: Mapping[str, object]) -> None:
        """Blocking. `stamps` has each hidden file, with something that differs once the file does."""
        self.contents = {
            path: self.contents[path] if self._stamps.get(path, ()) == stamps[path] else contents_of(path)
            for path in sorted(stamps)
        }
        self._stamps = stamps
        if (secrets := tuple(secret for one in self.contents.values() for secret in one.secrets)) != self.secrets:
            self.secrets = secrets
