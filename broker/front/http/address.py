"""Where HTTP listens, and by which names a request may address it."""

import errno
import functools
import ipaddress
import socket
from collections.abc import Iterable
from urllib.parse import urlsplit

from protocol.errors import SetupError
from protocol.text import quoted

DEFAULT_HOST = "127.0.0.1"
DEFAULT_PORT = 8765


def listen(address: str | None) -> socket.socket:
    """Listen on `HOST:PORT` or `PORT`. With neither, on the usual port, or on any if that is taken."""
    host, _, port = (str(DEFAULT_PORT) if address is None else address).rpartition(":")
    if not port.isdecimal() or int(port) > 65535:
        raise SetupError(f"--http takes HOST:PORT, such as {DEFAULT_HOST}:{DEFAULT_PORT}, not {quoted(address or '')}.")
    host = host.strip("[]") or DEFAULT_HOST
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, int(port)), family=family, backlog=2048)
    except (OSError, TypeError) as error:
        if address is None and getattr(error, "errno", None) == errno.EADDRINUSE:
            return listen("0")
        cause = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise SetupError(f"Cannot listen on {quoted(f'{host}:{port}')}: {cause}. Choose another with --http.") from None


def is_loopback(listener: socket.socket) -> bool:
    return ipaddress.ip_address(listener.getsockname()[0]).is_loopback


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": DEFAULT_HOST, "::": "::1"}.get(host, host)
    return f"http://{f'[{host}]' if ':' in host else host}:{port}/mcp"


class AllowedNames:
    """The Host and Origin headers that are accepted, against DNS rebinding and pages in the user's browser.

    Ports are not compared, since a container's published port may differ from the one that it listens on.
    """

    def __init__(self, *, loopback: bool, extra: Iterable[str]) -> None:
        self.loopback = loopback
        self._names = {"localhost", *(_hostname(f"//{name}") for name in extra)} - {""}
        self.allows_host = functools.lru_cache(maxsize=64)(self._allows_host)

    def _allows_host(self, header: bytes) -> bool:
        host = _hostname(f"//{header.decode('latin-1')}")
        if (address := _address(host)) is not None:  # rebinding needs a name
            return address.is_loopback or not self.loopback
        return host in self._names

    def allows_origin(self, header: bytes) -> bool:
        host = _hostname(header.decode("latin-1"))
        return address.is_loopback if (address := _address(host)) is not None else host in self._names


def _hostname(url: str) -> str:
    try:
        parts = urlsplit(url)
    except ValueError:
        return ""
    return "" if "@" in parts.netloc else parts.hostname or ""


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None
