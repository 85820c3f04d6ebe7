"""The folders that hold workspaces' undo histories. The daemon keeps the folders, and only workers read the files."""

import contextlib
import fcntl
import os
import shutil
import time

from msgspec import DecodeError, Struct, msgpack

from broker.store.home import Home, folder_name
from protocol.workspace import Workspace

_FORMAT = 1
_ROOTS = ".roots"


class _Roots(Struct):
    """Where a history's changes can lie. It is kept beside the folder, so that no worker can widen it."""

    format: int
    paths: list[bytes]
    """The workspace's root, then each write root that an agent has had with it."""


class Histories:
    def __init__(self, home: Home) -> None:
        self._top = f"{home.state_dir}/undo"

    def folder_of(self, root: str) -> str:
        return f"{self._top}/{folder_name(root)}"

    def folders(self) -> list[str]:
        return [path for path in _children(self._top) if os.path.isdir(path)]

    def register(self, workspace: Workspace) -> None:
        """Record the roots that a worker is about to get, so that its changes can be recovered without its agent."""
        folder = self.folder_of(workspace.root)
        known = self.roots_of(folder)
        roots = tuple(dict.fromkeys((workspace.root, *known, *workspace.write_roots)))
        if roots != known:
            with contextlib.suppress(OSError):  # on a full disk, recovery goes by the next agent's roots
                os.makedirs(self._top, mode=0o700, exist_ok=True)
                with open(new := f"{folder}{_ROOTS}.new", "wb") as file:
                    file.write(msgpack.encode(_Roots(_FORMAT, list(map(os.fsencode, roots)))))
                os.replace(new, folder + _ROOTS)

    def roots_of(self, folder: str) -> tuple[str, ...]:
        """Empty if there is no record, as in a history that the first release wrote."""
        try:
            with open(folder + _ROOTS, "rb") as file:
                roots = msgpack.decode(file.read(), type=_Roots)
        except (OSError, DecodeError):
            return ()
        return tuple(map(os.fsdecode, roots.paths)) if roots.format == _FORMAT else ()

    def has_pending(self, folder: str) -> bool:
        """Whether any change is under way or was interrupted."""
        return bool(_children(f"{folder}/pending"))

    def sweep(self, age_s: float) -> None:
        """Blocking. Remove each history that nobody has touched for this long. Workers trim the others."""
        expiry = time.time() - age_s
        for folder in self.folders():
            with contextlib.suppress(OSError):
                if _last_touched(folder) < expiry:
                    _remove_unless_in_use(folder, expiry)


def _remove_unless_in_use(folder: str, expiry: float) -> None:
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(FileNotFoundError):  # a workspace that was only read has no ledger
            fcntl.flock(stack.enter_context(open(f"{folder}/ledger", "rb")), fcntl.LOCK_EX | fcntl.LOCK_NB)
        if _last_touched(folder) < expiry:
            shutil.rmtree(folder)
            os.unlink(folder + _ROOTS)


def _last_touched(folder: str) -> float:
    """Beginning a change touches `pending`, and filing one touches the folder itself."""
    return max(os.lstat(path).st_mtime for path in (folder, *_children(folder)))


def _children(folder: str) -> list[str]:
    try:
        return [f"{folder}/{name}" for name in os.listdir(folder)]
    except OSError:
        return []
