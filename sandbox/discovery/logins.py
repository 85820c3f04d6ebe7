"""The registry logins in the user's own settings, as the headers that the package managers would send."""

import base64
import contextlib
import netrc
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from urllib.parse import unquote, urlsplit

from protocol.servers import Login

_NPM_KEY = re.compile(r"(?i:npm_config_)?(//[^/]+(?:/.*?)?):(_authToken|_auth|_password|username)")
_FITS_A_HEADER = re.compile(r"[!-~]+ [!-~]+")


def host_of(url: str) -> str | None:
    """`host:port`."""
    with contextlib.suppress(ValueError):
        parts = urlsplit(url)
        if parts.hostname and re.fullmatch(r"[\w.:-]+", parts.hostname):
            host = f"[{parts.hostname}]" if ":" in parts.hostname else parts.hostname
            return f"{host}:{parts.port or (443 if parts.scheme == 'https' else 80)}"
    return None


def in_url(source: str, url: str) -> Iterator[Login]:
    if host_of(url) and (parts := urlsplit(url)).username is not None:
        yield from _login(source, url, _basic(unquote(parts.username), unquote(parts.password or "")))


def in_netrc(path: str, urls: Iterable[str]) -> Iterator[Login]:
    with contextlib.suppress(OSError, netrc.NetrcParseError, UnicodeError):
        machines = netrc.netrc(path).hosts
        for url in filter(host_of, urls):
            if entry := machines.get(urlsplit(url).hostname or ""):
                yield from _login(path, url, _basic(entry[0], entry[2] or ""))


def in_npm_settings(source: str, settings: Mapping[str, str], urls: Iterable[str]) -> Iterator[Login]:
    """npm's keys have no scheme, so a login goes without TLS only where one of the user's `urls` does."""
    places: dict[str, dict[str, str]] = {}
    for key, value in settings.items():
        if named := _NPM_KEY.fullmatch(key):
            places.setdefault(named[1], {})[named[2]] = value
    for place, given in places.items():
        if token := given.get("_authToken"):
            header = f"Bearer {token}"
        elif given.get("_password") and given.get("username"):
            try:
                header = _basic(given["username"], os.fsdecode(base64.b64decode(given["_password"] + "==")))
            except ValueError:
                continue
        else:
            header = f"Basic {given.get('_auth', '')}"
        yield from _login(source, f"https:{place}", header)
        if any(url.startswith("http:") and host_of(url) == host_of(f"http:{place}") for url in urls):
            yield from _login(source, f"http:{place}", header)


def _basic(user: str, password: str) -> str:
    return "Basic " + base64.b64encode(os.fsencode(f"{user}:{password}")).decode()


def _login(source: str, url: str, header: str) -> Iterator[Login]:
    if (host := host_of(url)) and _FITS_A_HEADER.fullmatch(header):
        # A Python index keeps its files beside its pages.
        folder = re.sub(r"/\+?simple$", "", unquote(urlsplit(url).path).rstrip("/")) + "/"
        yield Login(source, host, folder, header, allows_http=url.startswith("http:"))
