"""An admitted call while it runs: the only part of a call that changes."""

import asyncio
import contextlib
import os
import shlex
import time
from collections.abc import Awaitable, Callable, Mapping
from enum import Enum, auto
from typing import NamedTuple

from broker.calls.call import AdmittedCall, Approval
from broker.pool.pool import Pool
from broker.pool.worker import Ticket, Worker
from broker.store.call_text import short
from broker.store.masking import MASK
from broker.store.output import Log
from broker.store.scrubbing import loggable
from catalog.confinement import relative
from protocol import wire
from protocol.errors import CallError
from protocol.workspace import is_within

_MOST_COMMAND = 900


class Purpose(Enum):
    CALL = auto()  # it stands alone: an agent's call, or a chain's step in the background
    CHAIN_STEP = auto()
    TOOL_STEP = auto()  # one of the steps that a daemon tool, such as GitCommit, is made of
    PREVIEW = auto()  # it only finds out what the call would do, for the approval prompt


class UserStreams(NamedTuple):
    """Where the program of `stockade shell` has its input and output."""

    wanted: wire.Streams
    take: Callable[[list[int]], None]
    """Borrows the far ends of its stdin, stdout and stderr."""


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
    is_job = False
    stopped_by: CallError | None = None
    """Why it was told to stop. No further stage or step begins."""
    put_off: list[Callable[[], None]] | None = None
    """While a tool must not be stopped, the stops that wait."""
    network_notes: Callable[[], tuple[str, ...]] = tuple
    """While it has a network: its published ports, and the hosts that were blocked."""
    commands: tuple[tuple[Worker, Ticket], ...] = ()
    """Those of its commands that workers are running, and that a pause stops."""
    _changed: asyncio.Event | None = None
    _paused_at: float | None = None
    _paused_s = 0.0
    _pauses = 0

    @property
    def is_paused(self) -> bool:
        return self._paused_at is not None and not self.stopped_by

    def frozen_in(self) -> int:
        """The number of its present pause, once that has stopped all its processes. Otherwise 0."""
        is_frozen = self.is_paused and all(ticket.frozen_in == self._pauses for _, ticket in self.commands)
        return self._pauses if is_frozen and self.put_off is None else 0

    def clock(self) -> float:
        """For its time limits: the monotonic time, less all its pauses."""
        return (self._paused_at or time.monotonic()) - self._paused_s

    def pause(self) -> None:
        if not (self._paused_at or self.stopped_by):
            self._paused_at, self._pauses = time.monotonic(), self._pauses + 1
            for worker, ticket in self.commands:
                worker.pause(ticket, self._pauses)

    def resume(self) -> None:
        if self._paused_at:
            self._paused_s, self._paused_at = self._paused_s + time.monotonic() - self._paused_at, None
            for worker, ticket in self.commands:
                worker.resume(ticket)
            self.notify()

    async def until_resumed(self) -> None:
        while self.is_paused:
            await self.until_changed(None)

    def notify(self) -> None:
        if self._changed:
            self._changed.set()
            self._changed = None

    async def until_changed(self, seconds: float | None) -> None:
        """Until the call reaches a worker, prints more, is resumed or ends."""
        self._changed = changed = self._changed or asyncio.Event()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await changed.wait()

    def take_stop(self) -> CallError:
        """While a cancellation is being handled: end it and return its reason. One without a reason goes on."""
        if not (self.stopped_by and (task := asyncio.current_task())):
            raise asyncio.CancelledError
        task.uncancel()
        return self.stopped_by


class Execution:
    """One run of an admitted call: its output so far, and what its stages have prepared for the ones inside them."""

    worker: Worker | None = None
    unconfirmed_in: Pool | None = None
    """For a file tool's read, the pool that has yet to confirm that worker. That is done while it reads."""
    ticket: Ticket | None = None
    """While a call that may have an effect is in its worker's hands."""
    network_env: Mapping[str, str] = {}
    cover: Callable[[list[str]], Awaitable[None]] | None = None
    """While its command runs: makes protected paths read-only there, once the user has agreed to them."""
    screen: wire.Picture | None = None
    """What its terminal shows, while a full-screen program has that."""
    streams: UserStreams | None = None
    command: str = ""
    """The latest command line that its worker started, masked as the audit log's arguments are."""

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
        self.unsaved: tuple[str, ...] = parent.unsaved if parent else ()
        """What the history could not save, and its commands therefore may not change."""
        self.is_preview = purpose is Purpose.PREVIEW

    @property
    def top(self) -> "Execution":
        """The execution that the agent is waiting for."""
        return self.parent.top if self.parent else self

    @property
    def held_worker(self) -> Worker:
        """For the stages inside the one that finds it."""
        assert self.worker
        return self.worker

    def begin(self, argv: list[str]) -> None:
        call, masker = self.call, self.caller.secrets.masker
        if not argv or self.purpose is Purpose.TOOL_STEP:
            return
        if call.spec.is_custom and MASK in loggable(call.request.arguments, masker).values():
            return  # only its argument's name shows that value to be a secret
        is_own = is_within(argv[0], self.caller.root)
        program = relative(argv[0], call.cwd) if is_own else os.path.basename(argv[0])
        self.command = short(shlex.join(loggable({"argv": [program, *argv[1:]]}, masker)["argv"]), _MOST_COMMAND)

    def write(self, data: bytes) -> None:
        self.output.append(data)
        self.progress.notify()

    def report(self, message: str) -> None:
        self.progress.message = message

    def show(self, picture: wire.Picture | None) -> None:
        self.screen = picture
        self.progress.notify()
