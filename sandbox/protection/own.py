"""The record of the hidden files and nested repositories that a workspace's agents made.

Nothing tells who wrote a file while a command ran, so time alone makes nothing the agent's. A hidden file is the
agent's while it holds exactly what a file tool wrote there, or what a command copied from a file that anyone can read.
A repository is, if a git inside the sandbox made it. For keys, which tests make all the time, the daemon also goes by
what the call says.
"""

import hashlib
import logging
import os
import stat
import threading
from collections import deque
from collections.abc import Callable, Collection, Iterable, Mapping

import msgspec

from protocol.errors import SetupError
from protocol.text import is_unicode
from protocol.workspace import MOST_OWN_FILE_BYTES, Workspace, has_hidden_name, open_checkouts
from sandbox.files import entries, read_regular
from sandbox.git.layout import repository_at, within_any
from sandbox.git.template import is_marked
from sandbox.plan.layout import parents, resolve
from sandbox.plan.model import OwnFile, ProtectedPaths
from sandbox.protection.scan import Stamp, stamp

_VERSION = 1
_MOST_FILES = 128  # each is a mount in every command's sandbox
_MOST_KEYS = 1024
_log = logging.getLogger(__name__)


class _File(msgspec.Struct, frozen=True):
    digest: str
    inode: int
    mtime_ns: int


class _Repository(msgspec.Struct, frozen=True):
    inode: int
    own: bool
    """False if it only appeared while a command ran. It is then protected as the user's, but not trusted."""


class _Versioned(msgspec.Struct):
    version: int


class _Stored(_Versioned):
    files: dict[str, _File] = {}
    repositories: dict[str, _Repository] = {}
    keys: dict[str, bool] = {}
    """By `version_of`. True if the agent surely made it, False if it only appeared while a command ran."""
    displaced: dict[str, int] = {}
    """The inodes of hidden files that a new scan would miss, since a command has changed what is round them."""


class OwnRecord:
    """The record of one root. `save` is given what to store, or nothing once the record is empty."""

    def __init__(self, root: str, stored: bytes = b"", save: Callable[[bytes], None] = lambda _: None) -> None:
        self.revision = 0
        """Grows with each claim."""
        self._root = root
        self._save = save
        self._stored = _decode(stored, root)
        self._claimed_files: deque[tuple[str, str]] = deque()
        self._claimed_repositories: deque[str] = deque()
        self._claimed_keys: deque[tuple[str, bool]] = deque()
        self._lock = threading.Lock()  # agents that differ in their further roots have a scan each

    def claim(self, digests: Mapping[str, str], gitdirs: Iterable[str], keys: Mapping[str, bool]) -> None:
        """It does no I/O: the next scan checks these, and stores what holds."""
        self._claimed_files.extend(digests.items())
        self._claimed_repositories.extend(gitdirs)
        self._claimed_keys.extend(keys.items())
        self.revision += 1

    def keys(self, hidden: Iterable[str]) -> dict[str, bool]:
        """Those of these files that an agent made, each with whether that is sure."""
        with self._lock:
            keys = dict(self._stored.keys)
            while self._claimed_keys:
                version, is_sure = self._claimed_keys.popleft()
                keys[version] = keys.pop(version, False) or is_sure
            self._update(keys=dict(list(keys.items())[-_MOST_KEYS:]))
        return {path: keys[version] for path in hidden if keys and (version := version_of(path)) in keys}

    def displaced(self) -> list[str]:
        """The hidden files that no scan would find."""
        return [path for path, inode in self._stored.displaced.items() if (it := _status(path)) and it.st_ino == inode]

    def note_displaced(self, now: Collection[str], before: Collection[str]) -> None:
        with self._lock:
            others = [path for path in self.displaced() if path not in before]
            found = {path: _status(path) for path in (*others, *now) if is_unicode(path)}
            self._update(displaced={path: status.st_ino for path, status in found.items() if status})

    def files(self, workspace: Workspace, tracked: Collection[str]) -> dict[OwnFile, Stamp]:
        """The agent's own hidden files, stamped before they were read. One that was changed leaves the record."""
        with self._lock:
            files = dict(self._stored.files)
            while self._claimed_files:
                path, digest = self._claimed_files.popleft()
                # To edit a file that is readable only because git tracks it does not make it the agent's.
                if path not in tracked and is_unicode(path) and (status := _status(path)):
                    files[path] = _File(digest, status.st_ino, status.st_mtime_ns)
            stamps = {path: stamp(path) for path in files}
            intact = [own for path, file in files.items() if (own := _if_unchanged(path, file))][:_MOST_FILES]
            self._update(files={own.path: files[own.path] for own in intact})
        return {own: stamps[own.path] for own in intact if within_any(own.path, workspace.writable_roots)}

    def repositories(self, workspace: Workspace, protected: Collection[str]) -> tuple[frozenset[str], frozenset[str]]:
        """Of the `.git` among `protected`: the agent's own, and all that the agent may have made."""
        with self._lock:
            known = {path: entry for path, entry in self._stored.repositories.items() if _inode(path) == entry.inode}
            while self._claimed_repositories:
                if is_unicode(path := self._claimed_repositories.popleft()) and (inode := _inode(path)):
                    known[path] = _Repository(inode, is_marked(path, self._root))
            self._update(repositories=known)
        gitdirs, checkouts = (path for path in protected if path.endswith("/.git")), open_checkouts(protected)
        nested = [path for path in gitdirs if _is_nested(path, workspace, protected, checkouts)]
        # The mark is looked at every time, since the user's new clone may get the inode of the one that it replaces.
        marked = {path for path in nested if is_marked(path, self._root)}
        own = {path for path in marked if path in known and known[path].own}
        if own:
            own.update([path for path in nested if _points_into(path, own, workspace)])
        return frozenset(own), frozenset({*own, *marked, *known.keys() & nested})

    def _update(self, **parts: object) -> None:
        if (stored := msgspec.structs.replace(self._stored, **parts)) != self._stored:
            self._stored = stored
            self._save(msgspec.json.encode(stored) if stored != _Stored(stored.version) else b"")


def version_of(path: str) -> str:
    """Stays the same while a file is only moved."""
    status = _status(path)
    return f"{status.st_ino}:{status.st_mtime_ns}:{status.st_size}" if status else ""


def copied_examples(now: ProtectedPaths, new: Collection[str], since: float, workspace: Workspace) -> dict[str, str]:
    """Blocking. The digests of those `new` hidden files that hold no secret, as after `cp .env.example .env`."""
    digests = {}
    for path in sorted(new)[:_MOST_FILES]:
        # An older one came with its folder. Comparing it would tell a command whether it had guessed the content.
        if not (status := _status(path)) or status.st_ctime < since or not has_hidden_name(os.path.basename(path)):
            continue
        content = read_regular(path, MOST_OWN_FILE_BYTES + 1)
        examples = (
            entry.path
            for folder in parents(path)
            if within_any(folder, workspace.writable_roots)
            for entry in entries(folder)
            if "env" in entry.name and entry.is_file(follow_symlinks=False) and entry.path not in now.hidden_from_agents
        )
        if not content or any(read_regular(example, len(content) + 1) == content for example in examples):
            digests[path] = hashlib.sha256(content).hexdigest()
    return digests


def _decode(data: bytes, root: str) -> _Stored:
    try:
        if data and msgspec.json.decode(data, type=_Versioned).version > _VERSION:
            raise SetupError("it is from a newer Stockade")
        return msgspec.json.decode(data, type=_Stored) if data else _Stored(_VERSION)
    except ValueError as error:
        _log.warning("The record of what agents made in %s is damaged (%s), so none of it is theirs.", root, error)
        return _Stored(_VERSION)


def _status(path: str) -> os.stat_result | None:
    try:
        return os.lstat(path) if resolve(path) == path else None
    except OSError:
        return None


def _inode(folder: str) -> int | None:
    status = _status(folder)
    return status.st_ino if status and stat.S_ISDIR(status.st_mode) else None


def _if_unchanged(path: str, file: _File) -> OwnFile | None:
    """Through a second name, whatever the user adds later could be read."""
    status = _status(path)
    if not status or (status.st_ino, status.st_mtime_ns, status.st_nlink) != (file.inode, file.mtime_ns, 1):
        return None
    if not stat.S_ISREG(status.st_mode) or status.st_size > MOST_OWN_FILE_BYTES:
        return None
    content = read_regular(path, MOST_OWN_FILE_BYTES + 1)
    is_same = len(content) == status.st_size and hashlib.sha256(content).hexdigest() == file.digest
    return OwnFile(path, file.digest, content) if is_same else None


def _is_nested(gitdir: str, workspace: Workspace, protected: Collection[str], checkouts: Collection[str]) -> bool:
    """A root's own `.git`, and one inside a protected folder, stay protected whoever made them."""
    roots = workspace.writable_roots
    if os.path.dirname(gitdir) in (*roots, *workspace.read_roots) or not within_any(gitdir, roots):
        return False
    above = list(parents(gitdir))
    # In a checkout such as `.claude/worktrees/w`, only what lies beneath its top counts.
    depth = next((depth for depth, folder in enumerate(above) if folder in checkouts), len(above))
    return depth > 0 and not any(folder in protected for folder in above[:depth])


def _points_into(entry: str, gitdirs: Collection[str], workspace: Workspace) -> bool:
    """Whether it is the `.git` file of a submodule or a worktree of one of these."""
    found = os.path.isfile(entry) and not os.path.islink(entry) and repository_at(os.path.dirname(entry), workspace)
    return within_any(found.common, gitdirs) if found else False
