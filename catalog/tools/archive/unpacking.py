"""Extracting an archive's entries as one change: inside the destination, within the cap, all or none."""

import os
import posixpath
from itertools import islice
from typing import Annotated

from catalog.confinement import locate
from catalog.context import Context
from catalog.fs.names import meant
from catalog.fs.reading import CHUNK_BYTES
from catalog.history.change import Change
from catalog.rules import Between, Doc, Glob, ReadPath, WritePath
from catalog.spec import Args
from catalog.tools.archive.entries import Entry, Reader, counted, names_in, selector
from protocol.errors import Denied, Failed, Invalid, NeedsConsent, OverLimit
from protocol.outcome import Outcome
from protocol.text import one_line, quoted, size, some
from protocol.workspace import is_within

_UNTOUCHED = "Nothing was extracted."
_LATEST = 2**33


class ExtractArgs(Args, frozen=True):
    path: Annotated[str, ReadPath, Doc("The archive.")]
    destination: Annotated[str, WritePath, Doc("The folder to extract into. It is created if missing.")] = "."
    include: Annotated[tuple[str, ...], Glob, Doc("Only entries that match, or lie in a folder that does.")] = ()
    exclude: Annotated[tuple[str, ...], Glob, Doc("Entries to leave out.")] = ()
    strip_components: Annotated[int, Between(0, 100), Doc("Leading folders to drop from each name.")] = 0
    overwrite: Annotated[bool, Doc("Replace existing files.")] = False


def extract(tool: str, read: Reader, args: ExtractArgs, ctx: Context) -> Outcome:
    notes: list[str] = []
    takes = selector(args.include, args.exclude, lambda: names_in(read, args.path, ctx))
    destination = meant(args.destination, ctx, notes)
    with read(args.path, ctx, notes) as entries, Change(ctx, f"{tool} {args.path}") as change:
        unpacker = _Unpacker(args, destination, change)
        for entry in counted(entries, ctx):
            if takes(entry.name, entry.kind == "folder"):
                try:
                    unpacker.add(entry)
                except NeedsConsent:
                    raise
                except (Denied, Invalid) as error:
                    raise _refusal(entry.name, str(error)) from None
        unpacker.check_links()
        if not unpacker.count and (args.include or args.strip_components):
            raise Failed("No entry is left by `include` and `strip_components`. List the archive to see its names.")
    if unpacker.too_shallow:
        notes.append(
            f"`strip_components` leaves no name for these, so they were left out: {some(unpacker.too_shallow)}."
        )
    change.notes += notes
    where = one_line(destination)
    return change.outcome(f"Extracted {unpacker.count:,} entries ({size(unpacker.total)}) into {where}.\n")


def _refusal(name: str, reason: str) -> Denied:
    return Denied(f"The entry {quoted(name)} is refused. {reason} {_UNTOUCHED} `exclude` can leave an entry out.")


class _Unpacker:
    def __init__(self, args: ExtractArgs, destination: str, change: Change) -> None:
        self.count = 0
        self.total = 0
        self.too_shallow: list[str] = []
        self._args = args
        self._change = change
        self._ctx = ctx = change.ctx
        self._top = ctx.confinement.write(destination, ctx.cwd).target
        self._made: set[str] = set()
        self._links: dict[str, str] = {}
        change.mkdir(self._top)

    def add(self, entry: Entry) -> None:
        if (path := self._place(entry.name)) is None:
            self.too_shallow += [one_line(entry.name)] * (entry.kind != "folder")
            return
        if entry.kind == "special":
            raise Denied("It is a device or a named pipe.")
        self.count += 1
        if entry.kind == "folder":
            self._require_inside(locate(path, "/").target)
            self._change.mkdir(path, None if entry.mode is None else entry.mode & 0o755 | 0o700)
            return
        if path not in self._made and os.path.lexists(path) and not self._args.overwrite:
            raise Failed(
                f"{quoted(entry.name)} already exists. {_UNTOUCHED} Set `overwrite`, or another `destination`."
            )
        self._links.pop(path, None)
        if entry.kind == "link":
            self._check_link(path, entry.target)
            self._change.symlink(entry.target, path)
            self._links[path] = entry.name
        elif entry.kind == "hard link":
            source = self._place(entry.target)
            if source not in self._made or source in self._links:
                raise Denied(f"It is a hard link to {quoted(entry.target)}, which is not a file of this archive.")
            self._change.hardlink(source, path)
        else:
            self._write(entry, path)
        self._made.add(path)

    def check_links(self) -> None:
        """A later entry can change where an earlier link leads."""
        for path, name in self._links.items():
            try:
                if not self._ctx.confinement.rehearsal:  # no link is there then
                    self._check_link(path, os.readlink(path))
            except (Denied, Invalid) as error:
                raise _refusal(name, str(error)) from None

    def _place(self, name: str) -> str | None:
        """Where an entry goes, with the links above it resolved. None if nothing of its name is left."""
        parts = [part for part in name.split("/") if part]  # as in tar, a leading `.` counts as a component
        if name.startswith("/") or ".." in parts:
            raise Denied("Its name leads out of the destination.")
        if not (parts := [part for part in parts[self._args.strip_components :] if part != "."]):
            return None
        path = locate(posixpath.join(self._top, *parts), "/").entry
        self._require_inside(path)
        return path

    def _require_inside(self, path: str) -> None:
        if not is_within(path, self._top):
            raise Denied("It leads out of the destination, through a link.")

    def _check_link(self, path: str, target: str) -> None:
        if not target:
            raise Denied("It is a link to nothing.")
        reached = locate(target, os.path.dirname(path)).target
        if target.startswith("/") or not is_within(reached, self._top):
            raise Denied(f"It links to {quoted(target)}, outside the destination.")
        self._ctx.confinement.write(reached, "/")

    def _write(self, entry: Entry, path: str) -> None:
        most = self._ctx.limits.unpacked_bytes
        if self.total + entry.size > most:
            raise OverLimit(
                f"The archive unpacks to more than {size(most)} (limits.unpacked_bytes). {_UNTOUCHED} "
                "Take a part of it with `include`."
            )
        # Both libraries stop at an entry's stated size, so a header that lies gains nothing.
        self.total += entry.size
        mode = None if entry.mode is None else entry.mode & 0o755 | 0o600  # never set-id, or writable by others
        mtime_ns = int(entry.mtime * 1e9) if 0 <= entry.mtime < _LATEST else None
        content = entry.open()
        assert content is not None
        with content, self._change.stream(path, mode=mode, mtime_ns=mtime_ns, follow=False) as file:
            while block := content.read(CHUNK_BYTES):
                self._ctx.check()
                file.write(block)


def preview(read: Reader, args: ExtractArgs, ctx: Context) -> str:
    with read(args.path, ctx, []) as entries:
        names = [one_line(entry.name) for entry in islice(entries, 41)]
    replacing = ", replacing files that exist" if args.overwrite else ""
    heading = f"Extract into {one_line(args.destination)}{replacing}, from these entries:"
    return "\n".join([heading, *names[:40], *["and more"] * (len(names) > 40)])
