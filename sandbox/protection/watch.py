"""Keeping each workspace's protected, hidden and written paths up to date, at almost no cost to a call."""

import os
import threading
import time
from collections.abc import Callable, Mapping

from msgspec.structs import replace

from protocol.workspace import Workspace, is_settings_name
from sandbox.git.layout import within_any
from sandbox.plan.layout import link_target, parents, resolve
from sandbox.plan.model import ProtectedPaths, StandIn
from sandbox.protection import scan
from sandbox.protection.events import FolderEvents, Inbox
from sandbox.protection.extra_watches import ExtraWatches
from sandbox.protection.hidden import HiddenFiles, copies_of
from sandbox.protection.own import OwnRecord
from sandbox.protection.recognition import Recognition
from sandbox.protection.tree import FolderTree
from sandbox.protection.versions import Versions
from sandbox.protection.writes import WrittenPaths, is_local
from sandbox.secrets.contents import GIT_CONFIG, is_own_stand_in
from sandbox.secrets.git_logins import config_files
from sandbox.secrets.known import KnownSecrets

_POLL_S = 2.0  # how long a change can go unseen in a folder that has no watch
_QUICK_NAMES = 2000  # about 2 ms of work


class Watcher(FolderEvents):
    def watch(
        self,
        workspace: Workspace,
        own: OwnRecord | None = None,
        hides: Callable[[str], bool] | None = None,
        protects: Callable[[str], bool] | None = None,
    ) -> "WorkspaceWatch":
        """`hides` and `protects` say whether the user's patterns name a path."""
        return WorkspaceWatch(self, workspace, own or OwnRecord(workspace.root), Recognition(hides, protects))


class WorkspaceWatch:
    def __init__(self, events: FolderEvents, workspace: Workspace, own: OwnRecord, recognition: Recognition) -> None:
        self.own = own
        self.guards = ProtectedPaths()
        """A new object, even if an equal one, once a path in it has been replaced or moved."""
        self.moves: int | None = None
        """Grows whenever a folder above a guarded path may have been renamed, which a command can do.

        None while such a folder has no watch, since it could then be renamed and put back unseen.
        """
        self.known = KnownSecrets()
        self.unhidden = KnownSecrets()
        """Those in tracked settings files, which are masked unless they are committed."""
        self.versions = Versions()
        self.writes = WrittenPaths((workspace.root, *workspace.write_roots), events.drain)
        self.extra = ExtraWatches(events, self.writes)
        self._events = events
        self._inbox = Inbox(self.writes, recognition)
        self._recognition = recognition
        self._roots = (workspace.root, *workspace.write_roots, *workspace.read_roots)
        self._is_local = is_local(self._roots)
        self._tree = FolderTree(self._roots, events, self._inbox)
        self.known_since = self._tree.known_since
        self._hidden = HiddenFiles(workspace, own)
        self._sorted: tuple[frozenset[str], frozenset[str]] = (frozenset(), frozenset())
        self._looked_hidden: set[str] = set()
        self._workspace = workspace
        self._own_revision = own.revision
        self._tree_revision = -1
        self._is_displaced = False
        self._is_rewritten = False
        self._moves = 0
        self._above_guards: set[str] = set()
        self._root_stamps: dict[str, scan.Stamp] = {}
        self._stamps: dict[str, scan.Stamp] = {}
        self._unreported: dict[str, scan.Identity] = {}
        """The guarded paths whose replacement might raise no event."""
        self._basis: object = None
        self._poll_at: float | None = None
        self._ready = False
        self._closed = False
        self._busy = threading.Lock()

    def call_on_change(self, callback: Callable[[], object] | None) -> None:
        """It is called from any thread, once there is news for `stale`."""
        self._inbox.on_change = callback
        if callback and self._inbox.changes:
            callback()

    def stale(self) -> bool:
        """Whether `refresh` is needed. It is quick, and deals with a few new or removed folders by itself."""
        self._events.drain()
        if not self._ready or not self._busy.acquire(blocking=False):
            return True
        try:
            self._ready = False
            if not self._closed and self._follow_quickly():
                self._ready = self._guards_hold()
            return not self._ready
        finally:
            self._busy.release()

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
            self._tree.close()
            self.extra.close()
            self._hidden.close()
            self._busy.release()

    def _follow_quickly(self) -> bool:
        """Bring the tree up to date, unless that would take long."""
        if self._inbox.changes:
            self._take_changes()
        if not (self._check_roots(_QUICK_NAMES) and self._tree.advance(_QUICK_NAMES)):
            return False
        if self._poll_at is None:
            self._poll_at = time.monotonic() + _POLL_S if self._tree.unwatched else None
            return True
        return time.monotonic() <= self._poll_at

    def _guards_hold(self) -> bool:
        if self._is_displaced or self._tree_revision != self._tree.revision or self._own_revision != self.own.revision:
            return False
        if self._is_rewritten or self._recognition.channels.has_news:
            return False
        for path, stamp in self._stamps.items():
            if scan.stamp(path) != stamp:
                return False
        for path, identity in self._unreported.items():  # noqa: SIM110 - on the hot path, where a generator costs more
            if scan.identity(path) != identity:
                return False
        return True

    def _take_changes(self) -> None:
        changes = self._events.take(self._inbox)
        self._tree.look_at(self._roots if changes.is_incomplete else changes.entries)
        self._tree.look_at(filter(scan.is_closed, changes.touched & self._above_guards))
        self._tree.read_again(changes.written)
        self._is_rewritten |= not changes.written.isdisjoint(self._tree.special)
        if changes.is_incomplete or not changes.moved.isdisjoint(self._above_guards):
            self._moves += 1
            self._is_displaced = True

    def _check_roots(self, most: int | None) -> bool:
        """inotify is silent on network and virtual machine shares, and when a folder above the root moves."""
        for root in self._roots:
            now, then = scan.stamp(root), self._root_stamps.get(root, ())
            if now == then:
                continue
            if not (now and then) or now[:2] != then[:2]:
                if most is not None:
                    return False
                self._tree.look_at([root])
                self._is_displaced = True
            elif not ((self._is_local and self._tree.is_watched(root)) or self._tree.compare(root, most)):
                return False
            self._root_stamps[root] = now
        return True

    def _refresh(self) -> None:
        started, tree = time.monotonic(), self._tree
        self._events.drain()
        self._take_changes()
        self._check_roots(None)
        tree.look_at(folder for folder in tree.closed if scan.stamp(folder) != self._stamps.get(folder))
        if polling := self._poll_at is not None and started > self._poll_at:
            tree.poll()
        tree.advance()
        if any(scan.identity(path) != identity for path, identity in self._unreported.items()):
            self._is_displaced = True
        if not self._guards_hold():
            self._find_guards()
        is_blind = any(not tree.is_watched(folder) and within_any(folder, self._roots) for folder in self._above_guards)
        self._moves += is_blind
        self.moves = None if is_blind else self._moves
        if not tree.unwatched:
            self._poll_at = None
        elif polling or self._poll_at is None:
            now = time.monotonic()
            self._poll_at = now + max(_POLL_S, 10 * (now - started))

    def _find_guards(self) -> None:
        tree, own_revision = self._tree, self.own.revision
        names = {path: _name_of(path) for path in tree.special}
        links = {path: target for path in names if (target := link_target(path))}
        # What a link leads to may come and go in a folder that has no watch, or under any name.
        unreported = {path: scan.identity(path) for path in links}
        stamps: dict[str, scan.Stamp] = {}
        for folder in tree.closed:
            stamp = scan.stamp(folder)
            stamps[folder] = stamp if scan.is_closed(folder) else None  # else look again at the next call
        found = set(filter(self._recognition.is_protected, names))
        protected = scan.with_targets(found, links, self._roots)
        looks_hidden = {path for path in names if path not in found or self._recognition.is_hidden(path)}
        # A link tells the format of its target, unless that has a telling name of its own.
        named = {resolve(path): names[path] for path in sorted(looks_hidden & links.keys())}
        named |= {path: names[path] for path in looks_hidden - links.keys()}
        own_gitdirs, untrusted = self.own.repositories(self._workspace, protected)
        is_replaced = self._is_displaced or self._tree_revision != tree.revision
        basis = (protected, untrusted, named)
        indexes = self._hidden.indexes.items()
        if is_replaced or basis != self._basis or any(scan.stamp(path) != then for path, then in indexes):
            cleared = [
                path
                for path in self._looked_hidden - looks_hidden
                if os.path.isfile(path) and not self._recognition.is_hidden(path)
            ]
            self._sorted = self._hidden.sort(named, untrusted, cleared)
        self._looked_hidden = looks_hidden
        hidden, tracked = self._sorted
        stamps |= {(mark := f"{gitdir}/description"): scan.stamp(mark) for gitdir in own_gitdirs}
        own_files = self.own.files(self._workspace, tracked)
        stamps |= {file.path: stamp for file, stamp in own_files.items()}
        sockets, pipes = self._recognition.channels.sort(self._roots)
        guards = ProtectedPaths(
            protected=protected,
            links=frozenset((path, target) for path, target in links.items() if path in found),
            hidden=hidden,
            tracked=tracked,
            closed=frozenset(tree.closed),
            holders=frozenset((path, scan.identity(os.path.dirname(path))) for path in protected),
            own_files=frozenset(file for file in own_files if file.path not in tracked),
            own_gitdirs=own_gitdirs,
            sockets=sockets,
            pipes=pipes,
        )
        self._is_rewritten = False
        guards = self._sort_by_origin(guards)
        configs = {path: scan.stamp(path) for path in config_files(self._workspace, protected - own_gitdirs)}
        guards = self._read_contents(guards, named, configs)
        stamps |= configs
        for path in (*protected, *hidden):
            if not (self._is_local and path in names and tree.is_watched(path.rpartition("/")[0])):
                unreported.setdefault(path, scan.identity(path))
                stamps |= {path: self.known.stamp_of(path)} if path in self.known.contents else {}
        if is_replaced or guards != self.guards:
            self.guards = guards
        else:  # one may have been replaced while this ran
            unreported = {path: self._unreported.get(path, identity) for path, identity in unreported.items()}
        self._above_guards = {
            folder for path in {*names, *protected, *hidden, *sockets, *pipes} for folder in parents(path)
        }
        self._stamps, self._unreported, self._basis = stamps | self._hidden.indexes, unreported, basis
        self._own_revision, self._tree_revision, self._is_displaced = own_revision, tree.revision, False

    def _sort_by_origin(self, guards: ProtectedPaths) -> ProtectedPaths:
        """So far, what is hidden is what git does not track."""
        is_named = self._recognition.is_named_by_user
        stored = frozenset(filter(is_named, guards.tracked))
        keys = self.own.keys(guards.hidden)
        others = [path for path in guards.hidden if not (is_named(path) or is_settings_name(_name_of(path)))]
        readable = {path for path, is_sure in keys.items() if is_sure} | copies_of(guards.tracked - stored, others)
        readable |= {path for path in guards.hidden if is_own_stand_in(path, _name_of(path))}
        hidden = (guards.hidden | stored) - readable
        return replace(
            guards,
            hidden=hidden,
            tracked=(guards.tracked | readable) - stored,
            named_by_user=frozenset(filter(is_named, hidden)),
            stored_by_git=stored,
            left_to_commands=hidden.intersection(keys),
        )

    def _read_contents(
        self, guards: ProtectedPaths, names: Mapping[str, str], configs: Mapping[str, scan.Stamp]
    ) -> ProtectedPaths:
        # A command can aim a link named `.env` at any file of the user's.
        hidden = [path for path in guards.hidden_from_agents if within_any(path, self._roots)]
        files = {path: (names.get(path) or _name_of(path), scan.stamp(path)) for path in hidden}
        self.known.update({path: (GIT_CONFIG, stamp) for path, stamp in configs.items()} | files)
        settings = (path for path in guards.tracked if is_settings_name(_name_of(path)))
        self.unhidden.update({path: (_name_of(path), scan.stamp(path)) for path in settings})
        self.versions.update({*guards.protected, *self.known.contents})
        stand_ins = (
            StandIn(path, found.stand_in, found.names, found.secret_names)
            for path, found in self.known.contents.items()
            if found.stand_in is not None
        )
        return replace(guards, stand_ins=frozenset(stand_ins))


def _name_of(path: str) -> str:
    return path.rpartition("/")[2].casefold()
