"""The steps that make and check the worktree of an agent with `--worktree`. No call of an agent's leads here."""

import os
import shutil

from catalog.context import Context
from catalog.dependencies import relocate
from catalog.programs import ENVIRONMENTS
from catalog.spec import Args, NoArgs
from catalog.tools.git import git
from catalog.tools.git.inside.allowed_config import with_allowed_config
from catalog.tools.git.inside.removing import require_nothing_to_lose
from catalog.tools.git.inside.repository import WorkingRepository
from catalog.tools.git.steps.configuring import CONFIGURES, configure
from catalog.tools.git.steps.reading import Word
from protocol.errors import Failed
from protocol.levels import Access
from protocol.outcome import Outcome
from protocol.text import quoted


class NewWorktree(Args, frozen=True):
    folder: Word
    branch: Word


class SourceCheckout(Args, frozen=True):
    top: Word


@git.procedure(**CONFIGURES, internal=True)
def git_add_worktree_step(args: NewWorktree, ctx: Context) -> Outcome:
    repository = with_allowed_config(ctx, ".")
    if repository.find("show-ref", "--verify", f"refs/heads/{args.branch}"):
        where = ["--", args.folder, args.branch]
    elif repository.find("show-ref", "--verify", "HEAD"):
        where = ["-b", args.branch, "--", args.folder, "HEAD"]
    else:
        raise Failed("The checkout has no commit yet. Make one first.")
    # Locked, since a git that cannot see the folder, as on the host of a container, would prune it.
    return configure(ctx, "worktree", "add", "--quiet", "--no-checkout", "--lock", *where)


@git.procedure(access=Access.WRITE, internal=True, slow=True)
def git_copy_environments_step(args: SourceCheckout, ctx: Context) -> str:
    """Copies, since through a link or a hard link one agent's installs and imports would be the other's."""
    tracked = {ctx.cwd}
    for name in WorkingRepository(ctx).records("ls-files", "-z"):
        path = f"{ctx.cwd}/{name}"
        while path not in tracked:
            tracked.add(path)
            path = os.path.dirname(path)
    for folder in sorted(filter(_is_plain_folder, tracked)):
        for copy in (f"{folder}/{name}" for name in ENVIRONMENTS):
            original = args.top + copy.removeprefix(ctx.cwd)
            is_environment = copy.endswith("/node_modules") or os.path.isfile(f"{original}/pyvenv.cfg")
            if is_environment and copy not in tracked and _is_plain_folder(original):
                _copy(original, copy, ctx)
                relocate(copy, args.top, ctx.cwd)
    return ""


def _is_plain_folder(path: str) -> bool:
    return os.path.isdir(path) and os.path.realpath(path) == path


def _copy(original: str, copy: str, ctx: Context) -> None:
    shutil.rmtree(copy, ignore_errors=True)  # from an attempt that was cut short
    options = ["--recursive", "--no-dereference", "--preserve=mode,timestamps", "--reflink=auto"]
    if ctx.run([*options, "--no-target-directory", "--", original, copy], program="cp").exit_code:
        raise Failed(f"{quoted(original, 1000)} could not be copied. The user can mend that, or move it away.")
    if not os.path.lexists(ignore := f"{copy}/.gitignore"):
        with open(ignore, "x") as file:
            file.write("*\n")


@git.procedure(access=Access.READ, internal=True)
def git_nothing_to_lose_step(args: NoArgs, ctx: Context) -> Outcome:
    """The data lists its ignored files and folders, each ending in a NUL."""
    require_nothing_to_lose(ctx.cwd, ctx)
    names = WorkingRepository(ctx).records(
        "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"
    )
    return Outcome("", data=b"".join(os.fsencode(f"{ctx.cwd}/{name.rstrip('/')}\0") for name in names))
