"""The steps that add a linked worktree, and that take it away again if it could not be finished."""

import contextlib
import os

import msgspec

from catalog.checkouts import HALF_MADE, share_filter_keys
from catalog.context import Context
from catalog.fs.trees import lineage
from catalog.spec import Args
from catalog.tools.git import git
from catalog.tools.git.inside.allowed_config import with_allowed_config
from catalog.tools.git.inside.repository import WorkingRepository
from catalog.tools.git.steps.configuring import CONFIGURES, configure
from catalog.tools.git.steps.reading import Word, Words
from protocol.errors import Failed
from protocol.levels import Access
from protocol.outcome import Outcome
from protocol.text import quoted


class NewWorktree(Args, frozen=True):
    folder: Word
    new_branch: Word = ""
    ref: Word = ""
    lock: Word = HALF_MADE


class Additions(Args, frozen=True):
    """What a new worktree adds to the repository and its folders."""

    folder: Word
    branch: Word
    """Empty if it exists already."""
    new_folders: Words
    """The innermost first."""


@git.procedure(access=Access.READ, internal=True)
def git_foresee_worktree_step(args: NewWorktree, ctx: Context) -> Outcome:
    """The data is its `Additions`. Whatever is at its place afterwards is then known to be new."""
    repository, folder = WorkingRepository(ctx), os.path.realpath(args.folder)
    if os.path.lexists(folder) and not (os.path.isdir(folder) and not os.listdir(folder)):
        raise Failed(f"{quoted(args.folder)} already exists. Name a new or empty folder.")
    if _is_listed(repository, folder):
        raise Failed(f"Git still has a record of a worktree at {quoted(args.folder)}. Action `remove` drops it.")
    # Git names a branch after the folder by itself, or after a `ref` that only a remote has.
    branch = args.new_branch or args.ref or os.path.basename(folder)
    is_new = not repository.find("show-ref", "--verify", f"refs/heads/{branch}")
    missing = tuple(path for path in lineage(folder) if not os.path.lexists(path))
    return Outcome("", data=msgspec.json.encode(Additions(folder, branch * is_new, missing)))


@git.procedure(**CONFIGURES, internal=True)
def git_add_worktree_step(args: NewWorktree, ctx: Context) -> Outcome:
    """It gets an index but no files, since filters must not run here."""
    branch = ["-b", args.new_branch] if args.new_branch else []
    where = ["--", args.folder, *filter(None, [args.ref])]
    added = configure(ctx, "worktree", "add", "--no-checkout", "--lock", f"--reason={args.lock}", *branch, *where)
    if not added.status.is_error:
        worktree = with_allowed_config(ctx, args.folder)
        share_filter_keys(worktree.gitdir, worktree.common)
        # Git never looks here, but npm's `pre-commit` fails its install if it cannot make the folder.
        os.makedirs(f"{worktree.gitdir}/hooks", exist_ok=True)
        # Without an index every file counts as staged for deletion, and a tracked `.env` as a hidden one.
        worktree.read("read-tree", "HEAD")
    return added


@git.procedure(**CONFIGURES, internal=True)
def git_discard_worktree_step(args: Additions, ctx: Context) -> Outcome:
    repository = with_allowed_config(ctx, ".")
    if _is_listed(repository, args.folder):
        repository.read("worktree", "remove", "--force", "--force", "--", args.folder)
    if args.branch and repository.find("show-ref", "--verify", f"refs/heads/{args.branch}"):
        repository.read("branch", "--delete", "--force", "--", args.branch)
    if not args.new_folders:
        os.makedirs(args.folder, exist_ok=True)
    for folder in args.new_folders:
        with contextlib.suppress(OSError):
            os.rmdir(folder)
    return Outcome("")


def _is_listed(repository: WorkingRepository, folder: str) -> bool:
    return f"worktree {folder}\n" in repository.ask("worktree", "list", "--porcelain")
