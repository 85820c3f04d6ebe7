"""What the daemon and the workers that keep a history tell each other."""

from msgspec import Struct

from protocol.git import GitEdit, GitState
from protocol.outcome import Changed

DATABASE_NAME = "history.db"

CHANGED_MEANWHILE = "Changed while it ran"
LATE = "it was recorded only some time after its command ended, so it may include later edits"


class WatchedCommand(Struct):
    """A command that can write, from its start until its change is in the history."""

    call: str
    agent: str
    tool: str
    roots: tuple[str, ...]
    """Where it can write."""
    cwd: str
    is_job: bool = False
    is_long: bool = False
    """It has run as long as a job does, and the user can be expected to work beside it."""
    only_checks: bool = False
    """It is a test, a check or a build, which seldom changes a source file."""
    neighbours: tuple[str, ...] = ()
    """Other agents that wrote in its roots from another workspace, whose history this one cannot read."""
    last_seen_ns: int = 0
    """Set if no checkpoint could be taken at its end. What changed after this time may be anybody's work."""
    unsure: str = ""
    """Any other reason why not all that changed in its time is known to be its work."""
    git_names: tuple[str, ...] = ()
    git: GitState | None = None
    """Those parts of git's state, as they were before it."""
    git_edits: tuple[GitEdit, ...] = ()
    """What it did to them, once it has ended."""

    @property
    def is_lasting(self) -> bool:
        return self.is_job or self.is_long


class CheckpointOrder(Struct, frozen=True):
    paths: list[bytes]
    """Where to look, each with all beneath it."""
    commands: list[WatchedCommand]
    """Those that ran since the last checkpoint, oldest first."""
    ended: list[str]
    """The calls among them that this checkpoint completes."""
    disposable: list[str]
    is_index_new: bool
    """Git may track other files than before."""
    opened: tuple[str, ...] = ()
    """Protected files that are covered for now, since the user has let a checkout change them."""


class CheckpointReport(Struct, frozen=True):
    news: dict[str, tuple[int, tuple[str, ...]]] = {}
    """By call: the number of its latest change, or 0, and the notes for its result."""
    postponed: list[bytes] = []
    """Paths that a file tool was changing, to be looked at next time."""
    unsaved: list[bytes] = []
    """What is neither saved nor disposable."""
    unwatched: list[bytes] = []
    """Covered folders among those that the workspace's watch passes over."""
    index_files: dict[bytes, tuple[int, int]] = {}
    """The indexes of git's on which it rested, each with its inode and change time."""
    started_afresh: tuple[str, ...] = ()
    """Roots of which there was no state to compare with."""
    changes: dict[str, list[Changed]] = {}
    """By call: the latest changes that may hold its work."""


class RecoveredChange(Struct, frozen=True):
    """A change that was cut short, and that now has a number in the history."""

    number: int
    agent: str
    summary: str

    @property
    def note(self) -> str:
        return (
            f"An earlier change ({self.summary}) was interrupted. Each file is whole, but some may have changed "
            f"and others not. Undo with change={self.number} reverses what was done."
        )
