"""The answer to a change of several files: its diff if that is short, or else a count for each file."""

from collections.abc import Sequence
from typing import NamedTuple

from catalog.history.change import Change
from protocol.outcome import Outcome
from protocol.workspace import is_within

_MOST_DIFFED_FILES = 3
_MOST_DIFF_CHARACTERS = 2000
_MOST_COUNTED_FILES = 30


class Tally(NamedTuple):
    path: str
    """Resolved."""
    row: str
    """Its name and count, which stand for its diff."""
    diff: str


def changed_lines(diff: str) -> str:
    """Such as `+3 -1`, for the diff of one file."""
    hunks = diff.partition("\n@@ ")[2]
    added, removed = hunks.count("\n+"), hunks.count("\n-")
    return f"+{added:,} -{removed:,}"


def tallied(change: Change, headline: str, tallies: Sequence[Tally]) -> Outcome:
    """After the change's block: the counts, and a note of the call that shows the diff."""
    ctx, diff = change.ctx, "".join(one.diff for one in tallies)
    rows = [one.row for one in tallies[:_MOST_COUNTED_FILES]]
    if more := len(tallies) - len(rows):
        rows.append(f"… and {more:,} more")
    if (
        change.number
        and not change.recording.unsaved
        and all(is_within(one.path, ctx.workspace.root) for one in tallies)
    ):
        change.notes.append(f'The diff: Changes(diff=true, since="{change.number}").')
    else:  # Changes cannot show it, so it becomes the call's log, for Output
        ctx.emit(diff.encode())
    return change.outcome("".join(f"{line}\n" for line in (headline, *rows)))


def is_short(change: Change, tallies: Sequence[Tally]) -> bool:
    """Whether the diff itself is the answer. A pipe always gets it."""
    is_few = len(tallies) <= _MOST_DIFFED_FILES and sum(len(one.diff) for one in tallies) <= _MOST_DIFF_CHARACTERS
    return is_few or change.ctx.piped
