"""The ASGI application: the checks that come before the fast path and the SDK, and the pages beside /mcp."""

from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser
from mcp.server.auth.provider import AccessToken
from mcp_types import INVALID_REQUEST
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from broker.front import batches, bounds
from broker.front.fast import RequestId, error_line, omits_unknown_id
from broker.front.http.address import AllowedNames
from broker.front.http.batch_stream import answer_batch
from broker.front.http.fast_path import FastPath, Headers
from broker.front.http.responses import TEXT, omitting_null_ids, respond
from broker.front.sdk import CALLER, SdkServer
from broker.link.batches import BATCH_VERSION
from broker.service.service import Caller, Service

_SINGLE = (b"host", b"origin", b"authorization")
_VERSION = b"mcp-protocol-version"


class _Refused(Exception):
    """Ends a request with an HTTP error status and a JSON-RPC error as its body."""

    def __init__(
        self, status: int, message: str, *headers: tuple[bytes, bytes], request_id: RequestId | None = None
    ) -> None:
        self.status = status
        self.body = error_line(request_id, INVALID_REQUEST, message)
        self.headers = headers


class HttpApp:
    """Checks each request's source, token and size, then hands it to the fast path, the SDK path or a page."""

    def __init__(self, service: Service, server: SdkServer, sdk_path: ASGIApp, names: AllowedNames) -> None:
        self._service = service
        self._server = server
        self._fast_path = FastPath(service, server)
        self._sdk_path = sdk_path
        self._names = names

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers: Headers = dict(scope["headers"])
        try:
            self._check_source(scope, headers)
            self._check_running()
            if scope["path"] in ("/mcp", "/mcp/"):
                await self._mcp(scope, headers, receive, send)
            else:
                await self._page(scope, headers, send)
        except _Refused as refusal:
            await respond(_for_version(send, headers), refusal.status, refusal.body, headers=refusal.headers)

    def _check_source(self, scope: Scope, headers: Headers) -> None:
        if len(headers) != len(scope["headers"]):
            names = [name for name, _ in scope["headers"]]
            if any(names.count(name) > 1 for name in _SINGLE):
                raise _Refused(400, "Send Host, Origin and Authorization once each at most.")
        if not self._names.allows_host(headers.get(b"host", b"")):
            raise _Refused(421, "This is not a name of this server. `stockade serve --http-name NAME` adds one.")
        if b"origin" in headers and not self._names.allows_origin(headers[b"origin"]):
            raise _Refused(403, "Pages of this origin may not call. `stockade serve --http-name NAME` allows one.")

    def _check_running(self) -> None:
        if not self._server.accepting:
            raise _Refused(503, "The daemon is stopping, and did not take this request. Send it again later.")

    def _authenticate(self, headers: Headers) -> Caller:
        scheme, _, token = headers.get(b"authorization", b"").decode("latin-1").partition(" ")
        if scheme.lower() == "bearer" and (caller := self._service.authenticate(token.strip())):
            return caller
        message = "Send `Authorization: Bearer TOKEN` with a current token. `stockade agent add NAME` makes one."
        raise _Refused(401, message, (b"www-authenticate", b'Bearer realm="stockade"'))

    async def _mcp(self, scope: Scope, headers: Headers, receive: Receive, send: Send) -> None:
        caller = self._authenticate(headers)
        body = await self._read(headers, receive)
        if body is None:
            return
        self._check_running()
        try:
            batch = batches.split(body) if scope["method"] == "POST" and self._takes_batches(headers) else None
        except batches.BadBatch as error:
            raise _Refused(400, str(error)) from None
        if batch is None:
            await self._serve_message(caller, scope, headers, body, receive, send)
            return

        async def serve_member(message: bytes, reply: Send) -> None:
            await self._serve_message(caller, dict(scope), headers, message, receive, reply)

        await answer_batch(batch, serve_member, send)

    def _takes_batches(self, headers: Headers) -> bool:
        """Whether the client speaks the version that has batches. That version predates the header."""
        if (version := headers.get(_VERSION)) is not None:
            return version == BATCH_VERSION.encode()
        session = self._server.http_sessions.get(headers.get(b"mcp-session-id", b"").decode("latin-1"))
        return session is None or session.version == BATCH_VERSION

    async def _serve_message(
        self, caller: Caller, scope: Scope, headers: Headers, body: bytes, receive: Receive, send: Send
    ) -> None:
        # With a repeated header, the two paths might each read another copy.
        plain = scope["method"] == "POST" and len(headers) == len(scope["headers"])
        if plain and await self._fast_path.serve(caller, headers, body, receive, send):
            return
        if scope["method"] == "DELETE":
            self._fast_path.end_session(caller, headers)
        scope[CALLER] = caller
        # The SDK lets only the user who opened a session use it.
        scope["user"] = AuthenticatedUser(AccessToken(token="", client_id=caller.name, scopes=[]))
        unread: list[Message] = [{"type": "http.request", "body": body}]

        async def receive_again() -> Message:
            return unread.pop() if unread else await receive()

        await self._sdk_path(scope, receive_again, _for_version(send, headers))

    async def _read(self, headers: Headers, receive: Receive) -> bytes | None:
        """The request's body, within the limits on size and depth. None if the client disconnected."""
        limits = self._service.limits
        parts: list[bytes] = []
        declared, length, more = int(headers.get(b"content-length", 0)), 0, True
        while more and max(declared, length) <= limits.request_bytes:
            message = await receive()
            if message["type"] != "http.request":
                return None
            parts.append(message["body"])
            length += len(parts[-1])
            more = message["more_body"]
        if max(declared, length) > limits.request_bytes:
            raise _Refused(413, bounds.too_large_message(limits.request_bytes))
        body = b"".join(parts)
        if bounds.too_deep(body, limits.request_depth):
            raise _Refused(400, bounds.too_deep_message(limits.request_depth), request_id=bounds.request_id(body))
        return body

    async def _page(self, scope: Scope, headers: Headers, send: Send) -> None:
        path = scope["path"]
        if path not in ("/healthz", "/readyz", "/metrics"):
            raise _Refused(404, "There is no such page. MCP is at /mcp.")
        if scope["method"] not in ("GET", "HEAD"):
            raise _Refused(405, f"Use GET for {path}.", (b"allow", b"GET, HEAD"))
        if path == "/metrics":
            if not self._names.loopback:  # the figures show which tools are used, and when
                self._authenticate(headers)
            from prometheus_client import CONTENT_TYPE_LATEST

            await respond(send, 200, self._service.metrics(), CONTENT_TYPE_LATEST.encode())
        elif path == "/readyz" and (problem := await self._service.ready()):
            await respond(send, 503, f"{problem}\n".encode(errors="backslashreplace"), TEXT)
        else:
            await respond(send, 200, b"ok\n", TEXT)


def _for_version(send: Send, headers: Headers) -> Send:
    """Gives refusals the form that the request's version of MCP asks for."""
    return omitting_null_ids(send) if omits_unknown_id(headers.get(_VERSION, b"").decode("latin-1")) else send
