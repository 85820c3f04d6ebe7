"""When commands may start: agents in turn, and spread out beside reads. It uses no clock and no event loop."""

import math
from collections import deque
from collections.abc import Hashable
from typing import Generic, TypeVar

Waiter = TypeVar("Waiter")

_READING_S = 0.05
_SPACING_S = 0.006  # a little more than the daemon and a worker take to end one command and start the next


class Gate(Generic[Waiter]):
    """A semaphore that serves agents in turn. An agent with nothing running never waits for the others."""

    def __init__(self, *, total: int, each: int) -> None:
        self.total = total
        self.each = each
        self.running = 0
        self._held: dict[Hashable, int] = {}
        self._queues: dict[Hashable, deque[Waiter]] = {}

    @property
    def waiting(self) -> int:
        return sum(map(len, self._queues.values()))

    def held_by(self, agent: Hashable) -> int:
        return self._held.get(agent, 0)

    def enter(self, agent: Hashable) -> bool:
        return agent not in self._queues and self._take(agent)

    def wait(self, agent: Hashable, ticket: Waiter) -> None:
        self._queues.setdefault(agent, deque()).append(ticket)

    def give_up(self, agent: Hashable, ticket: Waiter) -> bool:
        """False if the ticket was let in already, and must `leave`."""
        queue = self._queues.get(agent)
        if not queue or ticket not in queue:
            return False
        queue.remove(ticket)
        if not queue:
            del self._queues[agent]
        return True

    def leave(self, agent: Hashable) -> list[Waiter]:
        """Free one place. Returns the tickets that are now inside."""
        self.running -= 1
        if held := self._held.pop(agent) - 1:
            self._held[agent] = held
        admitted = []
        for waiter in sorted(self._queues, key=lambda name: self._held.get(name, 0)) if self._queues else ():
            if self._take(waiter):
                queue = self._queues.pop(waiter)
                admitted.append(queue.popleft())
                if queue:
                    self._queues[waiter] = queue  # to the back
        return admitted

    def _take(self, agent: Hashable) -> bool:
        held = self._held.get(agent, 0)
        if held >= self.each or (held and self.running >= self.total):
            return False
        self._held[agent] = held + 1
        self.running += 1
        return True


class Pacer:
    """Spreads out a burst of starts while files are being read, so that a read waits for one start and not for all."""

    def __init__(self) -> None:
        self.last_read = -math.inf
        self._next_start = -math.inf

    def delay(self, now: float) -> float:
        """Book the next start, and say how long it is until then."""
        if now - self.last_read > _READING_S:
            return 0
        start = max(now, self._next_start)
        self._next_start = start + _SPACING_S
        return start - now
