"""Changes and Undo."""

import io
import os
import stat
import time
from collections.abc import Iterator
from itertools import islice
from typing import Annotated

from catalog.context import Context
from catalog.fs import trees
from catalog.fs.diffs import unified
from catalog.fs.history import Entry, History
from catalog.fs.journal import Put, Step
from catalog.fs.names import shown
from catalog.fs.reading import TextFile, open_text
from catalog.fs.undo import Record, Reversal
from catalog.history.change import Change
from catalog.review.net import NetChange
from catalog.review.rewind import Rewind
from catalog.review.selection import Filter
from catalog.rules import Between, Doc, Grammar, Obvious
from catalog.spec import Args
from catalog.tools.files import files
from catalog.tools.files.arguments import read_if_dry
from protocol.errors import Denied, Failed, Invalid, OverLimit
from protocol.levels import Access
from protocol.limits import MIB
from protocol.outcome import Outcome
from protocol.text import one_line

_LISTED_STEPS = 50


_Since = Grammar("an age, a time or a change's number", r"[\w:.+ -]+")


class ChangesArgs(Args, frozen=True):
    all_agents: Annotated[bool, Doc("Include other agents' changes in this workspace.")] = False
    limit: Annotated[int, Between(1, 10_000), Doc("Most changes to list.")] = 20
    since: Annotated[str | None, _Since, Doc("An age (15m), ISO time or change number.")] = None
    diff: Annotated[bool, Doc("Show their net diff.")] = False
    exact: Annotated[bool, Doc("The diff as a patch for git apply.")] = False


class UndoArgs(Args, frozen=True):
    change: Annotated[int | None, Between(1, 10**12), Doc("A change's number. Default: your latest.")] = None
    force: Annotated[bool, Doc("Even if files have changed since.")] = False
    dry_run: Annotated[bool, Obvious("Only show what it would do.")] = False
    all_agents: Annotated[bool, Obvious("Any agent's, not only yours.")] = False
    since: Annotated[str | None, _Since, Doc("Undo all from this age (15m) or number on.")] = None

    def __post_init__(self) -> None:
        if self.change and self.since:
            raise Invalid("Give `change` for one change or `since` for several, not both.")


@files.native(access=Access.READ, uses_history=True, slow=True)
def changes(args: ChangesArgs, ctx: Context) -> Outcome:
    """List what file tools and commands changed, newest first: number for Undo, age, agent and what was done."""
    wanted = Filter.of(ctx, args.since, all_agents=args.all_agents)
    if args.diff or args.exact:
        from catalog.review.report import diff_outcome  # hashlib is slow to import, and every file worker loads this

        return diff_outcome(ctx, NetChange(ctx, wanted), exact=args.exact)
    entries = list(islice(wanted.entries(History(ctx.limits)), args.limit + 1))
    notes = ["There are older changes. Raise `limit` to see them."] * (len(entries) > args.limit)
    if not entries:
        whose = ctx.workspace.root if args.all_agents else "you"
        notes.append(f"No changes are recorded for {whose}{' since then' * bool(args.since)}.")
    return Outcome("".join(map(_row, entries[: args.limit])), notes=tuple(notes))


def _preview(args: UndoArgs, ctx: Context) -> str:
    if args.since:
        rewind = _rewind(args, ctx)
        return _plan(rewind.title, rewind.reversal, rewind, ctx) + "".join(f"{note}\n" for note in rewind.notes)
    entry = _chosen(args, ctx)
    with History(ctx.limits).open(entry.number) as journal:
        reversal = Reversal(ctx, entry, journal, force=args.force)
        reversal.check()
        return _plan(_title(entry), reversal, journal, ctx)


def _plan(title: str, reversal: Reversal, journal: Record, ctx: Context) -> str:
    steps, notes = reversal.plan()
    diffs = [_diff(step, journal, ctx) for step in steps[:_LISTED_STEPS]]
    report = _report(f"Would undo {title}", list(map(reversal.describe, steps)))
    return "".join([report, *diffs, *(f"{note}\n" for note in notes)])


@files.native(
    access=Access.WRITE,
    access_for=read_if_dry,
    everyday=True,
    writes_anywhere=True,
    uses_history=True,
    slow=True,
    preview=_preview,
)
def undo(args: UndoArgs, ctx: Context) -> str | Outcome:
    """Reverse what a file tool or a command changed, deletions included. Repeat to go further back."""
    if args.dry_run:
        return _preview(args, ctx)
    if args.since:
        return _undo_several(_rewind(args, ctx))
    history = History(ctx.limits)
    entry = _chosen(args, ctx)
    with history.open(entry.number) as journal:
        reversal = Reversal(ctx, entry, journal, force=args.force)
        reversal.check()
        # Without `force`, all that is lost is what the change itself made, which is what the caller asks for.
        record = args.force or reversal.weight <= trees.recordable_bytes(ctx)
        try:
            with Change(
                ctx, f"Undo {entry.number}", record=record, undoes=entry.number, ignored=reversal.ignored
            ) as change:
                done = list(reversal.run(change))
        except OverLimit:
            raise OverLimit(
                "Nothing was changed: what this would discard is too large to record (limits.undo_change_bytes). "
                "Move or remove the files that have changed since, then try again."
            ) from None
    if entry.header.lost_ignored:
        change.notes.append("The ignored files that it changed stay as they are: the history had no room to keep them.")
    if record:
        change.notes.append(f"Undo with change={change.number} redoes it.")
    return change.outcome(_report(f"Undid {_title(entry)}", done))


def _rewind(args: UndoArgs, ctx: Context) -> Rewind:
    return Rewind(ctx, NetChange(ctx, Filter.of(ctx, args.since, all_agents=args.all_agents)), force=args.force)


def _undo_several(rewind: Rewind) -> Outcome:
    change, done = rewind.run()
    change.notes += [*rewind.notes, f"Undo with change={change.number} redoes it."]
    return change.outcome(_report(f"Undid {rewind.title}", done))


def _entries(ctx: Context, all_agents: bool) -> Iterator[Entry]:
    return Filter.of(ctx, None, all_agents=all_agents).entries(History(ctx.limits))


def _chosen(args: UndoArgs, ctx: Context) -> Entry:
    if args.change is None:
        owned = (one for one in _entries(ctx, args.all_agents) if one.header.owned)
        entries = (one for one in owned if not (one.undone or one.header.undoes))
        missing = f"{'There is' if args.all_agents else 'You have'} no change to undo in {ctx.workspace.root}."
    else:
        entries = (one for one in _entries(ctx, True) if one.number == args.change)
        missing = f"There is no change {args.change}. Changes lists them; the history is capped by size and age."
    if (entry := next(entries, None)) is None:
        raise Failed(missing)
    if entry.undone:
        raise Failed(f"Change {entry.number} is already undone. To redo it, undo the Undo that Changes lists.")
    if entry.damaged:
        raise Failed(
            f"The record of change {entry.number} is damaged, so it cannot be undone, and nothing was changed. "
            "To reverse an earlier one, name it with `change`; Changes lists them."
        )
    if not entry.header.recorded:
        raise Failed(
            f"Change {entry.number} ({entry.header.summary}) was not recorded, so it cannot be undone. "
            "Name an earlier one with `change`."
        )
    return entry


def _row(entry: Entry) -> str:
    header = entry.header
    if entry.damaged:
        return f"{entry.number}\t{_age(time.time() - header.time)}\t?\t[damaged]\n"
    flags = {
        "undone": entry.undone,
        "interrupted": entry.interrupted,
        "not recorded": not header.recorded,
        "needs force": bool(header.doubt) and not entry.undone,
    }
    marks = "".join(f" [{flag}]" for flag, holds in flags.items() if holds)
    return f"{entry.number}\t{_age(time.time() - header.time)}\t{one_line(header.agent)}\t{header.summary}{marks}\n"


def _age(seconds: float) -> str:
    unit, length = next((pair for pair in (("d", 86_400), ("h", 3600), ("min", 60)) if seconds >= pair[1]), ("s", 1))
    return f"{max(int(seconds // length), 0)} {unit} ago"


def _title(entry: Entry) -> str:
    return f"change {entry.number}: {entry.header.summary}"


def _report(heading: str, steps: list[str]) -> str:
    more = [f"and {len(steps) - _LISTED_STEPS:,} more"] * (len(steps) > _LISTED_STEPS)
    lines = [heading, *steps[:_LISTED_STEPS], *more]
    return "".join(f"{one_line(line)}\n" for line in lines)


def _diff(step: Step, journal: Record, ctx: Context) -> str:
    """For a text file that would get its old content back."""
    if not (isinstance(step, Put) and stat.S_ISREG(step.before.mode) and step.before.size < MIB):
        return ""
    path = os.fsdecode(step.path)
    now = trees.status_of(path)
    if not (now and stat.S_ISREG(now.st_mode) and now.st_size < MIB):
        return ""
    try:
        old = TextFile(io.BytesIO(b"".join(journal.content(step.before))), path, ctx)
        with open_text(ctx.confinement.read(path, ctx.cwd).target, ctx) as current:
            return unified("".join(current.chunks()), "".join(old.chunks()), shown(path, ctx), shown(path, ctx))
    except (Failed, Denied):
        return ""
