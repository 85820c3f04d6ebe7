"""Making repositories and worktrees, and naming remotes."""

import os
from typing import Annotated, Literal

from catalog.context import Context
from catalog.flags import flags
from catalog.host import Host
from catalog.rules import Doc, GitRef, WritePath
from catalog.spec import Args
from catalog.tools.git import IN_STEPS, git
from catalog.tools.git.arguments import RefName, RemoteName, RemoteUrl, given, require
from catalog.tools.git.inside.diagnosis import in_progress
from catalog.tools.git.inside.hidden import listed
from catalog.tools.git.inside.repository import WorkingRepository
from catalog.tools.git.previews import GitPreview, previewed
from catalog.tools.git.step_runner import StepRunner
from catalog.tools.git.steps.configuring import CONFIGURES, configure
from catalog.tools.git.steps.hooked import Work
from catalog.tools.git.steps.reading import Word
from protocol.errors import Denied, Failed, Invalid
from protocol.levels import Access
from protocol.outcome import Outcome
from protocol.text import one_line, quoted
from protocol.workspace import is_within


class GitInitArgs(Args, frozen=True):
    path: Annotated[str, WritePath, Doc("The folder; it is created if missing.")] = "."
    branch: Annotated[str | None, RefName, Doc("The first branch's name.")] = None

    @property
    def working_folders(self) -> tuple[str, ...]:
        return ()


@previewed
def _preview_init(args: GitInitArgs) -> GitPreview:
    return GitPreview(f"Create a git repository in {args.path}.")


@git.procedure(**CONFIGURES, destructive=False, preview=_preview_init)
def git_init(args: GitInitArgs, ctx: Context) -> Outcome:
    """Create an empty repository."""
    if os.path.lexists(f"{args.path}/.git"):
        return Outcome(f"{quoted(args.path)} already has a repository. Nothing was changed.")
    options = flags(initial_branch=args.branch)
    argv = ["-c", "advice.defaultBranchName=false", "init", *options, "--", os.path.abspath(args.path)]
    return WorkingRepository(ctx, "/").run(*argv).outcome()  # where no other repository's config is found


class GitRemoteArgs(Args, frozen=True):
    action: Annotated[Literal["add", "remove", "rename", "set_url"], Doc("What to do.")]
    name: Annotated[str, RemoteName, Doc("The remote.")]
    url: Annotated[str | None, RemoteUrl, Doc("For `add` and `set_url`: an HTTPS or SSH address, or a folder.")] = None
    new_name: Annotated[str | None, RemoteName, Doc("For `rename`.")] = None

    def __post_init__(self) -> None:
        if self.action in ("add", "set_url"):
            require(self.action, url=self.url)
        if self.action == "rename":
            require(self.action, new_name=self.new_name)

    @property
    def argv(self) -> list[str]:
        last = {"remove": None, "rename": self.new_name}.get(self.action, self.url)
        return ["remote", self.action.replace("_", "-"), self.name, *given(last)]


@previewed
def _preview_remote(args: GitRemoteArgs) -> GitPreview:
    return GitPreview(f"Change the repository's config: git {' '.join(args.argv)}")


@git.procedure(**CONFIGURES, preview=_preview_remote)
def git_remote(args: GitRemoteArgs, ctx: Context) -> Outcome:
    """Add, remove or rename a remote, or change its address. GitRemoteList shows them."""
    outcome = configure(ctx, *args.argv)
    if not outcome.status.is_error:
        ctx.emit(f"Remotes: {', '.join(WorkingRepository(ctx).ask('remote').split()) or 'none'}.\n".encode())
    return outcome


class GitWorktreeArgs(Args, frozen=True):
    action: Annotated[Literal["add", "remove"], Doc("`remove` refuses a worktree with uncommitted work.")]
    path: Annotated[str, WritePath, Doc("Its folder, inside the workspace.")]
    ref: Annotated[str | None, GitRef, Doc("The branch or commit to check out.")] = None
    new_branch: Annotated[str | None, RefName, Doc("Create this branch there, at `ref`.")] = None

    def __post_init__(self) -> None:
        # Git would name a branch after the folder, and hand that name to `git branch`, which reads it as an option.
        if self.action == "add" and not (self.ref or self.new_branch) and os.path.basename(self.path).startswith("-"):
            raise Invalid("A branch cannot be named after a folder that starts with `-`. Give `new_branch` or `ref`.")


@previewed
def _preview_worktree(args: GitWorktreeArgs) -> GitPreview:
    if args.action == "remove":
        return GitPreview(f"Delete the worktree {args.path}, with its ignored files.")
    return GitPreview(f"Check {args.new_branch or args.ref or 'a new branch'} out in a new worktree, {args.path}.")


class Folder(Args, frozen=True):
    path: Word


@git.procedure(access=Access.READ, internal=True)
def git_disposable_step(args: Folder, ctx: Context) -> str:
    _require_inner_checkout(args.path, ctx)
    _require_committed(args.path, ctx)
    return ""


def _require_inner_checkout(path: str, ctx: Context) -> None:
    top = os.path.realpath(path)
    if top == ctx.workspace.root or not os.path.isfile(f"{top}/.git"):
        raise Failed(f"{quoted(path)} is not a checked-out worktree or submodule beneath the workspace's root.")


def _require_committed(path: str, ctx: Context) -> None:
    """Git's own check for uncommitted work runs filters, so it cannot be left to the step that deletes."""
    top = os.path.realpath(path)
    if hidden := sorted(file for file in ctx.confinement.hidden if is_within(file, top)):
        raise Denied(f"It holds hidden files: {listed(hidden, ctx)}. Ask the user to remove them first.")
    if status := WorkingRepository(ctx, top).ask(
        "status", "--short", "--untracked-files=normal", "--ignore-submodules=none"
    ):
        ctx.emit(os.fsencode(f"{status}\n"))
        raise Failed(f"{quoted(path)} has uncommitted work, so it stays. Commit, stash or clean that first.")


@git.procedure(access=Access.READ, internal=True)
def git_removable_step(args: Folder, ctx: Context) -> Outcome:
    """The data is the absolute path. Git would take a relative one for any worktree whose path ends that way."""
    if os.path.lexists(args.path):  # otherwise only git's record is left, which keeps its branch from being checked out
        _require_inner_checkout(args.path, ctx)
        require_nothing_to_lose(args.path, ctx)
    return Outcome("", data=os.fsencode(os.path.realpath(args.path)))


def require_nothing_to_lose(path: str, ctx: Context) -> None:
    """A worktree takes its submodules' repositories and its own reflog with it."""
    _require_committed(path, ctx)
    tree = WorkingRepository(ctx, path)
    if any(not line.startswith("-") for line in tree.ask("submodule", "status").splitlines()):
        raise Failed("Its submodules' commits would go with it. Ask the user to remove this worktree.")
    if tool := in_progress(tree):
        raise Failed(f"{tool}'s work is still in progress there. Continue or abort it first.")
    if tree.find("rev-list", "--max-count=1", "HEAD", "--not", "--branches", "--tags", "--remotes", "--"):
        raise Failed("It has commits that are on no branch. Keep them with GitBranch, or call GitSwitch there first.")


@git.daemon(**IN_STEPS, preview=_preview_worktree)
async def git_worktree(args: GitWorktreeArgs, host: Host) -> Outcome:
    """Add a linked worktree, to work on another branch at the same time, or remove one."""
    runner = StepRunner(host)
    if args.action == "remove":
        checked = await runner.step(git_removable_step, Folder(args.path))
        await runner.configure("worktree", "remove", "--force", "--", os.fsdecode(checked.data))
        return runner.done(f"Removed the worktree {one_line(args.path)}.")
    new_branch = ["-b", args.new_branch] if args.new_branch else []
    await runner.configure("worktree", "add", "--no-checkout", *new_branch, "--", args.path, *given(args.ref))
    await runner.work(Work(("checkout", "--force"), args.path, checks_out=True))
    return runner.done(f"Checked out in {one_line(args.path)}. Give that as `cwd` to work there.")
