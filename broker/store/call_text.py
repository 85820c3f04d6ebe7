"""A call as one line for the user: the command that it ran, or else its tool and arguments."""

import json
import shlex
from collections.abc import Mapping
from typing import Any

from protocol.text import one_line

_MOST_DETAIL = 200


def call_line(tool: str, arguments: Mapping[str, Any], command: str = "") -> str:
    """All three must have been masked. `command` is what its worker started, if that is known yet."""
    return one_line(command or exec_line(tool, arguments) or f"{tool} {pairs(arguments)}".rstrip())


def exec_line(tool: str, arguments: Mapping[str, Any]) -> str:
    """The command of an Exec, which its arguments give even if it never ran. Empty for any other call."""
    if tool == "Exec" and "command" in arguments and isinstance(rest := arguments.get("args") or [], list):
        return shlex.join(map(str, [arguments["command"], *rest]))
    return ""


def pairs(values: Mapping[str, Any]) -> str:
    return " ".join(short(one_line(f"{key}={json.dumps(value, ensure_ascii=False)}")) for key, value in values.items())


def short(text: str, most: int = _MOST_DETAIL) -> str:
    return text if len(text) <= most else f"{text[:most]}…"
