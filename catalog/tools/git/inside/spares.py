"""Spare copies of files in git's folder. The worker holds them, and no hook can reach its memory or descriptors."""

import contextlib
import fcntl
import io
import os
import resource
import shutil
import signal
import stat
import tempfile
import time
import weakref
from collections.abc import Callable
from typing import BinaryIO, NamedTuple

from protocol.limits import KIB, MIB

_LARGEST_COPIED = 256 * KIB
_MOST_COPIED = 64 * MIB
_FREE_DESCRIPTORS = 256
_CLOCK_TICK_S = 0.05

Stamp = tuple[int, int, int]


def stamp_of(info: os.stat_result) -> Stamp:
    return info.st_ino, info.st_size, info.st_ctime_ns


class Spare:
    """What one file held: in memory, or as a descriptor, which outlives the file's name.

    A descriptor has a lease, so that whoever opens the file to write it waits until `copy_if_wanted` has run.
    """

    __slots__ = ("__weakref__", "_descriptor", "_is_leased", "_is_original", "content", "mode", "stamp")

    def __init__(self, info: os.stat_result, content: bytes | None = None, descriptor: int | None = None) -> None:
        self.stamp, self.mode, self.content = stamp_of(info), stat.S_IMODE(info.st_mode), content
        self._descriptor, self._is_original, self._is_leased = descriptor, descriptor is not None, False
        if descriptor is not None:
            with contextlib.suppress(OSError):  # a share may have no leases
                fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)  # which is ignored
                fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
                self._is_leased = True

    def __del__(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)

    def copy_if_wanted(self, folder: str) -> None:
        held = self._descriptor
        if held is None or not self._is_leased or fcntl.fcntl(held, fcntl.F_GETLEASE) == fcntl.F_RDLCK:
            return
        with tempfile.TemporaryFile(dir=folder) as copy, self.open() as original:
            shutil.copyfileobj(original, copy)
            self._descriptor, self._is_original, self._is_leased = os.dup(copy.fileno()), False, False
        os.close(held)

    def open(self) -> BinaryIO:
        """Raises OSError if the content is lost."""
        if self.content is not None:
            return io.BytesIO(self.content)
        if self._descriptor is None or os.fstat(self._descriptor).st_size != self.stamp[1]:
            raise FileNotFoundError
        os.lseek(self._descriptor, 0, os.SEEK_SET)
        return open(self._descriptor, "rb", closefd=False)

    def read(self, most: int = -1) -> bytes:
        with contextlib.suppress(OSError), self.open() as file:
            return file.read(most)
        return b""

    def is_at(self, path: str, info: os.stat_result) -> bool:
        """Git touches an object that it would have written again, so a new stamp proves nothing."""
        if info.st_size != self.stamp[1] or not info.st_mode & stat.S_IRUSR:
            return False
        if self.content is None and (self._descriptor is None or self._is_original) and info.st_ino == self.stamp[0]:
            return True
        with contextlib.suppress(OSError), self.open() as kept, open(path, "rb") as found:
            return all(piece == found.read(MIB) for piece in iter(lambda: kept.read(MIB), b""))
        return False

    def put_at(self, path: str, top: str, addition: bytes = b"") -> None:
        """Raises OSError. Whatever is in the way below `top` goes."""
        make_folder(folder := os.path.dirname(path), top)
        with self.open() as kept, tempfile.NamedTemporaryFile(dir=folder, prefix=".tmp-", delete=False) as file:
            try:
                shutil.copyfileobj(kept, file)
                file.write(addition)
                file.flush()
                os.fchmod(file.fileno(), self.mode)
                if os.path.isdir(path) and not os.path.islink(path):
                    shutil.rmtree(path)
                os.replace(file.name, path)
            except OSError:
                os.unlink(file.name)
                raise


def make_folder(path: str, top: str) -> None:
    if path != top:
        make_folder(os.path.dirname(path), top)
        if os.path.islink(path) or (os.path.exists(path) and not os.path.isdir(path)):
            os.unlink(path)
    os.makedirs(path, exist_ok=True)


class Kept(NamedTuple):
    """The files beneath a folder, by name."""

    found: dict[str, os.stat_result]
    spares: dict[str, Spare]


class Spares:
    """Makes the spares of one worker. Those of loose objects serve its next call too, since objects never change."""

    def __init__(self) -> None:
        self._earlier: dict[tuple[str, Stamp], Kept] = {}
        self._lasting: dict[tuple[str, Stamp], Kept] = {}
        self._copied = 0
        self._held: weakref.WeakSet[Spare] = weakref.WeakSet()

    def next_call(self) -> None:
        self._earlier, self._lasting, self._copied = self._lasting, {}, 0

    def of_objects(self, folder: str, keep_all: Callable[[], Kept]) -> Kept:
        """What `keep_all` makes of a folder, or made while it had the same entries."""
        key = folder, stamp_of(info := os.lstat(folder))
        if kept := self._earlier.pop(key, None):
            self._copied += sum(spare.stamp[1] for spare in kept.spares.values())
        else:
            is_settled = time.time() - info.st_ctime > _CLOCK_TICK_S  # or its next change may leave the same stamp
            kept = keep_all()
            # Between calls nobody would answer for a lease.
            if not is_settled or any(spare.content is None for spare in kept.spares.values()):
                return kept
        self._lasting[key] = kept
        return kept

    def keep(self, path: str, size: int, *, is_object: bool, grows: bool) -> Spare | None:
        """None if the file has gone. One that git `grows` in place is always copied."""
        fits = size <= _LARGEST_COPIED and not (is_object and self._copied > _MOST_COPIED)
        self._copied += size if fits and is_object else 0
        try:
            return self._make(path, copies=fits or grows)
        except OSError:
            return None

    def _make(self, path: str, *, copies: bool) -> Spare:
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        is_held = False
        try:
            info = os.fstat(descriptor)
            if is_held := not copies and _has_room_after(descriptor):
                self._held.add(spare := Spare(info, descriptor=descriptor))
                return spare
            return Spare(info, os.read(descriptor, info.st_size) if copies else None)
        finally:
            if not is_held:
                os.close(descriptor)

    def copy_wanted(self, folder: str) -> None:
        """Copy, into unnamed files in `folder`, those that somebody is waiting to write."""
        for spare in list(self._held):
            with contextlib.suppress(OSError):
                spare.copy_if_wanted(folder)


def _has_room_after(descriptor: int) -> bool:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if descriptor + _FREE_DESCRIPTORS > soft and soft < hard:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft := min(2 * soft, hard), hard))
    return descriptor + _FREE_DESCRIPTORS <= soft
