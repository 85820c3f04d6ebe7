"""Changing files: confined, atomic, all or none, and recorded for Undo.

    with Change(ctx, f"Write {args.path}") as change:
        change.write(args.path, data)
    return change.outcome("Wrote it.")

Each method takes effect at once, checks its path with `ctx.confinement`, and makes missing parent folders.
An exception in the block puts everything back.
"""

import contextlib
import os
import stat
from collections.abc import Iterator
from typing import BinaryIO

from msgspec.structs import replace

from catalog.confinement import digest_of, relative
from catalog.context import Context
from catalog.fs import trees
from catalog.fs.journal import (
    ABSENT,
    MOST_TWINS,
    Attributes,
    Move,
    Put,
    State,
    state_of,
)
from catalog.fs.reading import kind_of, open_bytes
from catalog.fs.views import checksum, stamp_of
from catalog.history.staging import copy_attributes
from catalog.history.transaction import Transaction
from protocol.errors import Conflict, Denied, Failed, Invalid
from protocol.text import quoted
from protocol.workspace import has_hidden_name, is_within


def stamp_at(path: str, ctx: Context) -> str:
    """The view stamp of a regular file. Empty for anything else."""
    if os.path.islink(path) or not os.path.isfile(path) or not os.access(path, os.R_OK):
        return ""
    with open_bytes(path, ctx) as file:
        return stamp_of(file.fileno())


def require_current(path: str, ctx: Context) -> None:
    """Refuse to discard the content of the resolved `path` if it changed since this agent saw it."""
    if (seen := ctx.known.get(path)) and stamp_at(path, ctx) not in (seen, ""):
        raise Conflict(
            f"{quoted(relative(path, ctx.cwd))} has changed since you last read it, so it was not overwritten. "
            "Read it again with Cat, then repeat the call."
        )


class Change(Transaction):
    """The operations on files. Each writes its step to the journal, then has the stage make it."""

    def write(self, path: str, data: bytes, *, mode: int | None = None, based_on: os.stat_result | None = None) -> None:
        """Create or replace a file whose content the agent knows. See `stream`."""
        with self.stream(path, mode=mode, based_on=based_on, seen=True) as file:
            file.write(data)

    @contextlib.contextmanager
    def stream(
        self,
        path: str,
        *,
        mode: int | None = None,
        mtime_ns: int | None = None,
        follow: bool = True,
        based_on: os.stat_result | None = None,
        seen: bool = False,
    ) -> Iterator[BinaryIO]:
        """A seekable file that takes the place of `path` when its block ends, and is invisible until then.

        An existing file keeps its mode, unless `mode` is given, and its symbolic and hard links; with `follow`
        off, only the name is replaced, as an archive needs. Replacing a file that changed since the agent read
        it is a Conflict, unless the new content is derived from the file whose status is `based_on`.
        `seen` says that the agent wrote the text, so it is told of the syntax errors that it introduced.
        """
        path = self._check(path, follow=follow)
        old = self._replaceable(path, based_on, writable=follow)
        kept = old if old and stat.S_ISREG(old.st_mode) else None
        self._make_parents(path)
        mode = kept.st_mode if kept and mode is None else mode
        with self._stage.new_file(path, mode) as (descriptor, give_name):
            # The descriptor outlives the file object, which a library that is handed it may close.
            with open(descriptor, "r+b", closefd=False) as file:
                yield file
            if kept:
                copy_attributes(path, kept, descriptor)
            # A needless one would raise an event under a made-up name, and cost the next command a checkpoint.
            if mode is not None and stat.S_IMODE(mode) != stat.S_IMODE(os.fstat(descriptor).st_mode):
                os.fchmod(descriptor, stat.S_IMODE(mode))
            if mtime_ns is not None:
                os.utime(descriptor, ns=(mtime_ns, mtime_ns))
            new = os.fstat(descriptor)
            after = State(new.st_mode, new.st_size, checksum(descriptor), new.st_mtime_ns)
            if seen:
                self._syntax.add(path, kept, descriptor)
            names = trees.hard_links(self.ctx, [(path, kept)]).get(kept.st_ino, []) if kept else []
            before = self._save(path, old, names)
            if _is_named_hidden(path):  # hashed before it has a name, under which somebody else could write to it
                self._made[path] = digest_of(f"/proc/self/fd/{descriptor}")
            self._put(give_name(), path, old, before, after, names if follow else [])
        if kept:
            trees.drop_stale_bytecode(self.ctx, path, kept)
        if kept and follow and kept.st_nlink > max(len(names), 1):
            self.notes.append(
                f"{self._name(path)} had a hard link outside what tools may write. That name keeps the old content."
            )
        if seen and (not based_on or path not in self.ctx.known):
            self._views[path] = after.stamp

    def mkdir(self, path: str, mode: int | None = None) -> bool:
        """Make a folder, and say whether it was missing. `mode` applies last, so it may be read-only."""
        path = self._check(path, follow=True)
        if os.path.isdir(path):
            return False
        self._make_parents(path)
        self._make_folder(path, implied=False)
        if mode is not None:
            self._folder_modes.append((path, stat.S_IMODE(mode)))
        return True

    def remove(self, path: str) -> None:
        """Remove a file, a link or a whole folder. Denied if that holds anything protected or hidden."""
        path = self._check(path, follow=False)
        tree = [entry for entry in trees.takeable(self.ctx, path) if self._stage.prefix not in entry[0]]
        if self._header.recorded:
            trees.require_recordable(self.ctx, self._weight + trees.weight(status for _, status in tree))
            names = trees.hard_links(self.ctx, tree)
            for inner, status in reversed(tree):
                self._log(Put(os.fsencode(inner), self._save(inner, status, names.get(status.st_ino, [])), ABSENT))
        else:
            self._log(Put(os.fsencode(path), State(tree[0][1].st_mode), ABSENT))
        self._stage.remove(path)
        self._views.update({inner: "" for inner, _ in tree if inner in self.ctx.known})

    def rename(self, source: str, path: str, *, overwrite: bool = False) -> None:
        """Move a file, a link or a folder. With `overwrite`, a file or link may be at `path`."""
        path, source = self._check(path, follow=False), self._check(source, follow=False)
        if is_within(path, source):
            raise Invalid(f"{self._name(source)} cannot be moved into itself.")
        tree = trees.takeable(self.ctx, source, path)
        if trees.is_taken(path, source):
            if not overwrite or stat.S_ISDIR(tree[0][1].st_mode):
                raise Failed(f"{self._name(path)} already exists. Remove it first, or choose another name.")
            self._log(Put(os.fsencode(path), self._save(path, self._replaceable(path, None)), ABSENT))
            self._stage.keep(path)
        self._make_parents(path)
        kind = stat.S_IFMT(tree[0][1].st_mode)
        self._log(Move(os.fsencode(source), os.fsencode(path), kind, stamp_at(source, self.ctx)))
        self._stage.move(source, path)
        for inner, _ in tree:
            moved = path + inner[len(source) :]
            if _is_named_hidden(moved) or inner in self.ctx.confinement.own_gitdirs:
                self._made[moved] = self.ctx.confinement.own_files.get(inner, "")
            if stamp := self._view(inner):
                self._views |= {inner: "", moved: stamp}
        if not os.path.isdir(path) and path in self.ctx.known:
            self._views[path] = self._views.get(path, "")

    def symlink(self, target: str, path: str, *, based_on: os.stat_result | None = None) -> None:
        """Make `path` a link with the text `target`, in place of any file or link. The caller vets `target`."""
        path = self._check(path, follow=False)
        old = self._replaceable(path, based_on)
        self._make_parents(path)
        os.symlink(target, temporary := self._stage.name_beside(path))
        self._put(temporary, path, old, self._save(path, old), state_of(temporary))

    def hardlink(self, source: str, path: str, *, based_on: os.stat_result | None = None) -> None:
        """Give the file `source` another name. It must be writable itself, since the new name can change it."""
        source, path = self._check(source, follow=True), self._check(path, follow=False)
        if not os.path.isfile(source):
            raise Failed(f"{self._name(source)} is not a regular file, so it cannot have a hard link.")
        if source in self.ctx.confinement.own_files:
            raise Denied(f"The user may yet put secrets in {self._name(source)}, so it gets no second name. Copy it.")
        old = self._replaceable(path, based_on)
        if old and os.path.samestat(old, os.stat(source)):
            return
        self._make_parents(path)
        os.link(source, temporary := self._stage.name_beside(path))
        self._put(temporary, path, old, self._save(path, old), state_of(temporary))

    def fifo(self, path: str, mode: int) -> None:
        """Make a named pipe where nothing is."""
        path = self._check(path, follow=False)
        self._make_parents(path)
        os.mkfifo(temporary := self._stage.name_beside(path))
        os.chmod(temporary, stat.S_IMODE(mode))
        self._put(temporary, path, None, ABSENT, state_of(temporary))

    def chmod(self, path: str, mode: int) -> None:
        path = self._check(path, follow=True)
        old, mode = stat.S_IMODE(os.stat(path).st_mode), stat.S_IMODE(mode)
        if old != mode:
            self._log(Attributes(os.fsencode(path), (old, mode), None))
            self._stage.on_failure(lambda: None if stat.S_IMODE(os.stat(path).st_mode) == old else os.chmod(path, old))
            os.chmod(path, mode)

    def touch(self, path: str, mtime_ns: int | None = None) -> None:
        """Set the time of an existing path, by default to now."""
        path = self._check(path, follow=True)
        old = os.stat(path)
        was_current = path in self.ctx.known and self._view(path) == stamp_at(path, self.ctx)
        self._log(Attributes(os.fsencode(path), (stat.S_IMODE(old.st_mode),) * 2, old.st_mtime_ns))
        os.utime(path) if mtime_ns is None else os.utime(path, ns=(old.st_atime_ns, mtime_ns))
        self._stage.on_failure(lambda: os.utime(path, ns=(old.st_atime_ns, old.st_mtime_ns)))
        if digest := self.ctx.confinement.own_files.get(path):
            self._made[path] = digest
        if was_current:
            self._views[path] = stamp_at(path, self.ctx)

    def allow_restoring(self, path: str) -> None:
        """For Undo: a protected name that went with its folder may come back, but not into one that is there now."""
        folder = os.path.dirname(path)
        went_along = folder in self._restored or trees.is_vacant(self.ctx, path)
        if (went_along or trees.is_packaged(self.ctx, path)) and os.path.realpath(folder) == folder:
            if went_along and not os.path.lexists(path):
                self._restored.add(path)
            self._restorable.add(path)

    def _check(self, path: str, *, follow: bool) -> str:
        self.ctx.check()
        if path not in self._restorable or os.path.lexists(path):
            location = self.ctx.confinement.write(path, self.ctx.cwd, follow=follow)
            path = location.target if follow else location.entry
        self._current = path
        return path

    def _view(self, path: str) -> str | None:
        return self._views.get(path, self.ctx.known.get(path))

    def _replaceable(
        self, path: str, based_on: os.stat_result | None, *, writable: bool = False
    ) -> os.stat_result | None:
        old = trees.status_of(path)
        if based_on:
            self._require_same(path, based_on)
        if old is None:
            return None
        if not (stat.S_ISREG(old.st_mode) or stat.S_ISLNK(old.st_mode)):
            raise Failed(f"{self._name(path)} is a {kind_of(old.st_mode)}, which a file cannot replace.")
        if writable and not (old.st_mode & 0o222 and os.access(path, os.W_OK)):
            raise Failed(f"{self._name(path)} is read-only. If it is meant to change, Chmod can make it writable.")
        if not based_on and path not in self._views:
            require_current(path, self.ctx)
        if self._header.recorded:
            trees.require_recordable(self.ctx, self._weight + trees.weight([old]))
        return old

    def _require_same(self, path: str, old: os.stat_result | None) -> None:
        if _signature(trees.status_of(path)) != _signature(old):
            raise Conflict(f"{self._name(path)} was changed by something else during this call. Try again.")

    def _save(self, path: str, status: os.stat_result | None, names: list[str] | None = None) -> State:
        if status is None or not self._header.recorded:
            return state_of(path, status) if status else ABSENT
        self._weight += trees.weight([status])
        if names is None:
            names = trees.hard_links(self.ctx, [(path, status)]).get(status.st_ino)
        return self._as_twin(self._journal.save(path, status), path, names)

    def _put(
        self,
        temporary: str,
        path: str,
        old: os.stat_result | None,
        before: State,
        after: State,
        names: list[str] | None = None,
    ) -> None:
        """Writing in place could not be atomic, so a file's other `names` are linked anew."""
        # The daemon's lock knows one name of a file. This also covers its others, and all but closes the gap
        # in which an editor's save could be lost.
        with self._history.locked():
            self._require_same(path, old)
            for name in [*(name for name in names or () if name != path), path]:
                self._log(Put(os.fsencode(name), self._as_twin(before, name, names), after))
                if name != path:
                    os.link(temporary, link := self._stage.name_beside(name))
                self._stage.install(temporary if name == path else link, name, replaces=old is not None)
                if self._view(name) == before.stamp or (old is None and name in self.ctx.known):
                    self._views[name] = after.stamp

    def _as_twin(self, state: State, name: str, names: list[str] | None) -> State:
        if not names:
            return state
        return replace(state, twins=tuple(os.fsencode(other) for other in names[:MOST_TWINS] if other != name))

    def _make_parents(self, path: str) -> None:
        missing = []
        while not os.path.isdir(path := os.path.dirname(path)):
            missing.append(path)
        for folder in reversed(missing):
            self._make_folder(folder, implied=True)

    def _make_folder(self, path: str, *, implied: bool) -> None:
        if os.path.lexists(path) and not os.path.isdir(path):
            raise Failed(f"{self._name(path)} exists and is not a folder.")
        self._log(Put(os.fsencode(path), ABSENT, State(stat.S_IFDIR), implied))
        self._stage.on_failure(lambda: os.rmdir(path))
        with contextlib.suppress(FileExistsError):  # calls that write beside each other share no lock
            os.mkdir(path)


def _is_named_hidden(path: str) -> bool:
    return has_hidden_name(os.path.basename(path).casefold())


def _signature(status: os.stat_result | None) -> tuple[int, ...]:
    return (status.st_ino, status.st_size, status.st_mtime_ns, status.st_mode) if status else ()
