"""Getting commits from a remote. The transfer and the checkout are separate steps, in separate sandboxes."""

import re
from typing import Annotated, Literal

from catalog.context import Context
from catalog.flags import flags
from catalog.host import Host
from catalog.rules import Between, Doc, WritePath
from catalog.spec import Args, NoArgs
from catalog.tools.git import OVER_NETWORK, SWITCHES, git
from catalog.tools.git.arguments import RefName, RemoteUrl, WhichRemote, given
from catalog.tools.git.inside.repository import WorkingRepository
from catalog.tools.git.merging import merge
from catalog.tools.git.previews import GitPreview, checked_out, previewed
from catalog.tools.git.rebasing import rebase
from catalog.tools.git.remotes import Remote, RepositoryConfig, cloned, described
from catalog.tools.git.step_runner import StepRunner
from catalog.tools.git.steps.cloning import Clone
from catalog.tools.git.steps.hooked import Work
from catalog.tools.git.submodules import update_submodules
from protocol.errors import Failed, Invalid
from protocol.levels import Access, Permission
from protocol.outcome import Outcome
from protocol.protected import has_protected_name
from protocol.text import one_line, quoted

Depth = Annotated[int | None, Between(1, 1_000_000), Doc("Only this many commits of history.")]

_FETCH = ("fetch", "--no-recurse-submodules")
_NO = ("false", "no", "off", "0")


def _also_writes(args: Args) -> tuple[Permission, ...]:
    return (Permission.GIT_WRITE,)


class GitCloneArgs(Args, frozen=True):
    url: Annotated[str, RemoteUrl, Doc("An HTTPS or SSH address, or a folder.")]
    path: Annotated[str | None, WritePath, Doc("A new or empty folder; by default named after the repository.")] = None
    branch: Annotated[str | None, RefName, Doc("The branch or tag to check out.")] = None
    depth: Depth = None
    submodules: Annotated[bool, Doc("Also get its submodules.")] = False

    def __post_init__(self) -> None:
        if not self.path and (has_protected_name(self.folder) or not re.fullmatch(r"\w[^/]*", self.folder)):
            raise Invalid("The address gives no usable name for the folder. Give `path`.")

    @property
    def folder(self) -> str:
        return self.path or re.split("[/:]", re.sub(r"/*(\.git)?/*$", "", self.url))[-1]


@previewed
def _preview_clone(args: GitCloneArgs) -> GitPreview:
    return GitPreview(f"Clone {args.url} into {args.folder}, with the user's credentials.")


@git.daemon(**OVER_NETWORK, also_needs=_also_writes, destructive=False, preview=_preview_clone)
async def git_clone(args: GitCloneArgs, host: Host) -> Outcome:
    """Clone a repository into the workspace, with the user's credentials."""
    runner = StepRunner(host)
    url = f"file://{args.url}" if args.depth and args.url.startswith("/") else args.url
    failure = None
    async with cloned(runner, Clone(url, args.folder, tuple(flags(branch=args.branch, depth=args.depth)))):
        if has_commits := await runner.find("rev-parse", "--verify", "--quiet", "HEAD", folder=args.folder):
            remote = await Remote.default(runner, args.folder)
            checkout = Work(("checkout", "--force"), args.folder, checks_out=True)
            failure = await remote.check_out(runner, "HEAD", checkout)
    if failure:
        raise failure
    if has_commits and args.submodules:
        async with runner.saying_on_failure("The clone itself is complete. GitSubmodule's `update` there goes on."):
            await update_submodules(runner, args.folder, recursive=True)
    return runner.done(f"Cloned into {one_line(args.folder)}.")


class GitFetchArgs(Args, frozen=True):
    remote: WhichRemote = None
    ref: Annotated[str | None, RefName, Doc("Only this, into FETCH_HEAD: a branch, or `pull/7/head`.")] = None
    prune: Annotated[bool, Doc("Forget branches that the remote no longer has.")] = False
    tags: Annotated[bool, Doc("Get every tag.")] = False
    depth: Depth = None
    unshallow: Annotated[bool, Doc("Get the history that a shallow clone lacks.")] = False


async def _preview_fetch(args: GitFetchArgs, host: Host) -> str:
    runner = StepRunner(host)
    source = await described(runner, args.remote or (await RepositoryConfig.read(runner)).default_remote())
    return f"Fetch {args.ref or 'new commits'} from {source}, with the user's credentials. No file changes."


@git.daemon(**OVER_NETWORK, destructive=False, preview=_preview_fetch)
async def git_fetch(args: GitFetchArgs, host: Host) -> Outcome:
    """Download a remote's new commits, and the LFS files of `ref` or the upstream. Changes no branch or file."""
    runner = StepRunner(host)
    remote = await (Remote.find(runner, args.remote) if args.remote else Remote.default(runner))
    options = flags(prune=args.prune, tags=args.tags, depth=args.depth, unshallow=args.unshallow)
    await remote.transfer(runner, *_FETCH, *options, remote.name, *given(args.ref))
    await remote.fetch_large_files(runner, "FETCH_HEAD")
    return runner.done(f"Fetched {one_line(remote.name)}.")


class GitPullArgs(Args, frozen=True):
    remote: WhichRemote = None
    branch: Annotated[str | None, RefName, Doc("The remote's branch; by default the upstream.")] = None
    mode: Annotated[
        Literal["ff_only", "merge", "rebase"] | None, Doc("By default as the config says, or else `ff_only`.")
    ] = None
    autostash: Annotated[bool, Doc("Put uncommitted changes aside meanwhile.")] = False


async def _preview_pull(args: GitPullArgs, host: Host) -> str:
    runner = StepRunner(host)
    settings = await RepositoryConfig.read(runner)
    theirs = args.branch or settings.first(f"branch.{settings.branch}.merge").removeprefix("refs/heads/")
    source = f"{theirs or 'no branch'} from {await described(runner, args.remote or settings.default_remote())}"
    mode = args.mode or _configured_mode(*_pull_settings(settings))
    return f"Fetch {source} with the user's credentials, then update {await checked_out(runner)} ({mode})."


@git.procedure(access=Access.READ, internal=True)
def git_fetched_upstream_step(args: NoArgs, ctx: Context) -> Outcome:
    """A fetch succeeds without the upstream, and FETCH_HEAD then stands for whichever branch is listed first."""
    with open(f"{WorkingRepository(ctx).gitdir}/FETCH_HEAD", "rb") as file:
        commit, mark, *_ = *file.readline().split(b"\t"), b"not-for-merge"
    return Outcome("", data=b"" if mark else commit)


@git.daemon(**OVER_NETWORK, also_needs=_also_writes, preview=_preview_pull, git_state=SWITCHES["git_state"])
async def git_pull(args: GitPullArgs, host: Host) -> Outcome:
    """Fetch, then bring the current branch up to date. After a conflict, go on with GitMerge or GitRebase."""
    runner = StepRunner(host)
    settings = await RepositoryConfig.read(runner)
    remote = await Remote.find(runner, args.remote or settings.default_remote())
    tracks = settings.first(f"branch.{settings.branch}.remote") == remote.name
    if not (args.branch or (tracks and settings.first(f"branch.{settings.branch}.merge"))):
        raise Failed(f"This branch has no upstream on {quoted(remote.name)}. Give `branch`, or set one with GitBranch.")
    await remote.transfer(runner, *_FETCH, remote.name, *given(args.branch))
    if not (await runner.step(git_fetched_upstream_step, NoArgs())).data:
        gone = settings.first(f"branch.{settings.branch}.merge").removeprefix("refs/heads/")
        raise Failed(
            f"{quoted(remote.name)} has no branch {quoted(gone)}: it may have been merged and deleted. "
            "This branch is unchanged. Give `branch` to pull another, or call GitPush to publish this one."
        )
    large_files = await remote.fetch_large_files(runner, "FETCH_HEAD")

    rebases, forward = _pull_settings(settings)
    mode = args.mode or _configured_mode(rebases, forward)
    options = flags(autostash=args.autostash)
    if mode == "rebase" and await runner.find("rev-parse", "--verify", "--quiet", "HEAD"):
        # The fork point leaves out commits that the upstream once had and has since dropped.
        upstream = f"{remote.name}/{args.branch}" if args.branch else "@{upstream}"
        fork = await runner.find("merge-base", "--fork-point", upstream, "HEAD")
        options += flags(rebase_merges=rebases in ("merges", "m"))
        await runner.work(rebase(fork or "FETCH_HEAD", *options, onto="FETCH_HEAD"))
    else:
        options += flags(ff_only=mode == "ff_only", no_ff=mode == "merge" and forward in _NO)
        if mode == "ff_only" and await _diverged(runner):
            raise Failed("The branch and its upstream have diverged. Pull again with mode `merge` or `rebase`.")
        await runner.work(merge("FETCH_HEAD", *options))
    if large_files:  # any pointers that an earlier checkout had to leave
        async with runner.saying_on_failure("The branch is updated, but some LFS files are pointers. Pull again."):
            await runner.work(Work(("lfs", "checkout"), checks_out=True))
    return runner.done()


def _pull_settings(settings: RepositoryConfig) -> tuple[str, str]:
    return settings.first(f"branch.{settings.branch}.rebase", "pull.rebase").lower(), settings.first("pull.ff").lower()


def _configured_mode(rebases: str, forward: str) -> str:
    if forward == "only" or not (rebases or forward):
        return "ff_only"
    return "rebase" if rebases and rebases not in _NO else "merge"


async def _diverged(runner: StepRunner) -> bool:
    counts = (await runner.find("rev-list", "--left-right", "--count", "HEAD...FETCH_HEAD", "--")).split()
    return bool(counts) and "0" not in counts
