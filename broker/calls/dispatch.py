"""Running an admitted call on a worker: its locks, its turn, its sandbox and its network."""

import asyncio
import os
from collections.abc import Awaitable
from typing import TypeVar

from broker.agents.agent import folder_name
from broker.agents.ecosystems import ecosystem_grants
from broker.calls.aftermath import Masker, explain_failure, explain_hidden, explain_refusal, report_new_protected
from broker.calls.call import Call
from broker.egress.gateway import Gateway
from broker.egress.policy import NetworkPolicy
from broker.policy.settings import Settings
from broker.pool.gate import Gate
from broker.pool.locks import PathLocks
from broker.pool.pool import Lane, Pool
from broker.pool.supervisor import Supervisor
from broker.pool.worker import Worker
from broker.store.audit import AuditLog
from broker.store.home import Home
from catalog.spec import Body
from protocol import wire
from protocol.errors import Busy, WorkerLost
from protocol.grants import NO_GRANTS, Network
from protocol.levels import Access, Level, Permission
from protocol.outcome import Outcome, Status
from protocol.workspace import UNDO_STORE
from sandbox.plan.model import Exposure, Request, View

T = TypeVar("T")

_QUERIES_PER_AGENT = 4
_MOST_CRASHES = 8


class Dispatcher:
    def __init__(self, home: Home, settings: Settings, supervisor: Supervisor, audit: AuditLog) -> None:
        self.gateway = Gateway(audit.event)
        self.locks = PathLocks()
        self.gates: dict[Lane, Gate[asyncio.Future[None]]] = {lane: Gate(total=1, each=1) for lane in Lane}
        self._home = home
        self._settings = settings
        self._supervisor = supervisor
        self._audit = audit
        self.apply_limits()

    def apply_limits(self) -> None:
        limits = self._settings.limits
        for lane, gate in self.gates.items():
            gate.total = limits.commands
            gate.each = limits.commands_per_agent if lane is Lane.RUN else _QUERIES_PER_AGENT

    def locks_of(self, call: Call) -> list[str]:
        spec = call.spec
        if call.access is Access.READ or call.preview:
            return []
        workspace = call.caller.workspace
        locks = []
        if spec.body is Body.NATIVE:
            everywhere = spec.writes_anywhere or (call.parent is not None and call.tool is None)
            locks = [*(workspace.writable_roots if everywhere else call.writes)]
        if spec.exclusive and not (call.parent and call.parent.spec.exclusive):
            locks.append(f"{spec.toolset}:{workspace.root}")
        return locks

    async def wait_for(self, call: Call, waited: Awaitable[T], what: str) -> T:
        limits = self._settings.limits
        patience = limits.long_timeout_s if call.lane is Lane.RUN or call.top.spec.slow else limits.timeout_s
        call.report(f"Waiting for {what}")
        try:
            async with asyncio.timeout(patience):
                return await waited
        except TimeoutError:
            raise Busy(f"It waited {patience:g} s for {what}, and did not run. Try again.") from None
        finally:
            call.report("")

    async def run(self, call: Call) -> Outcome:
        pool = self._pool(call)
        if pool.depth > 1 or call.top.options.background:  # the pool, or the cap on jobs, is the bound
            return await self._on_pool(call, pool)
        gate, agent = self.gates[call.lane], call.caller.agent
        ticket = None
        try:
            if not gate.enter(agent):
                gate.wait(agent, ticket := asyncio.get_running_loop().create_future())
                await self.wait_for(call, ticket, "this agent's other commands")
                pool = self._pool(call)
            return await self._on_pool(call, pool)
        finally:
            if not (ticket and gate.give_up(agent, ticket)):
                for admitted in gate.leave(agent):
                    if not admitted.done():
                        admitted.set_result(None)

    def _pool(self, call: Call) -> Pool:
        caller, spec = call.caller, call.spec
        assert call.level
        native = spec.body is Body.NATIVE or call.preview
        level = Level.READONLY if call.preview else call.level
        grants = NO_GRANTS if call.preview else spec.grants
        if spec.ecosystems and not native:
            grants |= ecosystem_grants(caller.workspace.root)
        programs = _programs_of(call) if level is Level.CONTAINER and not native else ()
        read_only = call.access is Access.READ or call.preview
        key = (call.lane, level, grants, programs, native, read_only)
        pool = caller.pools.get(key)
        if pool is None or pool.closed:
            policy, place = caller.policy, folder_name(caller.workspace.root)
            views: tuple[View, ...] = ()
            if native:
                os.makedirs(undo := f"{self._home.state_dir}/undo/{place}", mode=0o700, exist_ok=True)
                views = (
                    View(UNDO_STORE, Exposure.READ if read_only or level is Level.READONLY else Exposure.WRITE, undo),
                )
            request = Request(
                level=level,
                workspace=caller.workspace,
                env=tuple(sorted(caller.env.items())),
                grants=grants,
                read_only=read_only,
                runs_commands=not native,
                programs=programs,
                pass_env=() if native else policy.pass_env,
                expose=policy.expose if not native and call.access is not Access.READ else (),
                cache_store="" if policy.host_caches else f"{self._home.cache_dir}/{place}",
                private=self._home.private,
                views=views,
            )
            pool = self._supervisor.pool(caller.agent, caller.name, key[0], request, caller.watch)
            caller.pools[key] = pool
        return pool

    async def _on_pool(self, call: Call, pool: Pool) -> Outcome:
        crashes = 0
        while crashes < _MOST_CRASHES:
            if not pool.watch.is_current():
                await pool.watch.catch_up()
            if pool.closed:
                pool = self._pool(call)
            worker = pool.take() or await self.wait_for(call, pool.wait(), "a worker")
            try:
                if pool.depth > 1:
                    outcome = await self._on_worker(call, worker, None)
                    if outcome and outcome.status is Status.FAILED:
                        explain_refusal(call, outcome, worker)
                else:
                    outcome = await self._alone_on_worker(call, worker)
            finally:
                pool.release(worker)
            if outcome:
                return outcome
            crashes += worker.crashed
        raise WorkerLost("Workers keep ending before they begin this call. Ask the operator to run `stockade doctor`.")

    async def _alone_on_worker(self, call: Call, worker: Worker) -> Outcome | None:
        try:
            outcome = await self._with_network(call, worker)
        except asyncio.CancelledError:
            if call.late:
                stopped = Outcome()
                await report_new_protected(call, stopped, worker, self._audit)
                call.top.parting_notes += stopped.notes
            raise
        if outcome and worker.pool.request.runs_commands:
            if outcome.status is Status.FAILED:
                explain_failure(call, outcome, worker)
            explain_hidden(call, outcome, worker)
            await report_new_protected(call, outcome, worker, self._audit)
        return outcome

    async def _with_network(self, call: Call, worker: Worker) -> Outcome | None:
        passage = self._passage(call, worker)
        if passage is None:
            return await self._on_worker(call, worker, call.options.envs)
        top, session = call.top, None
        try:
            async with self.gateway.open(passage) as session:
                top.network_notes = session.notes
                outcome = await self._on_worker(call, worker, {**(call.options.envs or {}), **session.env})
        except asyncio.CancelledError:
            top.parting_notes += top.network_notes() if top.network_notes else ()
            raise
        except Exception:
            if worker.crashed and session is None:
                return None
            raise
        finally:
            top.network_notes = None
        if outcome:
            outcome.notes += session.notes()
        return outcome

    def _passage(self, call: Call, worker: Worker) -> NetworkPolicy | None:
        caller, request = call.caller, worker.pool.request
        policy = caller.policy
        proxy = request.grants.network is not Network.NONE or call.access is Access.RUN
        if call.access is Access.RUN and policy.permissions.isdisjoint((Permission.NETWORK_HTTP, Permission.PACKAGES)):
            proxy = False
        if not proxy and not (call.access is Access.RUN and (policy.forwards or self.gateway.published(caller.agent))):
            return None
        public = request.grants.hosts
        return NetworkPolicy(
            agent=caller.name,
            agent_key=caller.agent,
            call=call.top.id,
            new_socket=worker.new_socket,
            proxy=proxy,
            named=(*policy.allow_hosts, *(host for host in worker.plan.hosts if host not in public)),
            granted=(*public, *call.granted),
            forwards=policy.forwards,
            publish=call.options.publish,
            env=caller.env,
            commands=request.runs_commands,
        )

    async def _on_worker(self, call: Call, worker: Worker, envs: dict[str, str] | None) -> Outcome | None:
        """None if the worker never began it."""
        spec, agent = call.spec, call.caller.agent
        message = wire.Call(
            0,
            spec.module,
            spec.name,
            wire.pack(call.args if spec.module else spec.ready(call.args)),
            call.cwd,
            call.timeout_s,
            spec.budget or self._settings.limits.result_bytes,
            None,
            envs,
            call.options.isolated_env,
            call.stdin.read(0, call.stdin.size) if call.stdin else None,
            call.piped,
            call.options.background and call.parent is None,
            call.preview,
        )
        changes = call.access is not Access.READ
        if spec.body is Body.NATIVE and (changes or call.writes):
            message.known = agent.known_beneath(self.locks_of(call) or call.writes)
        masker = Masker(call, worker.plan.secrets) if worker.plan.secrets else None
        ticket = worker.submit(message, masker or call)
        del message  # a pipe's bytes must not stay in memory for as long as the call runs
        must_wait = changes or worker.pool.depth == 1
        if must_wait:
            call.running_on = (worker, ticket)
            call.dispatched = call.top.dispatched = True
            call.top.notify()
        try:
            done = await (asyncio.shield(ticket.done) if must_wait else ticket.done)
        except asyncio.CancelledError:
            worker.cancel(ticket)
            if must_wait and (done := await asyncio.shield(ticket.done)):
                call.late = self._receive(call, done, masker)
            raise
        finally:
            call.running_on = None
        if done is None:
            return None
        if not worker.crashed:
            worker.pool.backoff.succeeded()
        return self._receive(call, done, masker)

    def _receive(self, call: Call, done: wire.Done, masker: Masker | None) -> Outcome:
        if done.seen and not call.preview:
            call.caller.agent.remember(done.seen)
        if masker:
            masker.finish(done.outcome)
        if done.outcome.status in (Status.RUNNING, Status.APPROVAL_REQUIRED):
            done.outcome.status = Status.FAILED  # only the daemon can say these
        return done.outcome


def _programs_of(call: Call) -> tuple[str, ...]:
    """At `container` only the called tool's toolchain is shown. Exec's is that of the command that it names."""
    named = getattr(call.args, "command", None)
    return call.spec.programs or ((named,) if isinstance(named, str) else ())
