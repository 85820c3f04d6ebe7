"""How a call ended."""

from enum import StrEnum

from msgspec import Struct
from msgspec.structs import replace

Fact = bool | int | float | str | list[str]


class Status(StrEnum):
    OK = "ok"
    RUNNING = "running"
    FAILED = "failed"
    INVALID = "invalid"
    DENIED = "denied"
    APPROVAL_REQUIRED = "approval_required"
    CONFLICT = "conflict"
    TIMEOUT = "timeout"
    CANCELLED = "cancelled"
    LIMIT = "limit"
    BUSY = "busy"
    WORKER_LOST = "worker_lost"

    @property
    def is_error(self) -> bool:
        return self is not Status.OK and self is not Status.RUNNING


class Image(Struct, frozen=True, array_like=True):
    media_type: str
    data: bytes


class ProtectedChange(Struct, frozen=True, array_like=True):
    """What one call would do to protected paths. The user's yes is for exactly this."""

    paths: dict[str, str]
    """Each with the fingerprint of the content that a file tool would give it, if any."""
    diff: str = ""


class Changed(Struct, frozen=True):
    """A change in the history, for the audit log."""

    number: int
    files: list[str]
    """The first hundred, from the root if they lie in it."""
    count: int


class Outcome(Struct, array_like=True):
    text: str | None = None
    """What the model reads. None stands for the call's log: all that it streamed or emitted."""
    status: Status = Status.OK
    notes: tuple[str, ...] = ()
    """Remarks for the closing `[stockade]` block: what was left out, why, and what to do next."""
    exit_code: int | None = None
    truncated: bool = False
    """The tool itself left something out. Clipping to the budget sets it too."""
    facts: dict[str, Fact] | None = None
    """Small typed facts for `_meta` and the audit log."""
    image: Image | None = None
    data: bytes = b""
    """What a step hands to the daemon-side tool that ran it, or a tool to a `stockade` command. Never shown."""
    wanted: ProtectedChange | None = None
    """The call stopped short of this, for want of the user's yes."""
    changes: tuple[Changed, ...] = ()

    def noted(self, *notes: str) -> "Outcome":
        """The same, with more notes after its own."""
        return replace(self, notes=self.notes + notes) if notes else self

    @staticmethod
    def of(returned: "str | Outcome") -> "Outcome":
        return Outcome(returned) if isinstance(returned, str) else returned
