"""Walking a folder as a developer sees it: without what git ignores, and without leaving the roots."""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from catalog.context import Context
from catalog.fs.globs import translate
from catalog.fs.reading import open_bytes
from protocol.errors import CallError

DEPENDENCIES = frozenset({"node_modules", ".venv"})
SKIPPED = DEPENDENCIES | {".git", "__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache", ".tox"}
"""Folders that count as ignored with or without a `.gitignore`."""

_MOST_RULE_BYTES = 1024 * 1024


class Found(NamedTuple):
    path: str
    """Absolute. No folder in it is a link."""
    relative: str
    """From the folder walked."""
    depth: int
    """1 for that folder's own entries."""
    entry: os.DirEntry[str]
    """Pass `follow_symlinks=False` to its methods: a link may lead outside the roots."""
    is_folder: bool
    ignored: bool
    hidden: bool
    """A file such as `.env`, whose name may be shown but which must not be opened."""

    @property
    def is_readable_file(self) -> bool:
        return not self.hidden and self.entry.is_file(follow_symlinks=False)


class _Rules:
    """One ignore file. The last line that matches decides, so its lines are tried backwards."""

    def __init__(self, folder: str, text: str) -> None:
        self._skip = len(folder.rstrip("/")) + 1
        self._ignores: list[bool] = []
        expressions = []
        for line in reversed(text.split("\n")):
            line = re.sub(r"(?<!\\) +$", "", line.removesuffix("\r"))
            pattern = line.removeprefix("!")
            if pattern.strip("/") and not line.startswith("#"):
                self._ignores.append(pattern == line)
                kind = "d" if pattern.endswith("/") else "."
                expressions.append(f"{kind}{translate(pattern.removesuffix('/'))}()")
        self._match = re.compile("|".join(expressions) or "(?!)", re.DOTALL).fullmatch

    def verdict(self, path: str, is_folder: bool) -> bool | None:
        match = self._match(("d" if is_folder else "f") + path[self._skip :])
        return self._ignores[match.lastindex - 1] if match and match.lastindex else None


def walk(
    ctx: Context,
    folder: str,
    *,
    depth: int | None = None,
    everything: bool = False,
    show_ignored: bool = False,
    unreadable: list[str] | None = None,
) -> Iterator[Found]:
    """All beneath `folder`, sorted by name, each folder before what it holds. Links are never followed.

    What `.gitignore` files, `.git/info/exclude` or SKIPPED name is left out. `show_ignored` yields it, marked,
    without entering it; `everything` ignores nothing, `.git` included. A `folder` that is itself ignored has been
    asked for, so rules from above it do not apply. Folders that cannot be listed are added to `unreadable`.
    """
    top = ctx.confinement.read(folder, ctx.cwd).target
    skip = len(top.rstrip("/")) + 1
    stack = [_open(ctx, top, None if everything else _inherited(ctx, top))]
    while stack:
        entries, rules = stack[-1]
        entry = next(entries, None)
        if entry is None:
            stack.pop()
            continue
        path, is_folder = entry.path, entry.is_dir(follow_symlinks=False)
        ignored = rules is not None and _is_ignored(path, entry.name, is_folder, rules)
        if ignored and not show_ignored:
            continue
        hidden = not is_folder and ctx.confinement.is_hidden(path)
        yield Found(path, path[skip:], len(stack), entry, is_folder, ignored, hidden)
        if is_folder and not ignored and (depth is None or len(stack) < depth):
            try:
                stack.append(_open(ctx, path, rules))
            except OSError:
                if unreadable is not None:
                    unreadable.append(path)


def _open(
    ctx: Context, folder: str, rules: list[_Rules] | None
) -> tuple[Iterator[os.DirEntry[str]], list[_Rules] | None]:
    ctx.check()
    with os.scandir(folder) as listing:
        entries = {entry.name: entry for entry in listing}
    if rules is not None and (".gitignore" in entries or ".git" in entries):
        rules = _with_own(ctx, folder, rules)
    return (entries[name] for name in sorted(entries)), rules


def _with_own(ctx: Context, folder: str, above: list[_Rules]) -> list[_Rules]:
    """Nearest first. A repository inside another starts afresh."""
    own = []
    for name in (".gitignore", ".git/info/exclude"):
        if os.path.isfile(path := f"{folder}/{name}"):
            try:
                with open_bytes(ctx.confinement.read(path, ctx.cwd).target, ctx) as file:
                    own.append(_Rules(folder, file.read(_MOST_RULE_BYTES).decode("utf-8-sig", "surrogateescape")))
            except (OSError, CallError):
                ctx.check()  # git too goes on without an ignore file that it cannot read
    return own if os.path.lexists(f"{folder}/.git") else own + above


def _inherited(ctx: Context, folder: str) -> list[_Rules]:
    parent, name = os.path.split(folder)
    if not name or not ctx.confinement.contains(parent):
        return []
    rules = _with_own(ctx, parent, _inherited(ctx, parent))
    return [] if _is_ignored(folder, name, True, rules) else rules


def _is_ignored(path: str, name: str, is_folder: bool, rules: list[_Rules]) -> bool:
    if name == ".git" or (is_folder and (name in SKIPPED or os.path.lexists(f"{path}/pyvenv.cfg"))):
        return True
    for one in rules:
        if (verdict := one.verdict(path, is_folder)) is not None:
            return verdict
    return False
