"""The certificate authorities that a caller trusts: the system's, and those that its environment names."""

import contextlib
import os
import ssl
from collections.abc import Mapping
from functools import lru_cache

_FILE_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")


def trust(env: Mapping[str, str], certificates: str = "") -> ssl.SSLContext:
    """Reads files. A stale variable must not stop connections that do not need it, so it is passed over."""
    stamped = []
    for path in (*(env.get(name, "") for name in _FILE_VARIABLES), *env.get("SSL_CERT_DIR", "").split(":")):
        with contextlib.suppress(OSError):
            stamped.append((path, os.stat(path).st_ctime_ns))
    return _loaded(frozenset(stamped), certificates)


@lru_cache(maxsize=8)
def _loaded(stamped: frozenset[tuple[str, int]], certificates: str) -> ssl.SSLContext:
    """Loading takes longer than a request."""
    context = ssl.create_default_context()
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # Python 3.13 would refuse company proxies that all else accepts
    if certificates:
        with contextlib.suppress(OSError):
            context.load_verify_locations(cadata=certificates)
    for path, _ in stamped:
        with contextlib.suppress(OSError):
            context.load_verify_locations(**{"capath" if os.path.isdir(path) else "cafile": path})
    return context


@lru_cache(maxsize=1)
def trust_anyone() -> ssl.SSLContext:
    """For a host of which the user's own settings say so."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context
