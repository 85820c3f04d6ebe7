"""Approval prompts that say what a call is for, and let git list what it would touch."""

from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple, TypeVar

from catalog.host import Host
from catalog.spec import Args
from catalog.tools.git.arguments import without_passwords
from catalog.tools.git.step_runner import StepRunner

A = TypeVar("A", bound=Args)


class GitPreview(NamedTuple):
    headline: str
    listing: Sequence[str] = ()
    """A git command that only reads. Its output follows the headline."""


def previewed(describe: Callable[[A], GitPreview]) -> Callable[[A, Host], Awaitable[str]]:
    async def preview(args: A, host: Host) -> str:
        headline, listing = describe(args)
        listed = without_passwords(await StepRunner(host).find(*listing)) if listing else ""
        return f"{headline}\n\n{listed}".rstrip()

    return preview


def commits(*revisions: str) -> list[str]:
    return ["log", "--format=%h %s", "--no-show-signature", "--max-count=30", *revisions, "--"]


def named(paths: Sequence[str]) -> str:
    return ", ".join(paths) or "the working tree"
