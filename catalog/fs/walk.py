"""Walking a folder as a developer sees it: without what git ignores, and without leaving the roots."""

import os
from collections.abc import Iterator, Sequence
from itertools import chain
from operator import attrgetter
from typing import NamedTuple

from catalog.confinement import relative
from catalog.context import Context
from catalog.fs.globs import Patterns
from catalog.fs.ignores import IgnoreRules
from protocol.workspace import DEPENDENCY_FOLDERS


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


def walk(
    ctx: Context,
    folder: str,
    *,
    depth: int | None = None,
    everything: bool = False,
    show_ignored: bool = False,
    unreadable: list[str] | None = None,
    towards: Patterns | None = None,
) -> Iterator[Found]:
    """All beneath `folder`, sorted by name, each folder before what it holds. Links are never followed.

    What git ignores is left out, as are dependency folders. `show_ignored` yields it, marked, without entering it;
    `everything` ignores nothing. A `folder` that is itself ignored has been asked for, so rules from above it do not
    apply. Folders that cannot be listed are added to `unreadable`.

    `towards` makes it a search. That enters only folders where the patterns may select something, and enters `.git`
    or an ignored folder if they name it.
    """
    walker = _Walker(ctx, folder, everything, towards)
    entries, rules = walker.open(walker.top, walker.rules_above)
    stack = [(iter(sorted(entries, key=attrgetter("name"))), rules)]
    while stack:
        rest, rules = stack[-1]
        entry = next(rest, None)
        if entry is None:
            stack.pop()
            continue
        path, is_folder = entry.path, entry.is_dir(follow_symlinks=False)
        ignored, inner = walker.judge(entry, is_folder, rules)
        if ignored and not show_ignored:
            continue
        hidden = not is_folder and ctx.confinement.is_hidden(path)
        yield Found(path, path[walker.skip :], len(stack), entry, is_folder, ignored, hidden)
        if is_folder and not ignored and (depth is None or len(stack) < depth) and walker.is_worth_entering(path):
            try:
                entries, inner = walker.open(path, inner)
                stack.append((iter(sorted(entries, key=attrgetter("name"))), inner))
            except OSError:
                if unreadable is not None:
                    unreadable.append(path)


def passed_over(ctx: Context, folder: str, everything: bool, towards: Patterns) -> Iterator[str]:
    """The relative paths that such a search ignores or does not enter, for a program that does its own walking."""
    walker = _Walker(ctx, folder, everything, towards)
    ahead = [(walker.top, walker.rules_above)]
    while ahead:
        try:
            entries, rules = walker.open(*ahead.pop())
        except OSError:
            continue
        for entry in entries:
            is_folder = entry.is_dir(follow_symlinks=False)
            ignored, inner = walker.judge(entry, is_folder, rules)
            if ignored or (is_folder and not walker.is_worth_entering(entry.path)):
                yield entry.path[walker.skip :]
            elif is_folder:
                ahead.append((entry.path, inner))


def patterns_in(
    ctx: Context, folder: str, given: Sequence[str], everything: bool = False, others: Sequence[str] = ()
) -> Patterns:
    """A call's patterns, for paths beneath `folder`. `others` are the further folders that the call goes through."""

    def base(of: str) -> str:
        path = relative(ctx.confinement.read(of, ctx.cwd).entry, ctx.cwd)
        return "" if path == "." or path.startswith("/") else path

    def paths(beneath: str) -> Iterator[str]:
        above = base(beneath)
        towards = Patterns([pattern for pattern in given if not pattern.startswith("!")], [above], base=above)
        for found in walk(ctx, beneath, everything=everything, show_ignored=True, towards=towards):
            yield from (found.relative, f"{above}/{found.relative}".removeprefix("/"))

    return Patterns(given, chain.from_iterable(map(paths, dict.fromkeys([folder, *others]))), base=base(folder))


class _Walker:
    """Decides what a walk leaves out. Where its rules are None, nothing is ignored."""

    def __init__(self, ctx: Context, folder: str, everything: bool, towards: Patterns | None) -> None:
        self._ctx = ctx
        self._towards = towards
        self.top = ctx.confinement.read(folder, ctx.cwd).target
        self.skip = len(self.top.rstrip("/")) + 1
        self.rules_above = None if everything else self._inherited(self.top)

    def open(self, folder: str, rules: IgnoreRules | None) -> tuple[list[os.DirEntry[str]], IgnoreRules | None]:
        self._ctx.check()
        with os.scandir(folder) as listing:
            entries = list(listing)
        if rules and not {".gitignore", ".git"}.isdisjoint(map(attrgetter("name"), entries)):
            rules = rules.within(folder, self._ctx)
        return entries, rules

    def judge(
        self, entry: os.DirEntry[str], is_folder: bool, rules: IgnoreRules | None
    ) -> tuple[bool, IgnoreRules | None]:
        """Whether an entry is ignored, and the rules that it passes on."""
        if entry.name == ".git":
            ignored = bool(rules or self._towards)
        else:
            ignored = rules is not None and (
                rules.ignores(entry.path, is_folder) or (is_folder and _holds_dependencies(entry.path))
            )
        if ignored and is_folder and self._towards and self._towards.names(entry.path[self.skip :]):
            return False, rules and _rules_when_asked_for(entry.path)
        return ignored, rules

    def is_worth_entering(self, folder: str) -> bool:
        return self._towards is None or self._towards.may_select_in(folder[self.skip :])

    def _inherited(self, folder: str) -> IgnoreRules | None:
        parent, name = os.path.split(folder)
        if not name or not self._ctx.confinement.contains(parent):
            return IgnoreRules()
        above = self._inherited(parent)
        rules = above and above.within(parent, self._ctx)
        if rules and (_holds_dependencies(folder) or rules.ignores(folder, True)):
            return _rules_when_asked_for(folder)
        return rules


def _holds_dependencies(folder: str) -> bool:
    return folder.rpartition("/")[2] in DEPENDENCY_FOLDERS or os.access(f"{folder}/pyvenv.cfg", os.F_OK)


def _rules_when_asked_for(folder: str) -> IgnoreRules | None:
    """Ignore files inside a dependency folder do not count either: `.venv` has one for `*`."""
    return None if _holds_dependencies(folder) else IgnoreRules()
