"""What a call may put in a request's headers, and which of them survive a redirect."""

import re
from collections.abc import Mapping
from typing import Annotated

from catalog.rules import Doc, Keys, Rule, Scope
from protocol.errors import Invalid
from protocol.limits import KIB
from protocol.text import quoted

_SET_BY_THE_CLIENT = re.compile(r"host|content-length|transfer-encoding|connection|upgrade|te|proxy-.*", re.IGNORECASE)
_HARMLESS = re.compile(r"accept(-.*)?|user-agent|cache-control|range|if-.*", re.IGNORECASE)
_METHOD_OVERRIDE = re.compile(r"x[-_](http[-_])?method([-_]override)?", re.IGNORECASE)


class HeaderName(Rule):
    def check(self, value: str, scope: Scope) -> str:
        if not re.fullmatch(r"[A-Za-z0-9!#$%&'*+.^_`|~-]{1,256}", value):
            raise Invalid(f"{quoted(value)} is not a header's name.")
        if _SET_BY_THE_CLIENT.fullmatch(value):
            raise Invalid(f"{quoted(value)} follows from the URL and the body. Leave it out.")
        return value


class HeaderValue(Rule):
    takes_empty = True

    def check(self, value: str, scope: Scope) -> str:
        if len(value) > 16 * KIB or re.search(r"[\x00-\x08\x0a-\x1f\x7f]", value):  # not quoted: it may be a token
            raise Invalid("A header's value is one line of at most 16 KiB, without control characters.")
        return value.strip(" \t")


Headers = Annotated[dict[str, str] | None, Keys(HeaderName()), HeaderValue(), Doc("Request headers.")]


def for_another_origin(headers: Mapping[str, str]) -> dict[str, str]:
    """A credential can have any name, so only headers that are known to hold none go on."""
    return {name: value for name, value in headers.items() if _HARMLESS.fullmatch(name)}


def overrides_method(headers: Mapping[str, str]) -> bool:
    """Many frameworks treat a GET with such a header as the write that it names."""
    return any(_METHOD_OVERRIDE.fullmatch(name) for name in headers)
