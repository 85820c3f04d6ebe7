"""Sending one execution to the worker that it holds, and taking the answer."""

import asyncio

from broker.calls.execution import Execution
from broker.calls.masker import Masker
from broker.calls.own_paths import claim_written, report_written
from broker.calls.waiting import locks_of
from broker.pool.kinds import WorkerKind
from broker.pool.pool import Pool
from broker.pool.worker import Worker
from catalog.spec import Body
from protocol import wire
from protocol.levels import Access
from protocol.outcome import Outcome, Status

_ONLY_THE_DAEMON_SAYS = (Status.RUNNING, Status.APPROVAL_REQUIRED)


async def submit(
    execution: Execution, worker: Worker, budget: int, envs: dict[str, str] | None, unconfirmed_in: Pool | None = None
) -> Outcome | None:
    """None if it had no effect on this worker, so that it can go to another.

    A file tool's read may come with the pool that has yet to confirm its worker, which is done while that reads.
    """
    secrets = worker.plan.secrets
    masker = Masker(execution, secrets) if secrets else None
    ticket = worker.submit(_message(execution, budget, envs), masker or execution)
    if execution.call.access is Access.READ and worker.spec.kind is WorkerKind.PIPELINED:
        if unconfirmed_in and not unconfirmed_in.confirm(worker):
            worker.abandon(ticket)
            return None
        try:
            done = await ticket.done
        except asyncio.CancelledError:
            worker.cancel(ticket)
            raise
    else:
        # It may have an effect, so a cancelled call keeps its worker and its locks until it has really ended.
        with execution.on_worker(worker, ticket):
            try:
                done = await asyncio.shield(ticket.done)
            except asyncio.CancelledError:
                worker.cancel(ticket)
                if done := await asyncio.shield(ticket.done):
                    execution.answered_late(_outcome_of(done, execution, worker, masker))
                raise
        if done and done.made:
            outcome = _outcome_of(done, execution, worker, masker)
            outcome.notes += await report_written(done.made, execution.caller)
            return outcome
    return _outcome_of(done, execution, worker, masker) if done else None


def _message(execution: Execution, budget: int, envs: dict[str, str] | None) -> wire.Call:
    call, options, stdin = execution.call, execution.options, execution.stdin
    spec = call.spec
    known = shown = None
    if (call.writes or call.access is not Access.READ) and spec.body is Body.NATIVE:
        known = execution.caller.agent.read_files.known_beneath(locks_of(execution) or list(call.writes))
        if spec.goes_by_numbers and spec.goes_by_numbers(call.args):
            shown = execution.caller.agent.shown_rows.of({*known, *call.writes} if call.writes else None)
    return wire.Call(
        0,
        spec.module,
        spec.name,
        wire.pack(spec.ready(call.args) if spec.is_custom else call.args),
        call.cwd,
        execution.timeout_s,
        execution.budget or budget,
        known,
        envs,
        options.isolated_env,
        stdin.read(0, stdin.size) if stdin else None,
        call.request.feeds_pipe and spec is call.request.tool.spec,
        options.background and execution.parent is None,
        execution.is_preview,
        call.request.feeds_errors,
        options.terminal,
        shown,
    )


def _outcome_of(done: wire.Done, execution: Execution, worker: Worker, masker: Masker | None) -> Outcome:
    outcome = done.outcome
    if done.seen and not execution.is_preview:
        execution.caller.agent.read_files.remember(done.seen)
    if done.shown and not execution.is_preview:
        execution.caller.agent.shown_rows.remember(done.shown, outcome.text)
    if done.made and not worker.spec.request.runs_commands:
        claim_written(done.made, execution.caller)
    if masker:
        masker.finish(outcome)
    if outcome.status in _ONLY_THE_DAEMON_SAYS:
        outcome.status = Status.FAILED
    return outcome
