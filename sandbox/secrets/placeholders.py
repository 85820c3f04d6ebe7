"""What a command sees in place of a secret."""

import hashlib
import os
import re
from typing import NamedTuple

from protocol.workspace import PLACEHOLDER_MARK

MARK = PLACEHOLDER_MARK
PLACEHOLDER = re.compile(MARK + "[0-9a-f]{24}")
"""Matches a placeholder less its prefix: 43 characters, as long as a 256-bit key in base64."""

# Libraries check these before they send anything. Each is public, and says only which service a key is for.
_KNOWN_PREFIX = re.compile(
    r"[spr]k_(?:test|live)_|whsec_|sk-(?:ant-api03-|ant-|proj-|or-v1-)?|gh[pousr]_|github_pat_|glpat-|xox[abprs]-|xapp-"
    r"|npm_|pypi-|hf_|gsk_|sb_(?:secret|publishable)_|AIza|SG\.|base64:|django-insecure-|[a-z][a-z0-9+]{1,19}://"
)


class Secret(NamedTuple):
    """One value in a hidden file. Of a URL with a login it is the password, as written there."""

    name: str
    value: str
    placeholder: str
    file: str
    host: str = ""
    """The `host:port` that the file itself gives it to, as an `.npmrc` does."""
    in_url: bool = False
    """It is percent-encoded."""

    def __repr__(self) -> str:
        return f"Secret({self.name} in {self.file})"


def placeholder(place: str, name: str, value: str) -> str:
    """`place` is the file that holds the value, or the workspace's root for a variable.

    Only a known prefix comes from the value. So no guess can be checked against a placeholder, and a server that is
    running keeps a valid one when the user replaces the key.
    """
    prefix = _KNOWN_PREFIX.match(value)
    return (prefix[0] if prefix else "") + MARK + hashlib.sha256(os.fsencode(f"{place}\0{name}")).hexdigest()[:24]


def is_placeholder(value: str) -> bool:
    prefix = _KNOWN_PREFIX.match(value)
    return bool(PLACEHOLDER.fullmatch(value, prefix.end() if prefix else 0))
