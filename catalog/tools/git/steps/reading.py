"""Steps that only look."""

import os
from typing import Annotated

import msgspec

from catalog.context import Context
from catalog.rules import Text
from catalog.spec import Args
from catalog.tools.git import git
from catalog.tools.git.inside.repository import WorkingRepository
from protocol.levels import Access
from protocol.outcome import Outcome
from protocol.text import is_unicode

Words = Annotated[tuple[str, ...], Text]
Word = Annotated[str, Text]


class Invocation(Args, frozen=True):
    """A git command, and the folder to run it in."""

    argv: Words
    folder: Word = "."

    @property
    def working_folders(self) -> tuple[str, ...]:
        return (self.folder,)


@git.procedure(access=Access.READ, internal=True)
def git_ask_step(args: Invocation, ctx: Context) -> Outcome:
    finished = WorkingRepository(ctx, args.folder).run(*args.argv, capture=True)
    outcome = finished.outcome("")
    outcome.data = finished.errors if finished.exit_code else finished.output
    return outcome


@git.procedure(access=Access.READ, internal=True)
def git_print_step(args: Invocation, ctx: Context) -> Outcome:
    """For output of any size, which goes to the daemon as it comes."""
    return WorkingRepository(ctx, args.folder).run(*args.argv).outcome()


def with_paths(paths: list[str], ctx: Context) -> Outcome:
    """A name that is not UTF-8 cannot be sent, so the folder above stands for it."""
    sendable = []
    for path in filter(ctx.confinement.contains, paths):
        while not is_unicode(path):
            path = os.path.dirname(path)
        sendable.append(path)
    return Outcome("", data=msgspec.json.encode(list(dict.fromkeys(sendable))))
