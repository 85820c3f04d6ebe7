"""What an execution may have to wait for before it runs: its locks, and a slot among commands."""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

from broker.calls.execution import Execution, Purpose
from broker.calls.stages import Rest
from broker.policy.settings import Settings
from broker.pool.gate import Gate
from broker.pool.kinds import Lane
from broker.pool.locks import Claim, PathLocks
from catalog.spec import Body
from protocol.errors import Busy
from protocol.levels import Access
from protocol.outcome import Outcome
from protocol.text import quoted

T = TypeVar("T")

_QUERIES_PER_AGENT = 4
_LOOK_S = 0.25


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
        self._locks = PathLocks()
        self._holders: dict[Claim, Execution] = {}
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
        """Raises Busy after as long as such a call may run, not counting its pauses."""
        limits = self._settings.limits
        is_long = execution.call.lane is Lane.RUN or execution.top.call.spec.slow
        patience = limits.long_timeout_s if is_long else limits.timeout_s
        execution.report(f"Waiting for {what}")
        progress, loop = execution.progress, asyncio.get_running_loop()
        give_up, timer = progress.clock() + patience, loop.call_later(patience, lambda: look())

        def look() -> None:
            nonlocal timer
            if (left := give_up - progress.clock()) > 0:
                timer = loop.call_later(max(left, _LOOK_S), look)
            else:
                timeout.reschedule(loop.time())

        try:
            async with asyncio.timeout(None) as timeout:
                return await waited
        except TimeoutError:
            raise Busy(f"It waited {patience:g} s for {what}, and did not run. Try again.") from None
        finally:
            timer.cancel()
            execution.report("")

    async def with_locks(self, execution: Execution, rest: Rest) -> Outcome:
        """A call that is paused while it waits gives up its place, so that it is in nobody's way."""
        while True:
            claim = self._locks.claim(locks_of(execution))
            try:
                if claim.granted.done() or await self.wait_for(
                    execution, self._until_granted(claim, execution), "another call that changes the same things"
                ):
                    self._holders[claim] = execution
                    return await rest()
            finally:
                self._holders.pop(claim, None)
                self._locks.release(claim)
            await execution.progress.until_resumed()

    async def _until_granted(self, claim: Claim, execution: Execution) -> bool:
        """False if the call is paused first. Raises Busy if a paused call has the lock, since that may last."""
        while not (execution.progress.is_paused and execution.purpose is not Purpose.TOOL_STEP):
            if claim.granted.done():
                return True
            for held, holder in self._holders.items():
                if (
                    holder.progress.is_paused
                    and holder.progress is not execution.progress
                    and holder.call.spec.exclusive
                    and held.overlaps(claim)
                ):
                    top = holder.top.call
                    raise Busy(
                        f"It did not run: the user has paused {quoted(holder.caller.name)} in the middle of "
                        f"{top.spec.name}, which changes the same things. Do other work, or ask the user for "
                        f"`stockade resume --job {top.request.id}` or `stockade stop --job {top.request.id}`."
                    )
            await asyncio.wait((claim.granted,), timeout=_LOOK_S)
        return False

    async def with_slot(self, execution: Execution, rest: Rest) -> Outcome:
        lane, agent = execution.call.lane, execution.caller.agent
        gate = self._gates[lane]
        place = None
        try:
            if not gate.enter(agent):
                gate.wait(agent, place := asyncio.get_running_loop().create_future())
                await self.wait_for(execution, place, "this agent's other commands")
            return await rest()
        finally:
            if not (place and gate.give_up(agent, place)):
                for admitted in gate.leave(agent):
                    if not admitted.done():
                        admitted.set_result(None)
