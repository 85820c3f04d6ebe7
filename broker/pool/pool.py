"""The workers that one agent has for one kind of work in one kind of sandbox."""

import asyncio
import random
import time
from collections import deque
from enum import StrEnum
from typing import TYPE_CHECKING

from broker.pool.backoff import Backoff
from broker.pool.watch import SharedWatch
from broker.pool.worker import Worker
from protocol.errors import Busy, CallError, WorkerLost
from protocol.grants import Network
from protocol.levels import Level
from sandbox.plan.model import Request

if TYPE_CHECKING:
    from broker.pool.supervisor import Supervisor

_PIPELINE_DEPTH = 64
_MOST_PIPELINED_WORKERS = 4
_STARTS_AT_ONCE = 2
_START_ATTEMPTS = 3
_UNNEEDED = WorkerLost("The worker was no longer needed.")


class Lane(StrEnum):
    """Kinds of work that never share a worker or a queue, so that slow ones cannot delay quick ones."""

    READ = "read"  # native tools that read
    WRITE = "write"  # native tools that change files
    QUERY = "query"  # commands that read
    RUN = "run"  # other commands, and whatever waits on a network


class Pool:
    def __init__(self, supervisor: "Supervisor", agent: str, lane: Lane, request: Request, watch: SharedWatch) -> None:
        self.supervisor = supervisor
        self.agent = agent
        self.lane = lane
        self.request = request
        self.watch = watch
        self.workers: list[Worker] = []
        self.closed = False
        """It has left the supervisor: ask that for a new one."""
        self.backoff = Backoff()
        pipelined = not request.runs_commands and request.grants.network is Network.NONE
        self.depth = _PIPELINE_DEPTH if pipelined and request.level is not Level.CONTAINER else 1
        self._waiters: deque[asyncio.Future[Worker]] = deque()
        self._retry: asyncio.TimerHandle | None = None
        self._failed_starts = 0

    @property
    def is_unused(self) -> bool:
        return not self.workers and not self._waiters and not self.backoff.delay(time.monotonic())

    def used_since(self, moment: float) -> bool:
        return any(worker.last_used > moment for worker in self.workers)

    def take(self) -> Worker | None:
        """A warm worker whose sandbox still matches the workspace. `release` it afterwards."""
        turn = self.supervisor.turn.now()
        for worker in self.workers:
            if worker.users >= self.depth or worker.retired or worker.stuck or not worker.ready:
                continue
            if worker.checked_in_turn != turn or worker.guards is not self.watch.guards:
                assert worker.launched
                if worker.guards is not self.watch.guards or not worker.launched.freshness.holds():
                    self.retire(worker)
                    continue
                worker.checked_in_turn = turn
            worker.users += 1
            return worker
        return None

    async def wait(self) -> Worker:
        waiter: asyncio.Future[Worker] = asyncio.get_running_loop().create_future()
        self._waiters.append(waiter)
        self._reconcile()
        try:
            return await waiter
        except asyncio.CancelledError:
            if waiter in self._waiters:
                self._waiters.remove(waiter)
            elif not waiter.cancelled() and not waiter.exception():
                self.release(waiter.result())
            raise

    def release(self, worker: Worker) -> None:
        worker.users -= 1
        if not worker.users:
            worker.last_used = time.monotonic()
            worker.stuck = False
        if worker.retired:
            self.retire(worker)
            if self.request.level is Level.CONTAINER and not worker.crashed:
                self._keep_spare()
        if self._waiters:
            self._reconcile()

    def retire(self, worker: Worker) -> None:
        """End it as soon as its calls have."""
        worker.retired = True
        if not worker.users:
            worker.end(_UNNEEDED)

    def close(self, reason: CallError) -> None:
        self.closed = True
        self._fail_waiters(reason)
        for worker in self.workers:
            self.retire(worker)

    def _keep_spare(self) -> None:
        if not self.closed and all(worker.retired for worker in self.workers):
            self._start()

    def _reconcile(self) -> None:
        """Hand out what is ready, and start what is lacking."""
        while self._waiters:
            if self._waiters[0].done():
                self._waiters.popleft()
            elif worker := self.take():
                self._waiters.popleft().set_result(worker)
            else:
                break
        alive = [worker for worker in self.workers if not worker.retired]
        wanted = min(-(-len(self._waiters) // self.depth), _STARTS_AT_ONCE) - sum(not w.ready for w in alive)
        if self.depth > 1:
            wanted = min(wanted, _MOST_PIPELINED_WORKERS - len(alive))
        if wanted <= 0 or self._retry:
            return
        if delay := self.backoff.delay(time.monotonic()):
            self._retry = asyncio.get_running_loop().call_later(delay, self._try_again)
            return
        for _ in range(wanted):
            if not self._start() and not alive:
                self._fail_waiters(Busy("Every worker is in use (limits.workers). Try again shortly."))

    def _try_again(self) -> None:
        self._retry = None
        self._reconcile()

    def _start(self) -> bool:
        if not self.supervisor.make_room(self.lane):
            return False
        self.workers.append(worker := Worker(self, self.watch.guards))
        self.supervisor.adopt(self._live(worker))
        return True

    async def _live(self, worker: Worker) -> None:
        try:
            reason = await worker.live(self._started)
        finally:
            self.workers.remove(worker)
        if worker.crashed:
            self.supervisor.crashes += 1
            self.backoff.failed(time.monotonic(), random.random())
            if not worker.ready:
                # A path in the plan may have gone meanwhile, so one failed start proves little.
                self._failed_starts += 1
                if self._failed_starts >= _START_ATTEMPTS:
                    self._fail_waiters(reason)
                await self.watch.catch_up()
        if not self.closed:
            self._reconcile()

    def _started(self) -> None:
        self._failed_starts = 0
        self._reconcile()

    def _fail_waiters(self, reason: CallError) -> None:
        while self._waiters:
            if not (waiter := self._waiters.popleft()).done():
                waiter.set_exception(type(reason)(str(reason)))
