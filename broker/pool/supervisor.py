"""All pools, and the one loop that reconciles the workers that run with those that should."""

import asyncio
import math
import os
import shutil
import time
from collections.abc import Callable, Coroutine, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import zmq

from broker.pool.launch import WORKER_COMMAND, affordable_workers
from broker.pool.pool import Lane, Pool
from broker.pool.watch import SharedWatch, Turn
from broker.pool.worker import Worker
from protocol.errors import CallError, WorkerLost
from protocol.limits import Limits
from sandbox.plan.model import Request

_TICK_S = 0.5
_SURPLUS_IDLE_S = 5
_SHARE_FOR_COMMANDS = 0.75


class Supervisor:
    def __init__(self, folder: str, limits: Callable[[], Limits], command: Sequence[str] = WORKER_COMMAND) -> None:
        shutil.rmtree(folder, ignore_errors=True)  # endpoints that a crashed daemon left
        os.makedirs(folder, mode=0o700)
        self.folder = folder
        self.limits = limits
        self.command = command
        self.crashes = 0
        self.waiting_owners: Callable[[], Iterable[Hashable]] = tuple
        """Those that have a call open, whether or not it has reached a pool."""
        self.turn = Turn()
        self.context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
        self.context.set(zmq.MAX_SOCKETS, 8192)
        at_once = min(max(os.cpu_count() or 1, 2), 4)
        # A sandbox dies with the thread that started it. An executor's threads last until its shutdown.
        self.launchers = ThreadPoolExecutor(2 * at_once, "launch")
        self.reapers = ThreadPoolExecutor(4, "reap")
        self._starts = (asyncio.Semaphore(at_once), asyncio.Semaphore(at_once))
        self._pools: dict[tuple[Hashable, Lane, Request], Pool] = {}
        self._lives: set[asyncio.Task[None]] = set()
        self._closing: set[Pool] = set()
        self._timer: asyncio.TimerHandle | None = None
        self._stopped = False
        self._affordable = affordable_workers()

    def pool(self, owner: Hashable, agent: str, lane: Lane, request: Request, watch: SharedWatch) -> Pool:
        if self._stopped:
            raise WorkerLost("The daemon is stopping, so the call did not run. Repeat it.")
        key = (owner, lane, request)
        if key not in self._pools:
            self._pools[key] = Pool(self, agent, lane, request, watch)
        return self._pools[key]

    def workers(self) -> Iterator[Worker]:
        for pool in (*self._pools.values(), *self._closing):
            yield from pool.workers

    def starts(self, lane: Lane) -> asyncio.Semaphore:
        """A flood of commands must not stand between a read and its first worker."""
        return self._starts[lane is Lane.RUN]

    def adopt(self, life: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(life)
        self._lives.add(task)
        task.add_done_callback(self._lives.discard)
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_TICK_S, self._tick)

    def make_room(self, lane: Lane) -> bool:
        most = min(self.limits().workers, self._affordable)
        if len(self._lives) < most * _SHARE_FOR_COMMANDS:
            return True
        alive = [worker for worker in self.workers() if not worker.retired]
        if lane is Lane.RUN and sum(w.pool.lane is lane and w.users > 0 for w in alive) >= most * _SHARE_FOR_COMMANDS:
            return False
        if len(alive) < most:
            return True
        if idle := self._idle():
            idle[-1].pool.retire(idle[-1])
        return bool(idle)

    def close_pools(self, owner: Hashable, reason: CallError) -> None:
        """Idle workers end now, the others after their calls."""
        for key in [key for key in self._pools if key[0] == owner]:
            self._closing.add(pool := self._pools.pop(key))
            pool.close(reason)

    def _idle(self) -> list[Worker]:
        """The most recently used first."""
        idle = [worker for worker in self.workers() if worker.ready and not worker.users and not worker.retired]
        return sorted(idle, key=lambda worker: -worker.last_used)

    def _tick(self) -> None:
        now, limits = time.monotonic(), self.limits()
        for worker in self.workers():
            worker.enforce_deadlines(now)
        # An agent that waits for a worker or a lock must not lose its other workers, or load would feed on itself.
        at_work = {key[0] for key, pool in self._pools.items() if pool.used_since(now - _SURPLUS_IDLE_S)}
        at_work.update(self.waiting_owners())
        needed = {pool.workers[0] for key, pool in self._pools.items() if pool.workers and key[0] in at_work}
        for rank, worker in enumerate(self._idle()):
            is_kept = rank < limits.warm_workers or worker in needed
            if now - worker.last_used > min(limits.worker_idle_s, math.inf if is_kept else _SURPLUS_IDLE_S):
                worker.pool.retire(worker)
        for key in [key for key, pool in self._pools.items() if pool.is_unused]:
            self._pools.pop(key).closed = True
        self._closing = {pool for pool in self._closing if pool.workers}
        self._timer = asyncio.get_running_loop().call_later(_TICK_S, self._tick) if self._pools or self._lives else None

    async def close(self) -> None:
        self._stopped = True
        reason = WorkerLost("The daemon stopped. The call was not run again, and may have had part of its effect.")
        for worker in self.workers():
            worker.end(reason)
        for pool in self._pools.values():
            pool.close(reason)
        if self._lives:
            await asyncio.wait(self._lives)
        if self._timer:
            self._timer.cancel()
        self.launchers.shutdown()
        self.reapers.shutdown()
        self.context.term()
        shutil.rmtree(self.folder, ignore_errors=True)
