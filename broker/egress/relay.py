"""Passing HTTP/1 requests to a server and its replies back, piece by piece. h11 reads and writes both sides."""

import asyncio
import contextlib
import zlib
from typing import Any

import h11

from broker.egress.addresses import is_localhost, parse_host
from broker.egress.inspection import Inspection
from broker.egress.messages import HEAD_BYTES, VERDICT, Headers, bad_request, end_to_end
from broker.egress.policy import NotConnected
from broker.egress.replies import Frames, Scrubber, Unpacker
from broker.egress.streams import Channel, run_directions
from broker.egress.upstream import Upstream

_UPGRADE = [(b"Connection", b"Upgrade"), (b"Upgrade", b"websocket")]


class _Peer:
    def __init__(self, role: type[h11.CLIENT] | type[h11.SERVER], stream: Channel) -> None:
        self.http = h11.Connection(role, max_incomplete_event_size=HEAD_BYTES)
        self.stream = stream

    @property
    def has_hung_up(self) -> bool:
        return self.http.trailing_data[1]

    async def receive(self) -> Any:
        while (event := self.http.next_event()) is h11.NEED_DATA:
            # h11 would wait for a blank line, which a server of another protocol never sends.
            if self.http.their_state is h11.SEND_RESPONSE and not b"HTTP/".startswith(self.http.trailing_data[0][:5]):
                raise h11.RemoteProtocolError("not HTTP")
            self.http.receive_data(await self.stream.read())
        return event

    async def send(self, event: h11.Event) -> None:
        if data := self.http.send(event):
            await self.stream.send(data)


class Relay:
    """One connection's requests and replies. Each side gets only what was parsed, so both read the same messages.

    `upstream` is given if the server is that proxy, and not a tunnel through it.
    """

    def __init__(
        self,
        client: Channel,
        server: Channel,
        inspection: Inspection,
        *,
        is_encrypted: bool = False,
        upstream: Upstream | None = None,
    ) -> None:
        self._client, self._server = _Peer(h11.SERVER, client), _Peer(h11.CLIENT, server)
        self._inspection = inspection
        self._is_encrypted = is_encrypted
        self._upstream = upstream
        self._echoes = inspection.echoes()
        self._request: h11.Request | None = None
        self._is_server_heard = False
        self._answered = asyncio.Event()

    async def run(self, received: bytes = b"") -> None:
        """`received` is what the client has sent so far. Raises NotConnected while it can still be told, or OSError."""
        if received:
            self._client.http.receive_data(received)
        try:
            await run_directions(self._pass_replies(), self._pass_requests(), both=False)
        except (NotConnected, zlib.error, h11.ProtocolError) as error:
            is_cut_off = self._client.has_hung_up and not isinstance(error, NotConnected)
            if is_cut_off or self._client.http.our_state not in (h11.IDLE, h11.SEND_RESPONSE):
                raise ConnectionResetError from None  # so that a body that broke off is not taken for a whole one
            # h11's messages quote what they refuse, which may be a secret.
            raise error if isinstance(error, NotConnected) else bad_request("it is not valid HTTP") from None

    async def _pass_requests(self) -> None:
        client, server = self._client, self._server
        while not isinstance(event := await client.receive(), h11.ConnectionClosed):
            if event is h11.PAUSED:
                if client.http.their_state is h11.SWITCHED_PROTOCOL:
                    await server.stream.send(client.http.trailing_data[0])
                    while data := await client.stream.read():
                        await server.stream.send(data)
                    break
                self._answered.clear()
                await self._answered.wait()
                continue
            if isinstance(event, h11.Request):
                self._request, event = event, self._onward(event)
            with contextlib.suppress(OSError):  # a server may answer, and hang up, before the body ends
                await server.send(h11.EndOfMessage() if isinstance(event, h11.EndOfMessage) else event)
            if client.http.their_state is h11.MUST_CLOSE:  # what follows the last request is no request
                while await client.stream.read():
                    pass
                break
        # Without this, a server that never answers would hold the connection after its client has gone.
        server.stream.finish()

    def _onward(self, request: h11.Request) -> h11.Request:
        if not request.target.startswith(b"/"):
            raise bad_request("its target is not a path")
        target, headers = self._inspection.apply(request, is_encrypted=self._is_encrypted, echoes=self._echoes)
        given, host = dict(request.headers), self._host_for(request)
        dropped = {b"host", *[b"content-length"] * (b"transfer-encoding" in given)}
        added = [(b"Connection", b"close")] if _is_last(request) else []
        if given.get(b"upgrade", b"").lower() == b"websocket":
            added = [*_UPGRADE]
        if self._echoes:  # a reply can be searched only if it can be unpacked
            dropped |= {b"accept-encoding", b"sec-websocket-extensions"}
            added.append(
                (b"Accept-Encoding", b"gzip" if b"gzip" in given.get(b"accept-encoding", b"") else b"identity")
            )
        if self._upstream:
            target, added = b"http://" + host + target, added + self._upstream.headers
        headers = [(b"Host", host), *end_to_end(headers, dropped), *added]
        return h11.Request(method=request.method, target=target, headers=headers)

    def _host_for(self, request: h11.Request) -> bytes:
        """The host that was checked, whatever the client wrote. Loopback has many names, which servers tell apart."""
        written = dict(request.headers).get(b"host", b"")
        with contextlib.suppress(ValueError):
            if is_localhost(self._inspection.host) and is_localhost(parse_host(written.rpartition(b":")[0].decode())):
                return written
        return self._inspection.target.encode().removesuffix(b":443" if self._is_encrypted else b":80")

    async def _pass_replies(self) -> None:
        client, server = self._client, self._server
        while reply := await self._next_reply():
            scrubber = Scrubber(self._echoes)
            headers = [(scrubber.whole(name), scrubber.whole(value)) for name, value in reply.headers.raw_items()]
            headers, status, reason = end_to_end(headers, {VERDICT}), reply.status_code, scrubber.whole(reply.reason)
            if isinstance(reply, h11.InformationalResponse):
                headers += _UPGRADE * (status == 101)
                await client.send(h11.InformationalResponse(status_code=status, reason=reason, headers=headers))
                if status == 101:
                    await self._pass_frames()
                    return
                continue
            headers, unpacker = self._framed(reply, headers)
            headers += [(b"Connection", b"close")] * _is_last(reply)
            await client.send(h11.Response(status_code=status, reason=reason, headers=headers))
            while isinstance(event := await server.receive(), h11.Data):
                for piece in unpacker.feed(event.data) if unpacker else (event.data,):
                    await self._send_body(scrubber.feed(piece))
                    if unpacker:  # a small body may unpack to gigabytes, and other calls share this loop
                        await asyncio.sleep(0)
            await self._send_body(scrubber.feed(b"", is_last=True))
            last = client.http.send(h11.EndOfMessage()) or b""
            # Before the client can have the reply's end, and so send its next request.
            if goes_on := {*client.http.states.values(), *server.http.states.values()} == {h11.DONE}:
                client.http.start_next_cycle()
                server.http.start_next_cycle()
                self._request = None
                self._answered.set()
            await client.stream.send(last)
            if not goes_on:
                break

    async def _next_reply(self) -> h11.Response | h11.InformationalResponse | None:
        """None if the client has gone, or the server has ended a used connection: clients then try again."""
        try:
            reply = await self._server.receive()
        except (h11.RemoteProtocolError, OSError) as error:
            reply = error
        is_reply = isinstance(reply, h11.Response | h11.InformationalResponse)
        if self._request is None or (not is_reply and (self._is_server_heard or self._client.has_hung_up)):
            return None
        if not is_reply:
            is_mute = isinstance(reply, OSError) or self._server.http.trailing_data == (b"", True)
            fault = "hung up without an answer. It may not be ready yet" if is_mute else "did not answer in HTTP"
            advice = (
                "" if self._is_encrypted else ", or it may expect https://" if is_mute else ". It may expect https://"
            )
            raise NotConnected(f"{self._inspection.target} {fault}{advice}.")
        if self._upstream and reply.status_code == 407:
            raise self._upstream.refused(self._inspection.target, reply.status_code)
        self._is_server_heard = True
        return reply  # type: ignore[no-any-return]

    def _framed(self, reply: h11.Response, headers: Headers) -> tuple[Headers, Unpacker | None]:
        """The headers that describe the body as the client gets it. h11 chunks a body that has no length."""
        assert self._request
        if not self._echoes or self._request.method == b"HEAD" or reply.status_code in (204, 304):
            return headers, None
        codings = [value.lower() for name, value in reply.headers if name == b"content-encoding"]
        # Stores label a package that is a gzip file so, and its checksum is that of the packed bytes.
        is_archive = not self._inspection.credentials and self._request.target.endswith((b".tar.gz", b".tgz"))
        if codings in ([], [b"identity"]) or is_archive:
            return end_to_end(headers, {b"content-length"}), None
        if len(codings) > 1 or codings[0] not in Unpacker.CODINGS:
            raise NotConnected(
                f"The reply of {self._inspection.target} was dropped: it is compressed in a way that was not asked "
                "for, so it cannot be searched for the secret."
            )
        return end_to_end(headers, {b"content-length", b"content-encoding"}), Unpacker()

    async def _send_body(self, data: bytes) -> None:
        if data:
            await self._client.send(h11.Data(data=data))

    async def _pass_frames(self) -> None:
        """A WebSocket's frames give their lengths, so a secret is overwritten where it stands."""
        self._answered.set()
        scrubber, frames = Scrubber({secret: b"*" * len(secret) for secret in self._echoes}), Frames()
        data = self._server.http.trailing_data[0] or await self._server.stream.read()
        while data:
            await self._client.stream.send(scrubber.feed(data, is_last=frames.end_with(data)))
            data = await self._server.stream.read()
        await self._client.stream.send(scrubber.feed(b"", is_last=True))


def _is_last(message: h11.Request | h11.Response) -> bool:
    said = (value.lower() for name, value in message.headers if name == b"connection")
    return message.http_version < b"1.1" or any(b"close" in value for value in said)
