"""What commands ask the daemon about worktrees. Each starts it if need be, since only its sandboxes run git."""

import contextlib
import os
from typing import Any

import msgspec

from broker.client.requests import as_utf8, request
from broker.client.waiting import slow_reply
from broker.link.worktrees import WorktreeResult, WorktreeSummary
from broker.store.home import Home
from protocol.setup_error import SetupError


def summaries(home: Home) -> list[WorktreeSummary]:
    return msgspec.convert(_ask(home, "summaries"), list[WorktreeSummary])


def merge(home: Home, folder: str, *, commit: bool = False, agreed: str = "") -> WorktreeResult:
    return msgspec.convert(_ask(home, "merge", folder=folder, commit=commit, agreed=agreed), WorktreeResult)


def drop(home: Home, folder: str) -> WorktreeResult:
    return msgspec.convert(_ask(home, "drop", folder=folder), WorktreeResult)


def remove(home: Home, folder: str) -> WorktreeResult:
    return msgspec.convert(_ask(home, "remove", folder=folder), WorktreeResult)


def make_for_client(home: Home, folder: str, **arguments: object) -> WorktreeResult:
    return msgspec.convert(_ask(home, "make_for_client", folder=folder, **arguments), WorktreeResult)


def _ask(home: Home, action: str, **arguments: object) -> Any:
    wanted = {"action": action, "arguments": {**arguments, "env": dict(os.environ)}}
    link, _ = request(home, "worktrees", as_utf8(wanted), start=True)
    with contextlib.closing(link):
        reply = slow_reply(home, link) or {"error": "The daemon ended meanwhile. Try again."}
    if "error" in reply:
        raise SetupError(reply["error"])
    return reply["result"]
