"""A time cap on a whole exchange. The library's timeouts are for one read each, so a slow drip would outlast them."""

import contextlib
import socket
import threading
from collections.abc import Mapping
from typing import Any, Self


class Cutoff:
    """When the time is up, it shuts the connection down under whatever is waiting on it."""

    def __init__(self, seconds: float) -> None:
        self._timer = threading.Timer(seconds, self._cut)
        self._socket: socket.socket | None = None

    def __enter__(self) -> Self:
        self._timer.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._timer.cancel()
        self._timer.join()
        self._release()

    def trace(self, event: str, details: Mapping[str, Any]) -> None:
        """For httpx's `trace` extension. TLS takes the socket over, so a copy is kept."""
        if event == "connection.connect_tcp.complete":
            self._release()
            self._socket = details["return_value"].get_extra_info("socket").dup()

    def _cut(self) -> None:
        if connection := self._socket:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def _release(self) -> None:
        if self._socket:
            self._socket.close()
