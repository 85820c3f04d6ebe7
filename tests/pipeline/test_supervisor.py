"""A worker's death at each state, and what the supervisor starts in its place."""

import asyncio
import contextlib
from types import SimpleNamespace

import pytest

from broker.agents.agent import Agent
from broker.pool.kinds import Lane
from broker.pool.states import IN_SERVICE, WorkerEvent, WorkerState, after
from broker.pool.supervisor import Supervisor
from protocol import wire
from protocol.errors import Busy, Denied, Failed, SetupError
from protocol.levels import Level
from protocol.limits import Limits
from protocol.outcome import Status
from protocol.workspace import Workspace
from sandbox.plan.model import ProtectedPaths, Request
from tests.pipeline.scripted import ScriptedWorkers, in_event_loop, settle, until


@contextlib.asynccontextmanager
async def supervised(level=Level.READONLY, runs_commands=False, **limits):
    factory = ScriptedWorkers()
    supervisor = Supervisor(factory, lambda: Limits(**limits))
    watch = SimpleNamespace(guards=ProtectedPaths(), moves=0, iterations=supervisor.iterations, catch_up=settle)
    request = Request(level=level, workspace=Workspace(root="/p"), env=(), runs_commands=runs_commands)
    try:
        yield supervisor, supervisor.pool(Agent("a", "/p", ""), Lane.READ, request, watch), factory
    finally:
        await supervisor.close()
    assert all(process.stopped for process in factory.processes)


def submit(worker):
    return worker.submit(wire.Call(0, "", "Cat", wire.pack({}), "/p", 60, 1000), None).done


async def statuses(*answers):
    return [done and done.outcome.status for done in await asyncio.gather(*answers)]


def test_no_event_brings_a_worker_back_into_service():
    for state in WorkerState:
        assert after(state, WorkerEvent.STOP) is WorkerState.STOPPING
        assert after(state, WorkerEvent.RETIRE) not in IN_SERVICE
        assert state in IN_SERVICE or all(after(state, event) not in IN_SERVICE for event in WorkerEvent)


@in_event_loop
async def test_a_death_while_starting_is_not_noticed_by_the_call():
    async with supervised() as (supervisor, pool, factory):
        factory.greets = False
        waiting = asyncio.create_task(supervisor.wait(pool))
        [first] = await until(lambda: factory.processes)
        factory.greets = True
        first.die()
        assert (await waiting).launched is factory.processes[1]
        assert supervisor.crashes == 1


@pytest.mark.parametrize("kind", [SetupError, OSError, ValueError])
@in_event_loop
async def test_starts_that_keep_failing_fail_the_call_with_their_cause(kind):
    async with supervised() as (supervisor, pool, factory):
        factory.error = kind("No namespaces.")
        with pytest.raises(Failed, match="No namespaces"):
            await asyncio.wait_for(supervisor.wait(pool), 10)
        factory.error = None
        assert (await supervisor.wait(pool)).state is WorkerState.READY


@in_event_loop
async def test_an_idle_worker_that_dies_is_replaced_only_on_demand():
    async with supervised() as (supervisor, pool, factory):
        supervisor.release(pool, worker := await supervisor.wait(pool))
        worker.launched.die()
        assert pool.take() is None
        await until(lambda: not pool.workers)
        assert len(factory.processes) == 1
        assert await supervisor.wait(pool) is not worker


@pytest.mark.parametrize("state", [WorkerState.READY, WorkerState.STALLED, WorkerState.RETIRED])
@in_event_loop
async def test_a_death_with_calls_loses_only_those_that_were_begun(state):
    async with supervised() as (supervisor, pool, _):
        worker = await supervisor.wait(pool)
        answers = [submit(worker) for _ in range(3)]
        if state is WorkerState.STALLED:
            worker.launched.say(wire.Returned(worker.launched.calls.pop().id))
        elif state is WorkerState.RETIRED:
            worker.retire()
        assert worker.state is state
        worker.launched.die(begun=1)
        assert await statuses(*answers, submit(worker)) == [Status.WORKER_LOST, None, None, None]
        await until(lambda: supervisor.crashes == 1)


@in_event_loop
async def test_a_death_while_stopping_is_no_crash_and_keeps_the_reason():
    async with supervised() as (supervisor, pool, _):
        worker = await supervisor.wait(pool)
        answer = submit(worker)
        worker.stop(Denied("Chosen."))
        worker.launched.die(begun=1)
        assert await statuses(answer) == [Status.DENIED]
        await until(lambda: not pool.workers)
        assert supervisor.crashes == 0


@in_event_loop
async def test_a_worker_that_ignores_a_cancellation_is_ended(monkeypatch):
    monkeypatch.setattr("broker.pool.worker._GRACE_S", 0)
    async with supervised() as (supervisor, pool, _):
        worker = await supervisor.wait(pool)
        ticket = worker.submit(wire.Call(0, "", "Cat", wire.pack({}), "/p", None, 1000), None)
        worker.launched.last_begun = ticket.id
        worker.cancel(ticket)
        assert await statuses(ticket.done) == [Status.TIMEOUT]
        assert worker.launched.stopped and supervisor.crashes == 0


@in_event_loop
async def test_a_stalled_worker_takes_calls_again_once_it_has_answered():
    async with supervised() as (supervisor, pool, _):
        worker = await supervisor.wait(pool)
        submit(worker), submit(worker)
        worker.launched.say(wire.Returned(worker.launched.calls.pop().id))
        assert pool.take() is None
        worker.launched.answer()
        assert pool.take() is worker


@in_event_loop
async def test_a_stale_worker_finishes_its_call_and_takes_no_other():
    async with supervised() as (supervisor, pool, _):
        worker = await supervisor.wait(pool)
        answer = submit(worker)
        await settle()
        worker.launched.fresh = False
        assert await supervisor.wait(pool) is not worker
        assert not worker.launched.stopped
        worker.launched.answer()
        assert await statuses(answer) == [Status.OK]
        supervisor.release(pool, worker)
        await until(lambda: worker.launched.stopped)


@in_event_loop
async def test_a_single_use_worker_is_followed_by_two_spares():
    async with supervised(Level.CONTAINER, runs_commands=True) as (supervisor, pool, factory):
        worker = await supervisor.wait(pool)
        submit(worker)
        worker.launched.answer()
        supervisor.release(pool, worker)
        await until(lambda: worker.launched.stopped and any(other.is_idle for other in pool.workers))
        assert pool.take().launched is factory.processes[1] and len(factory.processes) == 3


@in_event_loop
async def test_a_wait_that_is_cancelled_as_it_is_served_gives_the_worker_back():
    async with supervised(runs_commands=True, workers=1) as (supervisor, pool, _):
        worker = await supervisor.wait(pool)
        waiting = asyncio.create_task(supervisor.wait(pool))
        await settle()
        supervisor.release(pool, worker)
        waiting.cancel()
        await settle()
        assert waiting.cancelled() and pool.take() is worker


@in_event_loop
async def test_at_the_limit_an_idle_worker_makes_way_and_a_busy_one_does_not():
    async with supervised(workers=1) as (supervisor, pool, _):
        other = supervisor.pool(Agent("b", "/p", ""), Lane.READ, pool.spec.request, pool.watch)
        worker = await supervisor.wait(pool)
        with pytest.raises(Busy, match=r"limits\.workers"):
            await supervisor.wait(other)
        supervisor.release(pool, worker)
        assert (await supervisor.wait(other)).spec.agent == "b"
        await until(lambda: worker.launched.stopped)


@pytest.mark.parametrize("moves", ["none", "seen", "unseen"])
@in_event_loop
async def test_where_no_worker_is_ever_fresh_one_serves_the_calls_that_came_before_it(moves):
    async with supervised() as (supervisor, pool, factory):
        later = []

        async def catch_up():
            pool.watch.guards = ProtectedPaths()
            if moves == "seen":
                pool.watch.moves += 1
            if len(factory.processes) == 3:
                later.append(asyncio.create_task(supervisor.wait(pool)))
                await settle()

        pool.watch.catch_up = catch_up
        pool.watch.moves = None if moves == "unseen" else 0
        first = asyncio.create_task(supervisor.wait(pool))
        if moves != "none":
            await until(lambda: len(factory.processes) > 6)
            assert not first.done()
            pool.watch.catch_up = settle
        worker, other = await first, await later[0]
        assert moves != "none" or [worker.launched, other.launched] == factory.processes[2:]


@in_event_loop
async def test_a_scan_that_fails_after_a_start_ends_the_worker_and_the_call():
    async with supervised() as (supervisor, pool, factory):

        async def catch_up():
            raise OSError("File name too long")

        pool.watch.catch_up = catch_up
        with pytest.raises(Failed, match="File name too long"):
            await supervisor.wait(pool)
        assert factory.processes[0].stopped


@in_event_loop
async def test_long_scans_of_one_workspace_hold_up_no_start_in_another():
    async with supervised() as (supervisor, pool, factory):
        scanned = asyncio.Event()
        slow = SimpleNamespace(**vars(pool.watch) | {"catch_up": scanned.wait})
        pools = [supervisor.pool(Agent(name, "/q", ""), Lane.READ, pool.spec.request, slow) for name in "bcde"]
        held_up = asyncio.gather(*map(supervisor.wait, pools))
        try:
            await until(lambda: len(factory.processes) == 4)
            assert (await supervisor.wait(pool)).spec.agent == "a" and not held_up.done()
        finally:
            scanned.set()
        await held_up
