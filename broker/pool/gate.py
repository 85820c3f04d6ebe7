"""When commands may start: agents in turn. It uses no clock and no event loop."""

from collections import deque
from collections.abc import Hashable
from typing import Generic, TypeVar

Waiter = TypeVar("Waiter")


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
