"""The fast path on HTTP: which requests it may take, and how it answers them."""

import asyncio
import contextlib
import time

from mcp_types import CLIENT_CAPABILITIES_META_KEY, PROTOCOL_VERSION_META_KEY
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS, MODERN_PROTOCOL_VERSIONS
from starlette.types import Receive, Send

from broker.calls.exchange import Asker, NeedsAsking
from broker.front import fast
from broker.front.fast import RequestId, ToolCallRequest
from broker.front.http import responses
from broker.front.routing import cancelled_id, head_of
from broker.front.sdk import SdkServer
from broker.service.service import Caller, Service

_MODERN = {version.encode(): version for version in MODERN_PROTOCOL_VERSIONS}
_LEGACY = {None, *(version.encode() for version in HANDSHAKE_PROTOCOL_VERSIONS)}
_USUAL_ACCEPT = {
    b"application/json, text/event-stream",
    b"application/json,text/event-stream",
    b"text/event-stream, application/json",
    b"*/*",
}
_REQUEST_CANCELLED = -32800
_SLOW_S = 0.05
_PING_S = 15
_SESSION_REFRESH_S = 300

Headers = dict[bytes, bytes]


class FastPath:
    """Answers plain `tools/call` requests without the SDK."""

    def __init__(self, service: Service, server: SdkServer) -> None:
        self._service = service
        self._sessions = server.http_sessions
        self._running: set[_FastResponse] = set()
        self._timer: asyncio.TimerHandle | None = None

    async def serve(self, caller: Caller, headers: Headers, body: bytes, receive: Receive, send: Send) -> bool:
        """Answer the request if it is a plain call. False if it must take the SDK path."""
        accepted = headers.get(b"accept", b"")
        if headers.get(b"content-type") != responses.JSON or accepted not in _USUAL_ACCEPT:
            return False
        version = headers.get(b"mcp-protocol-version")
        if version in _MODERN:
            session_id = None
            call = _modern_call(headers, body, _MODERN[version])
        else:
            session_id = headers.get(b"mcp-session-id", b"").decode("latin-1")
            call = self._legacy_call(caller, session_id, body) if version in _LEGACY else None
        if call is None:
            return False
        if self._shows_forms(call, session_id) and self._service.may_ask_while_running(caller, call.params.name):
            return False  # by then its response has begun, and the SDK could not take it over
        response = _FastResponse(call, session_id, receive, send)
        self._running.add(response)
        self._timer = self._timer or asyncio.get_running_loop().call_later(_SLOW_S, self._find_slow)
        try:
            return await response.answer(self._service, caller)
        finally:
            self._running.discard(response)

    def _shows_forms(self, call: ToolCallRequest, session_id: str | None) -> bool:
        if session_id is None:
            return "elicitation" in ((call.params.meta or {})[CLIENT_CAPABILITIES_META_KEY] or ())
        return self._sessions[session_id].shows_forms

    def _find_slow(self) -> None:
        """One timer serves all calls, since most end long before it fires."""
        self._timer = None
        for response in self._running:
            if response.may_turn_slow and time.monotonic() - response.started >= _SLOW_S:
                response.on_slow()
        if any(response.may_turn_slow for response in self._running):
            self._timer = asyncio.get_running_loop().call_later(_SLOW_S, self._find_slow)

    def end_session(self, caller: Caller, headers: Headers) -> None:
        """Cancel the calls of a session that its owner is deleting."""
        session_id = headers.get(b"mcp-session-id", b"").decode("latin-1")
        if (session := self._sessions.get(session_id)) and session.agent == caller.name:
            del self._sessions[session_id]
            for response in self._running:
                if response.session_id == session_id:
                    response.cancel()

    def _legacy_call(self, caller: Caller, session_id: str, body: bytes) -> ToolCallRequest | None:
        session = self._sessions.get(session_id)
        if session is None or session.agent != caller.name:
            return None
        if (call := fast.parse(body, modern=False)) is None:
            if (cancelled := cancelled_id(head_of(body))) is not None:
                for response in self._running:
                    if response.session_id == session_id and str(response.id) == str(cancelled):
                        response.cancel()
            return None
        # The SDK expires a session that it sees no request for, so it is given one now and then.
        if (now := time.monotonic()) - session.seen_by_sdk > _SESSION_REFRESH_S:
            session.seen_by_sdk = now
            return None
        return call


def _modern_call(headers: Headers, body: bytes, version: str) -> ToolCallRequest | None:
    if headers.get(b"mcp-method") != b"tools/call" or (call := fast.parse(body, modern=True)) is None:
        return None
    name, meta = call.params.name, call.params.meta or {}
    # A name that is not a plain word may be encoded in its header.
    plain = name.isascii() and name.isidentifier()
    return (
        call
        if plain and headers.get(b"mcp-name") == name.encode() and meta[PROTOCOL_VERSION_META_KEY] == version
        else None
    )


class _FastResponse:
    """The response to one call. It is plain JSON; only a slow call pays for an event stream and a disconnect watch."""

    def __init__(self, call: ToolCallRequest, session_id: str | None, receive: Receive, send: Send) -> None:
        self.id: RequestId = call.id
        self.session_id = session_id
        self.started = time.monotonic()
        self._call = call
        self._receive, self._send = receive, send
        self._task = asyncio.current_task()
        self._cancelled = False
        self._progress: bytes | None = None
        self._has_progress: asyncio.Event | None = None
        self._tasks_while_slow: list[asyncio.Task[None]] = []
        self._streaming = False

    async def answer(self, service: Service, caller: Caller) -> bool:
        modern = self.session_id is None
        try:
            try:
                reply = await fast.answer(service, caller, self._call, modern, self._on_progress)
            except NeedsAsking:
                if not self._streaming:
                    return False
                # The SDK cannot take over a response that has begun, so the user is left to a terminal.
                reply = await fast.answer(service, caller, self._call, modern, self._on_progress, Asker.NOBODY)
        except asyncio.CancelledError:
            if not self._cancelled or self._task is None or self._task.uncancel():
                raise
            reply = fast.error_line(self.id, _REQUEST_CANCELLED, "Request cancelled")
        finally:
            self._task = None
            for task in self._tasks_while_slow:
                task.cancel()
        await asyncio.sleep(0)  # so that calls which ended together share one write to the audit log
        service.settle()
        if self._streaming:
            await self._send({"type": "http.response.body", "body": responses.event(reply)})
        else:
            await responses.respond(self._send, 200, reply)
        return True

    def cancel(self) -> None:
        if self._task and not self._cancelled:
            self._cancelled = True
            self._task.cancel()

    def _on_progress(self, line: bytes) -> None:
        self._progress = line  # a slow reader gets the latest; none pile up
        if self._has_progress:
            self._has_progress.set()

    @property
    def may_turn_slow(self) -> bool:
        return self._task is not None and not self._tasks_while_slow

    def on_slow(self) -> None:
        self._has_progress = asyncio.Event()
        self._tasks_while_slow.append(asyncio.create_task(self._stream(self._has_progress)))
        if self.session_id is None:  # a legacy call outlives its connection
            self._tasks_while_slow.append(asyncio.create_task(self._cancel_on_disconnect()))

    async def _cancel_on_disconnect(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass
        self.cancel()

    async def _stream(self, has_progress: asyncio.Event) -> None:
        while True:
            if self._progress is None:
                has_progress.clear()
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_PING_S):
                        await has_progress.wait()
            if not self._streaming:
                await responses.start_events(self._send)
                self._streaming = True
            line, self._progress = self._progress, None
            body = responses.event(line) if line else b": ping\r\n\r\n"
            await self._send({"type": "http.response.body", "body": body, "more_body": True})
