"""Putting each call in the audit log and the statistics."""

import time
from typing import Any

from broker.agents.caller import Caller
from broker.calls.call import NOT_NEEDED, CallResult
from broker.monitoring.stats import Stats
from broker.store.audit import AuditLog
from protocol.outcome import Status
from protocol.text import one_line


class Recorder:
    def __init__(self, audit: AuditLog) -> None:
        self.stats = Stats()
        self._audit = audit

    def record(self, result: CallResult) -> CallResult:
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
            arguments=request.arguments,
            level=result.level,
            approval=result.approval.how,
            status=status,
            duration_ms=round(seconds * 100_000) / 100,
            secrets=caller.secrets,
            facts=facts,
            reason=outcome.notes[0] if outcome.notes and status.is_error else "",
        )
        self.stats.add(caller.name, tool, status, seconds)
        return result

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
            secrets=caller.secrets,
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
