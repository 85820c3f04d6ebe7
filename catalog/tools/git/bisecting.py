"""Finding the commit that broke something, by hand or with a command.

`git bisect run` would start the command where `.git` is writable. Here each try is a step in Exec's own sandbox.
"""

import re
from contextlib import nullcontext
from typing import Annotated, Literal

from catalog.host import Host
from catalog.rules import CommandName, Doc, GitRef, PassThrough
from catalog.spec import Args, Command
from catalog.tools.git import SWITCHES, git
from catalog.tools.git.arguments import OnlyPaths, given, pathspecs, require
from catalog.tools.git.previews import GitPreview, previewed_on_branch
from catalog.tools.git.step_runner import StepRunner
from catalog.tools.git.steps.hooked import Work
from catalog.tools.system.execute import ExecArgs, exec_
from protocol.errors import Failed, Invalid
from protocol.levels import Access, Permission
from protocol.outcome import Outcome
from protocol.text import one_line, quoted

_SKIP = 125
_NOT_STARTED = (126, 127)
"""What a shell answers for a command that it cannot run."""
_BAD, _GOOD = "refs/bisect/bad", "refs/bisect/good-*"


class GitBisectArgs(Args, frozen=True):
    action: Annotated[
        Literal["start", "good", "bad", "skip", "reset", "log", "run"],
        Doc("`good`, `bad` and `skip` judge a commit; `run` lets `command` judge them all; `reset` ends the search."),
    ]
    ref: Annotated[str | None, GitRef, Doc("The commit to judge, or with `good` a bad one. HEAD by default.")] = None
    good: Annotated[tuple[str, ...], GitRef, Doc("For `start` and `run`: commits known to be good.")] = ()
    paths: OnlyPaths = ()
    command: Annotated[
        str | None, CommandName, Doc("For `run`, as in Exec. Exit 0 is good, 125 skips, 128 and up aborts, else bad.")
    ] = None
    args: Annotated[tuple[str, ...], PassThrough, Doc("The command's arguments.")] = ()

    def __post_init__(self) -> None:
        if self.action == "run":
            require("run", command=self.command, good=self.good or not (self.ref or self.paths))
        elif self.command or self.args:
            raise Invalid("`command` and `args` are for the action `run`.")


@previewed_on_branch
def _preview(args: GitBisectArgs, branch: str) -> GitPreview:
    if args.action == "reset":
        return GitPreview("End the bisection, and go back to where it began.")
    if args.command:
        which = f"from {', '.join(args.good)} to {args.ref or branch}" if args.good else "of the bisection in progress"
        return GitPreview(f"Check out commits {which}, and at each run:\n{Command(args.args).shown(args.command)}")
    verb = "Start a bisection from" if args.action == "start" else f"Mark as {args.action}:"
    return GitPreview(f"{verb} {args.ref or branch}. Git checks out the next commit to try.")


@git.daemon(
    **SWITCHES,
    destructive=False,
    access_for=lambda args: {"log": Access.READ, "run": Access.RUN}.get(args.action, Access.WRITE),
    also_needs=lambda args: [Permission.SYSTEM_EXEC] * (args.action == "run"),
    ecosystems=True,
    preview=_preview,
)
async def git_bisect(args: GitBisectArgs, host: Host) -> Outcome:
    """Find the commit that broke something. With `good` and a test `command`, `run` does it all, and then goes back."""
    runner = StepRunner(host)
    if args.action == "log":
        return runner.done(await runner.ask("bisect", "log"))
    if args.command:
        return await _run(runner, args, ExecArgs(args.command, args.args))
    await (_start(runner, args) if args.action == "start" else _mark(runner, args.action, args.ref))
    return runner.done()


async def _start(runner: StepRunner, args: GitBisectArgs) -> None:
    bad = args.ref or "HEAD"
    argv = ("bisect", "start", *([bad, *args.good] if args.ref or args.good else []), *pathspecs(args.paths))
    touches = ("log", bad, "--not", *args.good, "--") if args.good else ()
    async with nullcontext() if await runner.find("bisect", "log") else runner.on_failure(_end):
        await runner.work(Work(argv, touches=touches, checks_out=True))


async def _mark(runner: StepRunner, verdict: str, ref: str | None = None) -> None:
    candidates = ("log", "HEAD", _BAD, "--not", f"--glob={_GOOD}", "--") if await _good_ones(runner) else ()
    await runner.work(Work(("bisect", verdict, *given(ref)), may_touch=candidates, checks_out=True))


async def _good_ones(runner: StepRunner) -> list[str]:
    return (await runner.ask("for-each-ref", "--format=%(objectname)", _GOOD)).split()


async def _end(runner: StepRunner) -> None:
    if await runner.find("bisect", "log"):
        await _mark(runner, "reset")


async def _run(runner: StepRunner, args: GitBisectArgs, command: ExecArgs) -> Outcome:
    """A bisection that it starts it also ends. One that was in progress stays so."""
    if args.good:
        if await runner.find("bisect", "log"):
            raise Failed("A bisection is in progress. Leave out `good` to go on with it, or end it with `reset`.")
        await _start(runner, args)
    elif not (await _good_ones(runner) and await runner.find("rev-parse", "--verify", "--quiet", _BAD)):
        raise Failed("No bisection with a good and a bad commit is in progress. Give `good`.")

    async def leave(runner: StepRunner) -> None:
        if not args.good:
            return runner.notes.append("The bisection is still in progress: `run` goes on, and `reset` ends it.")
        good = ", ".join(commit[:12] for commit in await _good_ones(runner))
        runner.notes.append(f"So far: `good` {good}, and `ref` {(await runner.ask('rev-parse', _BAD))[:12]}.")
        async with runner.on_failure(_cannot_end):
            await _end(runner)
        return runner.notes.append("The bisection is ended, and the checkout is back where it began.")

    async with runner.on_failure(leave):
        culprit = await _search(runner, command)
    runner.notes.append(f"The first bad commit is {one_line(culprit)}")
    if args.good:
        async with runner.on_failure(_cannot_end):
            await _end(runner)
    else:
        runner.notes.append("Action `reset` ends the bisection.")
    return runner.done()


async def _cannot_end(runner: StepRunner) -> None:
    runner.notes.append("The bisection is still in progress. Discard what the command changed, then call `reset`.")


async def _search(runner: StepRunner, command: ExecArgs) -> str:
    """The first bad commit, with its subject."""
    is_proven = False
    while not (found := re.search(r"^# first \S+ commit: \[(\w+)\](.*)\Z", await runner.ask("bisect", "log"), re.M)):
        code = await _try(runner, command)
        if code in _NOT_STARTED and not is_proven:  # as git does, lest a typo in a script make every commit bad
            here, good = await runner.ask("rev-parse", "HEAD"), (await _good_ones(runner))[0]
            await _visit(runner, good)
            is_proven = await _try(runner, command) != code
            await _visit(runner, here)
            if not is_proven:
                raise Failed(f"The command exits with {code} at a good commit too, so it seems not to run. Mend it.")
        await _mark(runner, "skip" if code == _SKIP else "bad" if code else "good")
    return found[1] + found[2]


async def _visit(runner: StepRunner, commit: str) -> None:
    checkout = ("checkout", "--quiet", "--detach", commit)
    await runner.work(Work(checkout, may_touch=("diff", "HEAD", commit, "--"), checks_out=True))


async def _try(runner: StepRunner, command: ExecArgs) -> int:
    commit = (await runner.ask("rev-parse", "HEAD"))[:12]
    runner.host.emit(f"--- {commit} ---\n".encode())
    outcome = await runner.attempt(exec_, command)
    if outcome.exit_code is None or not 0 <= outcome.exit_code < 128:
        raise runner.stop(outcome, f"{quoted(command.command)} gave no verdict at {commit}, which stops the search.")
    return outcome.exit_code
