"""What tar and zip share: an archive's entries, listing them, and choosing what to pack."""

import os
import stat
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from typing import IO, Annotated, Literal, NamedTuple

from catalog.confinement import relative
from catalog.context import Context
from catalog.fs import formats
from catalog.fs.change import NoUndo
from catalog.fs.globs import matcher
from catalog.fs.names import existing, meant
from catalog.fs.walk import walk
from catalog.rules import Between, Doc, Glob, ReadPath, WritePath
from catalog.spec import Args
from protocol.errors import Failed, Invalid, OverLimit
from protocol.outcome import Outcome
from protocol.text import one_line, quoted, size, some
from protocol.workspace import has_hidden_name, is_within

MOST_ENTRIES = 200_000
Kind = Literal["file", "folder", "link", "hard link", "special"]


class Entry(NamedTuple):
    name: str
    kind: Kind
    size: int
    mode: int | None
    mtime: float
    open: Callable[[], IO[bytes] | None]
    target: str = ""


Reader = Callable[[str, Context, list[str]], AbstractContextManager[Iterator[Entry]]]
"""Opens an archive of one format, and adds any remarks to the list."""


class ListArgs(Args, frozen=True):
    path: Annotated[str, ReadPath, Doc("The archive.")]
    include: Annotated[tuple[str, ...], Glob, Doc("Only entries that match, or lie in a folder that does.")] = ()
    limit: Annotated[int, Between(1, MOST_ENTRIES), Doc("Most entries to show.")] = 500


class CreateArgs(Args, frozen=True):
    path: Annotated[str, WritePath, Doc("The archive to make.")]
    sources: Annotated[tuple[str, ...], ReadPath, Doc("Files and folders. Entries are named as from `cwd`.")]
    exclude: Annotated[tuple[str, ...], Glob, Doc("Patterns to leave out.")] = ()
    ignored: Annotated[bool, Doc("Also pack what git ignores, node_modules, .venv and .git.")] = False
    overwrite: Annotated[bool, Doc("Replace an existing archive.")] = False
    no_undo: NoUndo = False


def selector(globs: Iterable[str]) -> Callable[[str], bool]:
    """Whether a name, or a folder above it, matches one of `globs`."""
    matchers = [matcher(glob.rstrip("/")) for glob in globs]

    def selects(name: str) -> bool:
        parts = name.removeprefix("./").rstrip("/").split("/")
        return any(matches("/".join(parts[:end])) for matches in matchers for end in range(1, len(parts) + 1))

    return selects


def unreadable(path: str, file: IO[bytes], kind: str, error: Exception) -> Failed:
    head = os.pread(file.fileno(), 512, 0)
    found = formats.identify(head)
    if found.reader == f"{kind.title()}List":
        cause = one_line(str(error).splitlines()[0][:200] if str(error) else "")
        return Failed(f"{quoted(path)} is {found.name}, but damaged, cut short or not a {kind} archive: {cause}")
    return Failed(f"{quoted(path)} is not a {kind} archive that can be read ({found.name}). Try {found.reader}.")


def counted(entries: Iterable[Entry], ctx: Context) -> Iterator[Entry]:
    for number, entry in enumerate(entries):
        ctx.check()
        if number == MOST_ENTRIES:
            raise OverLimit(f"The archive has more than {MOST_ENTRIES:,} entries. Ask the user to unpack it.")
        yield entry


def listing(read: Reader, args: ListArgs, ctx: Context) -> Outcome:
    notes: list[str] = []
    with read(args.path, ctx, notes) as entries:
        return _list(entries, args, ctx, notes)


def _list(entries: Iterable[Entry], args: ListArgs, ctx: Context, notes: list[str]) -> Outcome:
    selects = selector(args.include)
    count = total = 0
    for entry in counted(entries, ctx):
        if args.include and not selects(entry.name):
            continue
        count, total = count + 1, total + entry.size
        name = one_line(entry.name.rstrip("/") + "/" * (entry.kind == "folder"))
        if ctx.piped:
            ctx.emit(f"{name}\n".encode())
        elif count <= args.limit:
            about = f"{entry.kind} to {one_line(entry.target)}" if entry.target else entry.kind
            ctx.emit(f"{name}\t{size(entry.size) if entry.kind == 'file' else about}\t{_day(entry.mtime)}\n".encode())
    is_cut = count > args.limit and not ctx.piped
    more = f" The first {args.limit:,} are shown: use `include`, or raise `limit`." if is_cut else ""
    notes.append(f"{count:,} entries, {size(total)} unpacked.{more}")
    return Outcome(notes=tuple(notes), truncated=is_cut, facts={"entries": count, "bytes": total})


def _day(mtime: float) -> str:
    try:
        return time.strftime("%Y-%m-%d", time.localtime(mtime))
    except (ValueError, OverflowError, OSError):
        return "?"


class Selection:
    """The paths to pack, by the name that each gets. Links are packed as links; hidden files never are."""

    def __init__(self, args: CreateArgs, ctx: Context) -> None:
        self.paths: dict[str, str] = {}
        self.notes: list[str] = []
        self._ctx = ctx
        self._excludes = selector(args.exclude)
        self.path = meant(args.path, ctx, self.notes)
        """The archive's."""
        self._archive = ctx.confinement.write(self.path, ctx.cwd).target
        self._left_out: dict[str, list[str]] = {"hidden": [], "ignored": [], "special": []}
        if os.path.lexists(self.path) and not args.overwrite:
            raise Failed(f"{quoted(self.path)} already exists. Choose another name, or set `overwrite`.")
        for source in args.sources:
            self._add_source(existing(source, ctx, self.notes), args.ignored)
        for why, names in self._left_out.items():
            if names:
                listed = some([quoted(name) for name in names], 5)
                self.notes.append(f"Left out as {why}: {listed}." + " `ignored` packs these." * (why == "ignored"))
        if not self.paths:
            raise Invalid(" ".join(["There is nothing to pack. Check `sources` and `exclude`.", *self.notes]))

    def _add_source(self, source: str, everything: bool) -> None:
        ctx = self._ctx
        entry, target = ctx.confinement.read(source, ctx.cwd)
        top = relative(entry, ctx.cwd) if is_within(entry, ctx.cwd) else os.path.basename(entry)
        if top != ".":
            self._add(top, target)
        unreadable: list[str] = []
        inside = walk(ctx, target, everything=everything, show_ignored=True, unreadable=unreadable)
        for found in inside if os.path.isdir(target) else ():
            name = f"{top}/{found.relative}".removeprefix("./")
            if found.hidden or (found.ignored and has_hidden_name(found.entry.name)):
                self._left_out["hidden"].append(name)
            elif found.ignored:
                self._left_out["ignored"].append(name)
            else:
                self._add(name, found.path)
        if unreadable := [path for path in unreadable if not self._excludes(relative(path, ctx.cwd))]:
            raise Failed(f"{quoted(relative(unreadable[0], ctx.cwd))} cannot be read. Leave it out with `exclude`.")

    def _add(self, name: str, path: str) -> None:
        if path == self._archive or self._excludes(name):
            return
        if stat.S_IFMT(os.lstat(path).st_mode) not in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK):
            self._left_out["special"].append(name)
        elif self.paths.setdefault(name, path) != path:
            raise Invalid(f"Two sources would both be named {quoted(name)}. Set `cwd` to a folder above both.")

    def summary(self) -> str:
        return f"Packed {len(self.paths):,} entries into {one_line(self.path)} ({size(os.path.getsize(self.path))}).\n"


def preview_create(args: CreateArgs, ctx: Context) -> str:
    selection = Selection(args, ctx)
    names = [one_line(name) for name in list(selection.paths)[:40]]
    return "\n".join([f"Pack {len(selection.paths):,} entries into {one_line(args.path)}:", *names, *selection.notes])
