"""Mkdir, Touch and Ln."""

import os
from typing import Annotated

from catalog.context import Context
from catalog.fs.names import existing, meant, shown
from catalog.history.change import Change
from catalog.rules import Doc, ReadPath, WriteEntry, WritePath
from catalog.spec import Args
from catalog.tools.files import files
from catalog.tools.files.arguments import Overwrite
from protocol.errors import Failed, Invalid
from protocol.levels import Access
from protocol.outcome import Outcome
from protocol.text import one_line, quoted


class PathsArgs(Args, frozen=True):
    paths: Annotated[tuple[str, ...], WritePath, Doc("One or more. Parent folders are made.")]


class LnArgs(Args, frozen=True):
    target: Annotated[str, ReadPath, Doc("What the link leads to, from `cwd` like any path. It must exist.")]
    path: Annotated[str, WriteEntry, Doc("The link to make.")]
    hard: Annotated[bool, Doc("Make a hard link instead of a symbolic one.")] = False
    overwrite: Overwrite = False


def _preview_folders(args: PathsArgs, ctx: Context) -> str:
    return "".join(f"Make the folder {one_line(path)}\n" for path in args.paths)


@files.native(access=Access.WRITE, destructive=False, preview=_preview_folders)
def mkdir(args: PathsArgs, ctx: Context) -> Outcome:
    """Make folders. One that exists is left as it is."""
    lines = []
    with Change(ctx, f"Mkdir {', '.join(args.paths)}") as change:
        for given in args.paths:
            path = meant(given, ctx, change.notes)
            lines.append(f"Made {one_line(path)}/\n" if change.mkdir(path) else f"{one_line(path)}/ already exists\n")
    return change.outcome("".join(lines))


def _preview_touch(args: PathsArgs, ctx: Context) -> str:
    return "".join(
        f"{'Update the time of' if os.path.exists(path) else 'Create the empty file'} {one_line(path)}\n"
        for path in args.paths
    )


@files.native(access=Access.WRITE, destructive=False, preview=_preview_touch)
def touch(args: PathsArgs, ctx: Context) -> Outcome:
    """Set files' times to now. A missing file is created empty."""
    lines = []
    with Change(ctx, f"Touch {', '.join(args.paths)}") as change:
        for given in args.paths:
            exists = os.path.exists(path := meant(given, ctx, change.notes))
            change.touch(path) if exists else change.write(path, b"")
            lines.append(f"{'Touched' if exists else 'Created'} {one_line(path)}\n")
    return change.outcome("".join(lines))


def _link(args: LnArgs, ctx: Context, notes: list[str]) -> tuple[str, str, str]:
    """The link's text, or the file for a hard link; the link's path; and a description."""
    target = ctx.confinement.read(existing(args.target, ctx, notes), ctx.cwd)
    path = ctx.confinement.write(meant(args.path, ctx, notes, follow=False), ctx.cwd, follow=False).entry
    if path in target:
        raise Invalid(f"{quoted(args.path)} cannot be a link to itself.")
    if os.path.lexists(path) and not args.overwrite:
        raise Failed(f"{quoted(args.path)} already exists. Pass overwrite=true to replace it.")
    if args.hard:
        return target.target, path, f"the hard link {shown(path, ctx)} to {shown(target.target, ctx)}"
    text = os.path.relpath(target.entry, os.path.dirname(path))
    return text, path, f"the link {shown(path, ctx)} -> {one_line(text)}"


def _preview_link(args: LnArgs, ctx: Context) -> str:
    _, path, description = _link(args, ctx, [])
    return f"Make {description}{', replacing what is there' * os.path.lexists(path)}"


@files.native(access=Access.WRITE, preview=_preview_link)
def ln(args: LnArgs, ctx: Context) -> Outcome:
    """Link to something inside the workspace. A symbolic link is relative, so it survives moving the workspace."""
    with Change(ctx, f"Ln {args.path}") as change:
        target, path, description = _link(args, ctx, change.notes)
        change.hardlink(target, path) if args.hard else change.symlink(target, path)
    return change.outcome(f"Made {description}")
