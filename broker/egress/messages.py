"""The request with which a program comes to the proxy, and the proxy's own answers. No I/O.

What goes onward is rebuilt from what was parsed, so the next server cannot read it differently.
"""

import re
from collections.abc import Collection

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
_ONE_HOP = frozenset(
    b"connection keep-alive proxy-connection proxy-authorization proxy-authenticate te upgrade http2-settings".split()
)
_REBUILT = frozenset((b"host", b"content-length", b"transfer-encoding"))
VERDICT = b"stockade-verdict"
_STATUSES = {Blocked.verdict: b"403 Blocked by Stockade", BadRequest.verdict: b"400 Bad Request"}

Headers = list[tuple[bytes, bytes]]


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
    is_browser: bool = False

    @property
    def tunnel(self) -> bool:
        return self.method == b"CONNECT"

    def head(self) -> bytes:
        """A plain request as its server gets it. Its Host is the one that was checked, whatever the client wrote."""
        where = authority(self.host, self.port).encode().removesuffix(b":80")
        lines = [b"%b %b HTTP/%b" % (self.method, self.path, self.version), b"Host: " + where]
        lines += [b"%b: %b" % header for header in self.headers]
        if self.chunked:
            lines.append(b"Transfer-Encoding: chunked")
        elif self.length is not None:
            lines.append(b"Content-Length: %d" % self.length)
        return b"\r\n".join(lines) + b"\r\nConnection: close" + END_OF_HEAD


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
        raise bad_request("it is not valid HTTP") from None
    if not head.complete or head.begun != 1 or (version := parser.get_http_version()) not in ("1.0", "1.1"):
        raise bad_request("it is not one HTTP/1 request")
    method = parser.get_method()
    target = (_TUNNEL_TARGET if method == b"CONNECT" else _PLAIN_TARGET).fullmatch(head.target)
    if not target:
        raise bad_request("it is neither CONNECT HOST:PORT nor a request for an http:// URL")
    try:
        host, port = parse_host(target[1].decode("ascii")), int(target[2] or 80)
    except ValueError:
        raise bad_request("its host is not a name or an address") from None
    if not 0 < port < 65_536:
        raise bad_request("its port is out of range")

    def values(wanted: bytes) -> list[bytes]:
        return [value.lower() for name, value in head.headers if name.lower() == wanted]

    is_browser = any(value.startswith(b"mozilla/") for value in values(b"user-agent"))
    if method == b"CONNECT":
        return ProxyRequest(method, host, port, is_browser=is_browser)
    lengths, codings = values(b"content-length"), values(b"transfer-encoding")
    if codings not in ([], [b"chunked"]) or len(lengths + codings) > 1 or not all(map(_is_length, lengths)):
        raise bad_request("the length of its body is unclear")
    headers = tuple(end_to_end(head.headers, _REBUILT))
    path = b"/" + (target[3] or b"").removeprefix(b"/")
    length = int(lengths[0]) if lengths else None
    return ProxyRequest(method, host, port, path, version.encode(), headers, length, bool(codings), is_browser)


def _is_length(value: bytes) -> bool:
    return value.isdigit() and len(value) < 19


def bad_request(why: str) -> BadRequest:
    return BadRequest(f"The proxy refused a request: {why}.")


def end_to_end(headers: Headers, dropped: Collection[bytes]) -> Headers:
    """The headers less those named, and those that concern one connection alone."""
    listed = (value.lower().split(b",") for name, value in headers if name.lower() == b"connection")
    own = {token.strip() for tokens in listed for token in tokens} - _REBUILT
    unwanted = {*_ONE_HOP, *own, *dropped}
    return [header for header in headers if header[0].lower() not in unwanted]


def refusal(error: NotConnected) -> bytes:
    status = _STATUSES.get(error.verdict, b"502 Bad Gateway")
    text = f"{error}\n".encode()
    return (
        b"HTTP/1.1 %b\r\n%b: %b\r\nContent-Type: text/plain; charset=utf-8\r\nContent-Length: %d\r\n"
        b"Connection: close\r\n\r\n%b" % (status, VERDICT, error.verdict.encode(), len(text), text)
    )
