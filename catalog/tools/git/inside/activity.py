"""What happened in git's folder while hooks could run: what was done in git's own way, and what the hooks' gits ran.

The user and other agents work in the same folder at the same time, and the kernel does not say who changed a file.
"""

import contextlib
import ctypes
import os
import select
import struct
from collections.abc import Iterator

_MODIFY, _MOVED_FROM, _MOVED_TO, _CREATE, _DELETE = 0x2, 0x40, 0x80, 0x100, 0x200
_DONT_FOLLOW, _IS_FOLDER = 0x2000000, 0x40000000
_EVENT = struct.Struct("iIII")
_LOCK = ".lock"
_WRITES_REFS = frozenset({"branch", "tag", "update-ref", "symbolic-ref", "notes", "replace", "push", "filter-branch"})


class FileEvents:
    """Git changes a ref, an index or a reflog only while it holds `NAME.lock`. The sets hold the `NAME`s."""

    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None)
        self._descriptor: int = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        self._folders: dict[int, str] = {}
        self._held: set[str] = set()
        self.locked: set[str] = set()
        self._new_folders: set[str] = set()
        self.released: set[str] = set()
        """Deleted under a lock."""
        self.edited: set[str] = set()
        """Written in place."""

    def watch(self, folder: str) -> None:
        mask = _MODIFY | _MOVED_FROM | _MOVED_TO | _CREATE | _DELETE | _DONT_FOLLOW
        self._folders[self._libc.inotify_add_watch(self._descriptor, os.fsencode(folder), mask)] = folder

    def saw(self, path: str) -> None:
        """Of a file in a folder that has just been watched. It may be a lock that was taken before."""
        if path.endswith(_LOCK):
            self._held.add(path := path.removesuffix(_LOCK))
            self.locked.add(path)

    def had_lock(self, ref: str) -> bool:
        """Git makes a folder for the lock of a packed ref, and may be done before that is watched."""
        return ref in self.locked or ref.startswith(tuple(self._new_folders))

    def wait(self, seconds: float, other: int) -> None:
        waiting = select.poll()
        for descriptor in filter((0).__le__, (self._descriptor, other)):
            waiting.register(descriptor, select.POLLIN)
        waiting.poll(seconds * 1000)

    def arrivals(self) -> Iterator[tuple[str, bool]]:
        """Takes in what has happened. Yields each new file or folder, and whether a lock file became it."""
        for path, mask in self._events():
            if path.endswith(_LOCK):
                path = path.removesuffix(_LOCK)
                self.locked.add(path)
                if mask & (_CREATE | _MODIFY):
                    self._held.add(path)
                else:
                    self._held.discard(path)
                if mask & _MOVED_FROM:
                    self.edited.discard(path)
                    self.released.discard(path)
                    yield path, True
            elif mask & _MODIFY:
                self.edited.add(path)
            elif mask & (_CREATE | _MOVED_TO):
                if mask & _IS_FOLDER and mask & _CREATE:
                    self._new_folders.add(f"{path}/")
                yield path, False
            elif not self._held.isdisjoint((path, path.replace("/logs/refs/", "/refs/"))):
                self.released.add(path)

    def _events(self) -> Iterator[tuple[str, int]]:
        with contextlib.suppress(OSError):
            data, at = os.read(self._descriptor, 1 << 20), 0  # more than the kernel queues of git's short names
            while at < len(data):
                watch, mask, _, length = _EVENT.unpack_from(data, at)
                at += _EVENT.size + length
                if length and watch in self._folders:
                    yield self._folders[watch] + "/" + os.fsdecode(data[at - length : at].rstrip(b"\0")), mask

    def close(self) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)


class HookCommands:
    """The git commands that hooks and filters ran, from the trace that every git in the sandbox writes."""

    def __init__(self, trace: str) -> None:
        self._descriptor = os.open(trace, os.O_RDONLY | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600)
        self._commands: list[list[str]] = []
        self._stashed = 0
        self.indexes: set[str] = set()
        """Those that they wrote."""

    def read_on(self) -> bool:
        """Whether a git may have started another program since the last time."""
        started = running = False
        stashing: set[str] = set()
        with open(self._descriptor, "rb", closefd=False) as trace:
            for line in iter(lambda: trace.readline(1 << 16), b""):
                fields = [field.strip() for field in os.fsdecode(line).split("|", 8)[1:]]
                if len(fields) < 8:
                    continue
                depth, event, words = fields[0], fields[2], [word.strip("'") for word in fields[7].split()]
                started |= event.startswith("child_")
                if depth == "d0":
                    running = event != "atexit"
                elif event == "start":
                    self._commands.append(words)
                    stashing = (stashing | {depth}) if "stash" in words else (stashing - {depth})
                    self._stashed += "stash" in words and "store" in words
                elif event == "region_leave" and (lock := fields[7].partition("label:do_write_index ")[2]):
                    self.indexes.add(os.path.normpath(lock.removesuffix(_LOCK)))
                elif event == "child_start" and depth in stashing and {"argv:[git", "reset"} <= set(words):
                    self._stashed += 1  # `stash push` had something to put aside
        return started or running or not os.fstat(self._descriptor).st_size

    def _ran(self, command: str, *any_of: str) -> int:
        return sum(command in words and (not any_of or not set(any_of).isdisjoint(words)) for words in self._commands)

    def may_have_deleted(self, ref: str) -> bool:
        for words in self._commands:
            named = any(f"/{ref}".endswith("/" + word.removeprefix(":")) for word in words)
            if named and not _WRITES_REFS.isdisjoint(words):
                return True
        prunes = self._ran("fetch", "-p", "-P", "--prune") or self._ran("remote", "prune", "--prune", "remove", "rm")
        return bool(self._ran("update-ref", "--stdin") or (prunes and not ref.startswith("refs/heads/")))

    @property
    def dropped_stashes(self) -> bool:
        """Other than their own, such as lint-staged's."""
        too_many = self._ran("stash", "drop", "pop", "branch") > self._stashed
        clears = self._ran("stash", "clear") or (self._ran("update-ref", "-d") and self._ran("refs/stash"))
        return bool(too_many or clears or self.expired_reflogs)

    @property
    def expired_reflogs(self) -> bool:
        """Sooner than git does by itself."""
        early = (word for words in self._commands if "reflog" in words or "gc" in words for word in words)
        return bool(self._ran("reflog", "delete", "drop")) or any("expire" in it.lower() and "=" in it for it in early)

    @property
    def pruned(self) -> bool:
        return any(self._ran(command) for command in ("gc", "prune", "repack", "maintenance"))

    def close(self) -> None:
        os.close(self._descriptor)
