"""Letting only a few callers begin calls in each iteration of the event loop."""

import asyncio
import itertools
from collections.abc import Hashable

from broker.pool.watch import LoopIterations

_CALLERS_AT_ONCE = 4


class Turns:
    """It keeps iterations short. An edit holds its lock through a dozen, so long ones would make a queue of edits."""

    def __init__(self, iterations: LoopIterations) -> None:
        self._iterations = iterations
        self._iteration = 0
        self._inside: set[Hashable] = set()
        self._waiting: dict[Hashable, list[asyncio.Future[None]]] = {}
        self._is_crowded = False

    def take(self, caller: Hashable) -> asyncio.Future[None] | None:
        """What to await, unless the call may begin at once. A caller's calls begin together, and in their order."""
        if self._iteration != (iteration := self._iterations.current()):
            self._iteration = iteration
            self._inside.clear()
        if not self._is_crowded and (len(self._inside) < _CALLERS_AT_ONCE or caller in self._inside):
            self._inside.add(caller)
            return None
        loop = asyncio.get_running_loop()
        if not self._is_crowded:
            self._is_crowded = True
            loop.call_soon(self._let_in)
        self._waiting.setdefault(caller, []).append(turn := loop.create_future())
        return turn

    def _let_in(self) -> None:
        self._is_crowded = bool(self._waiting)  # until these have begun, or a later call could pass them
        for caller in list(itertools.islice(self._waiting, _CALLERS_AT_ONCE)):
            for turn in self._waiting.pop(caller):
                if not turn.cancelled():
                    turn.set_result(None)
        if self._is_crowded:
            asyncio.get_running_loop().call_soon(self._let_in)
