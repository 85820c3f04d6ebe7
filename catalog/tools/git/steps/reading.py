"""Steps that only look."""

import os
import stat
from typing import Annotated

import msgspec

from catalog.context import Context
from catalog.fs.trees import tree_at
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


@git.procedure(access=Access.READ, internal=True)
def git_brought_step(args: Invocation, ctx: Context) -> str:
    """For a commit and a path: not empty if HEAD has changed the path since, and it holds only files that HEAD has."""
    repository, (commit, top) = WorkingRepository(ctx, args.folder), args.argv
    if not repository.records("--literal-pathspecs", "diff-tree", "-r", "-z", commit, "HEAD", "--", top):
        return ""
    listing = repository.records("--literal-pathspecs", "ls-tree", "-r", "-z", "--full-name", "HEAD", "--", top)
    ids = {f"{repository.top}/{name}": it.split()[2] for it, _, name in (row.partition("\t") for row in listing)}
    files = {path: status for path, status in tree_at(ctx, top) if not stat.S_ISDIR(status.st_mode)}
    if not (files and all(stat.S_ISREG(status.st_mode) and status.st_nlink == 1 for status in files.values())):
        return ""
    return "yes" * (repository.ask("hash-object", "--no-filters", "--", *files).split() == [*map(ids.get, files)])


def with_paths(paths: list[str], ctx: Context) -> Outcome:
    """A name that is not UTF-8 cannot be sent, so the folder above stands for it."""
    sendable = []
    for path in filter(ctx.confinement.contains, paths):
        while not is_unicode(path):
            path = os.path.dirname(path)
        sendable.append(path)
    return Outcome("", data=msgspec.json.encode(list(dict.fromkeys(sendable))))
