"""What the daemon tells of worktrees, to the command line and the page.

In the daemon, `Service.worktrees` has the calls. `broker.client.worktrees` has the same for other processes, with
`home` first in place of `env`, the user's environment. A refusal is a SetupError, whose text says what to do.

    summaries(env) -> list[WorktreeSummary]
    merge(folder, env, commit=False, agreed="") -> WorktreeResult
    drop(folder, env) -> WorktreeResult
    remove(folder, env) -> WorktreeResult
    make_for_client(folder, env, checkout, branch, starts, hide) -> WorktreeResult
"""

from msgspec import Struct


class WorktreeSummary(Struct, frozen=True, kw_only=True):
    name: str
    checkout: str
    folder: str
    """Names it in the other calls."""
    branch: str = ""
    """Empty if its HEAD is detached."""
    into: str = ""
    """The branch that the checkout has, and that a merge would go into."""
    ahead: int = 0
    """How many of its commits the checkout lacks."""
    uncommitted: int = 0
    """How many files are changed or untracked. A merge then needs `commit`."""
    last_activity: float = 0
    """When it was made, or a commit or an uncommitted file last was, in seconds since the epoch."""
    agents: tuple[str, ...] = ()
    """Those that are attached there or have a job. It cannot be dropped meanwhile."""
    problem: str = ""
    """Why git could not tell the rest."""


class WorktreeResult(Struct, frozen=True, kw_only=True):
    text: str
    notes: tuple[str, ...] = ()
    undo: str = ""
    """The command that reverses it."""
    question: str = ""
    """If set, nothing was merged: it is the diff of protected files. After a yes, call again with it as `agreed`."""
