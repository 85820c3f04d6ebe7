"""One exchange through the proxy, redirects included. The proxy checks every connection, so every hop."""

import contextlib
import ssl
import time
from collections.abc import Iterator, Mapping
from functools import lru_cache

import httpx2

from catalog.context import Context
from catalog.tools.http.headers import for_another_origin
from protocol.errors import CallError, Denied, Failed, Invalid, TimedOut
from protocol.text import one_line, quoted

_MOST_REDIRECTS = 10
_CA_FILES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")
_BLOCKED = "403 Blocked by Stockade"


@lru_cache(maxsize=4)
def _trust(files: frozenset[str], folders: str) -> ssl.SSLContext:
    """The system's authorities and the user's. Loading them takes longer than a request."""
    context = ssl.create_default_context()
    for location in (*({"cafile": file} for file in files), *({"capath": path} for path in folders.split(":") if path)):
        with contextlib.suppress(OSError):  # a stale variable must not stop requests that do not need it
            context.load_verify_locations(**location)
    return context


def _origin(url: httpx2.URL) -> tuple[str, str, int | None]:
    return url.scheme, url.host, url.port


def shown(url: httpx2.URL) -> str:
    """Without the password and the query, where signed links keep their secret."""
    return quoted(str(url.copy_with(userinfo=b"", query=None, fragment=None)))


class Fetch:
    def __init__(self, ctx: Context, seconds: float) -> None:
        self.notes: list[str] = []
        self._ctx = ctx
        self._seconds = seconds
        self._deadline = time.monotonic() + seconds

    @contextlib.contextmanager
    def open(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes | None = None, *, follow: bool = True
    ) -> Iterator[httpx2.Response]:
        """The last response, with its body unread. Faults in the `with` block become CallErrors too."""
        env = self._ctx.env
        trust = _trust(frozenset(filter(None, map(env.get, _CA_FILES))), env.get("SSL_CERT_DIR", ""))
        transport = httpx2.HTTPTransport(proxy=env["https_proxy"], verify=trust)
        with httpx2.Client(transport=transport, trust_env=False, headers={"User-Agent": "Stockade"}) as client:
            try:
                yield self._follow(client, method, httpx2.URL(url), dict(headers), body, follow)
            except (httpx2.InvalidURL, UnicodeError) as error:
                raise Invalid(f"The URL cannot be requested: {one_line(str(error))}") from None
            except httpx2.HTTPError as error:
                raise self._explain(error) from None

    def pieces(self, response: httpx2.Response, *, raw: bool = False) -> Iterator[bytes]:
        """The body. The library unpacks 1 MiB at a time, so a caller's cap holds for a compressed one too."""
        for piece in response.iter_raw() if raw else response.iter_bytes():
            yield piece
            self._time_left()

    def _time_left(self) -> float:
        self._ctx.check()
        if (left := self._deadline - time.monotonic()) <= 0:
            raise self._too_slow()
        return left

    def _too_slow(self) -> TimedOut:
        return TimedOut(f"The response was not complete after {self._seconds:g} s. Raise `timeout_s` to wait longer.")

    def _follow(
        self,
        client: httpx2.Client,
        method: str,
        url: httpx2.URL,
        headers: dict[str, str],
        body: bytes | None,
        follow: bool,
    ) -> httpx2.Response:
        for hop in range(_MOST_REDIRECTS + 1):
            encoded = [(name.encode(), value.encode()) for name, value in headers.items()]
            request = client.build_request(method, url, headers=encoded, content=body, timeout=self._time_left())
            response = self._send(client, request, redirected=hop > 0)
            onward = response.next_request
            if not follow or onward is None or not self._may_follow(request, onward):
                if hop:
                    self.notes.append(f"Redirected to {shown(url)}.")
                return response
            response.close()
            if onward.method != method:
                body, headers = None, {name: v for name, v in headers.items() if name.lower() != "content-type"}
            upgraded = (url.scheme, url.port, _origin(onward.url)) == ("http", None, ("https", url.host, None))
            if _origin(onward.url) != _origin(url) and not upgraded:
                kept = for_another_origin(headers)
                if dropped := [name for name in headers if name not in kept]:
                    self.notes.append(f"Not sent on to the other host: {', '.join(dropped)}.")
                headers = kept
                client.cookies.clear()
            method, url = onward.method, onward.url
        raise Failed(f"Stopped after {_MOST_REDIRECTS} redirects, at {shown(url)}.")

    def _may_follow(self, request: httpx2.Request, onward: httpx2.Request) -> bool:
        if onward.url.scheme not in ("https", request.url.scheme):
            why = "it leaves HTTPS" if onward.url.scheme == "http" else "it is not to an HTTP URL"
        elif _origin(onward.url) != _origin(request.url) and _is_write(onward):
            why = "it would repeat the write on a host that the call did not name"
        else:
            return True
        self.notes.append(f"The redirect to {shown(onward.url)} was not followed: {why}.")
        return False

    def _send(self, client: httpx2.Client, request: httpx2.Request, *, redirected: bool) -> httpx2.Response:
        """The daemon adds the proxy's own account of a refusal to the result."""
        try:
            response = client.send(request, stream=True)
        except httpx2.ProxyError as error:
            blocked = str(error) == _BLOCKED
        else:
            # The proxy removes this header from plain responses; inside TLS only a server can have sent it.
            if request.url.scheme == "https" or "stockade-verdict" not in response.headers:
                return response
            blocked = response.headers["stockade-verdict"] == "blocked"
        what = f"The {'redirect' if redirected else 'request'} to {shown(request.url)}"
        advice = " Request that URL itself, so that the user can be asked." if redirected else ""
        raise Denied(f"{what} was not sent.{advice}") if blocked else Failed(f"{what} got no response.")

    def _explain(self, error: httpx2.HTTPError) -> CallError:
        reason = one_line(str(error))[:300] or type(error).__name__
        if isinstance(error, httpx2.TimeoutException):
            return self._too_slow()
        if "CERTIFICATE_VERIFY_FAILED" in reason:
            return Failed(
                f"The server's certificate is not trusted: {reason}. For a private authority, the operator can set "
                "SSL_CERT_FILE in the agent's environment."
            )
        if "WRONG_VERSION_NUMBER" in reason:
            return Failed("The server does not speak TLS on that port. Try http:// instead.")
        if isinstance(error, httpx2.DecodingError):
            return Failed(f"The body is not compressed as its Content-Encoding says: {reason}")
        return Failed(f"The exchange broke off: {reason}")


def _is_write(request: httpx2.Request) -> bool:
    return request.method not in ("GET", "HEAD", "OPTIONS") or request.headers.get("content-length", "0") != "0"
