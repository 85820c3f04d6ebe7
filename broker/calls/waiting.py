"""What an execution may have to wait for before it runs: its locks, and a slot among commands."""

import asyncio
import time
from collections.abc import Awaitable
from typing import TypeVar

from broker.calls.execution import Execution
from broker.calls.stages import Rest
from broker.policy.settings import Settings
from broker.pool.gate import Gate, Pacer
from broker.pool.kinds import Lane
from broker.pool.locks import PathLocks
from catalog.spec import Body
from protocol.errors import Busy
from protocol.levels import Access
from protocol.outcome import Outcome

T = TypeVar("T")

_QUERIES_PER_AGENT = 4


def locks_of(execution: Execution) -> list[str]:
    """The paths that a file tool may change, and for an exclusive tool a name that its toolset shares."""
    call, parent = execution.call, execution.parent
    if call.access is Access.READ or execution.is_preview:
        return []
    spec, workspace = call.spec, execution.caller.workspace
    locks = []
    if spec.writes_anywhere:  # its steps then need none
        locks = [*workspace.writable_roots]
    elif spec.body is Body.NATIVE:
        locks = [*call.writes]
    if spec.exclusive and not (parent and parent.call.spec.exclusive):
        locks.append(f"{spec.toolset}:{workspace.root}")
    return locks


class Queues:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.pacer = Pacer()
        self._locks = PathLocks()
        self._gates: dict[Lane, Gate[asyncio.Future[None]]] = {lane: Gate(total=1, each=1) for lane in Lane}
        self.apply_limits()

    def apply_limits(self) -> None:
        limits = self._settings.limits
        for lane, gate in self._gates.items():
            gate.total = limits.commands
            gate.each = limits.commands_per_agent if lane is Lane.RUN else _QUERIES_PER_AGENT

    def waiting_in(self, lane: Lane) -> int:
        return self._gates[lane].waiting

    async def wait_for(self, execution: Execution, waited: Awaitable[T], what: str) -> T:
        """Raises Busy after as long as such a call may run."""
        limits = self._settings.limits
        is_long = execution.call.lane is Lane.RUN or execution.top.call.spec.slow
        patience = limits.long_timeout_s if is_long else limits.timeout_s
        execution.report(f"Waiting for {what}")
        try:
            async with asyncio.timeout(patience):
                return await waited
        except TimeoutError:
            raise Busy(f"It waited {patience:g} s for {what}, and did not run. Try again.") from None
        finally:
            execution.report("")

    async def with_locks(self, execution: Execution, rest: Rest) -> Outcome:
        claim = self._locks.claim(locks_of(execution))
        try:
            if not claim.granted.done():
                await self.wait_for(execution, claim.granted, "another call that changes the same things")
            return await rest()
        finally:
            self._locks.release(claim)

    async def with_slot(self, execution: Execution, rest: Rest) -> Outcome:
        lane, agent = execution.call.lane, execution.caller.agent
        gate = self._gates[lane]
        place = None
        try:
            if not gate.enter(agent):
                gate.wait(agent, place := asyncio.get_running_loop().create_future())
                await self.wait_for(execution, place, "this agent's other commands")
            if lane is Lane.RUN and gate.held_by(agent) > 1 and (delay := self.pacer.delay(time.monotonic())):
                await asyncio.sleep(delay)
            return await rest()
        finally:
            if not (place and gate.give_up(agent, place)):
                for admitted in gate.leave(agent):
                    if not admitted.done():
                        admitted.set_result(None)
