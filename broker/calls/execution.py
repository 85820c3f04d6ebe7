"""An admitted call while it runs: the only part of a call that changes."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator
from enum import Enum, auto

from broker.calls.call import AdmittedCall, Approval, CallResult
from broker.pool.kinds import Lane
from broker.pool.worker import Ticket, Worker
from broker.store.output import Log
from catalog.options import NO_OPTIONS
from catalog.spec import Body
from protocol import wire
from protocol.outcome import Outcome

_PREVIEW_S = 20


class Purpose(Enum):
    CALL = auto()  # it stands alone: an agent's call, or a chain's step in the background
    CHAIN_STEP = auto()
    TOOL_STEP = auto()  # one of the steps that a daemon tool, such as GitCommit, is made of
    PREVIEW = auto()  # it only finds out what the call would do, for the approval prompt


class CallOutput:
    """What an execution has printed. The log is made at the first byte, since most calls print nothing."""

    __slots__ = ("_echo", "_new_log", "log")

    def __init__(self, new_log: Callable[[], Log], echo: "CallOutput | None" = None) -> None:
        self.log: Log | None = None
        self._new_log = new_log
        self._echo = echo

    def branch(self, *, echo: bool) -> "CallOutput":
        """The output of a step. With `echo`, this one shows it too as it comes."""
        return CallOutput(self._new_log, self if echo else None)

    def append(self, data: bytes) -> None:
        if self._echo:
            self._echo.append(data)
        if self.log is None:
            self.log = self._new_log()
        self.log.append(data)


class CallProgress:
    """How far a call has come. Its steps share it."""

    message = ""
    """What it last said that it is doing."""
    reached_worker = False
    parting_notes: tuple[str, ...] = ()
    """What was found out while it was being stopped."""
    network_notes: Callable[[], tuple[str, ...]] = tuple
    """While it has a network: its published ports, and the hosts that were blocked."""
    _changed: asyncio.Event | None = None

    def notify(self) -> None:
        if self._changed:
            self._changed.set()
            self._changed = None

    async def until_changed(self, seconds: float) -> None:
        """Until the call reaches a worker, prints more or ends."""
        self._changed = changed = self._changed or asyncio.Event()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await changed.wait()

    def add_parting_notes(self, notes: tuple[str, ...]) -> None:
        self.parting_notes += notes

    @contextlib.contextmanager
    def with_network(self, notes: Callable[[], tuple[str, ...]]) -> Iterator[None]:
        self.network_notes = notes
        try:
            yield
        except asyncio.CancelledError:
            self.add_parting_notes(notes())
            raise
        finally:
            self.network_notes = tuple


class Execution:
    running_on: tuple[Worker, Ticket] | None = None
    late_outcome: Outcome | None = None
    """What its worker answered after it was told to stop."""
    screen: wire.Picture | None = None
    """What its terminal shows, while a full-screen program has that."""

    def __init__(
        self,
        call: AdmittedCall,
        approval: Approval,
        output: CallOutput,
        started: float,
        purpose: Purpose = Purpose.CALL,
        parent: "Execution | None" = None,
        stdin: Log | None = None,
        budget: int | None = None,
    ) -> None:
        self.call = call
        self.caller = call.request.caller
        self.approval = approval
        self.output = output
        self.started = started
        self.purpose = purpose
        self.parent = parent
        self.stdin = stdin
        self.budget = budget or call.spec.budget
        """The bytes of its answer that will be shown, where that is not `limits.result_bytes`."""
        self.progress: CallProgress = parent.progress if parent else CallProgress()
        self.is_preview = preview = purpose is Purpose.PREVIEW
        # A command line names the programs that were found, so it is previewed among the same toolchains and variables.
        self.lane = (Lane.QUERY if call.spec.body is Body.COMMAND else Lane.READ) if preview else call.lane
        self.options = NO_OPTIONS if preview else call.options
        self.timeout_s = _PREVIEW_S if preview else call.timeout_s

    @property
    def top(self) -> "Execution":
        """The execution that the agent is waiting for."""
        return self.parent.top if self.parent else self

    def write(self, data: bytes) -> None:
        self.output.append(data)
        self.progress.notify()

    def report(self, message: str) -> None:
        self.progress.message = message

    def show(self, picture: wire.Picture | None) -> None:
        self.screen = picture
        self.progress.notify()

    @contextlib.contextmanager
    def on_worker(self, worker: Worker, ticket: Ticket) -> Iterator[None]:
        self.running_on = (worker, ticket)
        self.progress.reached_worker = True
        self.progress.notify()
        try:
            yield
        finally:
            self.running_on = None

    def answered_late(self, outcome: Outcome) -> None:
        self.late_outcome = outcome

    def result(self, outcome: Outcome) -> CallResult:
        call = self.call
        # A chain's log is for following it as it runs. Once it has its summary, each step keeps its own.
        log = None if call.chain and outcome.text is not None else self.output.log
        chain = self.parent.call.request.id if self.parent else None
        return CallResult(call.request, outcome, self.started, call.level, self.approval, log, chain)
