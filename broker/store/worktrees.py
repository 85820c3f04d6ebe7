"""Where the worktrees of `--worktree` are kept, the record beside each, and those that were dropped."""

import contextlib
import errno
import glob
import os
import re
import shutil
import time

from msgspec import DecodeError, Struct, json

from broker.store.home import Home, folder_name
from broker.store.lasting import remove_tree
from protocol.errors import SetupError
from protocol.workspace import is_within
from sandbox.files import read_regular

_VERSION = 1


class WorktreeRecord(Struct, frozen=True, kw_only=True):
    name: str
    folder: str
    checkout: str
    """A checkout of the same repository, from which git can be told to forget this one."""
    is_complete: bool
    """Until then no agent has worked in it, so it may be deleted and made again."""
    source: str = ""
    """The checkout that it was made from."""
    start: str = ""
    """The commit at which its branch was made, unless that existed."""
    made: float = 0
    environments: tuple[str, ...] = ()
    """Those that were copied. These and the other paths are from its top."""
    brought: dict[str, tuple[int, int]] = {}
    """The other copies of the checkout's untracked files, each with the size and time that it got."""
    secrets: tuple[str, ...] = ()
    """The hidden ones among them, which follow their originals."""
    hide: tuple[str, ...] = ()
    """The `hide` settings of all its agents, which hold for the user's steps there too."""
    left: dict[str, str] = {}
    """What was not brought, each with why."""
    version: int = _VERSION

    @property
    def hidden(self) -> tuple[str, ...]:
        """As a `hide` setting at its top, where an agent's own patterns may count from a subfolder."""
        return (*self.hide, *("/" + re.sub(r"[][*?{}\\ ]", r"\\\g<0>", name) for name in self.secrets))

    @property
    def target(self) -> str:
        """The checkout that it is merged into."""
        return self.source if os.path.lexists(f"{self.source}/.git") and self.source else self.checkout


class DroppedWorktree(Struct, frozen=True, kw_only=True):
    """A worktree that waits in `place`, with git's record of it, in case its branch is brought back."""

    record: WorktreeRecord
    place: str
    gitdir: str
    commit: str
    """Its branch's."""
    change: int | None = None
    """The change in the checkout's history that deleted the branch. None until that is done."""
    version: int = _VERSION

    @property
    def tree(self) -> str:
        return f"{self.place}/tree"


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
        _write(_record_path(record.folder), record)

    def forget(self, folder: str) -> None:
        with contextlib.suppress(OSError):  # the folder above stays if it has others
            os.unlink(_record_path(folder))
            os.rmdir(os.path.dirname(folder))

    def dropped(self) -> list[DroppedWorktree]:
        """The newest first."""
        found = []
        for path in glob.glob(f"{glob.escape(self._parent)}/*/.dropped/*/record.json"):
            with contextlib.suppress(OSError, DecodeError), open(path, "rb") as file:
                found.append(json.decode(file.read(), type=DroppedWorktree))
        found = [it for it in found if it.version <= _VERSION]
        return sorted(found, key=lambda it: os.path.basename(it.place), reverse=True)

    def drop(self, record: WorktreeRecord, gitdir: str, commit: str) -> DroppedWorktree:
        """Blocking. Moves it aside whole, so that git no longer knows it."""
        place = f"{os.path.dirname(record.folder)}/.dropped/{time.time_ns()}"
        dropped = DroppedWorktree(record=record, place=place, gitdir=gitdir, commit=commit)
        os.makedirs(place, mode=0o700)
        try:  # git's folder may be on another disk, so it is copied before anything has moved
            shutil.copytree(gitdir, f"{place}/git", symlinks=True)
            self.save_dropped(dropped)
            os.rename(record.folder, dropped.tree)
        except OSError:
            remove_tree(place)
            raise
        try:
            remove_tree(gitdir)
        except OSError:
            self.restore(dropped)
            raise
        self.forget(record.folder)
        return dropped

    def save_dropped(self, dropped: DroppedWorktree) -> None:
        _write(f"{dropped.place}/record.json", dropped)

    def restore(self, dropped: DroppedWorktree) -> None:
        """Blocking."""
        if read_regular(f"{dropped.gitdir}/gitdir") not in (b"", read_regular(f"{dropped.place}/git/gitdir")):
            raise FileExistsError(errno.EEXIST, "Another worktree has its name in git", dropped.gitdir)
        remove_tree(dropped.gitdir)
        shutil.copytree(f"{dropped.place}/git", dropped.gitdir, symlinks=True)
        self.save(dropped.record)
        os.rename(dropped.tree, dropped.record.folder)
        remove_tree(dropped.place)

    def sweep(self, age_s: float) -> None:
        """Blocking. Deletes what was dropped so long ago that no history has the change."""
        for dropped in self.dropped():
            with contextlib.suppress(OSError):
                if dropped.change is not None and os.path.getmtime(dropped.place) < time.time() - age_s:
                    remove_tree(dropped.place)


def _write(path: str, value: Struct) -> None:
    with open(f"{path}.new", "wb") as file:
        file.write(json.encode(value))
        file.flush()
        os.fsync(file.fileno())  # by an old record, a worktree that is in use would be made again
    os.replace(f"{path}.new", path)


def _record_path(folder: str) -> str:
    """No worktree's name starts with a dot."""
    return f"{os.path.dirname(folder)}/.{os.path.basename(folder)}.json"
