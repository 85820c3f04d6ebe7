"""What the daemon and the worker that takes checkpoints tell each other, as MessagePack."""

from msgspec import Struct

INDEX_NAME = "index"
"""The file in a history's folder that holds the last checkpoint."""


class WatchedCommand(Struct):
    """A command that can write, from its start until its change is in the history."""

    call: str
    agent: str
    tool: str
    roots: tuple[str, ...]
    """Where it can write."""
    cwd: str
    is_job: bool = False
    has_checkpoint: bool = True
    """False if none could be taken before it. Then no difference is known to be from its time."""
    last_seen_ns: int = 0
    """Set if no checkpoint could be taken at its end. What changed after this time may be anybody's work."""
    step_change: int = 0
    """A change that one of its own steps recorded, and that becomes part of its change."""
    neighbours: tuple[str, ...] = ()
    """Other agents that wrote in its roots from another workspace, whose history this one cannot read."""
    long_from_ns: int = 0
    """From this time on it has run as long as a job does, and the user can be expected to work beside it."""


class CheckpointOrder(Struct, frozen=True):
    paths: list[bytes]
    """Where to look, each with all beneath it."""
    commands: list[WatchedCommand]
    """Those that ran since the last checkpoint."""
    ended: frozenset[str]
    """The calls among them whose changes are now to be put in the history."""
    about_to_write: list[bytes]
    """Where a file tool waits to write. What commands have changed there must enter the history before it."""


class FiledChange(Struct, frozen=True):
    call: str
    number: int
    """0 if there is nothing that Undo could reverse."""
    notes: tuple[str, ...]


class CheckpointReport(Struct, frozen=True):
    filed: tuple[FiledChange, ...] = ()
    unfiled: frozenset[str] = frozenset()
    """The calls that have changed something which is not yet in the history."""
    postponed: tuple[bytes, ...] = ()
    """Paths that a file tool was changing, to be looked at next time."""
    started_afresh: tuple[str, ...] = ()
    """Roots of which there was no checkpoint to compare with."""
