"""The one path of every call: admit, approve, run, reply, record."""

import asyncio
import itertools
import logging
import secrets
import time
from collections.abc import Callable, Iterable
from typing import Any

from broker.agents.agent import Caller
from broker.calls import jobs
from broker.calls.admit import admit
from broker.calls.call import Call
from broker.calls.chain import admit_chain
from broker.calls.consent import Consent
from broker.calls.dispatch import Dispatcher
from broker.calls.exchange import Exchange, NeedsAsking, Reply, UnknownTool
from broker.calls.host import DaemonHost
from broker.calls.render import render
from broker.monitoring.stats import Stats
from broker.policy.approval import Approvals
from broker.policy.questions import Question
from broker.policy.settings import Settings
from broker.pool.pool import Lane
from broker.store.audit import AuditLog
from broker.store.output import Log
from catalog import registry
from catalog.registry import Tool
from catalog.spec import Body
from catalog.tools.system.chain import run_chain
from protocol.errors import Busy, CallError, Cancelled, Failed, SetupError
from protocol.levels import Access
from protocol.outcome import Outcome, Status
from protocol.text import decode, one_line, printable, quoted

_FILE_QUEUE_FACTOR = 8  # a file tool's call takes a moment, so many more may wait
_PROGRESS_S = 0.5
_HEARTBEAT_S = 5
_log = logging.getLogger(__name__)


class Desk:
    def __init__(
        self, folder: str, settings: Settings, dispatcher: Dispatcher, approvals: Approvals, audit: AuditLog
    ) -> None:
        self.settings = settings
        self.dispatcher = dispatcher
        self.stats = Stats()
        self._folder = folder
        self._audit = audit
        self._consent = Consent(approvals, self)
        self._built_in = registry.load()
        # An id from before a restart must not name a call after it.
        self._ids = map(f"c{secrets.token_hex(2)}-{{}}".format, itertools.count(1))

    def tools(self) -> Iterable[Tool]:
        return (*self._built_in.values(), *self.settings.custom_tools.values())

    def new_call(self, caller: Caller, name: str, arguments: dict[str, Any]) -> Call:
        tool = self._built_in.get(name) or self.settings.custom_tools.get(name)
        if tool is None:
            plain = name[:80].replace("_", "").lower()
            hint = "".join(f" Did you mean `{it.spec.name}`?" for it in self.tools() if it.spec.name.lower() == plain)
            raise UnknownTool(f"Unknown tool {quoted(name, 80)}.{hint} ToolSearch finds tools by keyword.")
        return Call(next(self._ids), caller, tool, tool.spec, arguments, self._new_log)

    def _new_log(self) -> Log:
        return Log(self._folder, self.settings.limits.stored_output_bytes)

    async def take(self, caller: Caller, name: str, arguments: dict[str, Any], exchange: Exchange) -> Reply | Question:
        try:
            call = self.new_call(caller, name, arguments)
        except UnknownTool:
            self._record_unknown(caller, name, arguments)
            raise
        pending = None
        try:
            if not caller.refusal and not caller.watch.is_current():
                await caller.watch.catch_up()
            admit(call, self.settings.limits)
            lane = call.lane
            most = self.settings.limits.queue * (_FILE_QUEUE_FACTOR if lane in (Lane.READ, Lane.WRITE) else 1)
            if caller.agent.pending[lane] >= most:
                raise Busy(f"This agent already has {most} such calls in flight (limits.queue). Try again shortly.")
            pending = caller.agent.pending
            pending[lane] += 1
            if call.spec is run_chain:
                admit_chain(self, call)
            unapproved = None
            if call.access is not Access.READ or call.hosts or call.chain:
                policy = caller.policy
                result = await self._consent.obtain(call, exchange)
                if isinstance(result, Question):
                    return result
                unapproved = result
                if caller.policy is not policy or caller.refusal:
                    raise Busy("The policy changed while this call waited. Repeat it.")
            if unapproved:
                outcome = unapproved
            elif lane is Lane.READ and not call.spec.slow:
                outcome = await self.dispatcher.run(call)
            else:
                outcome = await self.attend(call, exchange.progress, exchange.patient)
        except asyncio.CancelledError:
            if call.task is None:
                self.record(call, Cancelled("The call was cancelled.").outcome())
            raise
        except NeedsAsking:
            raise
        except Exception as error:
            outcome = _outcome_of(error)
        finally:
            if pending is not None:
                pending[lane] -= 1
        self.record(call, outcome)
        return jobs.reply(call, self.settings.limits) if call.is_job else render(call, outcome, self.settings.limits)

    async def attend(self, call: Call, progress: Callable[[str], None] | None, patient: bool = False) -> Outcome:
        """Run a call in a task of its own, which can outlive this one: as a job, or to finish stopping."""
        background, limits = call.options.background, self.settings.limits
        if background:
            jobs.enter(call, limits)
        call.task = task = asyncio.create_task(self._run_to_end(call))
        running = call.caller.agent.running
        running.add(call)
        task.add_done_callback(lambda _: running.discard(call))
        promotable = (call.spec.starts_commands or call.spec.slow) and not patient
        promote_at = call.started + limits.promote_after_s
        said, said_at = "", call.started
        try:
            while not task.done():
                if background and not call.dispatched and time.monotonic() < promote_at:
                    await call.until_changed(_PROGRESS_S)
                    continue
                if background or (promotable and time.monotonic() >= promote_at and jobs.promote(call, limits)):
                    task.add_done_callback(lambda _: self._record_job_end(call))
                    return Outcome(status=Status.RUNNING)
                quiet_s = promote_at - time.monotonic() if promotable else _HEARTBEAT_S
                await asyncio.wait((task,), timeout=_PROGRESS_S if progress or quiet_s <= 0 else quiet_s)
                if progress and not task.done():
                    message, now = _doing(call), time.monotonic()
                    if message != said or now - said_at >= _HEARTBEAT_S:
                        said, said_at = message, now
                        progress(message)
        except asyncio.CancelledError:
            call.stop(Cancelled("The call was cancelled."))
            task.add_done_callback(lambda _: self.record(call, task.result()))
            raise
        return task.result()

    async def _run_to_end(self, call: Call) -> Outcome:
        try:
            outcome = await self.execute(call)
        except asyncio.CancelledError:
            outcome = (call.stopped_by or Cancelled("The call was cancelled.")).outcome()
            if call.late and call.late.status in (Status.OK, Status.FAILED):
                outcome = call.late  # it ended by itself first
            outcome.notes += call.parting_notes
        except Exception as error:
            outcome = _outcome_of(error)
        call.ended = time.monotonic()
        call.notify()
        return outcome

    async def execute(self, call: Call) -> Outcome:
        """Run an admitted and approved call, under its locks."""
        locks = self.dispatcher.locks
        paths = self.dispatcher.locks_of(call)
        claim = locks.claim(paths) if paths else None
        try:
            if claim and not claim.granted.done():
                await self.dispatcher.wait_for(call, claim.granted, "another call that changes the same things")
            if call.spec.body is Body.DAEMON:
                return Outcome.of(await call.spec.function(call.args, DaemonHost(self, call)))
            return await self.dispatcher.run(call)
        finally:
            if claim:
                locks.release(claim)

    def record(self, call: Call, outcome: Outcome) -> None:
        caller, status = call.caller, outcome.status
        seconds = time.monotonic() - call.started
        facts = outcome.facts
        if outcome.exit_code is not None:
            facts = {**(facts or {}), "exit_code": outcome.exit_code}
        if call.parent:
            facts = {**(facts or {}), "chain": call.parent.id}
        self._audit.call(
            id=call.id,
            agent=caller.name,
            root=caller.root,
            tool=call.spec.name,
            arguments=call.arguments,
            level=call.level,
            approval=call.approval,
            status=status,
            duration_ms=round(seconds * 1000, 2),
            secrets=caller.secrets,
            facts=facts,
            reason=outcome.notes[0] if outcome.notes and status.is_error else "",
        )
        self.stats.add(caller.name, call.spec.name, status, seconds)

    def _record_unknown(self, caller: Caller, name: str, arguments: dict[str, Any]) -> None:
        self._audit.call(
            id=next(self._ids),
            agent=caller.name,
            root=caller.root,
            tool=one_line(name[:80]),
            arguments=arguments,
            level=None,
            approval="not_needed",
            status=Status.INVALID,
            duration_ms=0,
            secrets=caller.secrets,
            reason="Unknown tool.",
        )

    def _record_job_end(self, call: Call) -> None:
        assert call.task
        outcome = call.task.result()
        self._audit.event(
            "job_end",
            call=call.id,
            agent=call.caller.name,
            status=outcome.status,
            exit_code=outcome.exit_code,
            duration_ms=round((time.monotonic() - call.started) * 1000, 2),
        )


def _doing(call: Call) -> str:
    lines = printable(decode(call.log.last(400))).strip().splitlines() if call.log else []
    return one_line(call.message or (lines[-1] if lines else f"{call.spec.name} is running"))[:200]


def _outcome_of(error: Exception) -> Outcome:
    if isinstance(error, CallError):
        return error.outcome()
    if isinstance(error, SetupError | OSError):
        return Failed(f"The daemon could not run this call: {error}").outcome()
    _log.error("A call failed inside the daemon", exc_info=error)
    return Failed(f"This is a bug in Stockade ({type(error).__name__}); the daemon's log has more.").outcome()
