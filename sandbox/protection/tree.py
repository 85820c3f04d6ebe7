"""A workspace's folders and the special names in them. A change costs only as much as what changed."""

import math
import os
import stat
import time
from collections.abc import Iterable

from protocol.workspace import DEPENDENCY_FOLDERS
from sandbox.protection import scan
from sandbox.protection.events import FolderEvents, Inbox

_ENTRIES_PER_FOLDER = 20  # a folder's watch and listing take about as long as reading so many names


class _Folder:
    __slots__ = ("folders", "is_generated", "number", "since", "special")

    def __init__(self, number: int | None, listing: scan.Listing) -> None:
        self.number = number
        """Of its watch."""
        self.since = time.monotonic()
        self.folders = set(listing.folders)
        self.special = set(listing.special)
        self.is_generated = listing.is_generated


class FolderTree:
    """For one thread at a time. Queue work with `look_at` and `compare`, and do it with `advance`."""

    def __init__(self, roots: tuple[str, ...], events: FolderEvents, inbox: Inbox) -> None:
        self.special: set[str] = set()
        """Every entry that looks protected or hidden."""
        self.closed: set[str] = set()
        self.unwatched = inbox.writes.unwatched
        self.revision = 0
        """Grows whenever one of `special` or `closed` comes, goes or may have been replaced."""
        self._roots = roots
        self._events = events
        self._inbox = inbox
        self._folders: dict[str, _Folder] = {}
        self._recognition = inbox.recognition
        self._entries: list[str] = []
        self._written: list[str] = []
        self._unlisted: list[str] = []

    def is_watched(self, folder: str) -> bool:
        return folder in self._folders and folder not in self.unwatched

    def known_since(self, folder: str) -> float:
        """When it was first seen, by the monotonic clock. Any thread may ask."""
        return known.since if (known := self._folders.get(folder)) else math.inf

    def look_at(self, entries: Iterable[str]) -> None:
        """These may have come, gone or been replaced. Of a folder, all beneath it is forgotten and searched anew."""
        self._entries += entries

    def read_again(self, files: Iterable[str]) -> None:
        """These were written in place, so they may have gained or lost a key."""
        self._written += files

    def compare(self, folder: str, most: int | None = None) -> bool:
        """Find the differences in one folder's own entries. False if it has more than `most`."""
        if known := self._folders.get(folder):
            if (
                listing := scan.list_folder(folder, self._recognition, is_root=folder in self._roots, most=most)
            ) is None:
                return False
            self.look_at([folder] if listing.is_closed != (folder in self.closed) else ())
            self.look_at(known.folders.symmetric_difference(listing.folders))
            self.look_at(known.special.symmetric_difference(listing.special))
        return True

    def poll(self) -> None:
        """Compare the folders that have no watch, and give them one where that has become possible."""
        for folder in list(self.unwatched):
            if (number := self._events.subscribe(self._inbox, folder)) is not None:
                self._folders[folder].number = number
                self.unwatched.remove(folder)
                self._inbox.writes.add([folder])
            self.compare(folder)

    def advance(self, most: int | None = None) -> bool:
        """Do the queued work, or about as much as reading `most` names. Returns whether all is done."""
        left = most
        while self._written or self._entries or self._unlisted:
            if left is not None and (left := left - _ENTRIES_PER_FOLDER) <= 0:
                return False
            if self._written:
                if self._recognition.is_guarded(path := self._written.pop()) != (path in self.special):
                    self._entries.append(path)
            elif self._entries:
                if left is not None and self._is_large(self._entries[-1], left // _ENTRIES_PER_FOLDER):
                    return False
                self._examine(self._entries.pop())
            elif (names := self._list(self._unlisted[-1], left)) is None:
                return False
            elif left is not None:
                left -= names
        return True

    def close(self) -> None:
        for root in self._roots:
            self._forget(root)
        self._unlisted.clear()

    def _is_large(self, top: str, most: int) -> bool:
        """Whether more than `most` known folders lie beneath it."""
        found = [top]
        for folder in found:
            if known := self._folders.get(folder):
                if len(found) + len(known.folders) > most + 1:
                    return True
                found += known.folders
        return False

    def _examine(self, path: str) -> None:
        above, _, name = path.rpartition("/")
        parent = self._folders.get(above)
        if parent is None and path not in self._roots:
            return  # its folder is gone, or has yet to be listed
        self._forget(path)
        try:
            mode = os.lstat(path).st_mode
        except PermissionError:
            mode = 0
            self._entries += [above] if parent else []  # it is closed now
        except OSError:
            mode = 0
        is_folder = stat.S_ISDIR(mode)
        is_special = mode and self._recognition.is_guarded(path, is_folder=is_folder)
        if parent and (is_special or path in self.special):
            self.revision += 1
            for paths in (parent.special, self.special):
                (paths.add if is_special else paths.discard)(path)
        if parent and above not in self._roots and parent.is_generated != scan.is_generated(above):
            self._entries.append(above)
        elif parent and is_folder and not parent.is_generated and name not in DEPENDENCY_FOLDERS:
            parent.folders.add(path)
            self._unlisted.append(path)
        elif parent:
            parent.folders.discard(path)
        self._unlisted += [path] if path in self._roots else []

    def _list(self, folder: str, most: int | None) -> int | None:
        """List the last of the queue, and return how many names that took. None if it has more than `most`."""
        is_root = folder in self._roots
        parent = self._folders.get(folder.rpartition("/")[0])
        if folder in self._folders or not (is_root or (parent and folder in parent.folders)):
            self._unlisted.pop()
            return 0
        # Watch first and list second, so that nothing falls between the two.
        number = self._events.subscribe(self._inbox, folder)
        if (listing := scan.list_folder(folder, self._recognition, is_root=is_root, most=most)) is None:
            if number is not None:
                self._events.unsubscribe(self._inbox, folder, number)
            return None
        self._unlisted[-1:] = listing.folders
        self._folders[folder] = _Folder(number, listing)
        self._inbox.writes.add([folder])  # what was written there before it had a watch raised no event
        if number is None:
            self.unwatched.add(folder)
        if listing.is_closed:
            self.closed.add(folder)
        self.special.update(listing.special)
        self.revision += bool(listing.special or listing.is_closed)
        return listing.size

    def _forget(self, top: str) -> None:
        ahead = [top]
        while ahead:
            if known := self._folders.pop(folder := ahead.pop(), None):
                ahead += known.folders
                self.revision += bool(known.special or folder in self.closed)
                self.special -= known.special
                self.closed.discard(folder)
                self.unwatched.discard(folder)
                if known.number is not None:
                    self._events.unsubscribe(self._inbox, folder, known.number)
                if folder in self._roots:
                    self._unlisted.append(folder)
