"""The rows in which `status`, `top` and `jobs` show calls. A daemon of release 0.1.0 sends fewer fields."""

import time
from collections.abc import Iterable, Sequence
from datetime import timedelta
from typing import Any

from broker.store.call_text import short

CALL_TITLES = ("Job", "Agent", "Tool", "State", "Time", "Ports", "Command")
ENDED_TITLES = ("Agent", "Status", "ms", "Command")
"""After a title for the time."""

Call = dict[str, Any]


def call_rows(calls: Iterable[Call]) -> list[tuple[object, ...]]:
    return [
        (
            *(call.get(key, "running") for key in ("id", "agent", "tool", "state")),
            timedelta(seconds=int(call["seconds"])),
            ",".join(map(str, call.get("ports", ()))),
            _command(call),
        )
        for call in calls
    ]


def ended_rows(calls: Sequence[Call]) -> list[tuple[object, ...]]:
    """The latest first."""
    return [
        (time.strftime("%X", time.localtime(it["time"])), it["agent"], it["status"], it["duration_ms"], _command(it))
        for it in reversed(calls)
    ]


def _command(call: Call) -> str:
    """It gives way to a failure's cause, since a narrow window cuts the end."""
    command, remark = call.get("command") or call["tool"], call.get("reason") or call.get("doing")
    return f"{short(command, 40)}  # {short(' '.join(remark.splitlines()))}" if remark else short(command)
