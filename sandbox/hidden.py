"""Deciding which files with a hidden name stay hidden: all but those that git tracks."""

import contextlib
import hashlib
import os
import subprocess
from collections import defaultdict
from collections.abc import Collection, Iterable

from protocol.errors import SetupError
from protocol.grants import GitMode, Grants
from protocol.levels import Level
from protocol.workspace import Workspace
from sandbox import bubblewrap
from sandbox.layout import parents
from sandbox.plan import Guards, Request
from sandbox.planner import build_plan

_GIT_PATIENCE_S = 30
_LARGEST_COMPARED = 1 << 20
_MOST_FOLLOWED = 256


class HiddenFiles:
    """Remembers what it has hidden, so that a command cannot uncover a file by changing what is round it.

    A command could move the file's folder to where no scan looks, remove the link that names it, or make a
    repository whose index claims it.
    """

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._followed: dict[int, str] = {}  # an O_PATH descriptor, and the file's name
        self.indexes: tuple[str, ...] = ()
        """The git indexes that the last answer depends on."""

    def sort(self, named: Iterable[str], protected: frozenset[str]) -> tuple[frozenset[str], frozenset[str]]:
        """The hidden files and the tracked ones."""
        known = self._current_paths()
        files = {real for path in named if os.path.isfile(real := os.path.realpath(path))} | known.keys()
        stored = self._ask_git(files, protected)
        tracked = {path for path in stored if path not in known or _has_content(path, stored[path])}
        for path in tracked & known.keys():
            self._forget(known[path])
        for path in files - tracked - known.keys():
            if len(self._followed) < _MOST_FOLLOWED:
                with contextlib.suppress(OSError):
                    self._followed[os.open(path, os.O_PATH | os.O_NOFOLLOW)] = os.path.basename(path)
        return frozenset(files - tracked), frozenset(tracked)

    def close(self) -> None:
        for descriptor in list(self._followed):
            self._forget(descriptor)

    def _forget(self, descriptor: int) -> None:
        del self._followed[descriptor]
        os.close(descriptor)

    def _current_paths(self) -> dict[str, int]:
        paths = {}
        for descriptor, name in list(self._followed.items()):
            path = os.readlink(f"/proc/self/fd/{descriptor}")
            # No command can rename or delete a masked file, so a new name is the user's decision.
            if os.path.basename(path) == name and os.path.isfile(path):
                paths[path] = descriptor
            else:
                self._forget(descriptor)
        return paths

    def _ask_git(self, files: Collection[str], protected: frozenset[str]) -> dict[str, str]:
        """The blob that git has for each tracked file. The repository is untrusted, so git runs in a sandbox."""
        by_top = defaultdict(list)
        for path in files:
            if top := next((folder for folder in parents(path) if os.path.exists(f"{folder}/.git")), None):
                by_top[top].append(path)
        self.indexes = tuple(f"{top}/.git/index" for top in by_top)
        stored: dict[str, str] = {}
        if not by_top:
            return stored
        request = Request(
            level=Level.READONLY,
            workspace=self._workspace,
            env=tuple((name, os.environ[name]) for name in ("PATH", "HOME") if name in os.environ),
            grants=Grants(git=GitMode.READ),
        )
        # When git cannot say, the files stay hidden.
        with contextlib.suppress(SetupError, subprocess.TimeoutExpired):
            plan = build_plan(request, Guards(protected=protected))
            for top, paths in by_top.items():
                argv = ["git", "-c", "core.fsmonitor=false", "--literal-pathspecs", "ls-files", "--stage", "-z", "--"]
                with contextlib.suppress(SetupError):
                    done = bubblewrap.run(plan, [*argv, *paths], cwd=top, timeout=_GIT_PATIENCE_S)
                    for line in os.fsdecode(done.stdout).split("\0"):
                        facts, _, name = line.partition("\t")
                        if f"{top}/{name}" in paths and facts.count(" ") == 2:
                            stored[f"{top}/{name}"] = facts.split(" ")[1]
        return stored


def _has_content(path: str, blob: str) -> bool:
    """Whoever staged this blob had read the file."""
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW), "rb") as file:
            content = file.read(_LARGEST_COMPARED) or b""
    except OSError:
        return False
    return (
        hashlib.new("sha1" if len(blob) == 40 else "sha256", b"blob %d\0" % len(content) + content).hexdigest() == blob
    )
