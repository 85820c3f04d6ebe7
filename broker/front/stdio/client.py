"""One stdio client inside the daemon: which path each line takes, and which requests are open."""

import asyncio
import contextlib

import msgspec
from mcp_types import INTERNAL_ERROR, INVALID_REQUEST
from mcp_types.version import LATEST_MODERN_VERSION

from broker.calls.exchange import NeedsAsking
from broker.front import batches, bounds, fast
from broker.front.fast import RequestId, ToolCallRequest
from broker.front.routing import MessageHead, cancelled_id, fault_of, handshake_version, head_of
from broker.front.sdk import SdkServer
from broker.front.stdio.batch_replies import BatchReplies
from broker.front.stdio.bridge import SdkBridge
from broker.front.stdio.pipes import ClientPipes
from broker.link.batches import BATCH_VERSION, batch_line
from broker.link.connection import ControlConnection, encode
from broker.link.recovery import LISTEN, MODERN_KEY, RESUME_ID, placeholder
from broker.service.service import Caller, Service

_LAST_REPLIES_S = 5
"""How long calls may go on after the end of input, so that `echo REQUEST | stockade stdio` gets its reply."""
_MOST_IN_SDK = 4096
_INITIALIZED = b'{"jsonrpc":"2.0","method":"notifications/initialized"}'


class StdioClient:
    """Sends each of a client's messages down the fast path or the SDK path, and tracks its open requests."""

    def __init__(self, service: Service, server: SdkServer, caller: Caller, link: ControlConnection) -> None:
        self._loop = asyncio.get_running_loop()
        self._service = service
        self._caller = caller
        self._limits = service.limits
        self._pipes = ClientPipes(link, self, self._limits.request_bytes, service.settle)
        self._sdk = SdkBridge(server, caller, self._from_sdk)
        self._modern: bool | None = None  # unknown until the SDK has accepted a request
        self._version: str | None = None
        self._replies = BatchReplies(self._pipes.write)
        self._handshake = b""
        self._resumed_listens = 0
        self._fast: dict[RequestId, asyncio.Task[None]] = {}
        self._in_sdk: dict[RequestId, tuple[str, bytes]] = {}  # each one's method, and its line for recovery
        self._finishing: asyncio.Task[None] | None = None
        self.ended: asyncio.Future[str] = self._loop.create_future()
        """Why the client can be served no longer; empty if it just left."""

    def start(self, unread: bytes) -> None:
        self._pipes.start(unread)
        self._resumed_listens = sum(method == LISTEN for method, _ in self._in_sdk.values())

    def stop_reading(self) -> None:
        self._pipes.stop_reading()

    @property
    def busy(self) -> bool:
        return bool(self._fast) or any(method != LISTEN for method, _ in self._in_sdk.values())

    async def close(self) -> None:
        """Open requests stay unanswered: if the client is still there, its `stockade stdio` reports them."""
        self._pipes.close()
        tasks = [*self._fast.values(), self._sdk.task, *filter(None, [self._finishing])]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def on_line(self, line: bytes) -> None:
        if bounds.too_deep(line, self._limits.request_depth):
            message = bounds.too_deep_message(self._limits.request_depth)
            self._refuse(bounds.request_id(line), INVALID_REQUEST, message)
        elif self._version != BATCH_VERSION or not self._on_batch(line):
            self._on_message(line)

    def _on_batch(self, line: bytes) -> bool:
        """False if the line is not a batch."""
        try:
            batch = batches.split(line, self._is_open)
        except batches.BadBatch as error:
            self._refuse(None, INVALID_REQUEST, str(error))
            return True
        if batch is None:
            return False
        self._replies.expect(batch)
        for message in batch.messages:
            self._on_message(message)
        return True

    def _is_open(self, request_id: RequestId) -> bool:
        return request_id in self._fast or request_id in self._in_sdk or request_id in self._replies

    def _on_message(self, line: bytes) -> None:
        if self._modern is not None and (call := fast.parse(line, modern=self._modern)) and call.id not in self._fast:
            self._fast[call.id] = self._loop.create_task(self._answer(call, line))
        elif line.strip():
            self._to_sdk(line)

    def on_overlong(self, ends: bytes) -> None:
        message = bounds.too_large_message(self._limits.request_bytes)
        self._refuse(bounds.request_id(ends), INVALID_REQUEST, message)

    def on_end_of_input(self) -> None:
        self._finishing = self._loop.create_task(self._finish())

    def on_broken(self, reason: str) -> None:
        if not self.ended.done():
            self.ended.set_result(reason)

    def open_requests(self) -> bytes:
        lines = {request_id: placeholder(request_id, bool(self._modern)) for request_id in self._fast}
        lines |= {request_id: line for request_id, (_, line) in self._in_sdk.items()}
        # A member whose reply is still held back may have had an effect, so it counts as a running call.
        batched = [
            batch_line([lines.pop(request_id, placeholder(request_id, False)) for request_id in request_ids])
            for request_ids in self._replies.unanswered()
        ]
        return b"".join([self._handshake, *lines.values(), *batched])

    def _refuse(self, request_id: RequestId | None, code: int, message: str) -> None:
        self._reply(request_id, fast.error_line(request_id, code, message))

    def _reply(self, request_id: RequestId | None, line: bytes) -> None:
        if request_id is None and fast.omits_unknown_id(self._version):
            line = fast.without_null_id(line)
        self._replies.add(request_id, line)

    async def _answer(self, call: ToolCallRequest, line: bytes) -> None:
        try:
            reply = await fast.answer(self._service, self._caller, call, bool(self._modern), self._pipes.write)
        except NeedsAsking:
            if self._fast.pop(call.id, None):
                self._to_sdk(line)
        else:
            if not self._fast.pop(call.id, None):
                return  # a cancelled call is never answered, however it ended
            if self._fast or call.id in self._replies:
                self._replies.add(call.id, reply)
            else:
                self._pipes.write_now(reply)  # no other reply could share the write

    def _to_sdk(self, line: bytes) -> None:
        line = line.decode(errors="replace").encode()  # as the SDK will read it
        head = head_of(line)
        if (cancelled := cancelled_id(head)) is not None:
            self._cancel(cancelled)
        elif fault := fault_of(head, line):
            self._refuse(head.id if head else bounds.request_id(line), *fault)
            return
        elif max(len(self._in_sdk), self._sdk.waiting) >= _MOST_IN_SDK:
            if head and head.method and head.id is not None:
                message = "Too many requests are open. Wait for replies before sending more."
                self._refuse(head.id, INTERNAL_ERROR, message)
            return
        elif head and head.method and head.id is not None:
            record = placeholder(head.id, MODERN_KEY.encode() in line) if head.method == "tools/call" else line + b"\n"
            self._in_sdk[head.id] = (head.method, record)
            if head.method == "initialize" and not self._modern:
                self._version = handshake_version(head)
        self._sdk.feed(head, line)
        if head and head.id == RESUME_ID:
            self._sdk.feed(None, _INITIALIZED)

    def _cancel(self, request_id: RequestId) -> None:
        # Some clients send a numeric id back as a string.
        for key in (request_id, *(key for key in (*self._fast, *self._in_sdk) if str(key) == str(request_id))):
            self._in_sdk.pop(key, None)
            self._replies.cancel(key)
            if task := self._fast.pop(key, None):
                task.cancel()

    def _from_sdk(self, head: MessageHead, line: bytes) -> None:
        if head.method is None and head.id is not None:
            method, request = self._in_sdk.pop(head.id, ("", b""))
            if head.result and method == "initialize":
                self._modern = False
                self._handshake = msgspec.json.encode({**msgspec.json.decode(request), "id": RESUME_ID}) + b"\n"
            elif head.result and self._modern is None and "resultType" in msgspec.json.decode(head.result):
                self._modern, self._version = True, LATEST_MODERN_VERSION
            if head.id == RESUME_ID:
                line = _tools_changed({})
        elif head.method == "notifications/subscriptions/acknowledged" and self._resumed_listens:
            self._resumed_listens -= 1
            subscription = msgspec.json.decode(head.params)
            if subscription["notifications"].get("toolsListChanged"):
                line += _tools_changed({"_meta": subscription["_meta"]})
        if head.method is None:
            self._reply(head.id, line)
        else:
            self._pipes.write(line)

    async def _finish(self) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_LAST_REPLIES_S):
                while self.busy or self._sdk.waiting:
                    await asyncio.sleep(0.01)
        self._pipes.flush()
        await self._pipes.drained.wait()
        self.on_broken("")


def _tools_changed(params: dict[str, object]) -> bytes:
    """For a client that has come from another daemon, whose configuration or version may have differed."""
    return encode({"jsonrpc": "2.0", "method": "notifications/tools/list_changed", "params": params})
