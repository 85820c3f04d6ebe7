"""Putting each call in the audit log and the statistics."""

import time
from typing import Any

from msgspec import Struct

from broker.agents.caller import Caller
from broker.calls.call import NOT_NEEDED, Approval, CallRequest, CallResult
from broker.calls.execution import Execution
from broker.calls.job import Job
from broker.calls.task import CallTask
from broker.calls.typed_input import loggable_arguments
from broker.monitoring.stats import Stats
from broker.store.audit import AuditLog
from protocol.levels import Level
from protocol.outcome import Outcome, Status
from protocol.text import one_line


class CallRecord(Struct):
    """How far a call has come, so that it can be recorded wherever it ends."""

    request: CallRequest
    started: float
    level: Level | None = None
    approval: Approval = NOT_NEEDED
    chain: str | None = None
    """The id of the chain that it is a step of."""
    execution: Execution | None = None
    task: CallTask | None = None
    job: Job | None = None

    def result(self, outcome: Outcome) -> CallResult:
        execution = self.execution
        # A chain's log is for following it as it runs. Once it has its summary, each step keeps its own.
        log = execution.output.log if execution and not (execution.call.chain and outcome.text is not None) else None
        return CallResult(self.request, outcome, self.started, self.level, self.approval, log, self.chain)


class Recorder:
    def __init__(self, audit: AuditLog) -> None:
        self.stats = Stats()
        self._audit = audit

    def record(self, result: CallResult) -> None:
        request, outcome = result.request, result.outcome
        caller, tool, status, facts = request.caller, request.tool.spec.name, outcome.status, outcome.facts
        seconds = time.monotonic() - result.started
        if outcome.exit_code is not None:
            facts = {**(facts or {}), "exit_code": outcome.exit_code}
        if result.chain:
            facts = {**(facts or {}), "chain": result.chain}
        self._audit.call(
            id=request.id,
            agent=caller.name,
            root=caller.root,
            tool=tool,
            arguments=loggable_arguments(request, outcome),
            level=result.level,
            approval=result.approval.how,
            status=status,
            duration_ms=round(seconds * 100_000) / 100,
            masker=caller.secrets.masker,
            facts=facts,
            reason=outcome.notes[0] if outcome.notes and status.is_error else "",
        )
        self.stats.add(caller.name, tool, status, seconds)

    def record_unknown_tool(self, call_id: str, caller: Caller, name: str, arguments: dict[str, Any]) -> None:
        self._audit.call(
            id=call_id,
            agent=caller.name,
            root=caller.root,
            tool=one_line(name[:80]),
            arguments=arguments,
            level=None,
            approval=NOT_NEEDED.how,
            status=Status.INVALID,
            duration_ms=0,
            masker=caller.secrets.masker,
            reason="Unknown tool.",
        )

    def record_job_end(self, result: CallResult) -> None:
        self._audit.event(
            "job_end",
            call=result.request.id,
            agent=result.request.caller.name,
            status=result.outcome.status,
            exit_code=result.outcome.exit_code,
            duration_ms=round((time.monotonic() - result.started) * 1000, 2),
        )
