"""Making repositories and worktrees, and naming remotes."""

import os
from typing import Annotated, Literal

import msgspec

from catalog.checkouts import is_half_made
from catalog.context import Context
from catalog.flags import flags
from catalog.host import Host
from catalog.rules import Doc, GitRef, WritePath
from catalog.spec import Args
from catalog.tools.git import IN_STEPS, git
from catalog.tools.git.arguments import RefName, RemoteName, RemoteUrl, given, require, without_passwords
from catalog.tools.git.inside.removing import require_committed, require_nothing_to_lose
from catalog.tools.git.inside.repository import WorkingRepository
from catalog.tools.git.previews import GitPreview, previewed
from catalog.tools.git.step_runner import StepRunner
from catalog.tools.git.steps.agent_worktrees import Finish, Pair, git_bring_step, git_finish_worktree_step
from catalog.tools.git.steps.configuring import CONFIGURES, configure
from catalog.tools.git.steps.hooked import Work, git_work_step
from catalog.tools.git.steps.reading import Word
from catalog.tools.git.steps.worktrees import (
    Additions,
    NewWorktree,
    git_add_worktree_step,
    git_discard_worktree_step,
    git_foresee_worktree_step,
)
from protocol.errors import Failed, Invalid
from protocol.git import CHECKOUT
from protocol.levels import Access
from protocol.outcome import Outcome
from protocol.text import one_line, quoted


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


async def _asks(args: GitRemoteArgs, host: Host) -> str:
    """To remove or rename a remote and add another under its name would repoint it too."""
    url = "" if args.action == "add" else await StepRunner(host).find("remote", "get-url", "--", args.name)
    return url and f"Your own pushes and fetches use {quoted(args.name)}, now {quoted(without_passwords(url), 500)}."


def _changed_by(args: GitRemoteArgs) -> list[str]:
    return ["config/remote", "config/branch", *(f"refs/remotes/{name}" for name in (args.name, *given(args.new_name)))]


@git.procedure(**CONFIGURES, preview=_preview_remote, asks=_asks, git_state=_changed_by)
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
    require_committed(args.path, ctx)
    return ""


def _require_inner_checkout(path: str, ctx: Context) -> None:
    top = os.path.realpath(path)
    if top == ctx.workspace.root or not os.path.isfile(f"{top}/.git"):
        raise Failed(f"{quoted(path)} is not a checked-out worktree or submodule beneath the workspace's root.")


@git.procedure(access=Access.READ, internal=True)
def git_removable_step(args: Folder, ctx: Context) -> Outcome:
    """The data is the absolute path. Git would take a relative one for any worktree whose path ends that way."""
    top = os.path.realpath(args.path)
    if os.path.lexists(args.path):  # otherwise only git's record is left, which keeps its branch from being checked out
        _require_inner_checkout(args.path, ctx)
        if not is_half_made(top):
            require_nothing_to_lose(args.path, ctx)
    return Outcome("", data=os.fsencode(top), facts={"half_made": True} if is_half_made(top) else None)


@git.daemon(**IN_STEPS, preview=_preview_worktree, git_state=lambda args: (CHECKOUT,))
async def git_worktree(args: GitWorktreeArgs, host: Host) -> Outcome:
    """Add a linked worktree, to work on another branch at the same time, or remove one."""
    runner = StepRunner(host)
    if args.action == "remove":
        checked = await runner.step(git_removable_step, Folder(args.path))
        force = ["--force"] * (2 if checked.facts else 1)  # the second overrules its lock
        await runner.configure("worktree", "remove", *force, "--", os.fsdecode(checked.data))
        return runner.done(f"Removed the worktree {one_line(args.path)}.")
    wanted = NewWorktree(args.path, args.new_branch or "", args.ref or "")
    additions = msgspec.json.decode((await runner.step(git_foresee_worktree_step, wanted)).data, type=Additions)

    async def discard(runner: StepRunner) -> None:
        await runner.step(git_discard_worktree_step, additions, quiet=True)
        runner.notes.append("No worktree was made.")

    async with runner.on_failure(discard):
        await runner.step(git_add_worktree_step, wanted)
        await _check_out(runner, args.path)
        brought = await runner.step(git_bring_step, Pair(additions.folder, "."))
        await runner.step(git_finish_worktree_step, msgspec.msgpack.decode(brought.data, type=Finish))
    return runner.done(f"Checked out in {one_line(args.path)}. Give that as `cwd` to work there.")


async def _check_out(runner: StepRunner, folder: str) -> None:
    outcome = await runner.attempt(git_work_step, Work(("checkout", "--force"), folder, checks_out=True))
    if outcome.status.is_error:
        if await runner.ask("diff", "--name-only", "--diff-filter=D", "HEAD", "--", folder=folder):
            raise runner.stop(outcome)
        runner.notes.append("The post-checkout hook failed, but every file is checked out.")
