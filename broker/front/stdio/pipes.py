"""Lines to and from a stdio client, on descriptors that its `stockade stdio` has lent to the daemon."""

import asyncio
from collections.abc import Callable
from typing import Protocol

from broker.front.bounds import EDGE
from broker.link.connection import ControlConnection
from broker.link.journal import TrafficJournal, is_pipe

_BACKLOG_BYTES = 8 * 1024 * 1024
"""With this much output unsent, no more requests are read."""
_STALL_S = 15
"""A client that then takes nothing for this long is dropped."""
_MOST_SKIPPED_LIMITS = 4
"""A line is skipped once it passes the limit, and its sender is dropped at this many times the limit."""


class LineHandler(Protocol):
    """Receives a client's lines, and hears when its connection ends."""

    def on_line(self, line: bytes) -> None: ...

    def on_overlong(self, ends: bytes) -> None:
        """A line was too long. `ends` has at least its start and its end, where its id may be."""

    def on_end_of_input(self) -> None: ...

    def on_broken(self, reason: str) -> None:
        """Nothing more can be sent. The reason is empty if the client simply left."""

    def open_requests(self) -> bytes:
        """Lines from which recovery can tell what is still unanswered."""


class ClientPipes:
    """Reads and writes a client's pipes through its journal, and stops reading while replies pile up."""

    def __init__(
        self, link: ControlConnection, handler: LineHandler, longest_line: int, before_sending: Callable[[], None]
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self._link = link
        self._source, self._sink = link.descriptors
        self._sink_is_pipe = is_pipe(self._sink)
        self._handler = handler
        self._longest_line = longest_line
        self._before_sending = before_sending
        self._unrecorded: list[bytes] = []
        self._skipped = 0  # bytes of the overlong line that is being skipped
        self._skipped_start = b""
        self._reading = self._writing = self._input_ended = False
        self._open = False
        self._stall: asyncio.TimerHandle | None = None
        self.drained = asyncio.Event()
        self.drained.set()

    def start(self, unread: bytes) -> None:
        self._journal = TrafficJournal(self._longest_line, unread=unread)
        self._open = True
        self._link.send({"journal": True}, [self._journal.descriptor])
        self._set_reading(True)
        self._deliver()

    def write(self, line: bytes) -> None:
        """Lines that are written in one iteration of the loop are sent together."""
        if not self._unrecorded:
            self._loop.call_soon(self.flush)
        self._unrecorded.append(line)

    def write_now(self, line: bytes) -> None:
        """Not while lines are being delivered: a new journal would lack those that the handler has yet to see."""
        self._unrecorded.append(line)
        self.flush()

    def flush(self) -> None:
        if self._open and self._unrecorded:
            self._record_output()
            self._send()

    def stop_reading(self) -> None:
        self._input_ended = True
        self._set_reading(False)

    def close(self) -> None:
        if self._open:
            self._record_output()
            self._open = False
            self._set_reading(False)
            self._loop.remove_writer(self._sink)
            if self._stall:
                self._stall.cancel()
            self._journal.close()

    def _record_output(self) -> None:
        self._before_sending()
        self._journal.append(b"".join(self._unrecorded))
        self._unrecorded.clear()

    def _receive(self) -> None:
        try:
            count = self._journal.read_from(self._source)
        except BlockingIOError:
            return
        except OSError:
            count = 0
        if count:
            self._deliver()
            return
        self.stop_reading()
        if self._journal.partial_length and not self._skipped:
            self._handler.on_line(self._journal.partial_line())
        self._handler.on_end_of_input()

    def _deliver(self) -> None:
        journal = self._journal
        lines = journal.take_lines()
        if self._skipped and lines:
            self._skipped = 0
            self._handler.on_overlong(self._skipped_start + lines.pop(0))
        for line in lines:
            if len(line) > self._longest_line:
                self._handler.on_overlong(line)
            else:
                self._handler.on_line(line)
        if journal.partial_length > self._longest_line:
            self._skip(journal.partial_line())
        elif journal.is_full:
            self._replace_journal(journal.partial_line())

    def _skip(self, part: bytes) -> None:
        if not self._skipped:
            self._skipped_start = part[:EDGE]
        self._skipped += len(part)
        if self._skipped < _MOST_SKIPPED_LIMITS * self._longest_line:
            self._replace_journal(part[-EDGE:])
            return
        self._handler.on_overlong(self._skipped_start)
        self.flush()
        self._drop_client("The client sent a line with no end. Each request must end with a line feed.")

    def _drop_client(self, reason: str) -> None:
        self.close()
        self._handler.on_broken(reason)

    def _send(self) -> None:
        journal = self._journal
        before = journal.backlog
        try:
            journal.send_to(self._sink, self._sink_is_pipe)
        except BlockingIOError:
            pass
        except OSError:
            self._drop_client("")
            return
        backlog = journal.backlog
        if backlog or self._writing:
            self._apply_pressure(backlog, progressed=backlog < before)
        if journal.is_full:
            self._replace_journal(journal.partial_line())

    def _apply_pressure(self, backlog: int, *, progressed: bool) -> None:
        if backlog and not self._writing:
            self._loop.add_writer(self._sink, self._send)
            self.drained.clear()
        elif not backlog:
            self._loop.remove_writer(self._sink)
            self.drained.set()
        self._writing = backlog > 0
        self._set_reading(backlog < _BACKLOG_BYTES and not self._input_ended)
        if self._stall and progressed:
            self._stall.cancel()
            self._stall = None
        if backlog >= _BACKLOG_BYTES and not self._stall:
            reason = f"The client has read none of its replies for {_STALL_S} s, and was dropped."
            self._stall = self._loop.call_later(_STALL_S, self._drop_client, reason)

    def _set_reading(self, wanted: bool) -> None:
        if wanted and not self._reading:
            self._loop.add_reader(self._source, self._receive)
        elif self._reading and not wanted:
            self._loop.remove_reader(self._source)
        self._reading = wanted

    def _replace_journal(self, partial_line: bytes) -> None:
        old = self._journal
        # Replies that are not yet recorded are no longer open requests, so the new journal must hold them.
        if self._unrecorded:
            self._record_output()
        try:
            self._journal = TrafficJournal(
                self._longest_line, self._handler.open_requests(), partial_line, old.unsent()
            )
            old.close()
            self._link.send({"journal": True}, [self._journal.descriptor])
        except OSError as error:
            self._drop_client(f"The daemon could not keep this client's journal: {error.strerror}.")
            return
        if self._journal.backlog:
            self._send()
