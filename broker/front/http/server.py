"""uvicorn and the SDK's session manager, on the daemon's loop."""

import asyncio
import contextlib
import socket
import sys
from collections.abc import Iterator, Sequence
from typing import cast

import uvicorn
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from broker.front.http.address import AllowedNames, is_loopback
from broker.front.http.app import HttpApp
from broker.front.sdk import SdkServer
from broker.service.service import Service

_MOST_HEAD_BYTES = 128 * 1024
_MOST_DISCARDED_BYTES = 64 * 1024 * 1024
_MOST_PIPELINED = 256
_KEEP_ALIVE_S = 300  # longer than clients keep a connection, so that none is closed just as it is reused


class _JoinedWrites:
    """One response's transport. uvicorn writes the head and the body apart, and each write wakes the client."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._head: bytes | None = None

    def write(self, data: bytes) -> None:
        if self._head is None and data.startswith(b"HTTP/1.1 200 ") and b"\r\ncontent-length: " in data:
            self._head = data  # not a stream, so its body follows at once
        else:
            self._transport.write(self._head + data if self._head else data)
            self._head = b""

    def __getattr__(self, name: str) -> object:
        return getattr(self._transport, name)


class _BoundedProtocol(HttpToolsProtocol):
    """Adds the bounds that uvicorn lacks: on headers, on pipelined requests, and on a refused request's body."""

    _head_bytes = 0
    _discarded_bytes = 0

    def data_received(self, data: bytes) -> None:
        self._head_bytes += len(data)
        super().data_received(data)
        if len(self.pipeline) > _MOST_PIPELINED:
            self.pipeline.clear()
            self.transport.abort()
        elif self._head_bytes > _MOST_HEAD_BYTES and not self.transport.is_closing():
            self.send_400_response("The request's headers are too long.")

    def on_headers_complete(self) -> None:
        super().on_headers_complete()
        if self.cycle and self.cycle.scope["method"] == "POST":
            self.cycle.transport = cast(asyncio.Transport, _JoinedWrites(self.transport))

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        if self.cycle.response_complete:
            self._discarded_bytes += len(body)
            if self._discarded_bytes > _MOST_DISCARDED_BYTES:
                self.transport.close()
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._head_bytes = 0
        super().on_message_complete()


class _Uvicorn(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Install no signal handlers: the daemon has its own."""
        yield


async def serve_http(service: Service, server: SdkServer, listener: socket.socket, names: Sequence[str]) -> None:
    """Serve MCP and the other pages on the socket until cancelled."""
    # HttpApp has checked Host, Origin and size by the time that the SDK sees a request.
    manager = StreamableHTTPSessionManager(server, max_request_body_size=sys.maxsize)
    config = uvicorn.Config(
        HttpApp(service, server, manager.handle_request, AllowedNames(loopback=is_loopback(listener), extra=names)),
        http=_BoundedProtocol,
        ws="none",
        lifespan="off",
        interface="asgi3",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        date_header=False,
        timeout_keep_alive=_KEEP_ALIVE_S,
        timeout_graceful_shutdown=1,
    )
    web = _Uvicorn(config)
    async with manager.run():
        serving = asyncio.create_task(web.serve([listener]))
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.shield(serving)
        web.should_exit = True
    await serving
    for connection in list(web.server_state.connections):
        connection.transport.abort()
    raise asyncio.CancelledError
