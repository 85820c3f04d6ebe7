"""The proxy that the caller's own environment names. Its credentials stay in the daemon."""

import base64
from collections.abc import Mapping
from urllib.parse import unquote_to_bytes, urlsplit

from msgspec import Struct

from broker.egress.addresses import Host, parse_host
from broker.egress.messages import Headers
from broker.egress.policy import NotConnected
from broker.egress.rules import parse_rules


class Upstream(Struct, frozen=True):
    variable: str
    host: str
    port: int
    tls: bool
    headers: Headers
    """What signs in to it."""

    def refused(self, target: str, status: int) -> NotConnected:
        advice = " Check the user name and password in that variable." if status == 407 else ""
        return NotConnected(
            f"The upstream proxy that ${self.variable} names refused {target} "
            f"({f'status {status}' if status else 'no answer in HTTP'}).{advice}"
        )


def upstream_for(env: Mapping[str, str], host: Host, port: int, *, tunnel: bool) -> Upstream | None:
    names = ("https_proxy", "HTTPS_PROXY") if tunnel else ("http_proxy", "HTTP_PROXY")
    variable = next((name for name in (*names, "all_proxy", "ALL_PROXY") if env.get(name)), None)
    if variable is None or _is_exempt(env.get("no_proxy") or env.get("NO_PROXY", ""), host, port):
        return None
    url = env[variable].strip()
    try:
        parts = urlsplit(url if "://" in url else f"http://{url}")
        usual_port = {"http": 80, "https": 443}[parts.scheme]
        proxy_host, proxy_port = str(parse_host(parts.hostname or "")), parts.port or usual_port
        if url.count("@") > parts.netloc.count("@"):
            raise ValueError("a `/`, `?` or `#` in the password has made a host of the user name")
    except (ValueError, KeyError):  # going direct would bypass what the user asked for; the value may hold a password
        raise NotConnected(
            f"${variable} is not the URL of an http:// or https:// proxy, the only kinds that Stockade can use. "
            "Punctuation in a password must be percent-encoded."
        ) from None
    headers = []
    if parts.username is not None:
        pair = unquote_to_bytes(parts.username) + b":" + unquote_to_bytes(parts.password or "")
        headers.append((b"Proxy-Authorization", b"Basic " + base64.b64encode(pair)))
    return Upstream(variable, proxy_host, proxy_port, parts.scheme == "https", headers)


def _is_exempt(no_proxy: str, host: Host, port: int) -> bool:
    """As curl reads the list: a name covers its subdomains too."""
    entries = [entry.removeprefix("*.").removeprefix(".") for entry in no_proxy.replace(",", " ").split()]
    rules = parse_rules((*entries, *(f"*.{entry}" for entry in entries)))
    return any(rule.matches(host, port) for rule in rules)
