"""`catalog.host.Host`, for real: what a daemon-side tool can do for one call."""

import time
from typing import TYPE_CHECKING

from msgspec.structs import replace

from broker.calls import chain, inquiries, jobs
from broker.calls.call import Call
from catalog.options import only_inert
from catalog.spec import Args, Spec
from protocol.errors import CallError, TimedOut
from protocol.levels import Access, Level
from protocol.limits import MIB
from protocol.outcome import Outcome
from protocol.text import decode

if TYPE_CHECKING:
    from broker.calls.desk import Desk

_QUIET_BYTES = 16 * MIB


class DaemonHost:
    def __init__(self, desk: "Desk", call: Call) -> None:
        self._desk = desk
        self._call = call
        self._deadline = time.monotonic() + call.timeout_s if call.timeout_s else None

    async def step(self, tool: Spec, args: Args, *, quiet: bool = False) -> Outcome:
        call = self._call
        step = Call(call.id, call.caller, None, tool, {}, call.new_log)
        step.parent, step.shares_log = call, not quiet
        step.args, step.cwd, step.writes, step.hosts = args, call.cwd, [], []
        step.access = tool.access_for(args) if tool.access_for else tool.access
        if call.preview and step.access is not Access.READ:
            raise RuntimeError(f"a preview may only read, and {tool.name} does more")
        step.level = Level.READONLY if step.access is Access.READ and call.level is Level.DIR else call.level
        step.granted = call.granted
        step.options = call.options
        if call.options.envs and tool.grants.has_credentials:
            step.options = replace(call.options, envs=only_inert(call.options.envs))
        if self._deadline:
            step.timeout_s = self._deadline - time.monotonic()
            if step.timeout_s <= 0:
                if tool.starts_commands:
                    return TimedOut(f"Stopped at its time limit of {call.timeout_s:g} s.").outcome()
                step.timeout_s = self._desk.settings.limits.timeout_s  # bookkeeping, such as Undo's, still happens
        try:
            outcome = await self._desk.execute(step)
        except CallError as error:
            return error.outcome()
        if quiet and outcome.text is None:
            outcome.text = decode(step.log.read(0, _QUIET_BYTES)) if step.log else ""
        return outcome

    def emit(self, data: bytes) -> None:
        self._call.write(data)

    def info(self) -> Outcome:
        return inquiries.info(self._call.caller, self._desk)

    def search_tools(self, query: str, limit: int) -> Outcome:
        return inquiries.search_tools(self._call.caller, self._desk, query, limit)

    async def output(self, call: str, offset: int, limit: int, pattern: str | None) -> Outcome:
        budget = min(limit, self._desk.settings.limits.result_bytes)
        return await inquiries.output(self._call.caller.agent, call, offset, budget, pattern)

    async def run_chain(self, mode: str) -> Outcome:
        return await chain.run_steps(self._desk, self._call, mode)

    def list_jobs(self) -> Outcome:
        return jobs.listing(self._call.caller.agent)

    async def wait_job(self, job: str, seconds: float, pattern: str | None) -> Outcome:
        return await jobs.wait(jobs.find(self._call.caller, job), seconds, pattern, self._desk.settings.limits)

    def feed_job(self, job: str, data: bytes, close: bool) -> Outcome:
        return jobs.feed(jobs.find(self._call.caller, job), self._call, data, close)

    async def stop_job(self, job: str) -> Outcome:
        return await jobs.stop(jobs.find(self._call.caller, job), self._desk.settings.limits)
