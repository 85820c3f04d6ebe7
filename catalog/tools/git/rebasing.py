"""Rebasing, as git would by itself or by a plan."""

from typing import Annotated, Literal

from catalog.flags import flags
from catalog.host import Host
from catalog.rules import Doc, GitRef
from catalog.spec import Args
from catalog.tools.git import SWITCHES, git
from catalog.tools.git.merging import SeriesAction, resume, resuming
from catalog.tools.git.previews import GitPreview, checked_out, commits
from catalog.tools.git.step_runner import StepRunner
from catalog.tools.git.steps.hooked import Work
from catalog.tools.git.steps.rebase_plan import MOST_ENTRIES, PlanEntry, RebasePlan, git_rebase_plan_step
from protocol.errors import Invalid
from protocol.outcome import Outcome


def rebase(upstream: str, *options: str, onto: str | None = None, todo: str = "") -> Work:
    argv = ("rebase", *options, *flags(onto=onto), upstream)
    base = onto or upstream
    return Work(argv, touches=("log", f"HEAD...{base}", "--"), commits=True, merged=(base,), todo=todo)


class GitRebaseArgs(Args, frozen=True):
    ref: Annotated[str, GitRef, Doc("Replay the commits that this revision lacks on top of it.")] = "@{upstream}"
    action: SeriesAction = "start"
    onto: Annotated[str | None, GitRef, Doc("Put them on top of this instead.")] = None
    plan: Annotated[
        tuple[PlanEntry, ...], Doc("What to do with each of those commits, in their new order, oldest first.")
    ] = ()
    autosquash: Annotated[bool, Doc("Fold `fixup!` and `squash!` commits into their targets.")] = False
    autostash: Annotated[bool, Doc("Put uncommitted changes aside meanwhile.")] = False
    favour: Annotated[
        Literal["ours", "theirs"] | None, Doc("Settle conflicting lines: `ours` is the new base, `theirs` the commit.")
    ] = None

    def __post_init__(self) -> None:
        if self.plan and (self.action != "start" or self.autosquash):
            raise Invalid("A `plan` starts a rebase and decides all of it. Leave out `action` and `autosquash`.")
        if len(self.plan) > MOST_ENTRIES:
            raise Invalid(f"A plan has at most {MOST_ENTRIES:,} commits. Give a later `ref`.")
        if next((entry.action for entry in self.plan if entry.action != "drop"), "") in ("squash", "fixup"):
            raise Invalid("plan: `squash` and `fixup` join the commit before, so the first one cannot have them.")


async def _preview_rebase(args: GitRebaseArgs, host: Host) -> str:
    runner = StepRunner(host)
    if args.action != "start":
        return await resuming("rebase", args.action).shown(runner)
    base = args.onto or args.ref
    base = ("@{" in base and await runner.find("rev-parse", "--abbrev-ref", base)) or base
    plan = "".join(f"\n{entry.action} {entry.commit} {entry.message or ''}".rstrip() for entry in args.plan)
    headline = f"Rewrite the commits of {await checked_out(runner)} on top of {base}.{plan}"
    return await GitPreview(headline, commits(f"{args.ref}..HEAD")).shown(runner)


@git.daemon(**SWITCHES, preview=_preview_rebase)
async def git_rebase(args: GitRebaseArgs, host: Host) -> Outcome:
    """Rebase the current branch, or continue, skip or abort that. A `plan` reorders, rewords, squashes or drops."""
    if args.action != "start":
        return await resume(host, "rebase", args.action)
    runner = StepRunner(host)
    todo = (await runner.step(git_rebase_plan_step, RebasePlan(args.ref, args.plan))).data.decode() if args.plan else ""
    # Before git 2.44 only an interactive rebase squashes. Without a plan, its list is accepted as it is.
    options = flags(
        interactive=args.autosquash or bool(todo),
        autosquash=args.autosquash,
        autostash=args.autostash,
        strategy_option=args.favour,
    )
    await runner.work(rebase(args.ref, *options, onto=args.onto, todo=todo))
    return runner.done()
