"""The steps by which the daemon keeps a history: checkpoints, recovery after a crash, and removed worktrees."""

import os

from msgspec import msgpack

from catalog.context import Context
from catalog.history.change import Change
from catalog.history.checkpoint import Checkpoint
from catalog.history.coverage import DISPOSABLE_NAMES, Coverage
from catalog.history.history import History
from catalog.history.model import NOTHING
from catalog.history.recording import recover
from catalog.spec import Args, NoArgs
from catalog.tools.files import files
from catalog.tools.git.inside.hidden import listed
from protocol.history import CheckpointOrder
from protocol.levels import Access
from protocol.outcome import Outcome


class CheckpointArgs(Args, frozen=True):
    order: CheckpointOrder


class Doomed(Args, frozen=True):
    paths: bytes
    """Each ends in a NUL."""
    copies: frozenset[bytes] = frozenset()
    """The files among them that came from the checkout, and need no saving."""


@files.native(access=Access.WRITE, internal=True, uses_history=True, slow=True)
def keep_removed_step(args: Doomed, ctx: Context) -> Outcome:
    """Before a worktree is deleted: remove these as one change, less what is disposable. The text names the files."""
    coverage, ahead, kept, unkept = Coverage(ctx, ()), os.fsdecode(args.paths).split("\0")[:-1], [], []
    for path in ahead:
        if os.fsencode(path) in args.copies:
            continue
        if coverage.is_guarded(path):
            unkept.append(path)
        elif os.path.islink(path) or not os.path.isdir(path):
            kept.append(path)
        elif os.path.basename(path) not in DISPOSABLE_NAMES and not coverage.scope_of(path, NOTHING):
            ahead += [f"{path}/{name}" for name in os.listdir(path)]
    with Change(ctx, "Remove the worktree's ignored files") as change:
        for path in dict.fromkeys(kept):
            change.remove(path)
    change.notes += [f"Deleted without a copy, being protected: {listed(unkept, ctx)}."] * bool(unkept)
    return change.outcome(listed(dict.fromkeys(kept), ctx))


@files.native(access=Access.READ, internal=True, uses_history=True, slow=True)
def checkpoint_step(args: CheckpointArgs, ctx: Context) -> Outcome:
    """The data is a CheckpointReport."""
    return Outcome("", data=msgpack.encode(Checkpoint(ctx, args.order).run()))


@files.native(access=Access.WRITE, internal=True, uses_history=True, slow=True)
def recovery_step(args: NoArgs, ctx: Context) -> Outcome:
    """The data lists each RecoveredChange."""
    return Outcome("", data=msgpack.encode(list(recover(History(ctx.limits)))))
