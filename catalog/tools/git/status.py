"""What has changed. GitStatus is polled, so it stays one process that takes no lock."""

from typing import Annotated

from catalog.context import Context, Finished
from catalog.flags import flags
from catalog.rules import Between, Doc, GitRef, Obvious
from catalog.spec import Args, Argv, Command
from catalog.tools.git import git
from catalog.tools.git.arguments import PathsOrPatterns, given
from catalog.tools.git.inside.patterns import pattern_pathspecs
from protocol.levels import Access


class GitStatusArgs(Args, frozen=True):
    paths: PathsOrPatterns = ()


@git.command(access=Access.READ, everyday=True)
def git_status(args: GitStatusArgs, ctx: Context) -> Command:
    """Show the branch and changed files, as `git status --short` does."""
    # The short form is the same in every locale, and loading one is a twentieth of git's time.
    return Command(["status", "--short", "--branch", *pattern_pathspecs(args.paths, ctx)], env={"LC_ALL": "C"})


class GitDiffArgs(Args, frozen=True):
    ref: Annotated[str | None, GitRef, Doc("A revision, or a range such as `main...HEAD`.")] = None
    staged: Annotated[bool, Obvious("Show what is staged.")] = False
    paths: PathsOrPatterns = ()
    stat: Annotated[bool, Obvious("Only names and line counts.")] = False
    context: Annotated[int | None, Between(0, 1000), Obvious("Lines around each change.")] = None


def _without_usage(args: Args, finished: Finished, ctx: Context) -> str | None:
    """Outside a repository, git prints every option of `diff --no-index`."""
    if finished.exit_code and finished.output.startswith(b"warning: Not a git repository"):
        return "This folder is not in a git repository. Diff compares two files."
    return None


@git.command(access=Access.READ, everyday=True, summarise=_without_usage)
def git_diff(args: GitDiffArgs, ctx: Context) -> Argv:
    """Show changes to tracked files: unstaged ones by default."""
    shape = ["--stat=200"] if args.stat else flags(unified=args.context)
    paths = pattern_pathspecs(args.paths, ctx, args.ref)
    return ["diff", "--no-ext-diff", *shape, *flags(staged=args.staged), *given(args.ref), *paths]
