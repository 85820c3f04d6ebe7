"""The worktree of a client's own `--worktree`, which it cannot make from a read-only checkout."""

import os
from collections.abc import Sequence

from msgspec import Struct

from broker.client import worktrees
from broker.policy.keys import read_flags
from broker.store.home import Home
from protocol.errors import SetupError
from protocol.text import quoted
from sandbox.plan.layout import resolve


class OwnWorktree(Struct, frozen=True, kw_only=True):
    """Where, and from what, the client would have made it."""

    folder: str
    branch: str | None
    """None for a detached HEAD."""
    starts: tuple[str, ...] = ("HEAD",)
    """The first of these that exists."""


def named(parent: str, name: str, starts: tuple[str, ...] = ("HEAD",)) -> OwnWorktree:
    """As Claude Code and Gemini CLI name them."""
    name = name.replace("/", "+") or os.urandom(4).hex()
    try:
        read_flags({"worktree": name.replace("+", "-")})
    except SetupError as error:
        raise SetupError(f"{error} For a pull request's, check it out first, or give --unconfined-client.") from None
    return OwnWorktree(folder=f"{parent}/{name}", branch=f"worktree-{name}", starts=starts)


def make(worktree: OwnWorktree, checkout: str, hide: Sequence[str]) -> list[str]:
    """Unless it is there. Returns what to tell the user."""
    folder = resolve(worktree.folder)
    if worktree.folder.startswith(f"{checkout}/") and folder != worktree.folder:
        raise SetupError(
            f"{quoted(worktree.folder, 1000)} goes through a link, so no worktree is made there. Remove the link."
        )
    wanted = {"checkout": checkout, "branch": worktree.branch or "", "starts": worktree.starts, "hide": hide}
    return list(worktrees.make_for_client(Home.current(), folder, **wanted).notes)
