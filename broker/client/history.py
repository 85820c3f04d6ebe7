"""Calling Changes and Undo for the user, from a terminal or from the page."""

import base64
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

from msgspec import msgpack

from broker.client.requests import call_tool
from broker.store.home import Home
from broker.store.worktrees import WorktreeRecord
from protocol.workspace import is_within


def flags_for(root: str, worktrees: Iterable[WorktreeRecord]) -> dict[str, str]:
    """The agent flags that choose this root."""
    for worktree in worktrees:
        if is_within(root, worktree.folder):
            return {"root": worktree.checkout + root.removeprefix(worktree.folder), "worktree": worktree.name}
    return {"root": root}


def call_history(
    home: Home,
    tool: str,
    arguments: Mapping[str, object],
    *,
    name: str | None,
    flags: Mapping[str, object],
    ask: Callable[[str, list[str]], str],
    with_data: bool = False,
) -> dict[str, Any]:
    """Asking for the call is the approval. Only a change to protected paths goes to `ask`."""
    call = partial(call_tool, home, tool, arguments, name=name, wait=True, with_data=with_data, by_user=True)
    result = call(flags={"approve": "all", **flags})
    if "protected" in result["_meta"]["stockade/run"] and "approve" not in flags:
        return call(flags={**flags, "approve": "local"}, ask=ask)
    return result


def text_of(result: Mapping[str, Any]) -> str:
    return "\n".join(block["text"] for block in result["content"])


def rows_of(listing: Mapping[str, Any]) -> list[list[str]]:
    """Each has a change's number, age, agent and summary."""
    return [row for line in text_of(listing).split("\n") if len(row := line.split("\t", 3)) == 4]


def patch_of(diff: Mapping[str, Any]) -> tuple[bytes, list[str]]:
    """The whole patch and the notes on it, from a call `with_data`."""
    return msgpack.decode(base64.b64decode(diff["data"]), type=tuple[bytes, list[str]])
