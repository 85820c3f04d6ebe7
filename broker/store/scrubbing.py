"""Keeping secrets and bulk out of the audit log."""

import re
from functools import lru_cache
from itertools import islice
from typing import Any

from broker.store.masking import MASK, NAMED_MASK, NO_SECRETS, Masker

_MOST_CHARACTERS = 1000
_LOOK_AHEAD = 500
_MOST_ITEMS = 100
_MOST_DEPTH = 8
_MOST_IN_ALL = 16_000

# Every alternative starts with a literal, and looks behind only after it. That lets `re` skip ahead, ten times faster.
_SECRET_WORD = r"""
    passw(?:or)?ds? | passphrase | secrets? | tokens? | credentials? | authorization | cookies?
    | auth(?<![a-z]auth) | pass(?<![a-z]pass) | pwd(?<=[_-]pwd) | pat(?<=[_-]pat)
    | key(?:(?<=[_?&-]key)|(?<=apikey)|(?<=accesskey)|(?<=secretkey)|(?<=privatekey)|(?<=signingkey))s?
"""
_TOKEN_STARTS = r"""
    gh[pousr]_ | github_pat_ | gl(?:pat|rt|dt|ptt)- | npm_ | pypi- | hf_ | stk_ | dckr_pat_ | xox[a-z]- | sk-
    | sk_(?:live|test)_ | rk_(?:live|test)_ | AIza | ya29\. | AKIA | ASIA | eyJ
"""
_SECRET_NAME = re.compile(rf"(?:{_SECRET_WORD})(?-i:(?![a-z]|(?<=[A-Z])[A-Z]))", re.VERBOSE | re.IGNORECASE)
_SECRET_OPTION = re.compile(rf"--?[\w-]{{0,40}}?(?:{_SECRET_WORD})", re.VERBOSE | re.IGNORECASE)
_TOKEN = re.compile(rf"(?<![A-Za-z0-9])(?:{_TOKEN_STARTS})[\w-]{{8}}(?:[\w-]{{8,}}|(?=[\w-]*\.eyJ))[\w.-]*", re.VERBOSE)
_PRIVATE_KEY = re.compile(r"-----BEGIN[ A-Z]{0,20}PRIVATE KEY.*?(?:-----END[ A-Z]*-----|\Z)", re.DOTALL)
_URL_LOGIN = re.compile(r"(://[^\s/:@]*:)[^\s/]+(?=@)|(://)(?:(?<=http://)|(?<=https://))[^\s/:@]+(?=@)")
_find_name = re.compile(rf"{_SECRET_WORD} | sig(?:nature|(?<=[?&]sig)) | bearer", re.VERBOSE).search
_VALUE = re.compile(
    r"""
    (?:(?<=authorization)|(?<=cookie)) \\?["']?:[ \t]*(?:\\?["'])? ([^\n"']+)
    | (?:_\w{1,40})? (?:\\?["']\]?)? [ \t]* (?: := | => | :[ ]?&?(?:str|string|bytes)[ ]?= | [=:] ) [ \t]*
      ("[^"\n\\]*(?:\\.[^"\n\\]*)*"? | \\"[^"\n]*"? | '[^'\n]*'? | [^\s&=][^\s&]*)
    | (?:(?<=bearer)|(?<=-password)|(?<=-token)|(?<=-secret)|(?<=-key)) (?:[ ]|",[ ]?") ([^\s"']{6,})
    """,
    re.VERBOSE,
)
_find_token_start = re.compile(_TOKEN_STARTS, re.VERBOSE).search
# Each of the patterns above needs one of these, and most arguments (paths, names, refs) have none.
_may_hold_secret = re.compile(rf"= | : | \  | {_TOKEN_STARTS}", re.VERBOSE).search


def scrub(text: str, masker: Masker = NO_SECRETS) -> str:
    """Shortened, valid Unicode, without the known secrets or anything that looks like one."""
    length = len(text)
    # Masked before it is cut, so that the cut cannot leave half a secret that nothing recognises.
    masked = masker.text(text)
    text = (text if masked is text else NAMED_MASK.sub(MASK, masked))[: _MOST_CHARACTERS + _LOOK_AHEAD]
    if _may_hold_secret(text):
        if _find_token_start(text):
            text = _TOKEN.sub(MASK, text)
        if "-----BEGIN" in text:
            text = _PRIVATE_KEY.sub(MASK, text)
        if "://" in text:
            text = _URL_LOGIN.sub(rf"\1\2{MASK}", text)
        text = _without_named_values(text)
    if len(text) > _MOST_CHARACTERS or length > _MOST_CHARACTERS + _LOOK_AHEAD:
        text = f"{text[:_MOST_CHARACTERS]}… [{length:,} characters in all]"
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def _without_named_values(text: str) -> str:
    """`password=x`, `Authorization: x`, `--token x`."""
    folded = text.encode("ascii", "replace").lower().decode()  # unlike str.lower(), this moves no character
    kept, start, at = [], 0, 0
    while name := _find_name(folded, at):
        at = name.end()
        if value := _VALUE.match(folded, at):
            kept.append(text[start : value.start(value.lastindex or 0)])
            start = at = value.end()
    return MASK.join([*kept, text[start:]])


@lru_cache(maxsize=1024)
def _is_plain_key(key: str) -> bool:
    return key.isascii() and not _may_hold_secret(key) and not _SECRET_NAME.search(key)


def loggable(values: dict[str, Any], masker: Masker) -> dict[str, Any]:
    """`values` itself if it is small, flat and plain, as most calls' arguments are; otherwise a scrubbed copy."""
    if len(values) > 16:
        return _Scrubber(masker).table(values, 0)
    for key, value in values.items():
        kind = type(value)
        if len(key) > 64 or not _is_plain_key(key) or masker.text(key) is not key:
            break
        if kind is str:
            if len(value) > 256 or not value.isascii() or _may_hold_secret(value) or masker.text(value) is not value:
                break
        elif kind is not int and kind is not bool and kind is not float and value is not None:
            break
    else:
        return values
    return _Scrubber(masker).table(values, 0)


class _Scrubber:
    def __init__(self, masker: Masker) -> None:
        self._masker = masker
        self._room = _MOST_IN_ALL

    def table(self, values: dict[str, Any], depth: int) -> dict[str, Any]:
        kept = {}
        for key, value in islice(values.items(), _MOST_ITEMS):
            if self._room <= 0:
                break
            is_plain = len(key) <= 64 and _is_plain_key(key) and self._masker.text(key) is key
            name = key if is_plain else scrub(key, self._masker)
            self._room -= len(name) + 8
            hide = not is_plain and _SECRET_NAME.search(name) and not isinstance(value, bool | None)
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
            hide = isinstance(value, str) and value[:1] == "-" and bool(_SECRET_OPTION.fullmatch(value))
        if len(kept) < len(values):
            kept.append(f"… [{len(values):,} items in all]")
        return kept

    def _value(self, value: Any, depth: int) -> Any:
        self._room -= 8
        if value is None or isinstance(value, (int, float)):
            return value
        if isinstance(value, (dict, list, tuple)):
            if depth >= _MOST_DEPTH:
                return "…"
            return self.table(value, depth) if isinstance(value, dict) else self._items(value, depth)
        text = scrub(str(value), self._masker)
        self._room -= len(text)
        return text
