"""MCP clients that cost as little as they can, since they share the machine with what they measure."""

import asyncio
import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast
from urllib.parse import urlsplit

import httptools
import msgspec
from msgspec import Struct

from protocol.errors import SetupError

_HANDSHAKE_S = 120
_MODERN = "2026-07-28"
_ENVELOPE = msgspec.json.encode(
    {"io.modelcontextprotocol/protocolVersion": _MODERN, "io.modelcontextprotocol/clientCapabilities": {}}
)


class ContentBlock(Struct):
    text: str = ""


class RunFacts(Struct):
    status: str = ""


class ToolResult(Struct):
    content: list[ContentBlock] = []
    is_error: bool = msgspec.field(name="isError", default=False)
    meta: dict[str, msgspec.Raw] = msgspec.field(name="_meta", default={})

    @property
    def status(self) -> str:
        if not self.is_error:
            return "ok"
        facts = self.meta.get("stockade/run")
        return msgspec.json.decode(facts, type=RunFacts).status if facts else "failed"


class ServerMessage(Struct):
    id: int | str | None = None
    method: str | None = None
    result: ToolResult | None = None
    error: Any = None


_decode = msgspec.json.Decoder(ServerMessage).decode


class LoadClient:
    """The connection of one simulated agent. It passes each reply to `on_reply`."""

    on_reply: Callable[["LoadClient", ServerMessage], None]
    end_reason = ""
    """Why no reply can come any more, once that is so."""

    def send(self, number: int, tool: str, arguments: bytes) -> None:
        raise NotImplementedError

    async def close(self) -> None:
        raise NotImplementedError

    def receive(self, data: bytes) -> None:
        try:
            message = _decode(data)
        except msgspec.DecodeError:
            return  # its call stays open, and is counted as lost
        if message.method is None:
            self.on_reply(self, message)


def _request(number: int, tool: str, arguments: bytes, more: bytes = b"") -> bytes:
    frame = b'{"jsonrpc":"2.0","id":%d,"method":"tools/call","params":{"name":%b,"arguments":%b%b}}\n'
    return frame % (number, msgspec.json.encode(tool), arguments, more)


class StdioLoadClient(LoadClient, asyncio.SubprocessProtocol):
    """An agent that starts its server as a child process."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._exited: asyncio.Future[None] = self._loop.create_future()
        self._unsent: list[bytes] = []
        self._partial = b""
        self._errors = b""
        self._receiving = False

    @classmethod
    async def start(cls, command: Sequence[str], cwd: str, env: Mapping[str, str] | None) -> "StdioLoadClient":
        loop = asyncio.get_running_loop()
        try:
            _, client = await loop.subprocess_exec(cls, *command, cwd=cwd, env=env and dict(env))
        except OSError as error:
            raise SetupError(f"Cannot start {command[0]}: {error.strerror}.") from None
        greeted: asyncio.Future[None] = loop.create_future()
        client.on_reply = lambda *_: greeted.set_result(None)
        hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "load", "version": "1"}}
        client._notify({"id": 0, "method": "initialize", "params": hello})
        await asyncio.wait((greeted, client._exited), timeout=_HANDSHAKE_S, return_when=asyncio.FIRST_COMPLETED)
        if not greeted.done():
            await client.close()
            raise SetupError(f"{command[0]} did not answer as an MCP server. {client._errors.decode(errors='replace')}")
        client._notify({"method": "notifications/initialized"})
        return client

    @property
    def pid(self) -> int:
        return self._transport.get_pid()

    def _notify(self, message: dict[str, Any]) -> None:
        self._unsent.append(msgspec.json.encode({"jsonrpc": "2.0", **message}) + b"\n")
        self._flush()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.SubprocessTransport, transport)
        self._stdin = cast(asyncio.WriteTransport, self._transport.get_pipe_transport(0))

    def send(self, number: int, tool: str, arguments: bytes) -> None:
        self._unsent.append(_request(number, tool, arguments))
        if not self._receiving:
            self._flush()

    def _flush(self) -> None:
        if self._unsent and not self._stdin.is_closing():
            self._stdin.write(b"".join(self._unsent))
        self._unsent.clear()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == 2:
            self._errors = (self._errors + data)[-2000:]
            return
        *lines, self._partial = (self._partial + data).split(b"\n")
        self._receiving = True
        for line in lines:
            self.receive(line)
        self._receiving = False
        self._flush()

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd == 1:
            self.end_reason = f"The server ended. {self._errors[-200:].decode(errors='replace')}".strip()

    def process_exited(self) -> None:
        self._exited.set_result(None)

    async def close(self) -> None:
        self._stdin.close()
        await asyncio.wait((self._exited,), timeout=10)
        if not self._exited.done():
            with contextlib.suppress(ProcessLookupError):
                self._transport.kill()
            await self._exited
        self._transport.close()


class HttpLoadClient(LoadClient):
    """An agent on HTTP in the stateless protocol, with a connection for each call in flight."""

    def __init__(self, url: str, token: str) -> None:
        self._url = urlsplit(url)
        self._head = (
            f"POST {self._url.path} HTTP/1.1\r\nHost: {self._url.netloc}\r\nAuthorization: Bearer {token}\r\n"
            "Content-Type: application/json\r\nAccept: application/json, text/event-stream\r\n"
            f"MCP-Protocol-Version: {_MODERN}\r\nMcp-Method: tools/call\r\n"
        ).encode()
        self.idle: list[_HttpConnection] = []
        self.open: set[_HttpConnection] = set()
        self._dialling: set[asyncio.Task[None]] = set()

    def send(self, number: int, tool: str, arguments: bytes) -> None:
        body = _request(number, tool, arguments, b',"_meta":' + _ENVELOPE)
        request = b"%bMcp-Name: %b\r\nContent-Length: %d\r\n\r\n%b" % (self._head, tool.encode(), len(body), body)
        if self.idle:
            self.idle.pop().send(number, request)
        else:
            self._dialling.add(task := asyncio.create_task(self._dial(number, request)))
            task.add_done_callback(self._dialling.discard)

    async def _dial(self, number: int, request: bytes) -> None:
        try:
            _, connection = await asyncio.get_running_loop().create_connection(
                lambda: _HttpConnection(self), self._url.hostname or "", self._url.port or 80
            )
        except OSError as error:
            self.on_reply(self, ServerMessage(number, error=str(error)))
        else:
            connection.send(number, request)

    async def close(self) -> None:
        for connection in list(self.open):
            connection.transport.close()


class _HttpConnection(asyncio.Protocol):
    def __init__(self, client: HttpLoadClient) -> None:
        self._client = client
        self._parser = httptools.HttpResponseParser(self)
        self._body: list[bytes] = []
        self._number: int | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._client.open.add(self)

    def send(self, number: int, request: bytes) -> None:
        self._number = number
        self.transport.write(request)

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_body(self, data: bytes) -> None:
        self._body.append(data)

    def on_message_complete(self) -> None:
        body, self._body = b"".join(self._body), []
        number, self._number = self._number, None
        if self._parser.should_keep_alive():
            self._client.idle.append(self)
        if self._parser.get_status_code() != 200:
            self._client.on_reply(self._client, ServerMessage(number, error=body.decode(errors="replace")))
        elif body.startswith(b"{"):
            self._client.receive(body)
        else:
            for line in body.splitlines():
                if line.startswith(b"data:"):
                    self._client.receive(line[5:])

    def connection_lost(self, exc: Exception | None) -> None:
        self._client.open.discard(self)
        if self in self._client.idle:
            self._client.idle.remove(self)
        if self._number is not None:
            self._client.on_reply(self._client, ServerMessage(self._number, error="the connection closed"))
