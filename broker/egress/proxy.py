"""Serving one connection to the proxy: a CONNECT tunnel, which it may open, or one plain HTTP request."""

import asyncio
import contextlib
import re
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import NamedTuple

import h11

from broker.egress.addresses import Host, authority, is_localhost
from broker.egress.inspection import Inspection
from broker.egress.messages import END_OF_HEAD, ESTABLISHED, HEAD_BYTES, ProxyRequest, parse_request, refusal
from broker.egress.policy import BadRequest, NetworkPolicy, NotConnected
from broker.egress.relay import Relay
from broker.egress.rules import how_to_list
from broker.egress.streams import DIAL_S, Channel, Stream, cause, splice
from broker.egress.tls import TlsStream, server_name
from broker.egress.upstream import Upstream
from catalog.tools.http.trust import trust, trust_anyone

_HEAD_S = 30
_LINGER_S = 1
_TLS_HANDSHAKE = b"\x16"
_HTTP_REQUEST = re.compile(rb"[A-Z-]+ /")

Report = Callable[[NotConnected], None]


class Onward(NamedTuple):
    server: Stream
    inspection: Inspection
    upstream: Upstream | None = None


async def serve(
    client: Stream,
    policy: NetworkPolicy,
    open_onward: Callable[[ProxyRequest], Awaitable[Onward]],
    report: Callable[[str, int, NotConnected], None],
) -> None:
    request = None

    def report_own(error: NotConnected) -> None:
        report(str(request.host) if request else "", request.port if request else 0, error)

    async with _refusing(client, report_own):
        if (request := await _read_request(client)) is None:
            return
        server, inspection, upstream = await open_onward(request)
        try:
            if request.tunnel:
                await client.send(ESTABLISHED)
                await carry(client, server, inspection, policy, report_own)
            else:
                await Relay(client, server, inspection, upstream=upstream).run(request.head())
        finally:
            server.abort()


async def carry(client: Stream, server: Stream, inspection: Inspection, policy: NetworkPolicy, report: Report) -> None:
    """Join two ends that may speak any protocol. HTTP is read if the policy needs that, inside TLS too."""
    if not inspection.is_needed:
        await splice(client, server)
        return
    asked, greeting = (await client.read(), b"") if inspection.downloads_only else await _first_words(client, server)
    if asked.startswith(_TLS_HANDSHAKE) and not greeting:
        await _open_tls(client, server, asked, inspection, policy, report)
    elif inspection.downloads_only or (_HTTP_REQUEST.match(asked) and not greeting):
        async with _refusing(client, report):
            await Relay(client, server, inspection).run(asked)
    else:  # such as SSH to a forge that has a secret bound to it
        await server.send(asked)
        await client.send(greeting)
        await splice(client, server)


async def _first_words(client: Stream, server: Stream) -> list[bytes]:
    """What each has sent once either has spoken or hung up."""
    reads = [asyncio.create_task(side.read()) for side in (client, server)]
    try:
        await asyncio.wait(reads, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for read in reads:
            read.cancel()
        found = await asyncio.gather(*reads, return_exceptions=True)
    return [each if isinstance(each, bytes) else b"" for each in found]


async def _open_tls(
    client: Stream, server: Stream, hello: bytes, inspection: Inspection, policy: NetworkPolicy, report: Report
) -> None:
    from broker.egress.authority import context_for

    host: Host = inspection.host
    if is_localhost(host) and is_localhost(asked := server_name(hello)):  # a forwarded port has no name of its own
        host = asked
    inside = TlsStream(client, context_for(host), received=hello)
    try:
        await inside.handshake()
    except ssl.SSLError as error:
        report(_distrusted(inspection, error))
        return
    async with _refusing(inside, report):
        context = await asyncio.to_thread(trust, policy.env, policy.servers.authorities)
        outside = TlsStream(server, context if inspection.verifies else trust_anyone(), str(host))
        try:
            async with asyncio.timeout(DIAL_S):
                await outside.handshake()
        except OSError as error:
            await inside.read()  # some clients drop an answer that comes before their request
            raise _no_tls(inspection, error) from None
        await Relay(inside, outside, inspection, is_encrypted=True).run()


def _distrusted(inspection: Inspection, error: ssl.SSLError) -> NotConnected:
    way_out = "" if inspection.has_secrets else f" A listed host shows its own. {how_to_list(str(inspection.host))}"
    return NotConnected(
        f"A program did not accept the certificate that the proxy shows for {inspection.target} ({error.reason}). "
        f"It must trust the authorities in $SSL_CERT_FILE.{way_out}"
    )


def _no_tls(inspection: Inspection, error: OSError) -> NotConnected:
    if isinstance(error, ssl.SSLCertVerificationError):
        return NotConnected(
            f"Nothing was sent to {inspection.target}: its certificate is not trusted ({error.verify_message}). "
            "For a private authority, the user can set SSL_CERT_FILE in the agent's environment."
        )
    return NotConnected(f"Could not start TLS with {inspection.target}: {cause(error)}.")


async def _read_request(client: Stream) -> ProxyRequest | None:
    try:
        async with asyncio.timeout(_HEAD_S):
            return parse_request(await client.reader.readuntil(END_OF_HEAD))
    except (asyncio.IncompleteReadError, TimeoutError):
        return None
    except asyncio.LimitOverrunError:
        raise BadRequest("The proxy refused a request: its headers are longer than 64 KiB.") from None


@contextlib.asynccontextmanager
async def _refusing(client: Channel, report: Report) -> AsyncIterator[None]:
    """Tell the client and the call why a request was not passed on, and end the connection."""
    try:
        yield
    except NotConnected as error:
        report(error)
        await client.send(refusal(error))
    client.finish()
    # Closing with unread input resets the socket, and the client loses our answer.
    with contextlib.suppress(TimeoutError, ssl.SSLError):
        async with asyncio.timeout(_LINGER_S):
            while await client.read():
                pass


async def through_upstream(upstream: Upstream, request: ProxyRequest, env: Mapping[str, str]) -> Stream:
    """A stream to the upstream proxy; for a tunnel, one that it has connected onward."""
    try:
        async with asyncio.timeout(DIAL_S):
            tls = await asyncio.to_thread(trust, env) if upstream.tls else None
            stream = Stream(*await asyncio.open_connection(upstream.host, upstream.port, ssl=tls, limit=HEAD_BYTES))
            try:
                target = authority(request.host, request.port)
                if request.tunnel and (status := await _ask_for_tunnel(stream, target, upstream)) // 100 != 2:
                    raise upstream.refused(target, status)
            except BaseException:
                stream.abort()
                raise
            return stream
    except OSError as error:
        raise NotConnected(
            f"Could not reach the upstream proxy that ${upstream.variable} names: {cause(error)}."
        ) from None


async def _ask_for_tunnel(stream: Stream, target: str, upstream: Upstream) -> int:
    """The status of the answer; 0 if it is not HTTP."""
    http = h11.Connection(h11.CLIENT, max_incomplete_event_size=HEAD_BYTES)
    request = h11.Request(method="CONNECT", target=target, headers=[(b"Host", target.encode()), *upstream.headers])
    await stream.send(http.send(request))
    with contextlib.suppress(ValueError, h11.RemoteProtocolError):
        while not isinstance(reply := http.next_event(), h11.Response):
            http.receive_data(await stream.reader.readline())  # what follows the head is the server's
        return reply.status_code
    return 0
