"""What the daemon and the program that recovers interrupted changes tell each other, as JSON."""

from msgspec import Struct

from protocol.limits import Limits


class RecoveryOrder(Struct, frozen=True):
    limits: Limits
    after_restart: bool
    """Every unfinished journal is an earlier daemon's, even one that waits for a program or is still locked."""


class RecoveredChange(Struct, frozen=True):
    """A change that was cut short, and that now has a number in the history."""

    number: int
    agent: str
    summary: str
    recorded: bool

    @property
    def note(self) -> str:
        way_back = f"Undo with change={self.number} reverses what was done." if self.recorded else "Check them."
        return (
            f"An earlier change ({self.summary}) was interrupted. Each file is whole, but some may have changed "
            f"and others not. {way_back}"
        )
