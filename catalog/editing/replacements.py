"""What Sed and Rewrite have in common: which files they go through, and how they tell what they replaced."""

import os
from collections.abc import Sequence

from catalog.context import Context
from catalog.editing.document import Document
from catalog.editing.tallies import Tally, is_short, tallied
from catalog.fs import trees
from catalog.fs.names import existing
from catalog.fs.walk import patterns_in, walk
from catalog.history.change import Change
from protocol.limits import MIB
from protocol.outcome import Outcome

_MOST_DIFF = 2 * MIB


def chosen_files(
    paths: Sequence[str], include: Sequence[str], ctx: Context, notes: list[str]
) -> list[tuple[str, bool]]:
    """Each file once, however many names it has, and whether `paths` names it."""
    given = [existing(path, ctx, notes) for path in paths]
    folders = list(filter(os.path.isdir, given))
    files = [(path, True) for path in given if path not in folders]
    for folder in folders:
        patterns = patterns_in(ctx, folder, include, others=folders)
        files += [
            (one.path, False)
            for one in walk(ctx, folder, towards=patterns)
            if one.is_readable_file and patterns.selects(one.relative) and not trees.is_guarded(ctx, one.path)
        ]
    unique: dict[tuple[int, int], tuple[str, bool]] = {}
    for path, is_named in files:
        status = os.stat(path)
        unique.setdefault((status.st_dev, status.st_ino), (path, is_named))
    return list(unique.values())


class Replacements:
    def __init__(self, if_none: str) -> None:
        self.count = 0
        self._if_none = if_none
        self._tallies: list[Tally] = []
        self._room = _MOST_DIFF

    def add(self, document: Document, name: str, count: int) -> None:
        diff = document.diff() if self._room > 0 else f"changed {name}\n"
        self._room -= len(diff)
        self.count += count
        self._tallies.append(Tally(document.path, f"{name}: {count:,}", diff))

    def of_dry_run(self, notes: Sequence[str]) -> Outcome:
        return Outcome(self._report("Would replace"), notes=(*notes, "Dry run: nothing was written."))

    def of_change(self, change: Change, notes: Sequence[str]) -> Outcome:
        """After the change's block."""
        change.notes += notes
        if is_short(change, self._tallies):
            return change.outcome(self._report("Replaced"))
        return tallied(change, self._headline("Replaced"), self._tallies)

    def _headline(self, verb: str) -> str:
        matches, changed = self.count, len(self._tallies)
        return f"{verb} {matches:,} match{'es' * (matches > 1)} in {changed:,} file{'s' * (changed > 1)}."

    def _report(self, verb: str) -> str:
        if not self._tallies:
            return self._if_none
        return f"{self._headline(verb)}\n" + "".join(one.diff for one in self._tallies)
