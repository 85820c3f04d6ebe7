import os
import re
import stat
from collections.abc import Iterator
from typing import Annotated

from catalog.context import Context
from catalog.fs import trees
from catalog.fs.names import existing, shown
from catalog.fs.walk import walk
from catalog.history.change import Change
from catalog.rules import Doc, Grammar, WritePath
from catalog.spec import Args
from catalog.tools.files import files
from protocol.levels import Access
from protocol.outcome import Outcome

_CLAUSE = r"([ugoa]*)([-+=])([rwxX]*)"
_WHO = {"u": 0o700, "g": 0o070, "o": 0o007, "a": 0o777}
_WHAT = {"r": 0o444, "w": 0o222, "x": 0o111, "X": 0o111}

Mode = Grammar(
    "a mode such as `755`, `+x` or `a-x,u+w` (set-id and sticky bits cannot be set)",
    rf"(?:0o?)?[0-7]{{3}}|{_CLAUSE}(?:,{_CLAUSE})*",
)


class ChmodArgs(Args, frozen=True):
    paths: Annotated[tuple[str, ...], WritePath, Doc("Files or folders.")]
    mode: Annotated[str, Mode, Doc("Octal, as `755`, or symbolic, as `+x` or `a-x,u+w`.")]
    recursive: Annotated[bool, Doc("Also all beneath folders, but for links and protected or hidden files.")] = False


def _preview(args: ChmodArgs, ctx: Context) -> str:
    return "".join(line for _, _, line in _changes(args, ctx, [])) or "No mode would change."


@files.native(access=Access.WRITE, preview=_preview)
def chmod(args: ChmodArgs, ctx: Context) -> Outcome:
    """Change permissions, such as to make a script executable."""
    lines, closing = [], []
    with Change(ctx, f"Chmod {args.mode} {', '.join(args.paths)}") as change:
        for path, mode, line in _changes(args, ctx, change.notes):
            lines.append(line)
            if mode & 0o500 != 0o500 and os.path.isdir(path):  # after that, nothing in it could be reached
                closing.append((path, mode))
            else:
                change.chmod(path, mode)
        for path, mode in sorted(closing, reverse=True):
            change.chmod(path, mode)
    return change.outcome("".join(lines) or "No mode changed.")


def _changes(args: ChmodArgs, ctx: Context, notes: list[str]) -> Iterator[tuple[str, int, str]]:
    """Lazy, so that a folder is opened up before it is entered."""
    for path in _paths(args, ctx, notes):
        old = os.stat(path).st_mode
        if (new := _applied(args.mode, old)) != stat.S_IMODE(old):
            yield path, new, f"{shown(path, ctx)}: {stat.S_IMODE(old):03o} -> {new:03o}\n"


def _paths(args: ChmodArgs, ctx: Context, notes: list[str]) -> Iterator[str]:
    for given in args.paths:
        yield (path := ctx.confinement.write(existing(given, ctx, notes), ctx.cwd).target)
        if args.recursive and os.path.isdir(path):
            for found in walk(ctx, path, everything=True):
                if not (found.entry.is_symlink() or trees.is_guarded(ctx, found.path)):
                    yield found.path


def _applied(mode: str, old: int) -> int:
    is_folder = stat.S_ISDIR(old)
    if mode[0].isdecimal():
        return int(mode, 8) | (old & 0o7000 if is_folder else 0)
    new = stat.S_IMODE(old)
    for who, operator, what in re.findall(_CLAUSE, mode):
        whom = sum({_WHO[letter] for letter in who}) if who and "a" not in who else 0o777
        bits = whom & sum({_WHAT[letter] for letter in what if letter != "X" or is_folder or new & 0o111})
        if not who and operator != "-":
            bits &= ~0o022  # as under the usual umask: `+w` does not open a file to everybody
        new = new & ~bits if operator == "-" else (new & ~whom if operator == "=" else new) | bits
    return new
