"""What the proxy does to the requests that it reads: which it refuses, and which secrets it puts into them."""

import base64
import contextlib
import os
import re
from collections.abc import Callable, Iterable
from urllib.parse import quote

import h11
from msgspec import Struct

from broker.egress.addresses import Host, authority, is_localhost
from broker.egress.downloads import is_download, login_for
from broker.egress.messages import Headers
from broker.egress.policy import Blocked, Credential, NetworkPolicy
from broker.egress.replies import echoes
from broker.egress.rules import how_to_list, parse_rules
from protocol.servers import Login

_FITS_A_HEADER = re.compile(rb"[^\0\r\n\v\f]*")


class Inspection(Struct, frozen=True):
    """All that a call's policy says about one host and port. With nothing to say, requests pass as they are."""

    host: Host
    port: int
    on_use: Callable[[str], None] | None = None
    """Is told the name of each secret that goes into a request."""
    credentials: tuple[Credential, ...] = ()
    logins: tuple[Login, ...] = ()
    downloads_only: bool = False
    verifies: bool = True

    @classmethod
    def of(
        cls, policy: NetworkPolicy, host: Host, port: int, on_use: Callable[[str], None] | None = None
    ) -> "Inspection":
        def lists(*rules: str) -> bool:
            return any(rule.matches(host, port) for rule in parse_rules(rules))

        return cls(
            host,
            port,
            on_use,
            credentials=tuple(each for each in policy.credentials if lists(each.host)),
            logins=tuple(each for each in policy.servers.logins if lists(each.host)),
            downloads_only=lists(*policy.registries) and not lists(*policy.named),
            verifies=not lists(*policy.servers.unverified),
        )

    @property
    def target(self) -> str:
        return authority(self.host, self.port)

    @property
    def has_secrets(self) -> bool:
        return bool(self.credentials or self.logins)

    @property
    def is_needed(self) -> bool:
        return self.has_secrets or self.downloads_only

    def echoes(self) -> dict[bytes, bytes]:
        """What to replace in replies."""
        tokens = [(login.header.rpartition(" ")[2], "***") for login in self.logins]
        return echoes([*((each.value, each.placeholder) for each in self.credentials), *tokens])

    def apply(self, request: h11.Request, *, is_encrypted: bool, echoes: dict[bytes, bytes]) -> tuple[bytes, Headers]:
        """The target and headers to send. Adds to `echoes` what it has encoded. Raises Blocked."""
        downloads = is_download(request)
        if self.downloads_only and not downloads:
            raise Blocked(
                f"Blocked a {request.method.decode()[:10]} request to {self.target}: a registry that is allowed by "
                f"default takes no uploads. {how_to_list(str(self.host))}"
            )
        is_safe = is_encrypted or is_localhost(self.host)
        target, headers, used = request.target, request.headers.raw_items(), []
        logins = tuple(login for login in self.logins if is_safe or login.allows_http)
        if (login := login_for(request, logins)) and b"authorization" not in dict(request.headers):
            headers.append((b"Authorization", os.fsencode(login.header)))
            used.append(login.name)
        for each in self.credentials:
            if downloads or not each.downloads_only:
                path, mark, query = target.partition(b"?")
                swapped = path + mark + _swap_in_query(query, each), _swap_in_headers(headers, each, echoes)
                if swapped != (target, headers):
                    self._check(each, is_safe, swapped[1])
                    target, headers = swapped
                    used.append(each.name)
        if self.on_use:
            for name in used:
                self.on_use(name)
        return target, headers

    def _check(self, credential: Credential, is_safe: bool, headers: Headers) -> None:
        if not (is_safe or credential.allows_http):
            raise Blocked(
                f"Blocked a request to {self.target}: it would send {credential.name} without TLS. Use https://."
            )
        if not all(_FITS_A_HEADER.fullmatch(value) for _, value in headers):
            raise Blocked(f"Blocked a request to {self.target}: {credential.name} has a line break, as no header can.")


def _swap_in_query(query: bytes, credential: Credential) -> bytes:
    value = quote(os.fsencode(credential.value), safe="").encode()
    for form in dict.fromkeys(_spellings(credential.placeholder)):
        query = query.replace(form.encode(), value)
    return query


def _spellings(placeholder: str) -> Iterable[str]:
    return placeholder, quote(placeholder, safe=""), quote(placeholder), quote(placeholder, safe="$")


def _swap_in_headers(headers: Headers, credential: Credential, echoes: dict[bytes, bytes]) -> Headers:
    placeholder, value = os.fsencode(credential.placeholder), os.fsencode(credential.value)

    def swap(text: bytes) -> bytes:
        scheme, _, encoded = text.partition(b" ")
        if scheme.lower() == b"basic" and placeholder not in text:
            with contextlib.suppress(ValueError):
                if placeholder in (pair := base64.b64decode(encoded)):
                    real = base64.b64encode(pair.replace(placeholder, value))
                    echoes[real] = echoes.get(encoded, encoded)
                    return b"%b %b" % (scheme, real)
        return text.replace(placeholder, value).strip(b" \t")

    return [(name, swap(text)) for name, text in headers]
