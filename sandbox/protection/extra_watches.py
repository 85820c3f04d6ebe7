"""Watches on folders that the search for guards passes over, and in which writes must be noticed all the same."""

from collections.abc import Iterable

from sandbox.protection.events import FolderEvents, Inbox
from sandbox.protection.recognition import Recognition
from sandbox.protection.writes import WrittenPaths


class ExtraWatches:
    def __init__(self, events: FolderEvents, writes: WrittenPaths) -> None:
        self._events = events
        self._inbox = Inbox(writes, Recognition())
        self._numbers: dict[str, int] = {}

    def add(self, folders: Iterable[str]) -> None:
        """One that gets a new watch, or none, counts as written: what happened there so far raised no event."""
        for folder in folders:
            old, new = self._numbers.pop(folder, None), self._events.subscribe(self._inbox, folder)
            if old is not None and old != new:
                self._events.unsubscribe(self._inbox, folder, old)
            if new is not None:
                self._numbers[folder] = new
            if new is None or new != old:
                self._inbox.writes.add([folder])
        self._events.take(self._inbox)

    def close(self) -> None:
        while self._numbers:
            self._events.unsubscribe(self._inbox, *self._numbers.popitem())
