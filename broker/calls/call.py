"""One call, from its arrival to its end."""

import asyncio
import time
from collections.abc import Callable
from typing import Any

from broker.agents.agent import Caller
from broker.pool.pool import Lane
from broker.pool.worker import Ticket, Worker
from broker.store.output import Log
from catalog.options import NO_OPTIONS, Options
from catalog.registry import Tool
from catalog.spec import Args, Body, Spec
from protocol.errors import CallError
from protocol.grants import Network
from protocol.levels import Access, Level
from protocol.outcome import Outcome


class Call:
    # Set by admission.
    args: Args
    cwd: str
    options: Options = NO_OPTIONS
    access = Access.READ
    level: Level | None = None
    writes: list[str]
    hosts: list[tuple[str, int]]
    chain: "tuple[Call, ...]" = ()
    refusal: CallError | None = None
    """Why a chain's step will not run."""
    pipe = False
    """A chain's step that reads the one before it."""

    approval = "not_needed"
    granted: tuple[str, ...] = ()
    """Hosts that an approval opened for it."""
    stdin: Log | None = None
    piped = False
    preview = False
    timeout_s: float | None = None
    parent: "Call | None" = None
    """The daemon tool's call, for one of its steps."""
    shares_log = False
    echoes = False
    """A chain's step, whose output the chain's log shows as it comes."""

    log: Log | None = None
    message = ""
    """Its latest word on its progress."""
    network_notes: Callable[[], tuple[str, ...]] | None = None
    """While it runs: its published ports, and the hosts that were blocked."""
    task: "asyncio.Task[Outcome] | None" = None
    stopped_by: CallError | None = None
    late: Outcome | None = None
    """What its worker answered after it was stopped."""
    parting_notes: tuple[str, ...] = ()
    """What was found out while it was being stopped."""
    running_on: tuple[Worker, Ticket] | None = None
    dispatched = False
    is_job = False
    read_to = 0
    input_closed = False
    input_bytes = 0
    matched_to: dict[str, int] | None = None
    """For each pattern that was waited for, where its next search begins."""
    ended: float | None = None
    changed: asyncio.Event | None = None

    def __init__(
        self,
        number: str,
        caller: Caller,
        tool: Tool | None,
        spec: Spec,
        arguments: dict[str, Any],
        new_log: Callable[[], Log],
    ) -> None:
        self.id = number
        self.caller = caller
        self.tool = tool
        self.spec = spec
        self.arguments = arguments
        self.new_log = new_log
        self.started = time.monotonic()

    @property
    def top(self) -> "Call":
        return self.parent.top if self.parent else self

    @property
    def lane(self) -> Lane:
        spec = self.spec
        if self.preview:
            return Lane.READ
        if spec.grants.network is not Network.NONE:
            return Lane.RUN
        if spec.body is Body.NATIVE:
            return Lane.READ if self.access is Access.READ else Lane.WRITE
        return Lane.QUERY if self.access is Access.READ and not spec.slow else Lane.RUN

    def restart_clock(self) -> None:
        self.started = time.monotonic()

    def write(self, data: bytes) -> None:
        if self.parent and (self.shares_log or self.echoes):
            self.parent.write(data)
            if self.shares_log:
                return
        if self.log is None:
            self.log = self.new_log()
        self.log.append(data)
        self.notify()

    def report(self, message: str) -> None:
        self.top.message = message

    def notify(self) -> None:
        if self.changed:
            self.changed.set()
            self.changed = None

    async def until_changed(self, seconds: float) -> None:
        """Until it is dispatched, writes more or ends."""
        self.changed = changed = self.changed or asyncio.Event()
        try:
            async with asyncio.timeout(seconds):
                await changed.wait()
        except TimeoutError:
            pass

    def stop(self, reason: CallError) -> None:
        """Its task ends once its processes have, and its locks are held until then."""
        if self.task and not self.task.done() and not self.stopped_by:
            self.stopped_by = reason
            # Not at once: a task that is cancelled before its first step ends without an outcome.
            asyncio.get_running_loop().call_soon(self.task.cancel)
