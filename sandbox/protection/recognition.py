"""Which files are guarded, by their name, their first bytes, or the user's patterns."""

import os
import re
from collections.abc import Callable

from protocol.protected import has_protected_name, may_hold_protected
from protocol.workspace import has_hidden_name
from sandbox.files import read_regular
from sandbox.protection.channels import Channels

_HIDDEN_PATHS = (
    *("/.aws/credentials", "/.docker/config.json", "/.kube/config", "/.streamlit/secrets.toml"),
    *("/.cargo/credentials", "/.cargo/credentials.toml", "/.gem/credentials"),
)
# To read the start of every file would make a scan many times slower, so the name must leave room for a key.
_MAY_HOLD_A_SECRET = re.compile(
    r"^\.?[^.]*$|\.(?:pem|p8|pk8|ppk|asc)$|key|rsa|dsa|25519|priv|secret|cred|account|adminsdk|config\.json$"
    r"|-[0-9a-f]{12}\.json$"
)
_STARTS_AS_A_KEY = re.compile(
    rb"(?:\xef\xbb\xbf)?(?:\s*#.*\n)*\s*(?:-----BEGIN [A-Z ]*PRIVATE KEY|PuTTY-User-Key-File|AGE-SECRET-KEY-1)"
    rb'|(?s:\s*\{.*"private_key"\s*:\s*"-----BEGIN)'
)
_NPM_LOGIN = re.compile(rb"(?i)(?:_auth|_authToken|_password)[ \t]*=[ \t]*+(?![\"']?\$\{|\s)|://[^/\s$]*@|PRIVATE KEY")
_HEAD_BYTES = 1024


class Recognition:
    """Its paths are absolute."""

    def __init__(
        self, is_named_by_user: Callable[[str], bool] | None = None, protects: Callable[[str], bool] | None = None
    ) -> None:
        self.channels = Channels()
        self._protects = protects or (lambda _: False)
        self.is_named_by_user = is_named_by_user or (lambda _: False)

    def may_be_guarded(self, path: str) -> bool:
        """Without a look at the disk."""
        name = path.rpartition("/")[2].casefold()
        if _MAY_HOLD_A_SECRET.search(name) or has_hidden_name(name) or self.is_named_by_user(path):
            return True
        return has_protected_name(path) or may_hold_protected(path) or self._protects(path)

    def is_guarded(self, path: str, *, is_folder: bool = False) -> bool:
        return self.is_protected(path) or (not is_folder and self.is_hidden(path))

    def is_protected(self, path: str) -> bool:
        if has_protected_name(path) or self._protects(path):
            return True
        return may_hold_protected(path) and os.path.islink(path) and not os.path.isfile(path)

    def is_hidden(self, path: str) -> bool:
        """Unless git tracks it or an agent made it."""
        name = path.rpartition("/")[2].casefold()
        if has_hidden_name(name) or path.endswith(_HIDDEN_PATHS) or self.is_named_by_user(path):
            return True
        return bool(_MAY_HOLD_A_SECRET.search(name)) and _holds_a_secret(path, name)


def _holds_a_secret(path: str, name: str) -> bool:
    if name == ".envrc":
        return b"=" in read_regular(path)
    if name == ".npmrc":
        return bool(_NPM_LOGIN.search(read_regular(path)))
    if name.endswith((".pem", ".key")):  # a key may have no header, or follow its certificate; Keynote's are archives
        content = read_regular(path)
        return b"PRIVATE KEY" in content or not (not content or b"-----BEGIN " in content or content.startswith(b"PK"))
    return bool(_STARTS_AS_A_KEY.match(read_regular(path, _HEAD_BYTES)))
