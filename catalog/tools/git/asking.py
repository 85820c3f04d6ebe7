"""Which calls ask the user whatever the policy says: those that take away what the whole repository shares."""

from typing import Annotated

from catalog.context import Context
from catalog.history.history import History
from catalog.history.model import Action
from catalog.history.wording import git_name
from catalog.host import Host
from catalog.rules import Text
from catalog.spec import Args
from catalog.tools.files import files
from catalog.tools.git.step_runner import StepRunner
from protocol.levels import Access


class EntryName(Args, frozen=True):
    name: Annotated[str, Text]


@files.native(access=Access.READ, internal=True, uses_history=True)
def made_here_step(args: EntryName, ctx: Context) -> str:
    """Not empty if a call in this workspace made that entry of git's state."""
    log = History(ctx.limits).log
    for header in log.headers():
        ctx.check()
        for step in reversed(log.steps(header.number)) if header.call else ():
            is_it = step.action is Action.GIT and step.source == args.name
            if is_it and not (step.before.content and step.after.content):
                return "yes" * bool(step.after.content)
    return ""


async def why_not_its_own(host: Host, *refs: str) -> str:
    """For a call that deletes or replaces these refs or stashes. In a worktree, only those made there are its own."""
    runner = StepRunner(host)
    folders = (await runner.find("rev-parse", "--path-format=absolute", "--git-dir", "--git-common-dir")).split("\n")
    for ref in refs if len(set(folders)) > 1 else ():
        if target := await runner.find("rev-parse", "--verify", "--quiet", ref):
            name = f"stash/{target}" if ref.startswith("stash@") else ref
            if not (await host.step(made_here_step, EntryName(name), quiet=True)).text:
                return f"It takes away the {git_name(name)}, which was not made in this worktree and may be yours."
    return ""
