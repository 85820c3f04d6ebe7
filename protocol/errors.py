"""Errors whose message is meant for a reader: it says what happened and what to do next."""

from protocol.outcome import Outcome, ProtectedChange, Status
from protocol.setup_error import SetupError as SetupError


class CallError(Exception):
    """Ends a call with a status. Any other exception in a tool is our bug."""

    status = Status.FAILED

    def outcome(self) -> Outcome:
        return Outcome(status=self.status, notes=(str(self),))


class Failed(CallError):
    status = Status.FAILED


class Invalid(CallError):
    status = Status.INVALID


class Denied(CallError):
    status = Status.DENIED


class NeedsConsent(Denied):
    """The call would change a protected path, which the user can allow."""

    wanted: ProtectedChange | None = None
    """Once it is known what the change is."""

    def outcome(self) -> Outcome:
        facts = {"protected": sorted(self.wanted.paths)[:20]} if self.wanted else {}
        return Outcome(status=self.status, notes=(str(self),), facts={**facts} or None, wanted=self.wanted)


class Conflict(CallError):
    status = Status.CONFLICT


class TimedOut(CallError):
    status = Status.TIMEOUT


class Cancelled(CallError):
    status = Status.CANCELLED


CANCELLED = Cancelled("The call was cancelled.")
"""For its outcome, where nothing gave a reason. It is never raised."""


class OverLimit(CallError):
    status = Status.LIMIT


class Busy(CallError):
    status = Status.BUSY


class WorkerLost(CallError):
    status = Status.WORKER_LOST


class SpecError(SetupError):
    """A tool's declaration is incomplete or contradicts itself."""


class WireError(Exception):
    """The other end of a worker's link broke the protocol."""
