"""Who gets in: whoever has the key, which is the first part of every path.

A cookie would go to every port of the machine, and so to an agent's dev server.
"""

import hmac
import os
import socket
import sys
import time

from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from broker.front.http.address import AllowedNames

_TICKET_S = 120
_NO_KEY = "This address lacks the key, or has an old one. Run `stockade ui`, and open the address that it prints.\n"
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "form-action 'none'; base-uri 'none'; frame-ancestors 'none'"
)
_HEADERS = [
    (b"content-security-policy", _POLICY.encode()),
    (b"referrer-policy", b"no-referrer"),
    (b"cross-origin-opener-policy", b"same-origin"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"x-content-type-options", b"nosniff"),
    (b"cache-control", b"no-store"),
]


def ticket_for(key: str, issued: str = "") -> str:
    """What stands for the key in a browser's command line, which every user of the machine can read."""
    issued = issued or str(time.time_ns())
    return f"{issued}-{hmac.new(key.encode(), issued.encode(), 'sha256').hexdigest()[:32]}"


class Door:
    """Lets requests with the key through to `app`, unless another site or port has sent them."""

    def __init__(self, app: ASGIApp, key: str) -> None:
        self._app, self._key = app, key
        self._names = AllowedNames(loopback=True, extra=())
        self._spent: set[str] = set()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_HEADERS]
            await send(message)

        await (self._instead(scope) or self._app)({**scope, "root_path": f"/{self._key}"}, receive, send_guarded)

    def _instead(self, scope: Scope) -> Response | None:
        given, slash, _ = scope["path"][1:].partition("/")
        has_key = hmac.compare_digest(given.encode(), self._key.encode())
        if not has_key and not self._takes_ticket(given, scope):
            return PlainTextResponse(_NO_KEY, 401)
        if not self._is_from_here(scope):
            return PlainTextResponse("Only the page itself, at a loopback address, may ask this.\n", 403)
        return None if has_key and slash else RedirectResponse(f"/{self._key}/", 303)

    def _takes_ticket(self, given: str, scope: Scope) -> bool:
        """Once, soon, and from this user's own browser."""
        issued = given.partition("-")[0]
        if given in self._spent or not hmac.compare_digest(given.encode(), ticket_for(self._key, issued).encode()):
            return False
        if time.time() - int(issued) / 1e9 > _TICKET_S or _owner(scope["client"]) not in (os.getuid(), 0):
            return False
        self._spent.add(given)
        return True

    def _is_from_here(self, scope: Scope) -> bool:
        headers = Headers(scope=scope)
        host, reads = headers.get("host", ""), scope["method"] in ("GET", "HEAD")
        if not self._names.allows_host(host.encode("latin-1")):
            return False
        if headers.get("origin") != f"http://{host}" and not (reads and "origin" not in headers):
            return False
        is_foreign = headers.get("sec-fetch-site") in ("cross-site", "same-site")
        return not is_foreign or headers.get("sec-fetch-dest") == "document"  # a link, as in an editor's terminal


def _owner(client: tuple[str, int]) -> int | None:
    """The user who has made this connection to loopback."""
    host, port = client
    packed = socket.inet_pton(socket.AF_INET6 if ":" in host else socket.AF_INET, host)
    listed = "".join(f"{int.from_bytes(packed[at : at + 4], sys.byteorder):08X}" for at in range(0, len(packed), 4))
    established = (f"{listed}:{port:04X}", "01")  # a closed socket is listed as root's
    with open("/proc/self/net/tcp6" if ":" in host else "/proc/self/net/tcp") as rows:
        owners = {int(fields[7]) for fields in map(str.split, rows) if (fields[1], fields[3]) == established}
    return owners.pop() if len(owners) == 1 else None
