"""Bearer tokens, of which only the hash is ever stored."""

import contextlib
import hashlib
import os
import secrets

from broker.store.home import Home


def new_token() -> str:
    """The prefix lets secret scanners, and our own audit log, recognise one."""
    return f"stk_{secrets.token_urlsafe(32)}"


def digest(token: str) -> str:
    """A token is 256 random bits, so a slow or salted hash would add nothing."""
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def note_use(home: Home, token_digest: str) -> None:
    with contextlib.suppress(OSError):
        os.makedirs(os.path.dirname(marker := _marker(home, token_digest)), mode=0o700, exist_ok=True)
        os.close(os.open(marker, os.O_CREAT | os.O_WRONLY, 0o600))


def was_used(home: Home, token_digest: str) -> bool:
    return os.path.exists(_marker(home, token_digest))


def _marker(home: Home, token_digest: str) -> str:
    return f"{home.state_dir}/used-tokens/{token_digest}"
