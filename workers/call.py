"""The state of the call that a worker is running: its input, its log, its notes and its deadline."""

import time

from protocol import wire
from protocol.errors import CANCELLED, Cancelled, TimedOut
from protocol.limits import KIB, MIB
from protocol.text import one_line
from workers.link import Link

_FLUSH_BYTES = 256 * KIB


class RunningCall:
    """The part of a call's context that a running program needs."""

    def __init__(self, link: Link, setup: wire.Setup, call: wire.Call) -> None:
        self.link = link
        self.setup = setup
        self.call = call
        self.limits = setup.limits
        self.piped = call.piped
        self.no_undo = call.no_undo
        self.input_unused = call.stdin is not None
        self.notes: tuple[str, ...] = ()
        self._deadline = time.monotonic() + call.timeout_s if call.timeout_s else float("inf")
        self._log = bytearray()

    @property
    def stdin(self) -> bytes | None:
        self.input_unused = False
        return self.call.stdin

    @property
    def pipes_stdout_alone(self) -> bool:
        return self.piped and not self.call.pipes_errors

    @property
    def wants_summary(self) -> bool:
        return not (self.piped or self.call.terminal)

    @property
    def is_paused(self) -> bool:
        pause = self.link.pause
        return pause.number > 0 and pause.id == self.call.id and pause.id not in self.link.cancelled

    def extend_deadline(self, seconds: float) -> None:
        self._deadline += seconds

    def emit(self, data: bytes) -> None:
        for start in range(0, len(data), MIB):
            self._log += data[start : start + MIB]
            if len(self._log) >= _FLUSH_BYTES:
                self.flush()

    def queue_log(self) -> None:
        """Put the unsent part of the log in the link's outbox."""
        if self._log:
            data, self._log = self._log, bytearray()
            self.link.outbox.append(wire.Chunk(self.call.id, bytes(data)))

    def flush(self) -> None:
        self.queue_log()
        self.link.flush()

    def progress(self, message: str) -> None:
        self.link.outbox.append(wire.Progress(self.call.id, one_line(message[:200])))

    def check(self) -> None:
        if self.call.id in self.link.cancelled:
            raise Cancelled(str(CANCELLED))
        if time.monotonic() > self._deadline:
            advice = "Give a larger timeout_s, or use background." if self.setup.runs_commands else "Ask for less."
            raise TimedOut(f"Stopped at its time limit of {self.call.timeout_s:.4g} s. {advice}")
