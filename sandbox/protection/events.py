"""One inotify descriptor for all workspaces, and sorting its events by whom they concern."""

import contextlib
import errno
import fcntl
import os
import select
import struct
import sys
import termios
import threading
from collections.abc import Callable

from inotify_simple import INotify, flags

from protocol.workspace import DEPENDENCY_FOLDERS
from sandbox.protection.recognition import Recognition
from sandbox.protection.writes import WrittenPaths

_ENTRIES = int(flags.CREATE | flags.DELETE | flags.MOVED_FROM | flags.MOVED_TO)
# A write through `mmap` raises no MODIFY, and `truncate` no CLOSE_WRITE.
_WRITES = int(flags.MODIFY | flags.CLOSE_WRITE | flags.ATTRIB)
_MASK = int(
    _ENTRIES | _WRITES | flags.DELETE_SELF | flags.MOVE_SELF | flags.ONLYDIR | flags.DONT_FOLLOW | flags.EXCL_UNLINK
)
_MOVED_AWAY = int(flags.MOVED_FROM | flags.MOVE_SELF)
_IS_FOLDER, _OVERFLOW = int(flags.ISDIR), int(flags.Q_OVERFLOW)
_OF_ENTRIES = ~(_WRITES | _IS_FOLDER)
_HEADER = struct.Struct("iIII")
_MOST_CHANGES = 50_000


class Changes:
    """What has happened in one workspace's folders since it last looked."""

    def __init__(self) -> None:
        self.entries: set[str] = set()
        """Folders, and entries that may be guarded, that came, went or were replaced."""
        self.moved: set[str] = set()
        """The folders among them that were renamed."""
        self.touched: set[str] = set()
        """Folders whose mode may have changed."""
        self.written: set[str] = set()
        """Files that may be guarded, and that were written in place."""
        self.is_incomplete = False
        """Events were lost, so anything may have happened."""


class Inbox:
    """Where one workspace's events go."""

    def __init__(self, writes: WrittenPaths, recognition: Recognition) -> None:
        self.writes = writes
        self.recognition = recognition
        self.on_change: Callable[[], object] | None = None
        """Called, from any thread, at the first change since the last were taken."""
        self.changes: Changes | None = None

    def note(self, path: str, mask: int, *, is_folder: bool) -> None:
        if not self.changes and (on_change := self.on_change):
            on_change()
        changes = self.changes = self.changes or Changes()
        if mask & _OVERFLOW or len(changes.entries) + len(changes.touched) + len(changes.written) >= _MOST_CHANGES:
            changes.is_incomplete = True
        elif not mask & _OF_ENTRIES:
            (changes.touched if is_folder else changes.written).add(path)
        else:
            changes.entries.add(path)
            if is_folder and mask & _MOVED_AWAY:
                changes.moved.add(path)


class FolderEvents:
    """Any thread may call it. Without inotify, or out of watches, `subscribe` declines."""

    def __init__(self, most_watches: int | None = None) -> None:
        self._lock = threading.Lock()
        self._listeners: dict[int, tuple[tuple[Inbox, str], ...]] = {}
        self._most = _share_of_watches() if most_watches is None else most_watches
        self._inotify: INotify | None = None
        try:
            self._inotify = INotify(nonblocking=True)
            self._descriptor: int = self._inotify.fileno()
        except OSError:
            self._descriptor = os.eventfd(0)  # never readable
        self._pending = select.epoll(1)
        self._pending.register(self._descriptor, select.EPOLLIN)

    def fileno(self) -> int:
        return self._descriptor

    def drain(self) -> None:
        """Deliver the events that are waiting."""
        with self._lock:  # taken first: another thread may have read an event and not yet passed it on
            if self._inotify is None or not self._pending.poll(0, 1):
                return
            written: dict[Inbox, list[str]] = {}
            for (number, raw_name), mask in self._read().items():
                if mask & _OVERFLOW:
                    for inbox in {inbox for listeners in self._listeners.values() for inbox, _ in listeners}:
                        inbox.note("", mask, is_folder=True)
                        inbox.writes.add(inbox.writes.roots)
                    continue
                name = os.fsdecode(raw_name.rstrip(b"\0"))
                is_folder = bool(mask & _IS_FOLDER) or not name
                is_skipped = is_folder and name in DEPENDENCY_FOLDERS
                for inbox, folder in self._listeners.get(number, ()):
                    path = f"{folder}/{name}" if name else folder
                    written.setdefault(inbox, []).append(path)
                    if (not is_skipped or name == ".git") if is_folder else inbox.recognition.may_be_guarded(path):
                        inbox.note(path, mask, is_folder=is_folder)
                    if mask & _ENTRIES and not is_folder and inbox.recognition.channels.look_at(path):
                        inbox.note(path, mask, is_folder=False)
            for inbox, paths in written.items():
                inbox.writes.add(paths)

    def take(self, inbox: Inbox) -> Changes:
        with self._lock:
            changes, inbox.changes = inbox.changes, None
        return changes or Changes()

    def subscribe(self, inbox: Inbox, folder: str) -> int | None:
        with self._lock:
            if self._inotify is None or len(self._listeners) >= self._most:
                return None
            try:
                number: int = self._inotify.add_watch(folder, _MASK)
            except OSError as error:
                if error.errno == errno.ENOSPC:
                    self._most = len(self._listeners)
                return None
            self._listeners[number] = tuple(dict.fromkeys((*self._listeners.get(number, ()), (inbox, folder))))
            return number

    def unsubscribe(self, inbox: Inbox, folder: str, number: int) -> None:
        with self._lock:
            if others := tuple(one for one in self._listeners.pop(number, ()) if one != (inbox, folder)):
                self._listeners[number] = others
            elif self._inotify:
                with contextlib.suppress(OSError):  # the kernel drops the watch of a deleted folder
                    self._inotify.rm_watch(number)

    def close(self) -> None:
        with self._lock:
            inotify, self._inotify = self._inotify, None
            if self._pending.closed:
                return
            self._pending.close()
            if inotify:
                inotify.close()
            else:
                os.close(self._descriptor)

    def _read(self) -> dict[tuple[int, bytes], int]:
        """For each watch and padded name, all that happened to it."""
        events: dict[tuple[int, bytes], int] = {}
        # Only what is waiting now, since a busy tree could keep the queue from ever being empty.
        waiting = int.from_bytes(fcntl.ioctl(self._descriptor, termios.FIONREAD, bytes(4)), sys.byteorder)
        data, at = os.read(self._descriptor, waiting), 0
        while at < len(data):
            number, mask, _, size = _HEADER.unpack_from(data, at)
            at += _HEADER.size + size
            key = number, data[at - size : at]
            events[key] = events.get(key, 0) | mask
        return events


def _share_of_watches() -> int:
    """Half of the user's allowance: editors and dev servers need theirs."""
    try:
        with open("/proc/sys/fs/inotify/max_user_watches") as file:
            return int(file.read()) // 2
    except (OSError, ValueError):
        return 4096
