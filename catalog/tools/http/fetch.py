"""One exchange through the proxy, redirects included. The proxy checks every connection, so every hop."""

import contextlib
import time
from collections.abc import Iterator, Mapping

import httpx2

from catalog.context import Context
from catalog.tools.http.cutoff import Cutoff
from catalog.tools.http.headers import for_another_origin
from catalog.tools.http.transport import ProxyTransport
from catalog.tools.http.trust import trust
from protocol.errors import CallError, Denied, Failed, Invalid, TimedOut
from protocol.text import one_line, quoted

_MOST_REDIRECTS = 10
_BLOCKED = "403 Blocked by Stockade"


def stays_at_origin(url: httpx2.URL, onward: httpx2.URL) -> bool:
    """An upgrade from http to https, on the usual ports, counts as staying."""
    is_upgrade = (url.scheme, onward.scheme, url.port) == ("http", "https", None)
    return (url.host, url.port) == (onward.host, onward.port) and (url.scheme == onward.scheme or is_upgrade)


def shown(url: httpx2.URL) -> str:
    """Without the password and the query, where signed links keep their secret."""
    return quoted(str(url.copy_with(userinfo=b"", query=None, fragment=None)))


class Fetch:
    def __init__(self, ctx: Context, seconds: float, advice: str) -> None:
        """`advice` says how to get more than `seconds`."""
        self.notes: list[str] = []
        self._ctx = ctx
        self._too_slow = TimedOut(f"The response was not complete after {seconds:g} s. {advice}")
        self._deadline = time.monotonic() + seconds

    @contextlib.contextmanager
    def open(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes | None = None, *, follow: bool = True
    ) -> Iterator[httpx2.Response]:
        """The last response, with its body unread. Faults in the `with` block become CallErrors too."""
        env = self._ctx.env
        transport = ProxyTransport(proxy=env["https_proxy"], verify=trust(env))
        client = httpx2.Client(transport=transport, trust_env=False, headers={"User-Agent": "Stockade"})
        self._cutoff = Cutoff(self._time_left())
        with client, self._cutoff:
            try:
                yield self._follow(client, method, httpx2.URL(url), dict(headers), body, follow)
            except (httpx2.InvalidURL, UnicodeError) as error:
                raise Invalid(f"The URL cannot be requested: {one_line(str(error))}") from None
            except httpx2.HTTPError as error:
                raise self._explain(error) from None
            except TimedOut:
                raise self._too_slow from None  # the worker's own limit, which would advise asking for less

    def pieces(self, response: httpx2.Response, *, raw: bool = False) -> Iterator[bytes]:
        """The body. The library unpacks 1 MiB at a time, so a caller's cap holds for a compressed one too."""
        for piece in response.iter_raw() if raw else response.iter_bytes():
            yield piece
            self._time_left()
        self._time_left()  # a body without a length seems to end when it is cut off

    def _time_left(self) -> float:
        self._ctx.check()
        if (left := self._deadline - time.monotonic()) <= 0:
            raise self._too_slow
        return left

    def _follow(
        self,
        client: httpx2.Client,
        method: str,
        url: httpx2.URL,
        headers: dict[str, str],
        body: bytes | None,
        follow: bool,
    ) -> httpx2.Response:
        first_method = method
        for hop in range(_MOST_REDIRECTS + 1):
            encoded = [(name.encode(), value.encode()) for name, value in headers.items()]
            request = client.build_request(method, url, headers=encoded, content=body, timeout=self._time_left())
            request.extensions["trace"] = self._cutoff.trace
            response = self._send(client, request, redirected=hop > 0)
            onward = response.next_request
            if not follow or onward is None or not self._may_follow(request, onward):
                if hop:
                    self.notes.append(
                        f"Redirected to {shown(url)}{'' if method == first_method else f', as a {method}'}."
                    )
                return response
            response.close()
            if onward.method != method:
                body, headers = None, {name: v for name, v in headers.items() if name.lower() != "content-type"}
            if not stays_at_origin(url, onward.url):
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
        elif not stays_at_origin(request.url, onward.url) and _is_write(onward):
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
        raise (Denied(f"{what} was not sent.") if blocked else Failed(f"{what} got no response."))

    def _explain(self, error: httpx2.HTTPError) -> CallError:
        reason = one_line(str(error))[:300] or type(error).__name__
        if isinstance(error, httpx2.TimeoutException) or time.monotonic() >= self._deadline:
            return self._too_slow
        if "CERTIFICATE_VERIFY_FAILED" in reason:
            return Failed(
                f"The server's certificate is not trusted: {reason}. For a private authority, the user can set "
                "SSL_CERT_FILE in the agent's environment."
            )
        if "WRONG_VERSION_NUMBER" in reason:
            return Failed("The server does not speak TLS on that port. Try http:// instead.")
        if isinstance(error, httpx2.DecodingError):
            return Failed(f"The body is not compressed as its Content-Encoding says: {reason}")
        return Failed(f"The exchange broke off: {reason}")


def _is_write(request: httpx2.Request) -> bool:
    return request.method not in ("GET", "HEAD", "OPTIONS") or request.headers.get("content-length", "0") != "0"
