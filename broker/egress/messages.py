"""The HTTP that the proxy reads and writes. No I/O.

What goes onward is rebuilt from what was parsed, so the next server cannot read it differently.
"""

import re

import httptools
from msgspec import Struct

from broker.egress.addresses import Host, authority, parse_host
from broker.egress.policy import BadRequest, Blocked, NotConnected

HEAD_BYTES = 64 * 1024
END_OF_HEAD = b"\r\n\r\n"
ESTABLISHED = b"HTTP/1.1 200 Connection established\r\n\r\n"

_AUTHORITY = rb"(\[[0-9A-Fa-f:.]+\]|[^\[\]:/?#@\\]+)"
_TUNNEL_TARGET = re.compile(_AUTHORITY + rb":([0-9]{1,5})")
_PLAIN_TARGET = re.compile(rb"(?i:http)://(?:[^/?#@\\]*@)?" + _AUTHORITY + rb"(?::([0-9]{1,5}))?([/?][^#]*)?(?:#.*)?")
_STATUS_LINE = re.compile(rb"HTTP/1\.[01] ([0-9]{3})(?: [^\r\n]*)?\r?\n")
_ONE_HOP = frozenset(
    b"connection keep-alive proxy-connection proxy-authorization proxy-authenticate te upgrade http2-settings".split()
)
_REBUILT = frozenset((b"host", b"content-length", b"transfer-encoding"))
_VERDICT = b"stockade-verdict"


class ProxyRequest(Struct, frozen=True):
    """The parsed head of a request that a program sent to the proxy."""

    method: bytes
    host: Host
    port: int
    path: bytes = b""
    version: bytes = b"1.1"
    headers: tuple[tuple[bytes, bytes], ...] = ()
    length: int | None = None
    chunked: bool = False

    @property
    def tunnel(self) -> bool:
        return self.method == b"CONNECT"

    def head(self, *, to_proxy: bool = False, credentials: bytes = b"") -> bytes:
        """The request as it goes onward. Its Host is the one that was checked, whatever the client wrote."""
        where = authority(self.host, self.port).encode()
        if self.tunnel:
            return b"CONNECT %b HTTP/1.1\r\nHost: %b\r\n%b\r\n" % (where, where, credentials)
        where = where.removesuffix(b":80")
        target = b"http://" + where + self.path if to_proxy else self.path
        lines = [b"%b %b HTTP/%b" % (self.method, target, self.version), b"Host: " + where]
        lines += [b"%b: %b" % header for header in self.headers]
        if self.chunked:
            lines.append(b"Transfer-Encoding: chunked")
        elif self.length is not None:
            lines.append(b"Content-Length: %d" % self.length)
        return b"\r\n".join(lines) + b"\r\nConnection: close\r\n" + credentials + b"\r\n"


class _HeadCallbacks:
    """Collects what httptools parses."""

    def __init__(self) -> None:
        self.target = b""
        self.headers: list[tuple[bytes, bytes]] = []
        self.begun = 0
        self.complete = False

    def on_message_begin(self) -> None:
        self.begun += 1

    def on_url(self, url: bytes) -> None:
        self.target += url

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers.append((name, value.strip(b" \t")))

    def on_headers_complete(self) -> None:
        self.complete = True


def parse_request(data: bytes) -> ProxyRequest:
    """Read one request's head, up to and including its blank line. Raises BadRequest and nothing else."""
    head = _HeadCallbacks()
    parser = httptools.HttpRequestParser(head)
    try:
        parser.feed_data(data)
    except httptools.HttpParserUpgrade:
        pass  # CONNECT, or an offer to change protocol, which is not passed on
    except httptools.HttpParserError:
        raise _bad("it is not valid HTTP") from None
    if not head.complete or head.begun != 1 or (version := parser.get_http_version()) not in ("1.0", "1.1"):
        raise _bad("it is not one HTTP/1 request")
    method = parser.get_method()
    target = (_TUNNEL_TARGET if method == b"CONNECT" else _PLAIN_TARGET).fullmatch(head.target)
    if not target:
        raise _bad("it is neither CONNECT HOST:PORT nor a request for an http:// URL")
    try:
        host, port = parse_host(target[1].decode("ascii")), int(target[2] or 80)
    except ValueError:
        raise _bad("its host is not a name or an address") from None
    if not 0 < port < 65_536:
        raise _bad("its port is out of range")
    if method == b"CONNECT":
        return ProxyRequest(method, host, port)

    def values(wanted: bytes) -> list[bytes]:
        return [value.lower() for name, value in head.headers if name.lower() == wanted]

    lengths, codings = values(b"content-length"), values(b"transfer-encoding")
    if codings not in ([], [b"chunked"]) or len(lengths + codings) > 1 or not all(map(_is_length, lengths)):
        raise _bad("the length of its body is unclear")
    dropped = _ONE_HOP | _REBUILT | {token.strip() for value in values(b"connection") for token in value.split(b",")}
    headers = tuple(header for header in head.headers if header[0].lower() not in dropped)
    path = b"/" + (target[3] or b"").removeprefix(b"/")
    length = int(lengths[0]) if lengths else None
    return ProxyRequest(method, host, port, path, version.encode(), headers, length, bool(codings))


def _is_length(value: bytes) -> bool:
    return value.isdigit() and len(value) < 19


def _bad(why: str) -> BadRequest:
    return BadRequest(f"The proxy refused a request: {why}.")


class RequestBody:
    """Passes on one request's body and nothing after it: an upstream proxy would obey a second request."""

    def __init__(self, request: ProxyRequest) -> None:
        self.complete = False
        self._chunked = request.chunked
        self._pieces: list[bytes] = []
        self._parser = httptools.HttpRequestParser(self)
        self._idle = 0
        framing = b"Transfer-Encoding: chunked" if request.chunked else b"Content-Length: %d" % (request.length or 0)
        self._parser.feed_data(b"POST / HTTP/1.1\r\n" + framing + END_OF_HEAD)

    def feed(self, data: bytes) -> bytes:
        """What to send onward. Raises BadRequest."""
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            if not self.complete:
                raise _bad("its body is malformed") from None
        onward, self._pieces = b"".join(self._pieces), []
        # The parser keeps a trailer in memory until it ends.
        self._idle = 0 if onward else self._idle + len(data)
        if self._idle > HEAD_BYTES:
            raise _bad("its trailers are too long")
        return onward

    def on_body(self, data: bytes) -> None:
        if data and not self.complete:
            self._pieces.append(b"%x\r\n%b\r\n" % (len(data), data) if self._chunked else data)

    def on_message_complete(self) -> None:
        if self._chunked and not self.complete:
            self._pieces.append(b"0" + END_OF_HEAD)
        self.complete = True


def status_of(head: bytes) -> int:
    """The status in a response's head; 0 if it is not HTTP."""
    line = _STATUS_LINE.match(head)
    return int(line[1]) if line else 0


def closing_response(head: bytes) -> bytes:
    """A server's final head, saying that the connection ends, and unable to pose as the proxy's own refusal."""
    status, *lines = head.rstrip(b"\r\n").splitlines()
    kept = [line for line in lines if line.partition(b":")[0].strip().lower() not in _ONE_HOP | {_VERDICT}]
    return b"\r\n".join([status, *kept, b"Connection: close"]) + END_OF_HEAD


def refusal(error: NotConnected) -> bytes:
    status = {Blocked: b"403 Blocked by Stockade", BadRequest: b"400 Bad Request"}.get(type(error), b"502 Bad Gateway")
    text = f"{error}\n".encode()
    return (
        b"HTTP/1.1 %b\r\n%b: %b\r\nContent-Type: text/plain; charset=utf-8\r\nContent-Length: %d\r\n"
        b"Connection: close\r\n\r\n%b" % (status, _VERDICT, error.verdict.encode(), len(text), text)
    )
