"""Where the worktrees of `--worktree` are kept, and the record beside each."""

import contextlib
import glob
import os
import re

from msgspec import DecodeError, Struct, json

from broker.store.home import Home, folder_name
from protocol.errors import SetupError
from protocol.workspace import is_within

_VERSION = 1


class WorktreeRecord(Struct, frozen=True, kw_only=True):
    name: str
    folder: str
    checkout: str
    """A checkout of the same repository, from which git can be told to forget this one."""
    is_complete: bool
    """Until then no agent has worked in it, so its environments may be copied again."""
    version: int = _VERSION


class WorktreeStore:
    def __init__(self, home: Home) -> None:
        self._parent = f"{home.state_dir}/worktrees"

    def folder_of(self, git_folder: str, name: str) -> str:
        """`git_folder` is the one that all of a repository's checkouts share."""
        project = re.sub(r"[^A-Za-z0-9]+", "-", os.path.basename(git_folder.removesuffix("/.git"))).strip("-")
        return f"{self._parent}/{project[:24] or 'project'}-{folder_name(git_folder)[:10]}/{name}"

    def holds(self, path: str) -> bool:
        """Whether `path` is one worktree, or lies in one."""
        return is_within(path, self._parent) and path[len(self._parent) :].count("/") >= 2

    def records(self) -> list[WorktreeRecord]:
        paths = sorted(glob.glob(f"{glob.escape(self._parent)}/*/.*.json"))
        folders = (f"{os.path.dirname(path)}/{os.path.basename(path)[1:-5]}" for path in paths)
        return list(filter(None, map(self.record_of, folders)))

    def record_of(self, folder: str) -> WorktreeRecord | None:
        try:
            with open(_record_path(folder), "rb") as file:
                record = json.decode(file.read(), type=WorktreeRecord)
        except (OSError, DecodeError):
            return None
        if record.version > _VERSION:
            raise SetupError(f"{_record_path(folder)} is from a newer Stockade. Upgrade this one.")
        return record if record.folder == folder else None

    def save(self, record: WorktreeRecord) -> None:
        path = _record_path(record.folder)
        with open(f"{path}.new", "wb") as file:
            file.write(json.encode(record))
            file.flush()
            os.fsync(file.fileno())  # an old record would have the worktree's environments copied again
        os.replace(f"{path}.new", path)

    def forget(self, folder: str) -> None:
        with contextlib.suppress(OSError):  # the folder above stays if it has others
            os.unlink(_record_path(folder))
            os.rmdir(os.path.dirname(folder))


def _record_path(folder: str) -> str:
    """No worktree's name starts with a dot."""
    return f"{os.path.dirname(folder)}/.{os.path.basename(folder)}.json"
