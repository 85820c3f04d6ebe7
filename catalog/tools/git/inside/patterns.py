"""Patterns in `paths`. They mean what they do in Grep, and git applies them, so that they reach its history too."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence

from catalog.context import Context
from catalog.fs.globs import alternatives, keep_real_brackets, lineage
from catalog.tools.git.arguments import LITERAL, looks_like_pattern, pathspecs
from catalog.tools.git.inside.repository import WorkingRepository
from protocol.errors import Invalid
from protocol.text import quoted

_RECENT_COMMITS = 1000


def pattern_pathspecs(paths: Sequence[str], ctx: Context, ref: str | None = None) -> list[str]:
    """Each path is a name if a file has it, or had it lately, and otherwise a pattern."""
    unclear = [path for path in paths if looks_like_pattern(path) and not os.path.lexists(path)]
    if not unclear:
        return pathspecs(paths)
    real = _pattern_like_names(WorkingRepository(ctx), ref, in_history=any("[" in path for path in unclear))
    patterns = [path for path in unclear if os.path.normpath(path) not in real]
    names = [path for path in paths if path not in patterns]
    return [*pathspecs(names), *(spec for pattern in patterns for spec in _as_pathspecs(pattern, real))]


def _as_pathspecs(pattern: str, real: set[str]) -> Iterator[str]:
    """Git's `glob` has the same wildcards, but no braces, and it starts every pattern at the current folder."""
    magic = ":(glob,exclude)" if pattern.startswith("!") else ":(glob)"
    for choice in alternatives(pattern.removeprefix("!")):
        choice = keep_real_brackets(choice, real)
        if spec := (choice if "/" in choice.removesuffix("/") else f"**/{choice}").strip("/"):
            yield from (f"{magic}{spec}/**/*", *([] if choice.endswith("/") else [magic + spec]))


def _pattern_like_names(repository: WorkingRepository, ref: str | None, *, in_history: bool) -> set[str]:
    """The files and folders, from `cwd`, whose names could be taken for patterns.

    Only brackets are worth a look at history: `*` and `?` match themselves, so a pattern finds such a name anyway.
    """
    files = repository.records("ls-files", "-z", "--cached", "--others", "--exclude-standard")
    if in_history:
        for revision in filter(None, {"HEAD", *re.split(r"\.{2,3}", ref or "")}):
            files += repository.records("ls-tree", "-z", "-r", "--name-only", revision)
        shape = ["--name-only", "--relative", "--no-renames", "--format=", "--no-show-signature"]
        files += repository.records("log", "-z", *shape, f"--max-count={_RECENT_COMMITS}", "--all")
    return {name for file in files if looks_like_pattern(file) for name in lineage(file) if looks_like_pattern(name)}


def refuse_patterns(repository: WorkingRepository, argv: Iterable[str]) -> None:
    """For a command that changes things. Some would take a pattern for a missing file, do nothing and succeed."""
    paths = [word.removeprefix(LITERAL) for word in argv if word.startswith(LITERAL)]
    paths = [path for path in paths if re.search(r"[*?]|\{.*,", path) and not os.path.lexists(path)]
    for path in paths:
        known = ["ls-files", f"--with-tree={repository.head_or_nothing}", *pathspecs([path])]
        if not (repository.find(*known) or repository.find("log", "--all", "--max-count=1", *pathspecs([path]))):
            raise Invalid(
                f"No file is named {quoted(path)}, and a tool that changes things takes no pattern. "
                "GitLsFiles or GitStatus lists the files that match it."
            )
