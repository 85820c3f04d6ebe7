"""What must hold before a checkout is deleted."""

import os

from catalog.context import Context
from catalog.tools.git.inside.diagnosis import in_progress
from catalog.tools.git.inside.hidden import listed
from catalog.tools.git.inside.repository import WorkingRepository
from protocol.errors import Denied, Failed
from protocol.text import quoted
from protocol.workspace import is_within


def require_committed(path: str, ctx: Context) -> None:
    """Git's own check for uncommitted work runs filters, so it cannot be left to the step that deletes."""
    top = os.path.realpath(path)
    if hidden := sorted(file for file in ctx.confinement.hidden if is_within(file, top)):
        raise Denied(f"It holds hidden files: {listed(hidden, ctx)}. Ask the user to remove them first.")
    if status := WorkingRepository(ctx, top).ask(
        "status", "--short", "--untracked-files=normal", "--ignore-submodules=none"
    ):
        ctx.emit(os.fsencode(f"{status}\n"))
        raise Failed(f"{quoted(path)} has uncommitted work, so it stays. Commit, stash or clean that first.")


def require_nothing_to_lose(path: str, ctx: Context) -> None:
    """A worktree takes its submodules' repositories and its own reflog with it."""
    require_committed(path, ctx)
    tree = WorkingRepository(ctx, path)
    if any(not line.startswith("-") for line in tree.ask("submodule", "status").splitlines()):
        raise Failed("Its submodules' commits would go with it. Ask the user to remove this worktree.")
    if tool := in_progress(tree):
        raise Failed(f"{tool}'s work is still in progress there. Continue or abort it first.")
    if tree.find("rev-list", "--max-count=1", "HEAD", "--not", "--branches", "--tags", "--remotes", "--"):
        raise Failed("It has commits that are on no branch. Keep them with GitBranch, or call GitSwitch there first.")
