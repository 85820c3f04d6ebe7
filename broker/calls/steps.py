"""The `Host` that a daemon tool, such as GitCommit, runs its steps through."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Iterator

from msgspec.structs import replace

from broker.calls.admission import admit_step
from broker.calls.execution import CallProgress, Execution, Purpose
from catalog.spec import Args, Spec
from protocol.errors import TimedOut
from protocol.levels import Access
from protocol.limits import MIB, Limits
from protocol.outcome import Outcome
from protocol.text import decode

_QUIET_BYTES = 16 * MIB


class StepHost:
    def __init__(self, execution: Execution, run: Callable[[Execution], Awaitable[Outcome]], limits: Limits) -> None:
        self._execution = execution
        self._run = run
        self._limits = limits
        self._deadline = execution.progress.clock() + execution.call.timeout_s if execution.call.timeout_s else None

    async def step(self, tool: Spec, args: Args, *, quiet: bool = False) -> Outcome:
        parent, now = self._execution, time.monotonic()
        timeout_s = self._deadline - parent.progress.clock() if self._deadline else None
        if timeout_s is not None and timeout_s <= 0:
            if tool.starts_commands:
                return TimedOut(f"Stopped at its time limit of {parent.call.timeout_s:g} s.").outcome()
            timeout_s = self._limits.timeout_s  # bookkeeping, such as Undo's, still happens
        call = admit_step(parent.call, tool, args, timeout_s)
        if parent.is_preview and call.access is not Access.READ:
            raise RuntimeError(f"a preview may only read, and {tool.name} does more")
        output = parent.output.branch(echo=False) if quiet else parent.output
        outcome = await self._run(Execution(call, parent.approval, output, now, Purpose.TOOL_STEP, parent))
        if quiet and outcome.text is None:
            return replace(outcome, text=decode(output.log.read(0, _QUIET_BYTES)) if output.log else "")
        return outcome

    async def tidy(self, tool: Spec, args: Args) -> Outcome:
        parent = self._execution
        call, output = (
            admit_step(parent.call, tool, args, self._limits.long_timeout_s),
            parent.output.branch(echo=False),
        )
        execution = Execution(call, parent.approval, output, time.monotonic(), Purpose.TOOL_STEP, parent)
        execution.progress = CallProgress()  # the call's own may say that it was stopped
        running = asyncio.ensure_future(self._run(execution))
        try:
            return await asyncio.shield(running)
        finally:
            await running

    @contextlib.contextmanager
    def shielded(self) -> Iterator[None]:
        progress = self._execution.progress
        progress.put_off = stops = list[Callable[[], None]]()
        try:
            yield
        finally:
            progress.put_off = None
            for stop in stops:
                stop()

    def emit(self, data: bytes) -> None:
        self._execution.write(data)
