"""Finding the protected and hidden paths in an agent's roots. Only names are read."""

import os
import stat
from collections.abc import Callable, Iterable
from typing import NamedTuple

from protocol.workspace import DEPENDENCY_FOLDERS, PROTECTED_NAMES, has_hidden_name, is_within
from sandbox.plan.layout import resolve

Stamp = tuple[int, int, int] | None


class Listing(NamedTuple):
    """What matters in one folder, as absolute paths."""

    folders: tuple[str, ...] = ()
    protected: tuple[str, ...] = ()
    hidden: tuple[str, ...] = ()
    closed: tuple[str, ...] = ()


def stamp(path: str) -> Stamp:
    """Differs once a file is replaced or written, a folder gains or loses an entry, or either changes its mode."""
    try:
        found = os.stat(path)
    except OSError:
        return None
    return found.st_dev, found.st_ino, found.st_ctime_ns


def is_special(name: str) -> bool:
    name = name.casefold()
    return name in PROTECTED_NAMES or has_hidden_name(name)


def is_closed(folder: str) -> bool:
    """Whether a folder's mode keeps a scan out but not a command, which may know a name in it or change the mode."""
    return not os.access(folder, os.R_OK | os.X_OK) and _can_be_entered(folder)


def _can_be_entered(folder: str) -> bool:
    try:
        found = os.lstat(folder)
    except OSError:
        return False
    return stat.S_ISDIR(found.st_mode) and (found.st_uid == os.getuid() or os.access(folder, os.X_OK))


def list_folder(folder: str, *, is_root: bool) -> Listing:
    try:
        # The dot makes it fail where the names can be read but not followed.
        with os.scandir(f"{folder}/.") as found:
            entries = list(found)
    except OSError:
        return Listing(closed=(folder,) if _can_be_entered(folder) else ())
    folders: list[str] = []
    protected: list[str] = []
    hidden: list[str] = []
    for entry in entries:
        name = entry.name
        if is_special(name):
            (protected if name.casefold() in PROTECTED_NAMES else hidden).append(f"{folder}/{name}")
        if name not in DEPENDENCY_FOLDERS and entry.is_dir(follow_symlinks=False):
            folders.append(f"{folder}/{name}")
    generated = not is_root and folder.endswith("/target") and any(entry.name == "CACHEDIR.TAG" for entry in entries)
    return Listing(() if generated else tuple(folders), tuple(protected), tuple(hidden))


def walk(roots: Iterable[str], lister: Callable[[str], Listing]) -> dict[str, Listing]:
    listings: dict[str, Listing] = {}
    ahead = list(roots)
    while ahead:
        if (folder := ahead.pop()) not in listings:
            listings[folder] = lister(folder)
            ahead += listings[folder].folders
    return listings


def with_targets(paths: Iterable[str], roots: tuple[str, ...]) -> frozenset[str]:
    """Protected paths and, for links among them, what they lead to inside the roots."""
    found = set(paths)
    for target in [resolve(path) for path in found if os.path.islink(path)]:
        if target not in roots and any(is_within(target, root) for root in roots) and os.path.exists(target):
            found.add(target)
    return frozenset(found)
