"""Finding the protected and hidden paths in an agent's roots."""

import itertools
import os
import stat
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from protocol.workspace import DEPENDENCY_FOLDERS, is_within
from sandbox.plan.layout import resolve
from sandbox.protection.recognition import Recognition

Stamp = tuple[int, int, int] | None
Identity = tuple[int, int] | None


class Listing(NamedTuple):
    """What matters in one folder, as absolute paths."""

    folders: Sequence[str] = ()
    special: Sequence[str] = ()
    """The entries that look protected or hidden."""
    is_closed: bool = False
    is_generated: bool = False
    size: int = 0
    """How many entries it has of any kind."""


def stamp(path: str) -> Stamp:
    """Differs once a file is replaced or written, a folder gains or loses an entry, or either changes its mode."""
    try:
        found = os.stat(path)
    except OSError:
        return None
    return found.st_dev, found.st_ino, found.st_ctime_ns


def identity(path: str) -> Identity:
    """Differs once it is replaced, unless the new one got the number of the old."""
    try:
        found = os.stat(path)
    except OSError:
        return None
    return found.st_dev, found.st_ino


def is_closed(folder: str) -> bool:
    """Whether a folder's mode keeps a scan out but not a command, which may know a name in it or change the mode."""
    return not os.access(folder, os.R_OK | os.X_OK) and can_be_entered(folder)


def can_be_entered(folder: str) -> bool:
    try:
        found = os.lstat(folder)
    except OSError:
        return False
    return stat.S_ISDIR(found.st_mode) and (found.st_uid == os.getuid() or os.access(folder, os.X_OK))


def list_folder(folder: str, recognition: Recognition, *, is_root: bool, most: int | None = None) -> Listing | None:
    """None if it has more than `most` entries."""
    try:
        # The dot makes it fail where the names can be read but not followed.
        with os.scandir(f"{folder}/.") as found:
            entries = list(itertools.islice(found, most))
    except OSError:
        return Listing(is_closed=can_be_entered(folder))
    if len(entries) == most:
        return None
    folders = [
        f"{folder}/{entry.name}"
        for entry in entries
        if entry.is_dir(follow_symlinks=False) and entry.name not in DEPENDENCY_FOLDERS
    ]
    paths = ((f"{folder}/{entry.name}", entry.is_dir(follow_symlinks=False)) for entry in entries)
    special = [path for path, is_folder in paths if recognition.is_guarded(path, is_folder=is_folder)]
    for entry in entries:
        if not (entry.is_file(follow_symlinks=False) or entry.is_dir(follow_symlinks=False) or entry.is_symlink()):
            recognition.channels.look_at(f"{folder}/{entry.name}")
    generated = not is_root and is_generated(folder)
    return Listing(() if generated else folders, special, is_generated=generated, size=len(entries))


def is_generated(folder: str) -> bool:
    """Whether it is cargo's `target`, whose folders are not searched."""
    return folder.endswith("/target") and os.path.lexists(f"{folder}/CACHEDIR.TAG")


def with_targets(paths: Iterable[str], links: Iterable[str], roots: tuple[str, ...]) -> frozenset[str]:
    """Protected paths and, for the `links` among them, what they lead to inside the roots."""
    found = set(paths)
    for target in map(resolve, found.intersection(links)):
        if target not in roots and any(is_within(target, root) for root in roots) and os.path.exists(target):
            found.add(target)
    return frozenset(found)
