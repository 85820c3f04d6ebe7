"""The daemon behind its fronts. It puts the parts together, and is all that a front knows of them."""

import asyncio
import compileall
import contextlib
import importlib.util
import os
import time
from collections.abc import Callable, Coroutine, Mapping
from typing import Any

from broker.agents import listing
from broker.agents.agent import Agent
from broker.agents.agent import Caller as Caller
from broker.agents.instructions import instructions
from broker.agents.roster import Roster
from broker.calls.desk import Desk
from broker.calls.dispatch import Dispatcher
from broker.calls.exchange import Exchange, Reply
from broker.policy.approval import Approvals
from broker.policy.questions import Question
from broker.policy.settings import Settings
from broker.pool.pool import Lane
from broker.pool.supervisor import Supervisor
from broker.pool.trial import Trial
from broker.store.audit import AuditLog
from broker.store.home import Home
from protocol.errors import WorkerLost
from protocol.limits import Limits
from sandbox.bubblewrap.probe import require_sandbox

_STOP_S = 3


class Service:
    def __init__(self, home: Home) -> None:
        home.create()
        self.settings = Settings(home)
        self.approvals = Approvals(home, lambda: self.limits)
        self.audit = AuditLog(home, lambda: self.limits)
        self.on_tools_changed: list[Callable[[], None]] = []
        self._home = home
        self._applied = (self.settings.generation, self.settings.limits)
        self._checked_in_turn = -1
        self._started = time.time()
        self._watching: asyncio.Task[None] | None = None

    @property
    def limits(self) -> Limits:
        return self.settings.limits

    async def start(self) -> None:
        await asyncio.to_thread(require_sandbox)
        await asyncio.to_thread(_compile_workers)
        home = self._home
        self._supervisor = Supervisor(f"{home.runtime_dir}/w", lambda: self.limits)
        self._dispatcher = Dispatcher(home, self.settings, self._supervisor, self.audit)
        self._desk = Desk(home.state_dir, self.settings, self._dispatcher, self.approvals, self.audit)
        self._roster = Roster(home, self.settings, self._supervisor, self._forget)
        self._supervisor.waiting_owners = lambda: [it for it in self._roster.agents.values() if it.pending.total()]
        self._trial = Trial(home, self._supervisor, self._roster.watcher)
        self._watching = asyncio.create_task(self.settings.watch(self._apply_settings))
        asyncio.get_running_loop().run_in_executor(None, self._roster.sweep_scratch)

    async def close(self) -> None:
        if watching := self._watching:
            self._watching = None
            watching.cancel()
            reason = WorkerLost("The daemon stopped. The call was not run again, and may have had part of its effect.")
            running = [call for agent in self._roster.agents.values() for call in agent.running]
            for call in running:
                call.stop(reason)
            if tasks := [call.task for call in running if call.task]:
                await asyncio.wait(tasks, timeout=_STOP_S)
            await self._supervisor.close()
            await asyncio.wait([watching, *tasks], timeout=_STOP_S)
            self._roster.close()
        self.audit.close()

    def attach(
        self,
        *,
        name: str | None,
        identity: str,
        flags: Mapping[str, object],
        cwd: str,
        env: Mapping[str, str],
        lingers: bool = False,
    ) -> Caller:
        """`lingers` is for `stockade call`, whose agent is gone between any two calls."""
        self._refresh()
        grace_s = self.limits.call_grace_s if lingers else self.limits.agent_grace_s
        return self._roster.attach(Caller(name or identity, section=name, flags=flags, cwd=cwd, grace_s=grace_s), env)

    def detach(self, caller: Caller) -> None:
        self._roster.detach(caller)

    def authenticate(self, token: str) -> Caller | None:
        self._refresh()
        return self._roster.authenticate(token)

    async def tools(self, caller: Caller) -> list[dict[str, Any]]:
        self._refresh()
        return [tool.describe() for tool in listing.listed(caller, self._desk.tools())]

    def instructions(self, caller: Caller) -> str:
        return instructions(None if caller.refusal else caller.policy.root)

    def call(
        self, caller: Caller, name: str, arguments: dict[str, Any], exchange: Exchange
    ) -> Coroutine[Any, Any, Reply | Question]:
        self._refresh()
        return self._desk.take(caller, name, arguments, exchange)

    def settle(self) -> None:
        """A call is in the audit log before its reply leaves."""
        self.audit.flush()

    async def ready(self) -> str | None:
        return await self._trial.problem()

    def metrics(self) -> bytes:
        from broker.monitoring.metrics import exposition

        return exposition(self._desk.stats, self.status())

    def status(self) -> dict[str, Any]:
        agents, stats, now = self._roster.agents.values(), self._desk.stats, time.monotonic()
        return {
            "pid": os.getpid(),
            "started": self._started,
            "config_problem": self.settings.problem,
            "audit_problem": self.audit.problem,
            "calls": stats.calls.total(),
            "worker_crashes": self._supervisor.crashes,
            "workers": [
                {
                    "pid": worker.launched.pid,
                    "level": worker.pool.request.level.value,
                    "agent": worker.pool.agent,
                    "lane": worker.pool.lane.value,
                    "state": worker.state,
                    "tools": sorted(worker.tools),
                }
                for worker in self._supervisor.workers()
                if worker.launched
            ],
            "agents": [
                {"name": a.name, "root": a.root, "attached": len(a.callers), "in_flight": a.pending.total()}
                for a in agents
            ],
            "queues": [
                {
                    "lane": lane.value,
                    "in_flight": sum(agent.pending[lane] for agent in agents),
                    "waiting": self._dispatcher.gates[lane].waiting,
                }
                for lane in Lane
            ],
            "jobs": [
                {"id": job.id, "agent": agent.name, "tool": job.spec.name, "seconds": round(now - job.started, 1)}
                for agent in agents
                for job in agent.jobs.values()
                if not job.ended
            ],
            "approvals": self.approvals.pending(),
            "recent": [
                {"time": at, "agent": agent, "tool": tool, "status": status.value, "duration_ms": round(took * 1000, 2)}
                for at, agent, tool, status, took in stats.recent
            ],
        }

    def _refresh(self) -> None:
        """watchfiles takes a moment, and a change must hold for the very next call."""
        turn = self._supervisor.turn.now()
        if turn != self._checked_in_turn:
            self._checked_in_turn = turn
            self.settings.refresh()
            self._apply_settings()

    def _apply_settings(self) -> None:
        generation, limits = self._applied
        if generation == self.settings.generation:
            return
        self._applied = (self.settings.generation, self.limits)
        self.audit.event("config", problem=self.settings.problem)
        self._dispatcher.apply_limits()
        self._roster.apply_settings(limits_changed=limits != self.limits)
        for notify in list(self.on_tools_changed):
            notify()

    def _forget(self, agent: Agent) -> None:
        self.approvals.forget(agent.name, agent.root)


def _compile_workers() -> None:
    """A worker sees our code read-only, so without this it would compile it at every start."""
    for package in ("protocol", "catalog", "workers"):
        found = importlib.util.find_spec(package)
        for folder in (found and found.submodule_search_locations) or ():
            if os.access(folder, os.W_OK):
                with contextlib.suppress(OSError):
                    compileall.compile_dir(folder, quiet=2)
