"""Keeping a caller's secrets out of all that its calls show, and their masks out of its files."""

import asyncio
from collections.abc import Callable

import msgspec

from broker.agents.caller import Caller
from broker.calls.call import AdmittedCall, CallRequest
from broker.calls.committed import CommittedValues
from broker.calls.execution import CallOutput, Execution
from broker.calls.executor import Executor
from broker.calls.job import Job
from broker.calls.masked_outcome import masked_outcome
from broker.calls.masked_output import MaskedOutput, flush
from broker.store.masking import NAMED_MASK
from broker.store.output import Log
from protocol.errors import Invalid
from protocol.levels import Access
from protocol.outcome import Outcome
from protocol.text import quoted


class Secrecy:
    def __init__(self, executor: Executor, new_log: Callable[[], Log]) -> None:
        self._executor = executor
        self._new_log = new_log
        self._committed = CommittedValues(executor)

    def output_for(self, call: AdmittedCall, echo: CallOutput | None = None) -> MaskedOutput:
        caller, is_job = call.request.caller, call.options.background
        return MaskedOutput(self._new_log, caller, self._committed.needed_for, echo, is_job)

    async def run(self, execution: Execution) -> Outcome:
        """Run what may become a job, whose end another attachment may read, which knows other variables."""
        if isinstance(execution.output, MaskedOutput):
            execution.output.progress = execution.progress
        outcome = await self._executor.run(execution)
        await flush(execution)
        try:
            return await self.masked(outcome, execution.call.request)
        except asyncio.CancelledError:
            execution.progress.take_stop()
            return masked_outcome(outcome, execution.caller.secrets.masker)

    async def masked(self, outcome: Outcome, request: CallRequest) -> Outcome:
        caller, resumes = request.caller, "column" in request.arguments
        masked = masked_outcome(outcome, masker := caller.secrets.masker, resumes_a_line=resumes)
        if masked is not outcome:
            await self.prepare_for(caller, outcome.text or "", *outcome.notes)
            if masker is not caller.secrets.masker:
                masked = masked_outcome(outcome, caller.secrets.masker, resumes_a_line=resumes)
        return masked

    async def read(self, job: Job, budget: int) -> Outcome:
        """Unlike its log, a job's screen is masked when it is read."""
        if screen := job.execution.screen:
            await self.prepare_for(job.execution.caller, screen.text)
        return job.read(budget)

    async def prepare_for(self, caller: Caller, *texts: str) -> None:
        """Afterwards the caller's masker leaves alone those values in them that committed files hold."""
        if comparison := self._committed.needed_for(caller, "\n".join(texts).encode("utf-8", "surrogatepass")):
            await asyncio.wait((comparison,))


def refuse_masks(call: AdmittedCall) -> None:
    """An agent that sends back what it read would replace the real value with its mask."""
    for part in call.parts:
        if part.access is Access.RUN or (part.access is Access.WRITE and not part.spec.steps_are_commands):
            found = NAMED_MASK.findall(msgspec.json.encode(part.args).decode())
            if mask := next(filter(part.request.caller.secrets.is_mask, found), None):
                raise Invalid(
                    f"{quoted(mask)} stands for a secret in results; files and programs have the real value. Nothing "
                    "was done. Use Edit with an `old` and a `new` that stop short of the mask, and Cp to copy such a "
                    "file. To replace the value, give Edit its line in `lines`. To mention it, write its name alone."
                )
