"""What `stockade worktree merge` and `drop` do in the checkout. Each is one change in its history."""

import os
import tempfile

from catalog.context import Context
from catalog.fs.trees import lineage
from catalog.host import Host
from catalog.spec import Args
from catalog.tools.git import IN_STEPS, SWITCHES, git
from catalog.tools.git.inside.diagnosis import in_progress
from catalog.tools.git.inside.hidden import listed
from catalog.tools.git.inside.repository import WorkingRepository
from catalog.tools.git.merging import merge
from catalog.tools.git.step_runner import StepRunner
from catalog.tools.git.steps.hooked import Work, git_work_step
from catalog.tools.git.steps.reading import Word
from protocol.errors import Failed
from protocol.levels import Access
from protocol.outcome import Outcome
from protocol.text import quoted


class Merge(Args, frozen=True):
    commit: Word
    message: Word
    folder: Word
    """The worktree."""


class Branch(Args, frozen=True):
    name: Word


@git.procedure(access=Access.READ, internal=True, slow=True)
def git_can_merge_step(args: Merge, ctx: Context) -> str:
    repository = WorkingRepository(ctx)
    if in_progress(repository) or repository.files("ls-files", "--unmerged"):
        raise Failed("A merge, rebase, pick or revert is in progress in your checkout. Finish or abort it first.")
    touched = repository.files("diff", f"HEAD...{args.commit}", "--")
    # Git itself would replace an ignored file, or under `merge.autoStash` leave a conflict with the user's changes.
    tracked = {folder for path in repository.files("ls-files") for folder in lineage(path)}
    changed = set(repository.files("diff", "HEAD", "--"))
    untracked = (it for path in touched for it in lineage(path) if it not in tracked and os.path.lexists(it))
    in_the_way = {it for it in untracked if it in touched or not os.path.isdir(it)}
    if lost := sorted(in_the_way | changed.intersection(touched)):
        raise Failed(f"It would overwrite your uncommitted {listed(lost, ctx)}. Commit, stash or move that first.")
    if not repository.run("merge-base", "--is-ancestor", "HEAD", args.commit, capture=True).exit_code:
        return ""
    if staged := repository.files("diff", "--staged", "--"):
        raise Failed(f"You have staged changes to {listed(staged, ctx)}. Commit or unstage them first.")
    with tempfile.TemporaryDirectory() as objects:  # a trial, whose objects stay out of the repository
        env = {"GIT_OBJECT_DIRECTORY": objects, "GIT_ALTERNATE_OBJECT_DIRECTORIES": f'"{repository.common}/objects"'}
        options = ("--write-tree", "--name-only", "--no-messages", "-z")
        tried = repository.run("merge-tree", *options, "HEAD", args.commit, env=env, capture=True)
    if tried.exit_code == 1 and (names := os.fsdecode(tried.output).split("\0")[1:-1]):
        branch = repository.find("branch", "--show-current")
        raise Failed(
            f"It conflicts in {listed((f'{ctx.cwd}/{name}' for name in names), ctx)}. Have the agent merge "
            f"{quoted(branch)} into its branch, or do that yourself in {quoted(args.folder, 1000)}. Then merge again."
        )
    return ""


@git.daemon(**SWITCHES, internal=True)
async def merge_worktree(args: Merge, host: Host) -> Outcome:
    """It never stops halfway."""
    runner = StepRunner(host)
    await runner.step(git_can_merge_step, args)
    # A hook's refusal leaves git in the merge. Git refuses the abort in turn if none has begun.
    abort = Work(("merge", "--abort"), checks_out=True)
    async with runner.on_failure(lambda it: it.host.step(git_work_step, abort, quiet=True)):
        await runner.work(merge(args.commit, "--no-autostash", "--commit", "--no-squash", f"--message={args.message}"))
    return runner.done()


@git.daemon(**IN_STEPS, internal=True, git_state=lambda args: (f"refs/heads/{args.name}", f"config/branch.{args.name}"))
async def drop_worktree(args: Branch, host: Host) -> Outcome:
    """Deletes its branch. The worktree comes back when that does."""
    runner = StepRunner(host)
    await runner.configure("branch", "--delete", "--force", "--", args.name)
    return runner.done()
