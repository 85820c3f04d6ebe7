"""Keeping secrets and bulk out of the audit log."""

import re
from collections.abc import Collection
from functools import lru_cache
from itertools import islice
from typing import Any

MASK = "[masked]"

_SHORTEST_SECRET = 6  # masking `1` or `true` everywhere would hide nothing and garble everything
_MOST_CHARACTERS = 1000
_LOOK_AHEAD = 1000
_MOST_ITEMS = 100
_MOST_DEPTH = 8
_MOST_IN_ALL = 16_000

_SECRET_WORD = (
    r"(?:passw(?:or)?d|passphrase|secret|token|credential|authorization|cookie"
    r"|(?:api|access|private|secret|signing)[_-]?key)s?|(?<![a-z])(?:auth|pass)|(?<=[_-])(?:key|pwd|pat)"
)
_SECRET_NAME = re.compile(rf"(?:{_SECRET_WORD})(?-i:(?![a-z]|(?<=[A-Z])[A-Z]))", re.IGNORECASE)
_SECRET_OPTION = re.compile(rf"--?[\w-]{{0,40}}?(?:{_SECRET_WORD})", re.IGNORECASE)
_TOKEN = re.compile(
    r"""
    (?<![A-Za-z0-9])(?:
        (?:gh[pousr]_|github_pat_|gl(?:pat|rt|dt|ptt)-|npm_|pypi-|hf_|stk_|dckr_pat_|xox[a-z]-|sk-|[sr]k_(?:live|test)_
        |AIza|ya29\.)[\w-]{16,}
        | (?:AKIA|ASIA)[A-Z0-9]{16}
        | eyJ[\w-]{8,}\.[\w-]{8,}(?:\.[\w-]*)?
    )
    | -----BEGIN[ A-Z]{0,20}PRIVATE\ KEY(?s:.*?)(?:-----END[ A-Z]*-----|\Z)
    """,
    re.VERBOSE,
)
_URL_LOGIN = re.compile(r"(://[^\s/:@]*:)[^\s/]+(?=@)|(https?://)[^\s/:@]+(?=@)")
_NAMED_VALUE = re.compile(
    rf"""
    ( (?:authorization|cookie)["']?:[ \t]*["']? ) [^\n"']+
    | ( (?:{_SECRET_WORD}|(?<=[?&])(?:key|sig)|signature)["']?[ \t]*[=:][ \t]* )
      (?:"[^"\n]*"?|'[^'\n]*'?|[^\s&=]\S*?(?=[\s&]|\Z))
    | ( \bbearer[ ] | --(?:password|token|secret|api-key)[ ] ) [^\s"']{{6,}}
    """,
    re.VERBOSE | re.IGNORECASE,
)
# Each of the patterns above needs one of these, and most arguments (paths, names, refs) have none.
_may_hold_secret = re.compile(r"[=: ]|(?<![\w-])[\w-]{16}|eyJ", re.ASCII).search


def mask(text: str, secrets: Collection[str]) -> str:
    """Replace these values, and nothing else: fit for a tool's output."""
    found = [secret for secret in secrets if secret in text and len(secret) >= _SHORTEST_SECRET]
    for secret in sorted(found, key=len, reverse=True):
        text = text.replace(secret, MASK)
    return text


def scrub(text: str, secrets: Collection[str] = ()) -> str:
    """Shortened, valid Unicode, without the known secrets or anything that looks like one."""
    length = len(text)
    # Masked before it is cut, so that the cut cannot leave half a secret that nothing recognises.
    text = mask(text, secrets)[: _MOST_CHARACTERS + _LOOK_AHEAD]
    if _may_hold_secret(text):
        text = _TOKEN.sub(MASK, text)
        text = _URL_LOGIN.sub(rf"\1\2{MASK}", text)
        text = _NAMED_VALUE.sub(rf"\1\2\3{MASK}", text)
    if len(text) > _MOST_CHARACTERS or length > _MOST_CHARACTERS + _LOOK_AHEAD:
        text = f"{text[:_MOST_CHARACTERS]}… [{length:,} characters in all]"
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


@lru_cache(maxsize=1024)
def _is_plain_key(key: str) -> bool:
    return key.isascii() and not _may_hold_secret(key) and not _SECRET_NAME.search(key)


def loggable(values: dict[str, Any], secrets: Collection[str]) -> dict[str, Any]:
    """`values` itself if it is small, flat and plain, as most calls' arguments are; otherwise a scrubbed copy."""
    if len(values) > 16:
        return _Scrubber(secrets).table(values, 0)
    for key, value in values.items():
        kind = type(value)
        if len(key) > 64 or not _is_plain_key(key):
            break
        if kind is str:
            if len(value) > 256 or not value.isascii() or _may_hold_secret(value):
                break
            for secret in secrets:
                if secret in value:
                    return _Scrubber(secrets).table(values, 0)
        elif kind is not int and kind is not bool and kind is not float and value is not None:
            break
    else:
        return values
    return _Scrubber(secrets).table(values, 0)


class _Scrubber:
    def __init__(self, secrets: Collection[str]) -> None:
        self._secrets = secrets
        self._room = _MOST_IN_ALL

    def table(self, values: dict[str, Any], depth: int) -> dict[str, Any]:
        kept = {}
        for key, value in islice(values.items(), _MOST_ITEMS):
            if self._room <= 0:
                break
            name = self._value(str(key), depth)
            hide = _SECRET_NAME.search(name) and not isinstance(value, bool | None)
            kept[name] = MASK if hide else self._value(value, depth + 1)
        if len(kept) < len(values):
            kept["…"] = f"[{len(values):,} keys in all]"
        return kept

    def _items(self, values: list[Any] | tuple[Any, ...], depth: int) -> list[Any]:
        kept: list[Any] = []
        hide = False
        for value in values[:_MOST_ITEMS]:
            if self._room <= 0:
                break
            kept.append(MASK if hide else self._value(value, depth + 1))
            hide = isinstance(value, str) and bool(_SECRET_OPTION.fullmatch(value))
        if len(kept) < len(values):
            kept.append(f"… [{len(values):,} items in all]")
        return kept

    def _value(self, value: Any, depth: int) -> Any:
        self._room -= 8
        if isinstance(value, bool | int | float | None):
            return value
        if isinstance(value, dict | list | tuple):
            if depth >= _MOST_DEPTH:
                return "…"
            return self.table(value, depth) if isinstance(value, dict) else self._items(value, depth)
        text = scrub(str(value), self._secrets)
        self._room -= len(text)
        return text
