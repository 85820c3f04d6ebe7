"""What git ignores: the rules of `.gitignore` files and `.git/info/exclude`."""

import os
import re
from contextlib import suppress
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple, Self

from catalog.context import Context
from catalog.fs.globs import Wildcards
from catalog.fs.reading import open_bytes
from protocol.errors import CallError

_MOST_BYTES = 1024 * 1024
# Git never matches a line with an open bracket, a last lone backslash or an empty part. Spaces at the end do not count.
_LINE = re.compile(r"(?!#|.*//)((?: *+(?:[^\\[ ]|\\.|\[[!^]?+\]?+(?:\[:\w+:\]|\\.|[^]\\])*+\]))++) *", re.DOTALL)

_Runs = tuple[tuple[bool, Wildcards], ...]
"""A file's lines, last first, in runs that ignore or that bring back."""


class IgnoreRules(NamedTuple):
    """The ignore files that hold in one folder, nearest first."""

    files: tuple[tuple[int, _Runs], ...] = ()
    """Each with the length of its own folder's path."""
    in_ignored_folder: bool = False
    """No rule brings back what is in one."""

    def ignores(self, path: str, is_folder: bool) -> bool:
        """For the absolute path of one of that folder's entries."""
        if self.in_ignored_folder:
            return True
        spelt = path if path.isascii() else _bytewise(path)
        for skip, runs in self.files:
            for verdict, wildcards in runs:
                if wildcards.matches(spelt[skip:], is_folder):
                    return verdict
        return False

    def within(self, folder: str, ctx: Context) -> Self:
        """The rules one level down, in `folder`. A repository inside another starts afresh."""
        is_repository = os.path.lexists(f"{folder}/.git")
        paths = [f"{folder}/.gitignore", *([f"{_common_folder(folder, ctx)}/info/exclude"] if is_repository else [])]
        skip = len(_bytewise(folder.rstrip("/"))) + 1
        # Git does not follow a `.gitignore` that is a link.
        own = tuple((skip, _parse(_read(path, ctx))) for path in paths[os.path.islink(paths[0]) :])
        return type(self)(own) if is_repository else self._replace(files=own + self.files)


def _bytewise(path: str) -> str:
    """One character for each byte, since that is what git's `?` and brackets match."""
    return os.fsencode(path).decode("latin-1")


@lru_cache(256)
def _parse(data: bytes) -> _Runs:
    text = data.removeprefix(b"\xef\xbb\xbf").decode("latin-1")
    lines = [match[1] for line in text.split("\n") if (match := _LINE.fullmatch(line.removesuffix("\r")))]
    return tuple(
        (not is_negated, Wildcards([line.removeprefix("!") for line in run]))
        for is_negated, run in groupby(reversed(lines), lambda line: line.startswith("!"))
    )


def _common_folder(top: str, ctx: Context) -> str:
    """In a submodule or a linked worktree, `.git` is a file that says where git's folder is."""
    pointer = os.fsdecode(_read(f"{top}/.git", ctx)).removeprefix("gitdir: ").rstrip("\r\n")
    own = os.path.join(top, pointer or ".git")
    return os.path.join(own, os.fsdecode(_read(f"{own}/commondir", ctx)).rstrip("\r\n"))


def _read(path: str, ctx: Context) -> bytes:
    """Git too goes on without a file that it cannot read."""
    if os.path.isfile(path):
        with suppress(OSError, CallError), open_bytes(ctx.confinement.read(path, ctx.cwd).target, ctx) as file:
            return file.read(_MOST_BYTES)
        ctx.check()
    return b""
