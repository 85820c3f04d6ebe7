"""The workers that one agent has for one lane and one sandbox, and the calls that wait for them.

A pool starts nothing. It says how many workers it lacks, and the supervisor starts them.
"""

import asyncio
import random
import time
from collections import deque
from typing import Protocol

from broker.pool.backoff import Backoff
from broker.pool.kinds import WorkerKind, WorkerSpec
from broker.pool.states import WorkerState
from broker.pool.watch import SharedWatch
from broker.pool.worker import Worker
from protocol.errors import CallError

_MOST_PIPELINED_WORKERS = 4
_STARTS_AT_ONCE = 2
_SPARES = 2  # so that calls back to back keep two cores starting workers
_START_ATTEMPTS = 3


class PoolOwner(Protocol):
    name: str

    @property
    def has_open_calls(self) -> bool:
        """Whether a call of its is under way, whether or not that has reached a pool."""


class Pool:
    def __init__(self, owner: PoolOwner, spec: WorkerSpec, watch: SharedWatch) -> None:
        self.owner = owner
        self.spec = spec
        self.watch = watch
        self.workers: list[Worker] = []
        self.waiters: deque[asyncio.Future[Worker]] = deque()
        self.backoff = Backoff()
        self.closed = False
        """It takes no more calls: ask the supervisor for a new one."""
        self._wants_spare = False
        self._failed_starts = 0

    @property
    def is_unused(self) -> bool:
        return not self.workers and not self.waiters and not self.backoff.delay(time.monotonic())

    def used_since(self, moment: float) -> bool:
        return any(worker.last_used > moment for worker in self.workers)

    def take(self, *, confirm: bool = True) -> Worker | None:
        """Hold a warm worker that has room. Without `confirm`, the caller does that before it uses any answer."""
        for worker in self.workers:
            if worker.state is not WorkerState.READY or worker.users >= self.spec.calls_at_once:
                continue
            if (not confirm and worker.guards is self.watch.guards) or self.confirm(worker):
                worker.hold()
                return worker
        return None

    def confirm(self, worker: Worker) -> bool:
        """Whether a worker's sandbox still matches the workspace. If not, it is retired."""
        if worker.is_fresh(self.watch.guards, self.watch.turn.now()):
            return True
        worker.retire()
        return False

    def give_back(self, worker: Worker) -> bool:
        """Returns whether the pool now needs the supervisor."""
        worker.release()
        if worker.answered and not worker.crashed:
            self.backoff.succeeded()
            self._wants_spare = self.spec.kind is WorkerKind.SINGLE_USE
        return self._wants_spare or bool(self.waiters)

    def serve_waiters(self) -> None:
        while self.waiters:
            if self.waiters[0].done():
                self.waiters.popleft()
            elif worker := self.take():
                self.waiters.popleft().set_result(worker)
            else:
                break

    def fail_waiters(self, reason: CallError) -> None:
        while self.waiters:
            if not (waiter := self.waiters.popleft()).done():
                waiter.set_exception(type(reason)(str(reason)))

    def workers_to_start(self) -> int:
        """How many more it should have now. Spares are asked for once, after a single-use worker has served."""
        wants_spare, self._wants_spare = self._wants_spare, False
        if self.closed:
            return 0
        serving = [worker for worker in self.workers if worker.in_service]
        needed = min(-(-len(self.waiters) // self.spec.calls_at_once), _STARTS_AT_ONCE)
        needed -= sum(worker.state is WorkerState.STARTING for worker in serving)
        if self.spec.kind is WorkerKind.PIPELINED:
            needed = min(needed, _MOST_PIPELINED_WORKERS - len(serving))
        return max(needed, _SPARES - len(serving) if wants_spare else 0)

    def note_start(self) -> None:
        self._failed_starts = 0

    def note_crash(self, reason: CallError, *, had_started: bool) -> None:
        self.backoff.failed(time.monotonic(), random.random())
        if not had_started:
            # A path in the plan may have gone meanwhile, so one failed start proves little.
            self._failed_starts += 1
            if self._failed_starts >= _START_ATTEMPTS:
                self.fail_waiters(reason)

    def close(self, reason: CallError) -> None:
        self.closed = True
        self.fail_waiters(reason)
        for worker in self.workers:
            worker.retire()
