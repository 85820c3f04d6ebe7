"""Which repositories a workspace has, and where each keeps its data.

A `.git` file is only a claim, since a command can make one. It leads out of the workspace only if
the other end, which no command could write, points back at it.
"""

import os
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from protocol.workspace import Workspace, is_within
from sandbox.files import entries, read_text
from sandbox.git import configfile
from sandbox.plan.layout import resolve

_SHARED_FOLDERS = ("/tmp", "/var/tmp", "/dev/shm", "/usr", "/etc", "/opt", "/run")
_DEEPEST_MODULE = 16
_MOST_STORES = 32


class RepositoryPaths(NamedTuple):
    """Where the parts of one repository are on the host."""

    top: str
    """The working tree."""
    gitdir: str
    common: str
    """Holds objects, refs, config and hooks. Differs from `gitdir` in a linked worktree."""


def within_any(path: str, folders: Iterable[str]) -> bool:
    for folder in folders:  # noqa: SIM110 - each plan asks hundreds of times, and a generator costs more
        if path.startswith(folder) and is_within(path, folder):
            return True
    return False


def repositories(workspace: Workspace, protected: Iterable[str], home: str) -> list[RepositoryPaths]:
    """Outermost first, so the one around the root, if any, leads."""
    tops = {os.path.dirname(path) for path in protected if os.path.basename(path) == ".git"}
    if above := top_above(workspace.root, home):
        tops.add(above)
    found = (repository_at(top, workspace) for top in sorted(tops))
    return [repository for repository in found if repository]


def repository_top(folder: str) -> str | None:
    """The top of the repository that git would find from a folder: of its working tree, unless it is bare."""
    folder = resolve(folder)
    while not (os.path.lexists(f"{folder}/.git") or (_holds_repository(folder) and ".git" not in folder.split("/"))):
        if folder == "/":
            return None
        folder = os.path.dirname(folder)
    return folder


def borrowed_stores(repository: RepositoryPaths) -> list[str]:
    """The object folders that `objects/info/alternates` leads to, at any remove. A hook can forge that file."""
    stores = [f"{repository.common}/objects"]
    for store in stores:
        for line in read_text(f"{store}/info/alternates").splitlines():
            other = _resolve(store, line)
            if other not in stores and os.path.isdir(f"{other}/info") and len(stores) < _MOST_STORES:
                stores.append(other)
    return stores[1:]


def top_above(root: str, home: str) -> str | None:
    """The top of the repository that the root is a part of. Never the home folder, as with dotfiles."""
    folder = root
    while not os.path.lexists(f"{folder}/.git"):
        folder = os.path.dirname(folder)
        if folder == "/" or folder in _SHARED_FOLDERS or is_within(resolve(home), folder):
            return None
    return folder if folder != root and os.lstat(f"{folder}/.git").st_uid == os.getuid() else None


def repository_at(top: str, workspace: Workspace) -> RepositoryPaths | None:
    entry = f"{top}/.git"
    if os.path.isdir(entry):
        gitdir = resolve(entry)
    elif (pointer := read_text(entry)).startswith("gitdir: "):
        gitdir = _resolve(top, pointer.removeprefix("gitdir: "))
    else:
        return None
    if gitdir == entry:
        return RepositoryPaths(top, gitdir, gitdir)
    parent = os.path.dirname(gitdir)
    linked = os.path.basename(parent) == "worktrees" and os.path.isfile(f"{gitdir}/commondir")
    common = os.path.dirname(parent) if linked else gitdir
    roots = workspace.writable_roots
    if not _holds_repository(common) or any(is_within(root, gitdir) for root in roots) or is_within(top, gitdir):
        return None
    if within_any(common, roots):
        return RepositoryPaths(top, gitdir, common)
    if linked:
        points_back = _resolve(gitdir, read_text(f"{gitdir}/gitdir")) == entry
    else:
        trees = configfile.values(configfile.load(f"{gitdir}/config"), "core.worktree")
        points_back = any(_resolve(gitdir, tree) == top for tree in trees)
    return RepositoryPaths(top, gitdir, common) if points_back and not within_any(gitdir, roots) else None


def _resolve(base: str, written: str) -> str:
    return os.path.realpath(os.path.join(base, written.rstrip("\r\n").replace("\0", "")))


def _holds_repository(folder: str) -> bool:
    return os.path.isfile(f"{folder}/HEAD") and os.path.isdir(f"{folder}/objects")


def gitdirs_in(common: str) -> Iterator[str]:
    """`common` itself, and the folders in it that belong to its worktrees and submodules."""
    yield common
    for entry in entries(f"{common}/worktrees"):
        if entry.is_dir(follow_symlinks=False):
            yield entry.path
            yield from _modules(f"{entry.path}/modules")
    yield from _modules(f"{common}/modules")


def has_record_of(repository: RepositoryPaths, worktree: str) -> bool:
    """Whether git counts a folder, which may be gone, among the repository's linked worktrees."""
    records = (entry.path for entry in entries(f"{repository.common}/worktrees"))
    return any(_resolve(record, read_text(f"{record}/gitdir")) == f"{worktree}/.git" for record in records)


def _modules(folder: str, depth: int = 0) -> Iterator[str]:
    if depth > _DEEPEST_MODULE or os.path.realpath(folder) != folder:
        return
    if _holds_repository(folder):
        yield from gitdirs_in(folder)
    else:  # a submodule's name may have slashes
        for entry in entries(folder):
            if entry.is_dir(follow_symlinks=False):
                yield from _modules(entry.path, depth + 1)
