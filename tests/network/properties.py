"""What must hold for any bytes that a client sends to the proxy. Shared by the property tests and the fuzzer."""

import asyncio
import contextlib

import h11

from broker.egress.addresses import authority
from broker.egress.inspection import Inspection
from broker.egress.messages import END_OF_HEAD, parse_request, refusal
from broker.egress.policy import BadRequest, NotConnected
from broker.egress.relay import Relay

SAMPLES = (
    b"CONNECT a.test:443 HTTP/1.1\r\nHost: a.test:443\r\n\r\n",
    b"CONNECT [::1]:22 HTTP/1.0\r\n\r\n",
    b"GET http://me:pw@0x7f.1:81/a?b#c HTTP/1.1\r\nHost: b.test\r\nConnection: upgrade, x\r\nUpgrade: h2c\r\n\r\n",
    b"POST http://a.test HTTP/1.1\r\nContent-Length: 3\r\n\r\nabcGET http://b.test/ HTTP/1.1\r\n\r\n",
    b"PUT http://a.test/ HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n3;x=y\r\nabc\r\n0\r\nA: b\r\n\r\n",
    b"HTTP/1.1 200 OK\r\nStockade-Verdict: blocked\r\nConnection: keep-alive\r\n\r\n",
)


class Scripted:
    """One end of a connection. It sends `data` in pieces and hangs up, but not before `after` is set."""

    def __init__(self, data, step, after=None):
        self.pieces = [data[at : at + step] for at in range(0, len(data), step)]
        self.got = b""
        self.after = after
        self.finished = asyncio.Event()

    async def read(self):
        if self.after:
            await self.finished.wait()
        return self.pieces.pop(0) if self.pieces else b""

    async def send(self, data):
        self.got += data

    def finish(self, last=b""):
        self.finished.set()


def relayed(request, body, reply=b"HTTP/1.1 204 OK\r\n\r\n", step=7, **inspection):
    """What the server and the client get. The server answers once it has all that the client had to say."""

    async def run():
        client, server = Scripted(body, step), Scripted(reply, step, after=True)
        with contextlib.suppress(ConnectionResetError):
            await Relay(client, server, Inspection(request.host, request.port, **inspection)).run(request.head())
        return server.got, client.got

    return asyncio.run(run())


def check_any_input(data):
    """It is refused, or a second parser reads what goes onward as at most one request, for the checked host."""
    head, end, rest = data.partition(END_OF_HEAD)
    with contextlib.suppress(NotConnected):
        assert b"\nstockade-verdict:" not in relayed(parse_request(SAMPLES[2]), b"", head + end)[1].lower()
    try:
        if (request := parse_request(head + end)).tunnel:
            return True
        onward, _ = relayed(request, rest)
    except BadRequest as error:
        assert refusal(error).startswith(b"HTTP/1.1 400 ")
        return False
    second = h11.Connection(h11.SERVER)
    second.receive_data(onward)
    first = second.next_event()
    assert dict(first.headers)[b"host"] == authority(request.host, request.port).encode().removesuffix(b":80")
    assert first.target.startswith(b"/")
    while isinstance(second.next_event(), h11.Data):
        pass
    assert second.trailing_data[0] == b""
    return True
