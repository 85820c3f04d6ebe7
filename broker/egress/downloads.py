"""Telling what an install asks of a registry from what could leave something there."""

import re
from urllib.parse import unquote

import h11

from protocol.servers import Login

_QUERY_BY_POST = re.compile(
    rb"(/[\w@~+-][\w@~+.-]*)*"
    rb"/(-/npm/v1/security/(advisories/bulk|audits|audits/quick)|git-upload-pack)"  # npm's audit, and git's fetch
)
_CHANGES_METHOD = frozenset((b"x-http-method-override", b"x-http-method", b"x-method-override"))
_PACKAGE_FILE = re.compile(r".*\.(whl|tar\.gz|tar\.bz2|zip|tgz)(\.metadata)?")
_NOT_A_PACKAGE = re.compile(r"/\.\.?(/|$)|[\\;%]|/-/(npm/v1/(user|tokens)|user|whoami|org|team)\b")
"""A way out of a registry's folder, or one of npm's pages about the account."""


def is_download(request: h11.Request) -> bool:
    headers = dict(request.headers)
    if not _CHANGES_METHOD.isdisjoint(headers) or b"websocket" in headers.get(b"upgrade", b"").lower():
        return False
    if request.method in (b"GET", b"HEAD"):
        return b"transfer-encoding" not in headers and int(headers.get(b"content-length", 0)) == 0
    return request.method == b"POST" and bool(_QUERY_BY_POST.fullmatch(request.target))


def login_for(request: h11.Request, logins: tuple[Login, ...]) -> Login | None:
    """The one of a host's logins that goes with a request. It reads packages, and does nothing else on that host."""
    path = unquote(request.target.partition(b"?")[0])
    if not logins or _NOT_A_PACKAGE.search(path) or not is_download(request):
        return None
    above = [login for login in logins if path.startswith(login.folder)]
    # An index may link to files anywhere on its host. Of equals, the setting that was read last holds.
    fitting = above or (logins if _PACKAGE_FILE.fullmatch(path) else ())
    return max(reversed(fitting), key=lambda login: len(login.folder), default=None)
