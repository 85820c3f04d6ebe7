"""TLS over a stream that is already open.

asyncio's `start_tls` would lose the bytes that were read to tell TLS from other protocols.
"""

import contextlib
import ssl

from broker.egress.addresses import Host, parse_host
from broker.egress.streams import Channel

_RECORD_BYTES = 16 * 1024


class TlsStream:
    """The server's end of a TLS connection or, given the name that it expects, the client's."""

    def __init__(
        self, stream: Channel, context: ssl.SSLContext, name: str | None = None, received: bytes = b""
    ) -> None:
        self._stream = stream
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._incoming.write(received)
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_side=name is None, server_hostname=name)

    async def handshake(self) -> None:
        """Raises OSError."""
        while True:
            try:
                self._tls.do_handshake()
            except ssl.SSLWantReadError:
                await self._stream.send(self._outgoing.read())
                if not await self._receive():
                    raise ConnectionResetError("it hung up") from None
            else:
                return await self._stream.send(self._outgoing.read())

    async def read(self) -> bytes:
        """All that has arrived, or nothing at the end. Few peers announce the end, so none has to."""
        records: list[bytes] = []
        while True:
            try:
                while record := self._tls.read(_RECORD_BYTES):
                    records.append(record)
            except ssl.SSLWantReadError:
                if not records and await self._receive():
                    continue
            except ssl.SSLZeroReturnError:
                pass
            return b"".join(records)

    async def send(self, data: bytes) -> None:
        self._tls.write(data)
        await self._stream.send(self._outgoing.read())

    def finish(self, last: bytes = b"") -> None:
        with contextlib.suppress(ssl.SSLError):  # it would wait for the peer to do the same
            self._tls.write(last)
            self._tls.unwrap()
        self._stream.finish(self._outgoing.read())

    async def _receive(self) -> bool:
        return bool(self._incoming.write(await self._stream.read()))


def server_name(hello: bytes) -> Host:
    """The name that a client's first message asks for. Empty if there is none."""
    names: list[str] = []
    context, incoming = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.MemoryBIO()
    context.sni_callback = lambda _socket, name, _context: names.append(name or "")
    incoming.write(hello)
    with contextlib.suppress(ssl.SSLError):  # this context has no certificate
        context.wrap_bio(incoming, ssl.MemoryBIO(), server_side=True).do_handshake()
    with contextlib.suppress(ValueError):
        return parse_host("".join(names))
    return ""
