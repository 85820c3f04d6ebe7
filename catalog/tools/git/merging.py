"""Bringing commits together. Each of these can stop at a conflict, and then be continued or aborted."""

from typing import Annotated, Literal

from catalog.flags import flags
from catalog.host import Host
from catalog.rules import Between, Doc, GitRef, Text
from catalog.spec import Args
from catalog.tools.git import COMMITS, SWITCHES, git
from catalog.tools.git.arguments import given, require
from catalog.tools.git.previews import GitPreview, commits, previewed_on_branch
from catalog.tools.git.step_runner import StepRunner
from catalog.tools.git.steps.hooked import Work
from protocol.errors import Failed
from protocol.outcome import Outcome

SeriesAction = Annotated[
    Literal["start", "continue", "skip", "abort"],
    Doc("After a conflict: `continue` once it is resolved and staged, `skip` that commit, or `abort`."),
]
Favour = Annotated[Literal["ours", "theirs"] | None, Doc("Settle conflicting lines for this side.")]


def resuming(what: str, action: str) -> GitPreview:
    loss = "" if action == "continue" else " Edits made to resolve it are discarded; Undo can bring them back."
    return GitPreview(
        f"{action.capitalize()} the {what} in progress.{loss}", ["status", "--short", "--untracked-files=no"]
    )


async def resume(host: Host, command: str, action: str) -> Outcome:
    runner = StepRunner(host)
    back_to = "ORIG_HEAD" if (command, action) == ("rebase", "abort") else "HEAD"
    touches = () if action == "continue" else ("diff", "-R", back_to, "--")
    await runner.work(Work((command, f"--{action}"), touches=touches, checks_out=True, commits=action != "abort"))
    return runner.done(f"The {command} is aborted." if action == "abort" else "")


def merge(ref: str, *options: str) -> Work:
    argv = ("merge", "--no-edit", *options, ref)
    return Work(argv, touches=("diff", f"HEAD...{ref}", "--"), commits=True, merged=(ref,))


class GitMergeArgs(Args, frozen=True):
    ref: Annotated[str | None, GitRef, Doc("The branch or commit to merge into the current branch.")] = None
    action: Annotated[
        Literal["start", "continue", "abort"],
        Doc("After a conflict: `continue` once it is resolved and staged, or `abort`."),
    ] = "start"
    message: Annotated[str | None, Text, Doc("For the merge commit.")] = None
    fast_forward: Annotated[Literal["only", "never"] | None, Doc("By default, where possible.")] = None
    squash: Annotated[bool, Doc("Stage the changes as one, without committing.")] = False
    no_commit: Annotated[bool, Doc("Stop before the merge commit.")] = False
    favour: Favour = None

    def __post_init__(self) -> None:
        if self.action == "start":
            require("merge", ref=self.ref)


@previewed_on_branch
def _preview_merge(args: GitMergeArgs, branch: str) -> GitPreview:
    if args.action != "start":
        return resuming("merge", args.action)
    return GitPreview(f"{'Squash' if args.squash else 'Merge'} {args.ref} into {branch}.", commits(f"HEAD..{args.ref}"))


@git.daemon(**SWITCHES, preview=_preview_merge)
async def git_merge(args: GitMergeArgs, host: Host) -> Outcome:
    """Merge a branch into the current one, or continue or abort a merge."""
    runner = StepRunner(host)
    if args.action == "continue" and args.message:  # `merge --continue` takes none
        if not await runner.find("rev-parse", "--verify", "--quiet", "MERGE_HEAD"):
            raise Failed("No merge is in progress.")
        await runner.work(Work(("commit", "--file=-"), commits=True, stdin=args.message))
        return runner.done()
    if args.action != "start" or not args.ref:
        return await resume(host, "merge", args.action)
    options = flags(
        message=args.message,
        ff_only=args.fast_forward == "only",
        no_ff=args.fast_forward == "never",
        squash=args.squash,
        no_commit=args.no_commit,
        strategy_option=args.favour,
    )
    await runner.work(merge(args.ref, *options))
    return runner.done()


class SeriesArgs(Args, frozen=True):
    refs: Annotated[tuple[str, ...], GitRef, Doc("Commits, or ranges such as `a..b`.")] = ()
    action: SeriesAction = "start"
    no_commit: Annotated[bool, Doc("Only stage the changes.")] = False
    mainline: Annotated[int | None, Between(1, 64), Doc("For a merge commit: the parent to compare with.")] = None

    def __post_init__(self) -> None:
        if self.action == "start":
            require("start", refs=self.refs)

    def prompt(self, command: str, branch: str) -> GitPreview:
        if self.action != "start":
            return resuming(command, self.action)
        return GitPreview(f"{command.capitalize()} {', '.join(self.refs)} on {branch}.", self._listing())

    def _listing(self) -> list[str]:
        return ["log", "--format=%h %s", "--no-walk", *self.refs, "--"]


async def _series(host: Host, command: str, args: SeriesArgs, *options: str) -> Outcome:
    if args.action != "start":
        return await resume(host, command, args.action)
    runner = StepRunner(host)
    argv = (command, "--no-edit", *options, *flags(no_commit=args.no_commit, mainline=args.mainline), *args.refs)
    touches = ("log", "--no-walk", *given("-R" * (command == "revert")), *args.refs, "--")
    await runner.work(Work(argv, touches=touches, commits=True))
    return runner.done("The changes are staged." if args.no_commit else "")


class GitCherryPickArgs(SeriesArgs, frozen=True):
    record_origin: Annotated[bool, Doc("Name the original commit in the message.")] = False


@previewed_on_branch
def _preview_cherry_pick(args: SeriesArgs, branch: str) -> GitPreview:
    return args.prompt("cherry-pick", branch)


@git.daemon(**COMMITS, preview=_preview_cherry_pick)
async def git_cherry_pick(args: GitCherryPickArgs, host: Host) -> Outcome:
    """Copy commits onto the current branch, or continue, skip or abort that."""
    return await _series(host, "cherry-pick", args, *given("-x" * args.record_origin))


@previewed_on_branch
def _preview_revert(args: SeriesArgs, branch: str) -> GitPreview:
    return args.prompt("revert", branch)


@git.daemon(**COMMITS, preview=_preview_revert)
async def git_revert(args: SeriesArgs, host: Host) -> Outcome:
    """Add commits that take earlier ones back, or continue, skip or abort that."""
    return await _series(host, "revert", args)
