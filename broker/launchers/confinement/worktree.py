"""The worktree of a client's own `--worktree`, which it cannot make from a read-only checkout."""

import os
from collections.abc import Sequence

from msgspec import Struct

from broker.policy.keys import read_flags
from broker.store.home import Home
from catalog.checkouts import share_filter_keys
from protocol.errors import SetupError
from protocol.grants import GitMode, Grants
from protocol.levels import Level
from protocol.text import decode, quoted
from protocol.workspace import Workspace
from sandbox.bubblewrap import spawn
from sandbox.git.layout import repository_at
from sandbox.plan.layout import resolve
from sandbox.plan.model import Exposure, ProtectedPaths, Request, View
from sandbox.planner import build_plan

_PATIENCE_S = 3600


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


def make(worktree: OwnWorktree, checkout: str) -> None:
    """Unless it is there. As for Stockade's own worktrees, filters run only once git's config is read-only."""
    folder = worktree.folder
    if folder.startswith(f"{checkout}/") and resolve(folder) != folder:
        raise SetupError(f"{quoted(folder, 1000)} goes through a link, so no worktree is made there. Remove the link.")
    discarding: list[list[str]] = []
    if not os.path.lexists(f"{folder}/.git"):
        os.makedirs(folder, exist_ok=True)

        def exists(revision: str) -> bool:
            return bool(_git(checkout, GitMode.READ, ["rev-parse", "--revs-only", revision]))

        start = next(filter(exists, worktree.starts), "HEAD")
        if not worktree.branch:
            where = ["--detach", folder, start]
        elif exists(f"refs/heads/{worktree.branch}"):
            where = ["--force", folder, worktree.branch]  # git may still list a folder that was deleted
        else:
            where = ["--no-track", "-b", worktree.branch, folder, start]
        _git(checkout, GitMode.CONFIG, ["worktree", "add", "--no-checkout", *where], resolve(folder))
        discarding = [["worktree", "remove", "--force", resolve(folder)]]
        discarding += [["branch", "-D", worktree.branch or ""]] * ("-b" in where)
    repository = repository_at(folder := resolve(folder), Workspace(root=folder))
    if repository and not os.path.exists(f"{repository.gitdir}/index"):  # git writes that last
        share_filter_keys(repository.gitdir, repository.common)
        try:
            _git(folder, GitMode.COMMIT, ["-c", "core.hooksPath=/dev/null", "reset", "--hard"])
        except BaseException:
            for arguments in discarding:
                _git(checkout, GitMode.CONFIG, arguments, *[os.path.dirname(folder)] * os.path.isdir(folder))
            raise


def _git(top: str, mode: GitMode, arguments: Sequence[str], *writes: str) -> bytes:
    request = Request(
        level=Level.DIR,
        workspace=Workspace(root=top),
        env=tuple(os.environ.items()),
        grants=Grants(git=mode),
        repositories=(top,),
        private=Home.current().private,
        views=tuple(View(folder, Exposure.WRITE) for folder in writes),
    )
    plan = build_plan(request, ProtectedPaths(protected=frozenset({f"{top}/.git"})))
    done = spawn.run(plan, ["git", *arguments], cwd=top, timeout=_PATIENCE_S)
    if done.returncode:
        raise SetupError(f"The worktree could not be made. {decode(done.stderr).strip()}")
    return done.stdout
