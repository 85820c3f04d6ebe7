"""The one way to run an execution, whether it is a plain call, a step of a chain or of a tool, or a preview.

From the outside in, a command is wrapped in its locks, its turn, checkpoints, a worker, the checks afterwards, the caps
on its lasting folders, and its network.
"""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any

from broker.calls import checks
from broker.calls.checkpoints import Checkpoints
from broker.calls.execution import Execution
from broker.calls.sandboxes import network_for, pool_for
from broker.calls.size_caps import SizeCaps
from broker.calls.steps import StepHost
from broker.calls.submit import submit
from broker.calls.waiting import Queues, locks_of
from broker.egress.gateway import Gateway
from broker.policy.settings import Settings
from broker.pool.kinds import WorkerKind
from broker.pool.pool import Pool
from broker.pool.states import WorkerState
from broker.pool.supervisor import Supervisor
from broker.pool.worker import Worker
from broker.store.audit import AuditLog
from broker.store.crash_recovery import CrashRecovery
from broker.store.home import Home
from catalog import programs
from catalog.spec import Body, Spec
from protocol.errors import WorkerLost
from protocol.levels import Access
from protocol.outcome import Outcome, Status

Builtin = Callable[[Any, Execution], Awaitable[Outcome]]
"""The body of a built-in tool, given its arguments."""

_MOST_CRASHES = 8


class Executor:
    def __init__(self, home: Home, settings: Settings, supervisor: Supervisor, audit: AuditLog) -> None:
        self.gateway = Gateway(audit.event)
        self.queues = Queues(settings)
        self.recovery = CrashRecovery(home, lambda: settings.limits, audit)
        self.checkpoints = Checkpoints(home, settings, supervisor, self.recovery)
        self._size_caps = SizeCaps(home, lambda: settings.limits)
        self._home = home
        self._settings = settings
        self._supervisor = supervisor
        self._audit = audit
        self._builtins: dict[Spec, Builtin] = {}

    def add_builtins(self, builtins: Mapping[Spec, Builtin]) -> None:
        self._builtins.update(builtins)

    def run(self, execution: Execution) -> Awaitable[Outcome]:
        """Raises CallError. If cancelled, it ends only once whatever may have an effect has."""
        if execution.call.spec.uses_history:
            return self.checkpoints.before_history_tool(execution, partial(self._run, execution))
        return self._run(execution)

    def _run(self, execution: Execution) -> Awaitable[Outcome]:
        locks = locks_of(execution)
        return self._run_locked(execution, locks) if locks else self._run_body(execution)

    async def _run_locked(self, execution: Execution, locks: list[str]) -> Outcome:
        async with self.queues.locked(execution, locks):
            if execution.call.spec.body is Body.NATIVE:
                return await self.checkpoints.around_file_tool(execution, locks, partial(self._run_body, execution))
            return await self._run_body(execution)

    def _run_body(self, execution: Execution) -> Awaitable[Outcome]:
        spec = execution.call.spec
        if execution.is_preview:
            return self._preview(execution)
        if spec.body is Body.DAEMON:
            return self.checkpoints.around_command(execution, partial(self._run_steps, execution, spec.function))
        if spec.body is Body.BUILTIN:
            return self._builtins[spec](execution.call.args, execution)
        return self._run_in_sandbox(execution)

    async def _preview(self, execution: Execution) -> Outcome:
        """An outcome without text means that the tool has no preview."""
        call = execution.call
        spec = call.spec
        if spec.is_custom:
            return Outcome(programs.shown(spec.command(call.args, None), spec, call.cwd, execution.caller.root))
        if spec.preview and inspect.iscoroutinefunction(spec.preview):
            return await self._run_steps(execution, spec.preview)
        if spec.preview and spec.body is Body.DAEMON:
            return Outcome(spec.preview(call.args))
        if spec.preview or spec.body is Body.COMMAND:
            return await self._run_in_sandbox(execution)
        return Outcome()

    async def _run_steps(self, execution: Execution, function: Callable[..., Awaitable[str | Outcome]]) -> Outcome:
        return Outcome.of(await function(execution.call.args, StepHost(execution, self.run, self._settings.limits)))

    def _run_in_sandbox(self, execution: Execution) -> Awaitable[Outcome]:
        pool = pool_for(execution, self._home, self._supervisor)
        # The size of their pool bounds file tools, and the cap on jobs bounds those.
        if pool.spec.kind is WorkerKind.PIPELINED:
            return self._run_on_pool(execution, pool)
        if execution.top.options.background:
            return self._run_recorded(execution, pool)
        return self._run_in_turn(execution, pool)

    async def _run_in_turn(self, execution: Execution, pool: Pool) -> Outcome:
        async with self.queues.turn(execution):
            return await self._run_recorded(execution, pool)

    def _run_recorded(self, execution: Execution, pool: Pool) -> Awaitable[Outcome]:
        if not pool.spec.request.runs_commands:  # a file tool that uses a network records its own change
            return self._run_on_pool(execution, pool)
        return self.checkpoints.around_command(execution, partial(self._run_on_pool, execution, pool))

    async def _run_on_pool(self, execution: Execution, pool: Pool) -> Outcome:
        """A call that its worker never began goes to another."""
        crashes, caller, workspace = 0, execution.caller, execution.caller.workspace
        while crashes < _MOST_CRASHES:
            # Not the pool's watch: if the roots changed while this call waited, its new pool has another.
            if not caller.watch.is_current():
                await caller.catch_up()
            if pool.closed:
                pool = pool_for(execution, self._home, self._supervisor)
            is_pipelined = pool.spec.kind is WorkerKind.PIPELINED
            reads = is_pipelined and execution.call.access is Access.READ
            if reads:
                self.queues.pacer.last_read = execution.started
            warm = pool.take(confirm=not reads)
            worker = warm or await self.queues.wait_for(execution, self._supervisor.wait(pool), "a worker")
            try:
                # Only now, since a worker may have died while this call waited for its locks or for this worker.
                if self.recovery.is_due(workspace):
                    await self.queues.wait_for(execution, self.recovery.wait(workspace), "the recovery from a crash")
                    continue
                if is_pipelined:
                    unconfirmed_in = pool if reads and warm else None
                    outcome = await submit(execution, worker, self._settings.limits.result_bytes, None, unconfirmed_in)
                    if outcome and outcome.status is Status.FAILED:
                        outcome.notes += checks.explain_file_tool(execution, outcome, worker)
                else:
                    outcome = await self._run_checked(execution, pool, worker)
            finally:
                if worker.state is WorkerState.STOPPING:
                    self.recovery.worker_ended(pool.spec.request)
                self._supervisor.release(pool, worker)
            if outcome:
                return outcome
            crashes += worker.crashed
        raise WorkerLost("Workers keep ending before they begin this call. Ask the operator to run `stockade doctor`.")

    async def _run_checked(self, execution: Execution, pool: Pool, worker: Worker) -> Outcome | None:
        try:
            outcome = await self._run_capped(execution, worker)
        except asyncio.CancelledError:
            if execution.late_outcome:
                notes = await checks.report_new_protected(execution, worker, pool.watch, self._audit)
                execution.progress.add_parting_notes(notes)
            raise
        if outcome and pool.spec.request.runs_commands:
            outcome.notes += checks.explain_command(execution, outcome, worker)
            outcome.notes += await checks.report_new_protected(execution, worker, pool.watch, self._audit)
        return outcome

    async def _run_capped(self, execution: Execution, worker: Worker) -> Outcome | None:
        if not worker.plan.lasting:
            return await self._run_with_network(execution, worker)
        async with self._size_caps.enforced(execution.caller, worker) as notes:
            outcome = await self._run_with_network(execution, worker)
        if outcome:
            outcome.notes += tuple(notes)
        return outcome

    async def _run_with_network(self, execution: Execution, worker: Worker) -> Outcome | None:
        budget, envs = self._settings.limits.result_bytes, execution.options.envs
        policy = network_for(execution, worker, has_published=bool(self.gateway.published(execution.caller.agent)))
        if policy is None:
            return await submit(execution, worker, budget, envs)
        network = None
        try:
            async with self.gateway.open(policy) as network:
                with execution.progress.with_network(network.notes):
                    outcome = await submit(execution, worker, budget, {**(envs or {}), **network.env})
        except Exception:
            if worker.crashed and network is None:
                return None
            raise
        if outcome:
            outcome.notes += network.notes()
        return outcome
