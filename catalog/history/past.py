"""The workspace as it would be without some changes, found by reversing their steps in memory. Nothing here writes."""

import contextlib
import os
import stat
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from catalog.confinement import relative
from catalog.context import Context
from catalog.fs import trees
from catalog.fs.views import OPEN_FLAGS, checksum
from catalog.history.coverage import DISPOSABLE_NAMES
from catalog.history.history import History
from catalog.history.model import NOTHING, OWN_INDEX, UNKNOWN, Action, Entry, Header, Step, entry_of
from protocol.text import quoted, some
from protocol.workspace import TEMPORARY, is_within

FOLDER = Entry(stat.S_IFDIR)
"""One whose mode does not matter."""


class Foreign(NamedTuple):
    """Going back discards something that none of the changes did."""

    what: str
    left: Entry | None = None
    """What the change before that edit had left."""
    found: Entry = NOTHING


class Node:
    """What is at one path now, and what it is to become. A move takes it elsewhere in the tree, with all beneath it."""

    def __init__(self, home: "Node | None" = None, origin: str = "") -> None:
        self.home = home
        """The folder that it is in now."""
        self.origin = origin
        """The path at which it is now. Empty if no such place exists."""
        self.now = self.entry = present(origin) if origin else NOTHING
        self.is_unseen = self.now is UNKNOWN
        """It lies in a closed folder, so it is taken to be as the changes left it."""
        self.children: dict[str, Node] = {}
        self.foreign: Foreign | None = None
        self.is_ignored: bool | None = None
        self.mtime_ns: int | None = None
        """The time to set it back to, if a change only set that."""
        self.is_parent = False
        """Something beneath it was asked for, so it cannot go with its folder unseen."""

    @property
    def is_kept(self) -> bool:
        """Whether what is there now stays, be it elsewhere or with other content."""
        return self.now.mode != 0 and self.now.kind == self.entry.kind

    def child(self, name: str) -> "Node":
        if name not in self.children:
            if self.entry is UNKNOWN:
                self.now = self.entry = FOLDER
            self.children[name] = Node(self, f"{self.origin}/{name}" if self.now.is_folder else "")
        return self.children[name]

    def listing(self) -> dict[str, "Node"]:
        """All that it would hold."""
        with contextlib.suppress(PermissionError):
            for name in os.listdir(self.origin) if self.now.is_folder else ():
                if not name.startswith(TEMPORARY):
                    self.child(name)
        return {name: child for name, child in self.children.items() if child.entry.mode}

    def read_if_needed(self, other: Entry) -> None:
        """A file is read only if its size does not tell it from `other`."""
        now = self.now
        if now.is_file and now.crc is None and other.crc is not None and now.size == other.size:
            with contextlib.suppress(OSError), open(os.open(self.origin, OPEN_FLAGS | os.O_NOFOLLOW), "rb") as file:
                self.now = replace(now, crc=checksum(file.fileno()))
                if self.entry.crc is None and self.entry.inode == now.inode:
                    self.entry = replace(self.entry, crc=self.now.crc)

    def is_like(self, other: Entry) -> bool:
        self.read_if_needed(other)
        return self.entry.is_like(other)

    def has_other_content(self) -> bool:
        self.read_if_needed(self.entry)
        return not self.now.has_content_of(self.entry)


def present(path: str) -> Entry:
    try:
        return entry_of(path, trees.status_of(path))
    except PermissionError:
        return UNKNOWN


class Past:
    """A tree of nodes, in which only the paths that the steps name, and the folders above them, are looked at."""

    def __init__(self, ctx: Context, history: History, headers: list[Header]) -> None:
        """`headers` come newest first."""
        self._ctx = ctx
        roots = (*ctx.workspace.writable_roots, *ctx.workspace.read_roots)
        self.roots = {
            root: Node(origin=root) for root in roots if not any(is_within(os.path.dirname(root), it) for it in roots)
        }
        self.displaced: list[Node] = []
        """Those whose place a move takes."""
        self.git: dict[tuple[str, str], tuple[bytes, bytes]] = {}
        """By repository and name: what the changes left, and what was there before them."""
        self.unreachable: set[str] = set()
        self.stranded: dict[str, str] = {}
        """The paths that cannot go back at all, each with the reason."""
        self._occupied: dict[Node, str] = {}
        self._is_single = len(headers) == 1
        for header in headers:
            for step in reversed(history.log.steps(header.number)):
                ctx.check()
                if all(map(self._is_reachable, step.paths)):
                    self.reverse(step, header)

    def walk(self) -> Iterator[tuple[str, Node, Node | None]]:
        """Each node with its past path and folder, after that folder. Those that are added meanwhile come too."""
        ahead: list[tuple[str, Node, Node | None]] = [(root, node, None) for root, node in self.roots.items()]
        while ahead:
            path, node, _ = found = ahead.pop()
            yield found
            ahead += [(f"{path}/{name}", node.children[name], node) for name in sorted(node.children, reverse=True)]

    def kept_folders(self) -> list[str]:
        """Notes on the innermost of the folders that the changes made, and that now hold something else too."""
        kept = ((path, node, name) for path, node, _ in self.walk() if (name := self._occupied.get(node)))
        return [
            f"{self.names([path])} stays, since it holds {self.names([f'{path}/{name}'])}."
            for path, node, name in kept
            if node.entry.is_folder and node.children[name] not in self._occupied
        ][:5]

    def names(self, paths: list[str]) -> str:
        return some([quoted(relative(path, self._ctx.cwd)) for path in paths])

    def _is_reachable(self, path: str) -> bool:
        """The history is shared with agents that have other roots, and must not show this one their files."""
        if any(is_within(path, root) for root in self.roots) and not self._ctx.confinement.is_hidden(path):
            return True
        self.unreachable.add(path)
        return False

    def _lineage(self, path: str) -> list[Node]:
        """The nodes from its root down to it."""
        root = next(root for root in self.roots if is_within(path, root))
        nodes = [self.roots[root]]
        for name in path[len(root) :].split("/")[1:]:
            nodes[-1].is_parent = True
            nodes.append(nodes[-1].child(name))
        return nodes

    def reverse(self, step: Step, header: Header) -> None:
        if step.action is Action.GIT:
            left = self.git.get((step.path, step.source), (step.after.content,))[0]
            self.git[step.path, step.source] = left, step.before.content
            return None
        *above, node = self._lineage(step.path)
        if step.action is Action.MOVE:
            return self._move_back(step, above[-1], node, header)
        node.is_ignored = step.is_ignored and node.is_ignored is not False
        if step.action is Action.PUT:
            return self._put_back(step, above, node)
        if node.entry is UNKNOWN or node.entry is FOLDER:
            node.entry = Entry((step.after.kind or node.entry.kind) | stat.S_IMODE(step.after.mode))
            node.now = node.entry if node.is_unseen else node.now
        if node.entry.is_link or not node.entry.mode:
            self.stranded[step.path] = "has been removed or replaced since"
        elif step.action is Action.TIME:
            node.mtime_ns = step.before.mtime_ns
        else:
            if stat.S_IMODE(node.entry.mode) not in (stat.S_IMODE(step.before.mode), stat.S_IMODE(step.after.mode)):
                node.foreign = node.foreign or Foreign("has had its mode changed since")
            node.entry = replace(node.entry, mode=node.entry.kind | stat.S_IMODE(step.before.mode))
        return None

    def _put_back(self, step: Step, above: list[Node], node: Node) -> None:
        before, found = step.before, node.entry
        is_as_left = node.is_like(step.after) or found is UNKNOWN or step.path.endswith(OWN_INDEX)
        if (not is_as_left and node.is_like(before)) or (before.mode and not self._make_way(step.path, above)):
            return
        if not is_as_left:
            node.foreign = Foreign("has changed since" if found.mode else "has been removed since", step.after, found)
        elif step.is_idle:
            return
        if found.is_folder and not before.is_folder and (strangers := self._strangers(node)):
            if is_as_left and not before.mode and not (step.is_exclusive and self._is_single):
                self._occupied[node] = strangers[0]
                return
            node.children[strangers[0]].foreign = Foreign("has been added since")
        if not before.is_folder:
            self._empty(node)
        node.entry, node.mtime_ns = before, None
        if node.foreign and node.foreign.left and is_as_left and node.foreign.left.is_like(before):
            node.entry, node.foreign = node.foreign.found, None  # the changes before that edit cancel out

    def _strangers(self, folder: Node) -> list[str]:
        """What it holds besides dependency and cache folders, which go with it."""
        held = folder.listing().items()
        return [name for name, it in held if it.is_parent or not (it.entry.is_folder and name in DISPOSABLE_NAMES)]

    def _empty(self, folder: Node) -> None:
        for child in folder.children.values():
            if child.entry.mode:
                self._empty(child)
                child.entry = NOTHING

    def _make_way(self, path: str, above: list[Node]) -> bool:
        """Let the folders above a path exist. False if something else is in the place of one."""
        for blocker in (one for one in above if one.entry.mode and not one.entry.is_folder):
            self.stranded[path] = f"is now behind a {'link' if blocker.entry.is_link else 'file'}"
            return False
        for folder in above:
            folder.entry = folder.entry if folder.entry.is_folder else FOLDER
        return True

    def _move_back(self, step: Step, folder: Node, moved: Node, header: Header) -> None:
        *above, place = self._lineage(step.source)
        if place.origin.casefold() == moved.origin.casefold() != "" and not trees.is_taken(place.origin, moved.origin):
            place.now = place.entry = NOTHING  # the same file, in a folder that ignores case
        if place.entry.mode and (header.is_interrupted or not moved.entry.mode):
            return
        if not moved.entry.mode:
            self.stranded[step.path] = "has been removed since"
            return
        if not self._make_way(step.source, above):
            return
        moved.read_if_needed(step.after)
        if moved.foreign:  # that edit was made at another path, so no earlier step here can cancel it
            moved.foreign = Foreign(moved.foreign.what)
        elif moved.entry.kind != step.after.kind or (step.after.is_file and not moved.entry.has_content_of(step.after)):
            moved.foreign = Foreign("has changed since")
        if place.entry.mode:
            self._empty(place)
            place.entry, place.foreign = NOTHING, Foreign("exists again")
        self.displaced.append(place)
        above[-1].children[os.path.basename(step.source)] = moved
        folder.children[os.path.basename(step.path)] = Node()
