"""Searching and listing what a repository holds."""

from typing import Annotated, Literal

from catalog.context import Context
from catalog.flags import flags
from catalog.rules import Between, Doc, GitRef, Glob, Text
from catalog.spec import Args, Argv, Command, NoArgs
from catalog.tools.git import git
from catalog.tools.git.arguments import PathsOrPatterns, given, without_passwords
from catalog.tools.git.inside.patterns import pattern_pathspecs
from catalog.tools.git.inside.repository import WorkingRepository
from protocol.levels import Access

Pattern = Annotated[str | None, Glob, Doc("Only names that match this glob.")]
Contains = Annotated[str | None, GitRef, Doc("Only those that contain this commit.")]


class GitGrepArgs(Args, frozen=True):
    pattern: Annotated[str, Text, Doc("An extended regular expression.")]
    ref: Annotated[str | None, GitRef, Doc("Search this revision instead of the working tree.")] = None
    paths: PathsOrPatterns = ()
    literal: Annotated[bool, Doc("The pattern is plain text.")] = False
    ignore_case: Annotated[bool, Doc("Ignore case.")] = False
    context: Annotated[int | None, Between(0, 100), Doc("Lines around each match.")] = None
    names_only: Annotated[bool, Doc("List only the files that match.")] = False


@git.command(access=Access.READ)
def git_grep(args: GitGrepArgs, ctx: Context) -> Command:
    """Search tracked files, now or at any revision. Prints `path:line:text`."""
    syntax = "--fixed-strings" if args.literal else "--extended-regexp"
    options = flags(ignore_case=args.ignore_case, context=args.context, files_with_matches=args.names_only)
    paths = pattern_pathspecs(args.paths, ctx, args.ref)
    argv = ["grep", "--line-number", syntax, *options, "-e", args.pattern, *given(args.ref), *paths]
    return Command(argv, ok=(0, 1))


_FILE_KINDS = {
    "tracked": ["ls-files", "--cached", "--deduplicate"],
    "modified": ["ls-files", "--modified", "--deduplicate"],
    "untracked": ["ls-files", "--others", "--exclude-standard"],
    "ignored": ["ls-files", "--others", "--ignored", "--exclude-standard", "--directory"],
    "conflicted": ["diff", "--name-only", "--relative", "--diff-filter=U"],
}


class GitLsFilesArgs(Args, frozen=True):
    paths: PathsOrPatterns = ()
    kind: Annotated[Literal["tracked", "modified", "untracked", "ignored", "conflicted"], Doc("Which.")] = "tracked"
    ref: Annotated[str | None, GitRef, Doc("List this revision's files instead.")] = None


@git.command(access=Access.READ)
def git_ls_files(args: GitLsFilesArgs, ctx: Context) -> Argv:
    """List files by what git knows of them, one a line."""
    paths = pattern_pathspecs(args.paths, ctx, args.ref)
    if not args.ref:
        return [*_FILE_KINDS[args.kind], *paths]
    if not any(path.startswith(":(glob") for path in paths):
        return ["ls-tree", "-r", "--name-only", args.ref, *paths]
    # `ls-tree` takes no pattern, but a revision's files are also what it adds to nothing.
    return ["diff-tree", "-r", "--name-only", "--relative", WorkingRepository(ctx).empty_tree, args.ref, *paths]


class GitRevParseArgs(Args, frozen=True):
    ref: Annotated[str, GitRef, Doc("A revision, such as `HEAD~2` or `@{upstream}`.")] = "HEAD"
    show: Annotated[
        Literal["id", "short", "name", "top"],
        Doc("Its full or short id, its branch name, or the repository's top folder."),
    ] = "id"
    merge_base: Annotated[str | None, GitRef, Doc("Give the common ancestor of `ref` and this instead.")] = None


@git.command(access=Access.READ)
def git_rev_parse(args: GitRevParseArgs) -> Argv:
    """Resolve a revision to its id or name, or find a common ancestor."""
    if args.merge_base:
        return ["merge-base", args.ref, args.merge_base]
    if args.show == "top":
        return ["rev-parse", "--show-toplevel"]
    return ["rev-parse", "--verify", *flags(short=args.show == "short", abbrev_ref=args.show == "name"), args.ref]


class GitBranchListArgs(Args, frozen=True):
    remotes: Annotated[bool, Doc("Include the remotes' branches.")] = False
    pattern: Pattern = None
    contains: Contains = None
    merged: Annotated[str | None, GitRef, Doc("Only those merged into this revision.")] = None


@git.command(access=Access.READ)
def git_branch_list(args: GitBranchListArgs) -> Argv:
    """List branches with their latest commit and upstream. `*` marks the current one."""
    options = flags(all=args.remotes, contains=args.contains, merged=args.merged)
    return ["branch", "--list", "-vv", *options, "--", *given(args.pattern)]


class GitTagListArgs(Args, frozen=True):
    pattern: Pattern = None
    contains: Contains = None


@git.command(access=Access.READ)
def git_tag_list(args: GitTagListArgs) -> Argv:
    """List tags with their subjects, highest version first."""
    options = flags(sort="-version:refname", contains=args.contains)
    return ["tag", "--list", "-n1", *options, "--", *given(args.pattern)]


@git.command(access=Access.READ)
def git_stash_list(args: NoArgs) -> Argv:
    """List stashes, newest first. GitDiff with `stash@{0}^!` shows one."""
    return ["stash", "list"]


@git.procedure(access=Access.READ)
def git_remote_list(args: NoArgs, ctx: Context) -> str:
    """List remotes and their addresses, without any password."""
    return without_passwords(WorkingRepository(ctx).ask("remote", "--verbose"))


@git.procedure(access=Access.READ)
def git_worktree_list(args: NoArgs, ctx: Context) -> str:
    """List the repository's worktrees: folder, commit and branch."""
    # Git calls a worktree prunable when it cannot see it, as it cannot see any outside the workspace.
    lines = WorkingRepository(ctx).ask("worktree", "list").splitlines()
    return "\n".join(
        line if ctx.confinement.contains(line.split("  ")[0]) else line.removesuffix(" prunable") for line in lines
    )
