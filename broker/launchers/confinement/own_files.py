"""A client's settings, login and sessions, as its sandbox shows them.

A later start without the sandbox obeys whatever is in these folders, and any list of such names would lag. So the
client gets stand-in folders, in which the user's entries are read-only but for those that its launcher names.
"""

import contextlib
import glob
import os
import sqlite3
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Self

from msgspec import Struct
from msgspec.structs import replace

from sandbox.discovery.system import is_provided
from sandbox.files import entries
from sandbox.git.layout import within_any
from sandbox.plan.layout import resolve, trace
from sandbox.plan.model import Exposure, View

_LIKELY_THE_USERS = ("*.md", "*.toml", "agent*", "command*", "hook*", "keybindings*", "policies", "rules", "skill*")


class Saved(Struct, frozen=True):
    """A file of which the client gets a copy, so that it can save it by renaming."""

    path: str
    keys: tuple[str, ...] | None = None
    """Those whose changes reach the user's file, dotted and with wildcards; `@` is a folder of the project.

    None for a file that names no code, and is kept whole.
    """
    never: str = ""
    """Keys at its top that are left out of `keys`."""
    reported: str = "*"
    """The other keys whose loss the user is told of."""


class OwnFiles(Struct, frozen=True, kw_only=True):
    """Paths are absolute."""

    folders: tuple[str, ...]
    sealed: tuple[str, ...] = ()
    """Those of them that take no new entry either."""
    saved: tuple[Saved, ...]
    shared: tuple[str, ...] = ()
    """What it writes in place, such as sessions. A folder ends with a slash."""
    outputs: tuple[str, ...] = ()
    """Files that the user's arguments tell it to write."""
    databases: tuple[str, ...] = ()
    """Patterns of SQLite files, which it writes in place too."""
    fresh: tuple[str, ...] = ()
    """Patterns of the names in `folders` that each start makes anew. The user's are not shown."""
    reads: tuple[str, ...] = ()
    instructions: tuple[str, ...] = ()
    """What it looks for in the folder that it starts in, and in those above."""

    def apart_from(self, writable: Sequence[str]) -> Self:
        """What the user has made writable needs no stand-in."""
        return replace(
            self,
            folders=tuple(path for path in self.folders if not within_any(resolve(path), writable)),
            saved=tuple(file for file in self.saved if not within_any(place_of(file.path), writable)),
        )


def views_of(own: OwnFiles, held: contextlib.ExitStack) -> tuple[list[View], list[str]]:
    """The views, and the links of the user's, such as into a folder of dotfiles, whose targets it needs as well."""
    views, links = [], []
    written = [_made(path) for path in (*own.shared, *own.outputs) if not is_provided(path)]
    written += (file for pattern in own.databases for file in _kept_open(pattern, held))
    apart = {*own.folders, *written, *(file.path for file in own.saved)}
    for folder in own.folders:
        if os.path.dirname(folder) in written:  # else bubblewrap would make it there, with a mode of its own
            os.makedirs(folder, exist_ok=True)
        views += [
            *trace(folder)[0],
            View(real := resolve(folder), Exposure.EMPTY if folder in own.sealed else Exposure.PRIVATE),
        ]
        for entry in entries(folder) if os.path.dirname(folder) not in written else ():
            if entry.path in apart or _is_fresh(own, entry.name):
                continue
            if entry.is_symlink():
                links.append(entry.path)
            elif entry.is_file() or entry.is_dir():
                views.append(View(f"{real}/{entry.name}", Exposure.READ))
            for inner in entries(entry.path):
                if inner.is_symlink():
                    links.append(inner.path)
                elif not (inner.is_file() or inner.is_dir()):  # the socket of a session that is not confined
                    views.append(View(resolve(inner.path), Exposure.MASKED))
    views += [View(place_of(path), Exposure.WRITE, resolve(path)) for path in written]
    return views, links


def place_of(path: str) -> str:
    """Where the sandbox has it. The user's file may be a link."""
    return f"{resolve(os.path.dirname(path))}/{os.path.basename(path)}"


def unkept(own: OwnFiles, folder: str, stand_in: int) -> list[str]:
    """What the client has made in a stand-in, and that its user may miss."""
    made = (name for name in os.listdir(stand_in) if not os.path.lexists(f"{folder}/{name}"))
    is_list = os.path.dirname(folder) in own.folders
    names = (name for name in made if is_list or any(fnmatchcase(name, like) for like in _LIKELY_THE_USERS))
    paths = (f"{folder}/{name}" for name in names if not _is_fresh(own, name))
    return [path for path in paths if path not in (*own.folders, *(file.path for file in own.saved))]


def _is_fresh(own: OwnFiles, name: str) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in own.fresh)


def _made(path: str) -> str:
    os.makedirs(os.path.dirname(path), mode=0o700, exist_ok=True)
    if not os.path.lexists(path):
        os.close(os.open(path, os.O_CREAT | os.O_NOFOLLOW, 0o600))
    return path.rstrip("/")


def _kept_open(pattern: str, held: contextlib.ExitStack) -> Iterator[str]:
    """A database's log is a file beside it, which the last connection removes. A mount would keep the removed one."""
    folder, name = os.path.split(pattern)
    for path in glob.glob(f"{glob.escape(folder)}/{name}") if "*" in name else [_made(pattern)]:
        with contextlib.suppress(sqlite3.Error):  # it stays read-only, and the client says what is wrong with it
            database = held.enter_context(contextlib.closing(sqlite3.connect(path)))
            database.executescript("PRAGMA journal_mode = WAL; PRAGMA user_version")
            yield from (path, f"{path}-wal", f"{path}-shm")
