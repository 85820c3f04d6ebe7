"""Keeping each workspace's protected, hidden and written paths up to date, at almost no cost to a call."""

import contextlib
import errno
import os
import select
import threading
import time

from inotify_simple import INotify, flags

from protocol.workspace import DEPENDENCY_FOLDERS, Workspace, is_within
from sandbox.plan.layout import link_target, resolve
from sandbox.plan.model import ProtectedPaths
from sandbox.protection import scan
from sandbox.protection.hidden import HiddenFiles
from sandbox.protection.own import OwnRecord
from sandbox.protection.writes import WrittenPaths, shared_folders

_CHANGES = flags.CREATE | flags.DELETE | flags.MOVED_FROM | flags.MOVED_TO
# A write through `mmap` raises no MODIFY, and `truncate` no CLOSE_WRITE.
_WRITES = int(flags.MODIFY | flags.CLOSE_WRITE | flags.ATTRIB)
_OF_THE_FOLDER = int(flags.DELETE_SELF | flags.MOVE_SELF | flags.IGNORED | flags.UNMOUNT)
_MASK = int(
    _CHANGES | _WRITES | flags.DELETE_SELF | flags.MOVE_SELF | flags.ONLYDIR | flags.DONT_FOLLOW | flags.EXCL_UNLINK
)
_IS_FOLDER, _OVERFLOW = int(flags.ISDIR), int(flags.Q_OVERFLOW)
_POLL_S = 2.0  # how long a change can go unseen in a folder that has no watch


class Watcher:
    """One inotify descriptor for all workspaces. Without one, or out of watches, they are polled."""

    def __init__(self, most_watches: int | None = None) -> None:
        self._lock = threading.Lock()
        self._listeners: dict[int, set[tuple[WorkspaceWatch, str]]] = {}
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

    def watch(self, workspace: Workspace, own: OwnRecord | None = None) -> "WorkspaceWatch":
        return WorkspaceWatch(self, workspace, own or OwnRecord(workspace.root))

    def drain(self) -> None:
        with self._lock:  # taken first: another thread may have read an event and not yet passed it on
            if self._inotify is None or not self._pending.poll(0, 1):
                return
            for number, mask, _, name in set(self._inotify.read(timeout=0)):
                if not (mask & _IS_FOLDER and name in DEPENDENCY_FOLDERS):
                    for watch, folder in self._listeners.get(number, ()):
                        watch.writes.add([f"{folder}/{name}" if name else folder])
                if mask & _OVERFLOW:
                    listeners = set().union(*self._listeners.values())
                    for watch in {watch for watch, _ in listeners}:
                        watch.writes.add(watch.writes.roots)
                elif mask & _WRITES:
                    continue
                elif (
                    mask & _OF_THE_FOLDER
                    or scan.is_special(name)
                    or (mask & _IS_FOLDER and name not in DEPENDENCY_FOLDERS)
                ):
                    listeners = self._listeners.get(number, set())
                else:
                    continue
                for watch, folder in listeners:
                    watch.changed.add(folder)
                    if mask & _IS_FOLDER and name:
                        watch.changed.add(f"{folder}/{name}")

    def subscribe(self, watch: "WorkspaceWatch", folder: str) -> int | None:
        with self._lock:
            if self._inotify is None or len(self._listeners) >= self._most:
                return None
            try:
                number: int = self._inotify.add_watch(folder, _MASK)
            except OSError as error:
                if error.errno == errno.ENOSPC:
                    self._most = len(self._listeners)
                return None
            self._listeners.setdefault(number, set()).add((watch, folder))
            return number

    def unsubscribe(self, watch: "WorkspaceWatch", folder: str, number: int) -> None:
        with self._lock:
            listeners = self._listeners.get(number, set())
            listeners.discard((watch, folder))
            if not listeners and self._listeners.pop(number, None) is not None and self._inotify:
                with contextlib.suppress(OSError):  # the kernel drops the watch of a deleted folder
                    self._inotify.rm_watch(number)

    def take_changes(self, watch: "WorkspaceWatch") -> set[str]:
        self.drain()
        with self._lock:
            changed, watch.changed = watch.changed, set()
        return changed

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


class WorkspaceWatch:
    def __init__(self, watcher: Watcher, workspace: Workspace, own: OwnRecord) -> None:
        self.own = own
        self.guards = ProtectedPaths()
        self.changed: set[str] = set()
        """Folders to list again. The watcher fills it."""
        self.writes = WrittenPaths((workspace.root, *workspace.write_roots), watcher.drain)
        self._watcher = watcher
        self._shared = shared_folders(self.writes.roots)
        self._roots = (workspace.root, *workspace.write_roots, *workspace.read_roots)
        self._hidden = HiddenFiles(workspace)
        self._workspace = workspace
        self._own_revision = own.revision
        self._listings: dict[str, scan.Listing] = {}
        self._found = scan.Listing()
        self._numbers: dict[str, int] = {}
        self._stamps: dict[str, scan.Stamp] = {}
        self._basis: object = None
        self._poll_at: float | None = None
        self._ready = False
        self._closed = False
        self._busy = threading.Lock()

    def stale(self) -> bool:
        self._watcher.drain()
        if self.changed or not self._ready or self._own_revision != self.own.revision:
            return True
        for path, stamp in self._stamps.items():
            if scan.stamp(path) != stamp:
                return True
        return self._poll_at is not None and time.monotonic() > self._poll_at

    def refresh(self) -> None:
        with self._busy:
            # Calls that arrive meanwhile must wait for the answer.
            self._ready = False
            if not self._closed:
                self._refresh()
                self._ready = True
        if self._closed:
            self.close()

    def close(self) -> None:
        self._closed = True
        if self._busy.acquire(blocking=False):  # else the refresh that is running does this
            for folder in list(self._numbers):
                self._unsubscribe(folder)
            self._hidden.close()
            self._busy.release()

    def _refresh(self) -> None:
        started, self._own_revision = time.monotonic(), self.own.revision
        changed = self._watcher.take_changes(self)
        # inotify is silent on network and virtual machine shares, and when a folder above the root moves.
        stamps = {root: scan.stamp(root) for root in self._roots}
        changed.update(root for root in self._roots if self._has_changed(root, stamps[root]))
        changed.update(self._found.closed)
        polling = self._poll_at is not None and started > self._poll_at
        if changed or polling or not self._listings:
            self._rescan(changed, polling)
        # What a link leads to may come and go in a folder that has no watch, or under any name.
        stamps |= {
            path: scan.stamp(path) for path in (*self._found.protected, *self._found.hidden) if os.path.islink(path)
        }
        for folder in self._found.closed:
            stamp = scan.stamp(folder)
            stamps[folder] = stamp if scan.is_closed(folder) else None  # else look again at the next call
        protected = scan.with_targets(self._found.protected, self._roots)
        named = {path: resolve(path) for path in self._found.hidden}
        hidden, tracked = self.guards.hidden, self.guards.tracked
        own_gitdirs, untrusted = self.own.repositories(self._workspace, protected)
        basis = (protected, untrusted, named, {path: _inode(path) for path in (*named.values(), *hidden)})
        if basis != self._basis or any(scan.stamp(path) != then for path, then in self._hidden.indexes.items()):
            hidden, tracked = self._hidden.sort(named, untrusted)
            self._basis = (protected, untrusted, named, {path: _inode(path) for path in (*named.values(), *hidden)})
        own_files = self.own.files(self._workspace, tracked)
        stamps |= {file.path: stamp for file, stamp in own_files.items()}
        guards = ProtectedPaths(
            protected=protected,
            links=frozenset((path, target) for path in self._found.protected if (target := link_target(path))),
            hidden=hidden,
            tracked=tracked,
            closed=frozenset(self._found.closed),
            holders=frozenset((path, _inode(os.path.dirname(path))) for path in protected),
            own_files=frozenset(file for file in own_files if file.path not in tracked),
            own_gitdirs=own_gitdirs,
        )
        if guards != self.guards:
            self.guards = guards
        self._stamps = stamps | self._hidden.indexes
        if len(self._numbers) == len(self._listings):
            self._poll_at = None
        elif polling or self._poll_at is None:
            now = time.monotonic()
            self._poll_at = now + max(_POLL_S, 10 * (now - started))

    def _has_changed(self, root: str, now: scan.Stamp) -> bool:
        """Writing an ordinary file at the top is common, and must not cost a walk of every folder."""
        then = self._stamps.get(root)
        if now is None or then is None or now[:2] != then[:2]:
            return now != then
        return now != then and scan.list_folder(root, is_root=True) != self._listings.get(root)

    def _rescan(self, changed: set[str], polling: bool) -> None:
        replaced: list[str] = []

        def lister(folder: str) -> scan.Listing:
            moved = bool(replaced) and folder.startswith(tuple(replaced))
            if folder in self._listings and not (
                moved or folder in changed or (polling and folder not in self._numbers)
            ):
                return self._listings[folder]
            # Watch first and list second, so that nothing falls between the two.
            before, number = self._numbers.get(folder), self._watcher.subscribe(self, folder)
            if before is not None and before != number:
                self._unsubscribe(folder)
                if not moved:
                    replaced.append(folder + "/")
            if number is not None:
                self._numbers[folder] = number
            if number != before:
                self.writes.add([folder])  # what was written there before it had a watch raised no event
            return scan.list_folder(folder, is_root=folder in self._roots)

        self._listings = scan.walk(self._roots, lister)
        for folder in self._numbers.keys() - self._listings.keys():
            self._unsubscribe(folder)
        unwatched = self._listings.keys() - self._numbers.keys()
        self.writes.unwatched = (
            *self._shared,
            *(folder for folder in unwatched if any(is_within(folder, root) for root in self.writes.roots)),
        )
        self._found = scan.Listing(
            protected=tuple(path for listing in self._listings.values() for path in listing.protected),
            hidden=tuple(path for listing in self._listings.values() for path in listing.hidden),
            closed=tuple(path for listing in self._listings.values() for path in listing.closed),
        )

    def _unsubscribe(self, folder: str) -> None:
        self._watcher.unsubscribe(self, folder, self._numbers.pop(folder))


def _inode(path: str) -> tuple[int, int] | None:
    return stamp[:2] if (stamp := scan.stamp(path)) else None


def _share_of_watches() -> int:
    """Half of the user's allowance: editors and dev servers need theirs."""
    try:
        with open("/proc/sys/fs/inotify/max_user_watches") as file:
            return int(file.read()) // 2
    except (OSError, ValueError):
        return 4096
