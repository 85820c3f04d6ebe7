"""The step by which the daemon has a worker take a checkpoint."""

import errno
import os

from msgspec import msgpack

from catalog.context import Context
from catalog.spec import NoArgs
from catalog.tools.files import files
from protocol.checkpoints import CheckpointOrder, CheckpointReport
from protocol.errors import Failed
from protocol.levels import Access
from protocol.outcome import Outcome


@files.native(access=Access.READ, internal=True, slow=True)
def checkpoint_step(args: NoArgs, ctx: Context) -> Outcome:
    """Its input is a CheckpointOrder, and its outcome's data a CheckpointReport."""
    import sqlite3
    import zlib

    from catalog.checkpoints import index
    from catalog.checkpoints.update import Update
    from catalog.fs.journal import HistoryUnwritable

    order = msgpack.decode(ctx.stdin or b"", type=CheckpointOrder)

    def take() -> CheckpointReport:
        with index.INDEX as opened:
            return Update(ctx, opened, order).run()

    try:
        try:
            report = take()
        except (sqlite3.DatabaseError, zlib.error) as error:
            if not index.is_damage(error):
                raise
            index.discard()  # as after a power cut; the report then says that it started afresh
            report = take()
    except sqlite3.OperationalError as error:
        is_full = error.sqlite_errorcode == sqlite3.SQLITE_FULL
        cause = OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)) if is_full else OSError(errno.EIO, str(error))
        raise Failed(f"{HistoryUnwritable(cause).strerror}.") from None
    return Outcome("", data=msgpack.encode(report))
