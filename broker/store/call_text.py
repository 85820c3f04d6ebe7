"""A call as one line for the user: the command that it ran, or else its tool and arguments."""

import json
import shlex
from collections.abc import Mapping
from typing import Any

from protocol.text import one_line

_MOST_DETAIL = 200


def call_line(tool: str, arguments: Mapping[str, Any], command: str = "") -> str:
    """All three must have been masked. `command` is what its worker started, if that is known yet."""
    if not command and tool == "Exec" and isinstance(rest := arguments.get("args") or [], list):
        command = shlex.join(map(str, [arguments.get("command", ""), *rest]))
    return one_line(command or f"{tool} {pairs(arguments)}".rstrip())


def pairs(values: Mapping[str, Any]) -> str:
    return " ".join(short(one_line(f"{key}={json.dumps(value, ensure_ascii=False)}")) for key, value in values.items())


def short(text: str, most: int = _MOST_DETAIL) -> str:
    return text if len(text) <= most else f"{text[:most]}…"
