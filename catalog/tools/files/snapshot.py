"""Steps that record for Undo what a program changes: a snapshot before it runs, and a seal afterwards."""

import os
import stat
import time
from typing import Annotated

from catalog.context import Context
from catalog.fs import trees
from catalog.fs.history import History
from catalog.fs.journal import ABSENT, Header, Journal, Put, State, state_of
from catalog.rules import Name, Text
from catalog.spec import Args
from catalog.tools.files import files
from protocol.levels import Access
from protocol.outcome import Outcome
from protocol.text import one_line
from protocol.workspace import is_within


class SnapshotArgs(Args, frozen=True):
    summary: Annotated[str, Text]
    paths: Annotated[tuple[str, ...], Text]
    """Absolute, or from `cwd`: the files that may change or appear, and folders that may go."""


class SealArgs(Args, frozen=True):
    token: Annotated[str, Name]


@files.native(access=Access.WRITE, internal=True, writes_anywhere=True, slow=True)
def undo_snapshot(args: SnapshotArgs, ctx: Context) -> Outcome:
    """Save what is at these paths, less what tools may not write. The outcome's data is the token for the seal."""
    statuses: dict[str, os.stat_result | None] = {}
    for given in args.paths:
        path = os.path.normpath(os.path.join(ctx.cwd, given))
        if not any(is_within(path, root) for root in ctx.workspace.writable_roots):
            continue
        while _status(os.path.dirname(path)) is None:
            statuses[path], path = None, os.path.dirname(path)
        if not stat.S_ISDIR((parent := os.lstat(os.path.dirname(path))).st_mode):
            statuses[os.path.dirname(path)] = parent
        statuses.update(trees.tree_at(ctx, path) if _status(path) else [(path, None)])
    statuses = {path: status for path, status in statuses.items() if not trees.is_guarded(ctx, path)}
    trees.require_recordable(ctx, trees.weight(filter(None, statuses.values())))
    history, notes = History(ctx.limits), list[str]()
    token, journal = history.begin(Header(ctx.agent, one_line(args.summary)[:200], time.time()), notes)
    try:
        for path, status in sorted(statuses.items(), reverse=True):
            journal.add(Put(os.fsencode(path), journal.save(path, status) if status else ABSENT, None))
        history.hold(token, journal)
    except BaseException:
        history.drop(token, journal)
        raise
    return Outcome("", notes=tuple(notes), data=token.encode())


@files.native(access=Access.WRITE, internal=True, writes_anywhere=True, slow=True)
def undo_seal(args: SealArgs, ctx: Context) -> Outcome:
    """Record how the snapshot's paths have changed. The fact `change` is the number, if any did."""
    ctx.shield()
    history = History(ctx.limits)
    token, journal = history.resume(args.token)
    with journal.file:
        if not _complete(journal):
            history.drop(token, journal)
            return Outcome("")
        number = history.keep(token, journal)
    return Outcome(
        "", notes=(f"Undo can reverse this in the working tree (change {number}).",), facts={"change": number}
    )


def _status(path: str) -> os.stat_result | None:
    """Behind a link, a path is some other path."""
    folder = os.path.dirname(path)
    return trees.status_of(path) if os.path.realpath(folder) == folder else None


def _complete(journal: Journal) -> bool:
    """Add the real steps, which take the place of the open ones: removals from the leaves, then the rest."""
    removals, others = [], []
    for step in journal.steps()[0]:
        if not isinstance(step, Put):
            continue
        path, before = os.fsdecode(step.path), step.before
        after: State = state_of(path) if _status(path) else ABSENT
        if before.matches(after):
            continue
        if before.mode and stat.S_IFMT(before.mode) != stat.S_IFMT(after.mode):
            removals.append(Put(step.path, before, ABSENT))
            before = ABSENT
        if after.mode:
            others.append(Put(step.path, before, after, implied=stat.S_ISDIR(after.mode)))
    journal.file.seek(0, os.SEEK_END)
    for step in (*removals, *reversed(others)):
        journal.add(step)
    return bool(removals or others)
