"""Approval prompts that say what a call is for, and let git list what it would touch."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from catalog.spec import Args

A = TypeVar("A", bound=Args)


class Prompt(NamedTuple):
    headline: str
    listing: Sequence[str] = ()
    """A git command that only reads. Its output follows the headline."""


def previewed(describe: Callable[[A], Prompt]) -> Callable[..., Any]:
    def preview(args: A, ctx: object = None) -> str:
        return describe(args).headline

    return preview


def commits(*revisions: str) -> list[str]:
    return ["log", "--format=%h %s", "--no-show-signature", "--max-count=30", *revisions, "--"]


def named(paths: Sequence[str]) -> str:
    return ", ".join(paths) or "the working tree"
