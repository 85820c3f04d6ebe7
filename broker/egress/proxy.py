"""Serving one connection to the proxy: a CONNECT tunnel, or one plain HTTP request."""

import asyncio
import contextlib
import re
from collections.abc import Awaitable, Callable, Mapping

from broker.egress.addresses import authority
from broker.egress.messages import (
    END_OF_HEAD,
    ESTABLISHED,
    HEAD_BYTES,
    ProxyRequest,
    RequestBody,
    closing_response,
    parse_request,
    refusal,
    status_of,
)
from broker.egress.policy import BadRequest, NotConnected
from broker.egress.streams import DIAL_S, PIECE_BYTES, Stream, cause, copy, run_directions, splice
from broker.egress.upstream import Upstream
from catalog.tools.http.trust import trust

_HEAD_S = 30
_LINGER_S = 1
_BLANK_LINE = re.compile(rb"\r?\n")

Opener = Callable[[ProxyRequest], Awaitable[tuple[Stream, Upstream | None]]]


async def serve(
    client: Stream, open_onward: Opener, report: Callable[[NotConnected, ProxyRequest | None], None]
) -> None:
    request = None
    try:
        request = await _read_request(client)
        if request is None:
            return
        server, upstream = await open_onward(request)
        try:
            if request.tunnel:
                await client.send(ESTABLISHED)
                await splice(client, server)
            else:
                credentials = upstream.credentials if upstream else b""
                await server.send(request.head(to_proxy=upstream is not None, credentials=credentials))
                answer = _pass_response(request, server, client, upstream)
                await run_directions(answer, _pass_body(request, client, server), both=False)
        finally:
            server.abort()
    except NotConnected as error:
        report(error, request)
        await client.send(refusal(error))
    await _discard_input(client)


async def _read_request(client: Stream) -> ProxyRequest | None:
    try:
        async with asyncio.timeout(_HEAD_S):
            return parse_request(await client.reader.readuntil(END_OF_HEAD))
    except (asyncio.IncompleteReadError, TimeoutError):
        return None
    except asyncio.LimitOverrunError:
        raise BadRequest("The proxy refused a request: its headers are longer than 64 KiB.") from None


async def _discard_input(client: Stream) -> None:
    """Read and drop what is left: closing with unread input resets the socket, and the client loses our answer."""
    client.finish()
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_LINGER_S):
            while await client.reader.read(PIECE_BYTES):
                pass


async def _pass_body(request: ProxyRequest, client: Stream, server: Stream) -> None:
    body = RequestBody(request)
    while data := await client.reader.read(PIECE_BYTES):
        if not body.complete:
            onward = body.feed(data)
            with contextlib.suppress(OSError):  # a server may answer, and hang up, before the body ends
                await server.send(onward)
    if not body.complete:
        raise ConnectionResetError
    # Without this, a server that never answers would hold the connection after its client has gone.
    server.finish()


async def _pass_response(request: ProxyRequest, server: Stream, client: Stream, upstream: Upstream | None) -> None:
    while 100 <= (status := status_of(head := await _read_response_head(server))) < 200:
        await client.send(head)
    if not status:
        fault = "did not answer in HTTP. It" if head else "hung up without an answer. It may not be ready yet, or it"
        raise NotConnected(f"{authority(request.host, request.port)} {fault} may expect https://.")
    if upstream and status == 407:
        raise _upstream_refused(upstream, request, status)
    await client.send(closing_response(head))
    await copy(server, client)


async def _read_response_head(server: Stream) -> bytes:
    """The response's status line and headers, or nothing. Small servers end their lines with a bare LF."""
    head = b""
    with contextlib.suppress(ValueError, OSError):
        while len(head) < HEAD_BYTES and (line := await server.reader.readline()):
            head += line
            if _BLANK_LINE.fullmatch(line) or not status_of(head):
                return head
    return b""


async def through_upstream(upstream: Upstream, request: ProxyRequest, env: Mapping[str, str]) -> Stream:
    """A stream to the upstream proxy; for a tunnel, one that it has connected onward."""
    try:
        async with asyncio.timeout(DIAL_S):
            tls = await asyncio.to_thread(trust, env) if upstream.tls else None
            stream = Stream(*await asyncio.open_connection(upstream.host, upstream.port, ssl=tls, limit=HEAD_BYTES))
            try:
                if request.tunnel:
                    await stream.send(request.head(credentials=upstream.credentials))
                    if (status := status_of(await _read_response_head(stream))) // 100 != 2:
                        raise _upstream_refused(upstream, request, status)
            except BaseException:
                stream.abort()
                raise
            return stream
    except OSError as error:
        raise NotConnected(
            f"Could not reach the upstream proxy that ${upstream.variable} names: {cause(error)}."
        ) from None


def _upstream_refused(upstream: Upstream, request: ProxyRequest, status: int) -> NotConnected:
    advice = " Check the user name and password in that variable." if status == 407 else ""
    return NotConnected(
        f"The upstream proxy that ${upstream.variable} names refused {authority(request.host, request.port)} "
        f"({f'status {status}' if status else 'no answer in HTTP'}).{advice}"
    )
