"""What a removal, a move or a replacement would touch, found before anything is changed."""

import contextlib
import errno
import os
import stat
import time
from collections.abc import Iterator

from catalog.confinement import relative
from catalog.context import Context
from catalog.fs.walk import walk
from protocol.errors import Denied, Failed, Invalid
from protocol.text import one_line, quoted, size
from protocol.workspace import DEPENDENCY_FOLDERS, TEMPORARY, is_within

Tree = list[tuple[str, os.stat_result]]
"""Absolute paths, each folder before what it holds."""


def status_of(path: str) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
            return None
        raise


def lineage(path: str) -> Iterator[str]:
    """The path, then each folder above it."""
    while path:
        yield path
        path = path.rpartition("/")[0]


def is_taken(path: str, source: str) -> bool:
    """Whether something is at `path`, other than `source` itself in a folder that ignores case."""
    if not os.path.lexists(path):
        return False
    return path.casefold() != source.casefold() or os.path.basename(path) in os.listdir(os.path.dirname(path))


def describe(ctx: Context, tree: Tree) -> str:
    """Such as `src/ (12 files, 40 KiB)`."""
    name = one_line(relative(tree[0][0], ctx.cwd))
    if not stat.S_ISDIR(tree[0][1].st_mode):
        return name
    sizes = [status.st_size for _, status in tree if not stat.S_ISDIR(status.st_mode)]
    return f"{name}/ ({len(sizes):,} file{'s' * (len(sizes) != 1)}, {size(sum(sizes))})"


def tree_at(ctx: Context, path: str) -> Tree:
    """The resolved `path` and all beneath it."""
    tree = [(path, os.lstat(path))]
    if stat.S_ISDIR(tree[0][1].st_mode):
        unreadable: list[str] = []
        for found in walk(ctx, path, everything=True, unreadable=unreadable):
            tree.append((found.path, found.entry.stat(follow_symlinks=False)))
        if unreadable:
            raise Failed(f"{quoted(relative(unreadable[0], ctx.cwd))} cannot be listed. Chmod can make it readable.")
    return tree


def is_guarded(ctx: Context, path: str) -> bool:
    return ctx.confinement.is_protected(path) or ctx.confinement.is_hidden(path)


def is_packaged(ctx: Context, path: str) -> bool:
    """Packages ship editor settings by accident. Those must not make `node_modules` impossible to remove."""
    parts = relative(path, ctx.workspace.root).split("/")
    first = next((index for index, part in enumerate(parts) if part in DEPENDENCY_FOLDERS), None)
    if first is None or not parts[0] or ".git" in parts or ctx.confinement.is_hidden(path):
        return False
    return not ctx.confinement.is_protected("/".join([ctx.workspace.root, *parts[: first + 2]]))


def is_vacant(ctx: Context, path: str) -> bool:
    """Whether the resolved `path` has a protected name, lies in an ordinary folder, and is not there."""
    folder = os.path.dirname(path)
    if not ctx.confinement.has_protected_name(path) or os.path.lexists(path) or ctx.confinement.is_protected(folder):
        return False
    return any(is_within(folder, root) for root in ctx.workspace.writable_roots)


def takeable(ctx: Context, path: str, destination: str | None = None) -> Tree:
    """The tree at the resolved `path`, unless removing or moving it would take along what tools leave alone."""
    name = quoted(relative(path, ctx.cwd))
    if any(is_within(root, path) for root in (*ctx.workspace.writable_roots, *ctx.workspace.read_roots)):
        raise Invalid(f"{name} is or holds a root of the workspace, which must stay. Name what is inside it.")
    tree = tree_at(ctx, path)
    if hidden := next((inner for inner, _ in tree if ctx.confinement.is_hidden(inner)), None):
        raise Denied(
            f"{name} holds {quoted(relative(hidden, ctx.cwd))}, which is a hidden file, so nothing was changed. "
            "Name the other entries, or ask the user."
        )
    for inner in protected_in(ctx, tree, destination):
        if destination and ctx.confinement.is_in_git_folder(inner):
            raise Denied(
                f"{name} holds {quoted(relative(inner, ctx.cwd))}, which is protected, so nothing was changed. "
                "Name the other entries, or ask the user."
            )
        if ctx.confinement.is_protected(inner):
            ctx.confinement.require_approved(inner)
        if destination and ctx.confinement.is_protected(moved := destination + inner[len(path) :]):
            ctx.confinement.require_approved(moved)
    for inner, status in () if destination else tree:
        if stat.S_ISDIR(status.st_mode) and status.st_dev != tree[0][1].st_dev:
            raise Failed(f"{quoted(relative(inner, ctx.cwd))} is a mounted file system. Ask the user to unmount it.")
        if stat.S_ISDIR(status.st_mode) and status.st_uid != os.geteuid() and not os.access(inner, os.W_OK):
            raise Failed(f"{quoted(relative(inner, ctx.cwd))} belongs to another user. Ask the user to remove it.")
    return tree


def protected_in(ctx: Context, tree: Tree, destination: str | None = None) -> Iterator[str]:
    """What takes the user's yes if the tree is removed or moved: it is protected, or would be at `destination`."""
    top, confinement = tree[0][0], ctx.confinement
    released = [gitdir for gitdir in confinement.own_gitdirs if is_within(gitdir, top)]
    for inner, _ in tree if destination or not ctx.workspace.is_agents_alone(top) else ():
        places = (inner, destination + inner[len(top) :]) if destination else (inner,)
        is_kept = not any(is_within(inner, one) for one in released) and any(map(confinement.is_protected, places))
        if is_kept and (destination or not is_packaged(ctx, inner)):
            yield inner


def hard_links(ctx: Context, tree: Tree) -> dict[int, list[str]]:
    """By inode, every name that tools may write of those files in `tree` that have several."""
    wanted = {s.st_ino: s for _, s in tree if s.st_nlink > 1 and stat.S_ISREG(s.st_mode)}
    if not wanted:
        return {}
    names: dict[int, dict[str, None]] = {inode: {} for inode in wanted}
    missing = sum(status.st_nlink for status in wanted.values())
    for top in (os.path.dirname(tree[0][0]), *ctx.workspace.writable_roots):
        depth = None if top in ctx.workspace.writable_roots else 1
        for found in walk(ctx, top, everything=True, depth=depth) if missing and os.path.isdir(top) else ():
            status = wanted.get(found.entry.inode())
            if status and found.path not in names[status.st_ino] and os.path.samestat(status, os.lstat(found.path)):
                names[status.st_ino][found.path] = None
                if not (missing := missing - 1):
                    break
    return {inode: [path for path in paths if _is_ours(ctx, path)] for inode, paths in names.items()}


def _is_ours(ctx: Context, path: str) -> bool:
    return f"/{TEMPORARY}" not in path and not is_guarded(ctx, path)


def drop_stale_bytecode(ctx: Context, path: str, old: os.stat_result) -> None:
    """Python knows a source file by its size and whole seconds, so it would miss a change as quick as an agent's."""
    folder, name = os.path.split(path)
    cache = f"{folder}/__pycache__"
    if name.endswith(".py") and time.time() - old.st_mtime < 2 and os.path.isdir(cache) and not os.path.islink(cache):
        with contextlib.suppress(OSError):
            for compiled in os.listdir(cache):
                if (
                    compiled.startswith(name[:-2])
                    and compiled.endswith(".pyc")
                    and _is_ours(ctx, f"{cache}/{compiled}")
                ):
                    os.unlink(f"{cache}/{compiled}")
