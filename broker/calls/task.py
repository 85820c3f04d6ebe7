"""An execution in a task of its own, which can outlive its request: as a job, or to finish stopping."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable

from broker.agents.caller import Caller
from broker.calls.admission import is_still_allowed
from broker.calls.execution import Execution
from broker.policy.model import Policy
from protocol.errors import CANCELLED, CallError, Failed, SetupError
from protocol.outcome import Outcome

_log = logging.getLogger(__name__)


class CallTask:
    def __init__(self, execution: Execution, run: Callable[[Execution], Awaitable[Outcome]]) -> None:
        self.execution = execution
        self.agent = execution.caller.agent
        """The caller's agent when the call began. A new root gives the caller another."""
        self.ended: float | None = None
        self.future = asyncio.create_task(self._run_to_end(run))
        """It always gives an outcome, and never raises."""

    @property
    def caller(self) -> Caller:
        return self.execution.caller

    @property
    def outcome(self) -> Outcome | None:
        return self.future.result() if self.future.done() else None

    def is_still_allowed(self, before: Policy) -> bool:
        return is_still_allowed(self.execution.call, before)

    def stop(self, reason: CallError) -> None:
        """It ends once its processes have, and its locks are held until then."""
        progress = self.execution.progress
        if progress.put_off is not None:
            progress.put_off.append(lambda: self.stop(reason))
        elif not self.future.done() and not progress.stopped_by:
            progress.stopped_by = reason
            # Not at once: a task that is cancelled before its first step ends without an outcome.
            asyncio.get_running_loop().call_soon(self.future.cancel)

    async def _run_to_end(self, run: Callable[[Execution], Awaitable[Outcome]]) -> Outcome:
        execution = self.execution
        try:
            outcome = await run(execution)
        except asyncio.CancelledError:
            outcome = CANCELLED.outcome()
        except Exception as error:
            outcome = outcome_of_error(error)
        self.ended = time.monotonic()
        execution.progress.notify()
        return outcome


def outcome_of_error(error: Exception) -> Outcome:
    if isinstance(error, CallError):
        return error.outcome()
    if isinstance(error, SetupError | OSError):
        return Failed(f"The daemon could not run this call: {error}").outcome()
    _log.error("A call failed inside the daemon", exc_info=error)
    return Failed(f"This is a bug in Stockade ({type(error).__name__}); the daemon's log has more.").outcome()
