"""The steps by which the daemon keeps a history: checkpoints, and recovery after a crash."""

from msgspec import msgpack

from catalog.context import Context
from catalog.history.checkpoint import Checkpoint
from catalog.history.history import History
from catalog.history.recording import recover
from catalog.spec import Args, NoArgs
from catalog.tools.files import files
from protocol.history import CheckpointOrder
from protocol.levels import Access
from protocol.outcome import Outcome


class CheckpointArgs(Args, frozen=True):
    order: CheckpointOrder


@files.native(access=Access.READ, internal=True, uses_history=True, slow=True)
def checkpoint_step(args: CheckpointArgs, ctx: Context) -> Outcome:
    """The data is a CheckpointReport."""
    return Outcome("", data=msgpack.encode(Checkpoint(ctx, args.order).run()))


@files.native(access=Access.WRITE, internal=True, uses_history=True, slow=True)
def recovery_step(args: NoArgs, ctx: Context) -> Outcome:
    """The data lists each RecoveredChange."""
    return Outcome("", data=msgpack.encode(list(recover(History(ctx.limits)))))
