"""Cp and Mv."""

import os
import stat
from typing import Annotated

from catalog.confinement import relative
from catalog.context import Context
from catalog.fs import trees
from catalog.fs.names import existing, meant, shown
from catalog.fs.reading import CHUNK_BYTES, open_bytes
from catalog.history.change import Change
from catalog.rules import Doc, Obvious, ReadPath, WriteEntry
from catalog.spec import Args
from catalog.tools.files import files
from catalog.tools.files.arguments import DestinationRule, Overwrite
from protocol.errors import Failed, Invalid
from protocol.levels import Access
from protocol.outcome import Outcome
from protocol.text import quoted, some
from protocol.workspace import is_within

_DESTINATION = Doc("The new path, or a folder to put it in.")


class CpArgs(Args, frozen=True):
    source: Annotated[str, ReadPath, Obvious("A file or folder.")]
    destination: Annotated[str, DestinationRule(writes=True, follow=True), _DESTINATION]
    overwrite: Overwrite = False
    recursive: Annotated[bool, Obvious("Allow a folder.")] = True


class MvArgs(Args, frozen=True):
    source: Annotated[str, WriteEntry, Obvious("A file, link or folder.")]
    destination: Annotated[str, DestinationRule(writes=True, follow=False), _DESTINATION]
    overwrite: Overwrite = False


class _Copy:
    """All that a Cp will do, checked before any of it is done."""

    def __init__(self, args: CpArgs, ctx: Context) -> None:
        self.notes: list[str] = []
        location = ctx.confinement.read(existing(args.source, ctx, self.notes), ctx.cwd)
        self.source = location.target
        self.path = ctx.confinement.write(_place(location.entry, args.destination, ctx, self.notes), ctx.cwd).target
        if not os.path.isdir(self.source):
            open_bytes(relative(self.source, ctx.cwd), ctx).close()
        elif not args.recursive:
            raise Failed(f"{quoted(args.source)} is a folder. Pass recursive=true to copy it.")
        self.entries: list[tuple[str, str, os.stat_result]] = []
        left_out: list[str] = []
        replaced = []

        def is_left_alone(path: str) -> bool:
            if not ctx.confinement.is_protected(self.path):
                return trees.is_guarded(ctx, path)
            return ctx.confinement.is_hidden(path) or ctx.confinement.is_in_git_folder(path)  # the user sees the rest

        for inner, status in trees.tree_at(ctx, self.source):
            path = self.path + inner[len(self.source) :]
            if is_within(path, self.source):
                raise Invalid(f"{quoted(args.source)} cannot be copied onto or into itself. Name another destination.")
            if left_out and is_within(inner, left_out[-1]):
                continue
            is_plain = stat.S_IFMT(status.st_mode) in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK)
            if inner != self.source and (not is_plain or ctx.confinement.is_hidden(inner) or is_left_alone(path)):
                left_out.append(inner)
                continue
            self.entries.append((inner, path, status))
            if (old := trees.status_of(path)) and not (stat.S_ISDIR(status.st_mode) and os.path.isdir(path)):
                _require_overwrite(path, args.overwrite, ctx)
                replaced.append(old)
        if left_out:
            self.notes.append(f"Left out as protected, hidden or special: {some([shown(p, ctx) for p in left_out])}.")
        self.description = (
            f"{trees.describe(ctx, [(inner, s) for inner, _, s in self.entries])} to {shown(self.path, ctx)}"
        )
        self.description += f", replacing {len(replaced):,} file{'s' * (len(replaced) > 1)}." if replaced else "."


def _preview_copy(args: CpArgs, ctx: Context) -> str:
    return f"Copy {_Copy(args, ctx).description}"


@files.native(access=Access.WRITE, everyday=True, slow=True, preview=_preview_copy)
def cp(args: CpArgs, ctx: Context) -> Outcome:
    """Copy a file or a folder."""
    copy = _Copy(args, ctx)
    with Change(ctx, f"Cp {args.source} to {args.destination}") as change:
        for source, path, status in copy.entries:
            if stat.S_ISDIR(status.st_mode):
                change.mkdir(path, status.st_mode & 0o777)
            elif stat.S_ISLNK(status.st_mode):
                change.symlink(os.readlink(source), path)
            else:
                mode = None if os.path.exists(path) else status.st_mode & 0o777
                with change.stream(path, mode=mode) as file, open_bytes(source, ctx) as original:
                    while block := original.read(CHUNK_BYTES):
                        file.write(block)
    change.notes += copy.notes
    return change.outcome(f"Copied {copy.description}")


def _move(args: MvArgs, ctx: Context, notes: list[str]) -> tuple[str, str, str]:
    """The source, its new path, and a description."""
    source = ctx.confinement.write(existing(args.source, ctx, notes, follow=False), ctx.cwd, follow=False).entry
    path = ctx.confinement.write(_place(source, args.destination, ctx, notes), ctx.cwd, follow=False).entry
    tree = trees.takeable(ctx, source, path)
    replaces = trees.is_taken(path, source)
    if replaces:
        if path in (source, os.path.realpath(source)) or os.path.samestat(tree[0][1], os.lstat(path)):
            raise Invalid(f"{quoted(args.source)} and {quoted(relative(path, ctx.cwd))} are the same file.")
        _require_overwrite(path, args.overwrite, ctx)
    return source, path, f"{trees.describe(ctx, tree)} to {shown(path, ctx)}{', replacing that file' * replaces}."


@files.native(
    access=Access.WRITE, everyday=True, slow=True, preview=lambda args, ctx: f"Move {_move(args, ctx, [])[2]}"
)
def mv(args: MvArgs, ctx: Context) -> Outcome:
    """Move or rename a file or a folder."""
    with Change(ctx, f"Mv {args.source} to {args.destination}") as change:
        source, path, description = _move(args, ctx, change.notes)
        was_reachable = os.path.exists(source)
        change.rename(source, path, overwrite=args.overwrite)
        if was_reachable and os.path.islink(path) and not os.path.exists(path):
            change.notes.append(f"The link to {quoted(os.readlink(path))} leads nowhere from there. Ln can remake it.")
    return change.outcome(f"Moved {description}")


def _place(source: str, destination: str, ctx: Context, notes: list[str]) -> str:
    remarks: list[str] = []
    path = meant(destination.rstrip("/"), ctx, remarks, follow=False)
    if remarks and ctx.confinement.read(path, ctx.cwd, follow=False).entry == source:
        return destination  # renaming a file to its look-alike is the way to repair its name
    notes += remarks
    if destination.endswith("/") or (os.path.isdir(path) and trees.is_taken(os.path.abspath(path), source)):
        return f"{path}/{os.path.basename(source)}"
    return path


def _require_overwrite(path: str, overwrite: bool, ctx: Context) -> None:
    name = quoted(relative(path, ctx.cwd))
    if os.path.isdir(path) and not os.path.islink(path):
        raise Failed(f"{name} already exists, and is a folder. Remove it first, or choose another name.")
    if not overwrite:
        raise Failed(f"{name} already exists, so nothing was changed. Pass overwrite=true to replace it.")
