"""The daemon's end of one worker's ZeroMQ link, on the event loop."""

import asyncio
import contextlib
import os
from collections.abc import Callable

import zmq

from protocol import wire
from protocol.errors import WireError
from protocol.text import quoted

_FRAMES_PER_TURN = 8
_MESSAGES_PER_FRAME = 8  # a longer run would leave the worker idle while the daemon admits the rest
_EVENTS, _POLLIN, _DONTWAIT = int(zmq.EVENTS), int(zmq.POLLIN), int(zmq.DONTWAIT)


class Channel:
    def __init__(
        self,
        context: "zmq.Context[zmq.Socket[bytes]]",
        folder: str,
        on_message: Callable[[wire.ToDaemon], None],
        on_fault: Callable[[str], None],
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self._on_message = on_message
        self._on_fault = on_fault
        self._outbox: list[wire.Message] = []
        self._sent_in_iteration = 0
        self._expects_company = False
        self._path = f"{folder}/{wire.ENDPOINT_NAME}"
        self._open = True
        self._linked = False
        self._socket = context.socket(zmq.PAIR)
        self._socket.setsockopt(zmq.LINGER, 0)
        self._socket.setsockopt(zmq.MAXMSGSIZE, wire.MAX_FRAME_BYTES)
        self._socket.setsockopt(zmq.RCVHWM, 16)
        self._socket.setsockopt(zmq.SNDHWM, 1024)
        try:
            self._socket.bind(f"ipc://{self._path}")
        except zmq.ZMQError:
            self._socket.close()
            raise
        self._descriptor = self._socket.fileno()
        self._loop.add_reader(self._descriptor, self.drain)
        self.drain()

    def _hide_endpoint(self) -> None:
        """Once the worker is linked, no command may reach its endpoint. `unbind` would drop the link too."""
        self._linked = True
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self._path)

    def send(self, message: wire.Message) -> None:
        """Messages of one iteration of the loop share frames. While they come singly, each goes at once."""
        self._outbox.append(message)
        self._sent_in_iteration += 1
        is_first = self._sent_in_iteration == 1
        if (is_first and not self._expects_company) or len(self._outbox) >= _MESSAGES_PER_FRAME:
            self._flush()
        if is_first:
            self._loop.call_soon(self._end_turn)

    def _end_turn(self) -> None:
        self._expects_company, self._sent_in_iteration = self._sent_in_iteration > 1, 0
        self._flush()
        if self._has_frame():  # the descriptor signals edges, and a send can swallow one
            self.drain()

    def _flush(self) -> None:
        messages, self._outbox = self._outbox, []
        if messages and self._open:
            try:
                self._socket.send(wire.encode(messages), _DONTWAIT)
            except zmq.ZMQError:
                self._on_fault("its link was lost")
            except UnicodeEncodeError as error:
                self._on_fault(f"{quoted(error.object)} is not UTF-8, and could not be sent to it")

    def _has_frame(self) -> bool:
        return self._open and bool(self._socket.get(_EVENTS) & _POLLIN)  # type: ignore[operator]

    def drain(self) -> None:
        if not self._open:
            return
        try:
            for _ in range(_FRAMES_PER_TURN):
                frame = self._socket.recv(_DONTWAIT)
                if not self._linked:
                    self._hide_endpoint()
                for message in wire.decode_to_daemon(frame):
                    self._on_message(message)
                if not self._has_frame():
                    return
        except zmq.Again:
            pass  # the descriptor also signals what only concerns ZeroMQ
        except WireError as error:
            self._on_fault(f"it sent {error}")
            self.close()
        else:
            self._loop.call_soon(self.drain)

    def close(self) -> None:
        if self._open:
            self._open = False
            self._loop.remove_reader(self._descriptor)
            self._socket.close()
