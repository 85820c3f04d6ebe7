"""Approval prompts that say what a call is for, and let git list what it would touch."""

from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple, TypeVar

from catalog.host import Host
from catalog.spec import Args
from catalog.tools.git.arguments import without_passwords
from catalog.tools.git.step_runner import StepRunner

A = TypeVar("A", bound=Args)
Preview = Callable[[A, Host], Awaitable[str]]

_MOST_COMMITS = 30
_ONE_MORE = f"--max-count={_MOST_COMMITS + 1}"


class GitPreview(NamedTuple):
    headline: str
    listing: Sequence[str] = ()
    """A git command that only reads. Its output follows the headline."""

    async def shown(self, runner: StepRunner) -> str:
        lines = without_passwords(await runner.find(*self.listing)).split("\n") if self.listing else []
        if _ONE_MORE in self.listing and len(lines) > _MOST_COMMITS:
            lines[_MOST_COMMITS:] = ["and older commits, which are not listed"]
        return "\n".join([self.headline, "", *lines]).rstrip()


def previewed(describe: Callable[[A], GitPreview]) -> Preview[A]:
    async def preview(args: A, host: Host) -> str:
        return await describe(args).shown(StepRunner(host))

    return preview


def previewed_on_branch(describe: Callable[[A, str], GitPreview]) -> Preview[A]:
    """`describe` is also told the name of what is checked out."""

    async def preview(args: A, host: Host) -> str:
        runner = StepRunner(host)
        return await describe(args, await checked_out(runner)).shown(runner)

    return preview


async def checked_out(runner: StepRunner) -> str:
    return (
        await runner.find("branch", "--show-current") or f"HEAD ({await runner.find('rev-parse', '--short', 'HEAD')})"
    )


def commits(*revisions: str, label: str = "") -> list[str]:
    return ["log", f"--format={label}%h %s", "--no-show-signature", _ONE_MORE, *revisions, "--"]


def named(paths: Sequence[str]) -> str:
    return ", ".join(paths) or "the working tree"
