"""The one path of every call: admit, approve, execute, record, reply."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Any

from broker.agents.caller import Caller
from broker.calls.admission import Admission, ChainRefused
from broker.calls.approval import Approver, Unapproved
from broker.calls.call import NOT_NEEDED, AdmittedCall, Approval, CallRequest, CallResult
from broker.calls.exchange import Exchange, NeedsAsking, Reply, UnknownTool
from broker.calls.execution import CallOutput, Execution
from broker.calls.executor import Executor
from broker.calls.recorder import Recorder
from broker.calls.render import Renderer
from broker.calls.task import CANCELLED, outcome_of_error
from broker.calls.task_runner import TaskRunner
from broker.policy.approval import Approvals
from broker.policy.questions import Question
from broker.policy.settings import Settings
from broker.pool.kinds import Lane
from broker.pool.supervisor import Supervisor
from broker.store.audit import AuditLog
from broker.store.home import Home
from protocol.errors import Busy
from protocol.levels import Access
from protocol.outcome import Outcome

_FILE_LANES = (Lane.READ, Lane.WRITE)
_FILE_QUEUE_FACTOR = 8  # a file tool's call takes a moment, so many more may wait


class CallPipeline:
    def __init__(
        self, home: Home, settings: Settings, supervisor: Supervisor, approvals: Approvals, audit: AuditLog
    ) -> None:
        self.settings = settings
        self.admission = Admission(settings)
        self.executor = Executor(home, settings, supervisor, audit)
        self.recorder = Recorder(audit)
        self.renderer = Renderer(home.state_dir, settings)
        self.tasks = TaskRunner(settings, self.executor, self.recorder)
        self._approver = Approver(approvals, self.executor, self.renderer.new_log)

    async def handle(
        self,
        caller: Caller,
        name: str,
        arguments: dict[str, Any],
        exchange: Exchange,
        prepare: Callable[[], Awaitable[None]] | None = None,
    ) -> Reply | Question:
        """Every call is recorded once, cancelled or not. A Question or NeedsAsking means that it will come again.

        `prepare` is awaited before admission, and its failure is the call's.
        """
        started, call_id = time.monotonic(), next(self.admission.ids)
        try:
            request = CallRequest(call_id, caller, self.admission.find(name), arguments)
        except UnknownTool:
            self.recorder.record_unknown_tool(call_id, caller, name, arguments)
            raise
        try:
            if prepare:
                await prepare()
            if not caller.refusal and not caller.watch.is_current():
                await caller.catch_up()
            call = self.admission.admit(request)
        except asyncio.CancelledError:
            self.recorder.record(CallResult(request, CANCELLED.outcome(), started))
            raise
        except Exception as error:
            if isinstance(error, ChainRefused):
                step = error.step
                self.recorder.record(CallResult(step.request, step.refusal, started, chain=call_id))
            return self.renderer.reply(self.recorder.record(CallResult(request, outcome_of_error(error), started)))
        in_flight, lane = caller.agent.in_flight, call.lane
        most = self.settings.limits.queue * (_FILE_QUEUE_FACTOR if lane in _FILE_LANES else 1)
        if in_flight[lane] >= most:
            busy = Busy(f"This agent already has {most} such calls in flight (limits.queue). Try again shortly.")
            return self.renderer.reply(self.recorder.record(CallResult(request, busy.outcome(), started, call.level)))
        in_flight[lane] += 1
        try:
            if call.access is Access.READ and not call.hosts and not call.chain:
                ready: Execution | CallResult | Question = self._execution(call, NOT_NEEDED, started)
            else:
                ready = await self._approve(call, exchange, started)
            if not isinstance(ready, Execution):
                return ready if isinstance(ready, Question) else self.renderer.reply(self.recorder.record(ready))
            if lane is Lane.READ and not call.spec.slow:
                result = await self._run_quick_read(ready)
            else:
                result = await self.tasks.run(ready, exchange.progress, exchange.patient)
            result.outcome.notes += self.executor.recovery.take_notes(caller.name, caller.root)
            return self.renderer.reply(result)
        finally:
            in_flight[lane] -= 1

    def _execution(self, call: AdmittedCall, approval: Approval, started: float) -> Execution:
        return Execution(call, approval, CallOutput(self.renderer.new_log), started)

    async def _approve(
        self, call: AdmittedCall, exchange: Exchange, started: float
    ) -> Execution | CallResult | Question:
        """The execution that may now run, the result of a call that may not, or a question for the user."""
        caller = call.request.caller
        policy = caller.policy

        def ended(outcome: Outcome, approval: Approval = NOT_NEEDED) -> CallResult:
            return CallResult(call.request, outcome, started, call.level, approval)

        try:
            verdict = await self._approver.approve(call, exchange)
        except asyncio.CancelledError:
            self.recorder.record(ended(CANCELLED.outcome()))
            raise
        except NeedsAsking:
            raise
        except Exception as error:
            return ended(outcome_of_error(error))
        if isinstance(verdict, Question):
            return verdict
        if caller.policy is not policy or caller.refusal:
            approval = verdict.approval if isinstance(verdict, Unapproved) else verdict
            return ended(Busy("The policy changed while this call waited. Repeat it.").outcome(), approval)
        if isinstance(verdict, Unapproved):
            return ended(verdict.outcome, verdict.approval)
        return self._execution(call, verdict, started)

    async def _run_quick_read(self, execution: Execution) -> CallResult:
        """It has no effect to wait for and never becomes a job, so it needs no task of its own."""
        try:
            outcome = await self.executor.run(execution)
        except asyncio.CancelledError:
            self.recorder.record(execution.result(CANCELLED.outcome()))
            raise
        except Exception as error:
            outcome = outcome_of_error(error)
        return self.recorder.record(execution.result(outcome))
