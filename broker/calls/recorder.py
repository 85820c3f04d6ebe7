"""Putting each call in the audit log and the statistics."""

import time
from collections import deque
from datetime import UTC, datetime
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from broker.agents.caller import Caller
from broker.calls.call import NOT_NEEDED, Approval, CallRequest, CallResult
from broker.calls.cause import cause_of
from broker.calls.execution import Execution
from broker.calls.job import Job
from broker.calls.task import CallTask
from broker.calls.typed_input import loggable_arguments
from broker.monitoring.stats import Stats
from broker.store.audit import AuditLog, LoggedCall
from broker.store.masking import MASK
from broker.store.scrubbing import scrub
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
        command = execution.command if execution else ""
        return CallResult(self.request, outcome, self.started, self.level, self.approval, log, self.chain, command)


class Recorder:
    def __init__(self, audit: AuditLog) -> None:
        self.stats = Stats()
        self.recent: deque[LoggedCall] = deque(maxlen=30)
        self.failures: deque[LoggedCall] = deque(maxlen=5)
        """The latest, jobs among them. Reads would soon push them out of `recent`."""
        self._audit = audit

    def record(self, result: CallResult) -> LoggedCall:
        request, outcome = result.request, result.outcome
        caller, tool, status, facts = request.caller, request.tool.spec.name, outcome.status, outcome.facts
        seconds = time.monotonic() - result.started
        if outcome.exit_code is not None:
            facts = {**(facts or {}), "exit_code": outcome.exit_code}
        if result.chain:
            facts = {**(facts or {}), "chain": result.chain}
        line = self._audit.call(
            id=request.id,
            agent=caller.author,
            root=caller.root,
            tool=tool,
            arguments=loggable_arguments(request, outcome),
            level=result.level,
            approval=result.approval.how,
            status=status,
            duration_ms=round(seconds * 100_000) / 100,
            masker=caller.secrets.masker,
            facts=facts,
            reason=_cause(result) if (failed := status.is_error) else "",
            command=result.command,
            changes=outcome.changes,
        )
        self.stats.add(tool, status, seconds)
        self.recent.append(line)
        if failed and status is not Status.APPROVAL_REQUIRED:  # questions have a list of their own
            self.failures.append(line)
        return line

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

    def record_job_end(self, began: LoggedCall, result: CallResult) -> None:
        outcome, masker = result.outcome, result.request.caller.secrets.masker
        end = {
            "status": outcome.status,
            "duration_ms": round((time.monotonic() - result.started) * 1000, 2),
            "command": result.command,
            "reason": scrub(_cause(result), masker),
        }
        self._audit.job_end(
            outcome.changes, masker, call=began.id, agent=began.agent, exit_code=outcome.exit_code, **end
        )
        if outcome.status.is_error and outcome.status is not Status.CANCELLED:
            self.failures.append(replace(began, time=datetime.now(UTC), **end))


def _cause(result: CallResult) -> str:
    """A program's complaint may quote the password that it was given."""
    cause, caller = cause_of(result.outcome, result.log), result.request.caller
    for typed in caller.agent.typed_unseen if caller.root else ():
        cause = cause.replace(typed, MASK)
    return cause
