"""Git's wildcards as regular expressions."""

import re
from collections.abc import Callable

_TOKEN = re.compile(r"(?<![^/])\*\*+(?:/|\Z)|\*|\[[!^]?+(?:\[:\w+:\]|\\.|.)(?:\[:\w+:\]|\\.|[^]])*+\]|\\.|.", re.DOTALL)
_MEMBER = re.compile(r"\[:(\w+):\]|\\?(.)(?:-\\?(.))?", re.DOTALL)
_BRACES = re.compile(r"(?<!\\)\{([^{}]*,[^{}]*)\}")
_CLASSES = {
    "alnum": "a-zA-Z0-9",
    "alpha": "a-zA-Z",
    "blank": r" \t",
    "digit": "0-9",
    "lower": "a-z",
    "punct": r"!-/:-@\[-`{-~",
    "space": r"\s",
    "upper": "A-Z",
    "xdigit": "0-9a-fA-F",
}
_MOST_ALTERNATIVES = 1000


def translate(pattern: str) -> str:
    """An expression without groups for a relative path. A pattern with no `/` matches a name at any depth."""
    anywhere = "" if "/" in pattern else "(?:.*/)?"
    return anywhere + "".join(map(_token, _TOKEN.findall(pattern.removeprefix("/"))))


def matcher(pattern: str, *, ignore_case: bool = False) -> Callable[[str], object]:
    """A test for relative paths. Besides git's wildcards it knows `{a,b}`."""
    waiting = ["/" + pattern[2:] if pattern.startswith("./") else pattern]
    plain: list[str] = []
    while waiting:
        one = waiting.pop()
        if (braces := _BRACES.search(one)) and len(plain) + len(waiting) < _MOST_ALTERNATIVES:
            waiting += [one[: braces.start()] + choice + one[braces.end() :] for choice in braces[1].split(",")]
        else:
            plain.append(translate(one))
    return re.compile("|".join(plain), re.DOTALL | (re.IGNORECASE if ignore_case else 0)).fullmatch


def _token(token: str) -> str:
    if token.startswith("*"):
        return "(?:.*/)?" if token.endswith("/") else "[^/]*" if token == "*" else ".+"
    if token == "?":
        return "[^/]"
    if token.startswith("[") and len(token) > 1:
        negated = token[1] in "!^"
        members = "".join(_member(*parts) for parts in _MEMBER.findall(token[1 + negated : -1]))
        return f"(?!/)[{'^' * negated}{members}]" if members else "(?!)"
    return re.escape(token[-1])


def _member(name: str, first: str, last: str) -> str:
    if name:
        return _CLASSES.get(name, "")
    return f"{re.escape(first)}-{re.escape(last)}" if last > first else re.escape(first)
