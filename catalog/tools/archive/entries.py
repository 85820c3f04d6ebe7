"""What tar and zip share: an archive's entries, listing them, and choosing what to pack."""

import os
import stat
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import IO, Annotated, Literal, NamedTuple

from catalog.confinement import relative
from catalog.context import Context
from catalog.fs import formats
from catalog.fs.globs import Patterns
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


def selector(
    include: Sequence[str], exclude: Sequence[str], names: Callable[[], Iterable[str]]
) -> Callable[[str, bool], bool]:
    """Whether to take a name, which may be a folder's. A folder that matches stands for all in it."""

    def plain(name: str) -> str:
        return name.removeprefix("./").rstrip("/")

    wanted, unwanted = (Patterns(given, map(plain, names()), whole_folders=True) for given in (include, exclude))
    return lambda name, is_folder: (
        wanted.selects(plain(name), is_folder) and not (exclude and unwanted.selects(plain(name), is_folder))
    )


def names_in(read: Reader, path: str, ctx: Context) -> Iterator[str]:
    """This is a pass of its own over the archive, made only when a pattern has brackets."""
    with read(path, ctx, []) as entries:
        yield from (entry.name for entry in counted(entries, ctx))


def unreadable(path: str, file: IO[bytes], kind: str, error: Exception) -> Failed:
    head = os.pread(file.fileno(), 512, 0)
    found = formats.identify(head)
    if found.reader == f"{kind.title()}List":
        cause = one_line(str(error).splitlines()[0][:200] if str(error) else "")
        return Failed(f"{quoted(path)} is {found.media_type}, but damaged, cut short or not a {kind} archive: {cause}")
    return Failed(f"{quoted(path)} is not a {kind} archive that can be read ({found.media_type}). Try {found.reader}.")


def counted(entries: Iterable[Entry], ctx: Context) -> Iterator[Entry]:
    for number, entry in enumerate(entries):
        ctx.check()
        if number == MOST_ENTRIES:
            raise OverLimit(f"The archive has more than {MOST_ENTRIES:,} entries. Ask the user to unpack it.")
        yield entry


def listing(read: Reader, args: ListArgs, ctx: Context) -> Outcome:
    notes: list[str] = []
    takes = selector(args.include, (), lambda: names_in(read, args.path, ctx))
    with read(args.path, ctx, notes) as entries:
        chosen = (entry for entry in counted(entries, ctx) if takes(entry.name, entry.kind == "folder"))
        return _list(chosen, args, ctx, notes)


def _list(entries: Iterable[Entry], args: ListArgs, ctx: Context, notes: list[str]) -> Outcome:
    count = total = 0
    for entry in entries:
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


class PathsToPack:
    """The paths to pack, by the name that each gets. Links are packed as links; hidden files never are."""

    def __init__(self, args: CreateArgs, ctx: Context) -> None:
        self.paths: dict[str, str] = {}
        self.notes: list[str] = []
        self._ctx = ctx
        self._found: list[tuple[str, str, bool]] = []
        self._unreadable: list[str] = []
        self.path = meant(args.path, ctx, self.notes)
        """The archive's."""
        self._archive = ctx.confinement.write(self.path, ctx.cwd).target
        self._left_out: dict[str, list[str]] = {"hidden": [], "ignored": [], "special": []}
        if os.path.lexists(self.path) and not args.overwrite:
            raise Failed(f"{quoted(self.path)} already exists. Choose another name, or set `overwrite`.")
        for source in args.sources:
            self._add_source(existing(source, ctx, self.notes), args.ignored)
        takes = selector((), args.exclude, lambda: (name for name, _, _ in self._found))
        for name, path, is_folder in self._found:
            if path != self._archive and takes(name, is_folder):
                self._add(name, path)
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
            self._found.append((top, target, os.path.isdir(target)))
        inside = walk(ctx, target, everything=everything, show_ignored=True, unreadable=self._unreadable)
        for found in inside if os.path.isdir(target) else ():
            name = f"{top}/{found.relative}".removeprefix("./")
            if found.hidden or (found.ignored and has_hidden_name(found.entry.name)):
                self._left_out["hidden"].append(name)
            elif found.ignored:
                self._left_out["ignored"].append(name)
            else:
                self._found.append((name, found.path, found.is_folder))

    def _add(self, name: str, path: str) -> None:
        if path in self._unreadable:
            raise Failed(f"{quoted(relative(path, self._ctx.cwd))} cannot be read. Leave it out with `exclude`.")
        if stat.S_IFMT(os.lstat(path).st_mode) not in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK):
            self._left_out["special"].append(name)
        elif self.paths.setdefault(name, path) != path:
            raise Invalid(f"Two sources would both be named {quoted(name)}. Set `cwd` to a folder above both.")

    def summary(self) -> str:
        return f"Packed {len(self.paths):,} entries into {one_line(self.path)} ({size(os.path.getsize(self.path))}).\n"


def preview_create(args: CreateArgs, ctx: Context) -> str:
    selection = PathsToPack(args, ctx)
    names = [one_line(name) for name in list(selection.paths)[:40]]
    names += [f"and {len(selection.paths) - 40:,} more"] * (len(selection.paths) > 40)
    return "\n".join([f"Pack {len(selection.paths):,} entries into {one_line(args.path)}:", *names, *selection.notes])
