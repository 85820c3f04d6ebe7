"""Submodules. `git submodule update` clones, writes config and checks out in one process; here those are apart."""

import os
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from catalog.context import Context
from catalog.flags import flags
from catalog.host import Host
from catalog.rules import Doc, WriteEntry
from catalog.spec import Args
from catalog.tools.git import OVER_NETWORK, WITH_HOOKS, Preset, git
from catalog.tools.git.arguments import RefName, RemoteUrl, is_local, pathspecs, require
from catalog.tools.git.inside.changing import change
from catalog.tools.git.inside.repository import WorkingRepository
from catalog.tools.git.previews import GitPreview, previewed
from catalog.tools.git.remotes import Remote, cloned
from catalog.tools.git.repositories import Folder, git_disposable_step
from catalog.tools.git.step_runner import StepFailed, StepRunner
from catalog.tools.git.steps.cloning import Clone, git_link_step, git_unlink_step
from catalog.tools.git.steps.configuring import READS_LOGINS, Sync, git_sync_step
from catalog.tools.git.steps.hooked import Work
from catalog.tools.git.steps.reading import Word, Words, with_paths
from protocol.errors import Denied, Failed, Invalid
from protocol.git import CHECKOUT
from protocol.levels import Access, Permission
from protocol.outcome import Outcome
from protocol.text import one_line, quoted
from protocol.workspace import is_within

_GITLINK = "160000"
_DEEPEST = 8


class Submodule(msgspec.Struct, frozen=True):
    name: str
    path: str
    gitdir: str
    url: str = ""
    commit: str = ""
    cloned: bool = False
    linked: bool = False
    """Its folder has a `.git`."""
    has_files: bool = False


class ChosenSubmodules(Args, frozen=True):
    folder: Word
    paths: Words = ()
    adding: bool = False

    @property
    def working_folders(self) -> tuple[str, ...]:
        return (self.folder,)


def _describe(repository: WorkingRepository, name: str, path: str, commit: str = "") -> Submodule:
    """Names and paths come from `.gitmodules`, which anybody may have written."""
    gitdir = f"{repository.gitdir}/modules/{name}"
    if os.path.realpath(gitdir) != gitdir or os.path.realpath(path) != path or not is_within(path, repository.top):
        raise Denied(f"The submodule {quoted(name)} has a name or path that leads elsewhere. Check `.gitmodules`.")
    parent = os.path.dirname(gitdir)
    while parent != repository.gitdir:
        if os.path.isfile(f"{parent}/HEAD"):
            raise Denied(f"The submodule {quoted(name)} would lie inside another's data. Check `.gitmodules`.")
        parent = os.path.dirname(parent)
    repository.ctx.confinement.write(path, repository.top)
    url = repository.find("config", f"submodule.{name}.url")
    cloned = os.path.isfile(f"{gitdir}/HEAD")
    entries = set(os.listdir(path)) if os.path.isdir(path) else set()
    linked = ".git" in entries
    if url and is_local(url) and not (cloned or linked):
        repository.ctx.confinement.read(url.removeprefix("file://"), repository.top)
    return Submodule(name, path, gitdir, url, commit, cloned, linked, bool(entries - {".git"}))


@git.procedure(**READS_LOGINS, internal=True)
def git_submodules_step(args: ChosenSubmodules, ctx: Context) -> Outcome:
    repository = WorkingRepository(ctx, args.folder)
    if args.adding:
        path = os.path.abspath(args.paths[0])
        found = [_describe(repository, os.path.relpath(path, repository.top), path)]
        return Outcome("", data=msgspec.json.encode(found))
    declared = repository.find("config", "--null", f"--file={repository.top}/.gitmodules", "--get-regexp", r"\.path$")
    entries = (entry.partition("\n") for entry in declared.split("\0"))
    names = {path: key.removeprefix("submodule.").removesuffix(".path") for key, _, path in entries}
    found = []
    for entry in repository.ask("ls-files", "-z", "--stage", "--full-name", *pathspecs(args.paths)).split("\0"):
        about, _, path = entry.partition("\t")
        is_declared = about.startswith(_GITLINK) and about.endswith(" 0") and path in names
        if is_declared and repository.find("config", f"submodule.{names[path]}.update") != "none":
            found.append(_describe(repository, names[path], f"{repository.top}/{path}", about.split()[1]))
    return Outcome("", data=msgspec.json.encode(found))


@git.procedure(access=Access.READ, internal=True)
def git_unabsorbed_step(args: ChosenSubmodules, ctx: Context) -> Outcome:
    """The submodules that have a `.git` folder, as after `git submodule add` of a clone that was already there."""
    repository = WorkingRepository(ctx, args.folder)
    entries = repository.records("ls-files", "-z", "--stage", "--full-name", *pathspecs(args.paths))
    paths = [os.path.join(repository.top, entry.partition("\t")[2]) for entry in entries if entry.startswith(_GITLINK)]
    return with_paths([path for path in paths if os.path.isdir(f"{path}/.git")], ctx)


async def _select(runner: StepRunner, selection: ChosenSubmodules) -> list[Submodule]:
    return msgspec.json.decode((await runner.step(git_submodules_step, selection)).data, type=list[Submodule])


async def update_submodules(
    runner: StepRunner, folder: str, paths: Sequence[str] = (), *, recursive: bool, depth: int = 0
) -> None:
    await runner.configure("submodule", "init", *pathspecs(paths), folder=folder)
    for module in await _select(runner, ChosenSubmodules(folder, tuple(paths))):
        failure = None
        async with _linked(runner, module, folder):
            if not module.has_files or module.commit != await runner.find("rev-parse", "HEAD", folder=module.path):
                failure = await _check_out(runner, module)
        if failure:
            raise failure
        if recursive and depth < _DEEPEST and await runner.find("ls-files", ".gitmodules", folder=module.path):
            await update_submodules(runner, module.path, recursive=True, depth=depth + 1)


@asynccontextmanager
async def _linked(runner: StepRunner, module: Submodule, parent: str) -> AsyncIterator[None]:
    """Its folder has a repository meanwhile. If it had none and the block fails, it is empty again."""
    wanted = Clone(module.url, module.path, gitdir=module.gitdir, parent=parent)
    if module.linked:
        yield
    elif module.has_files:
        raise Failed(f"{quoted(module.path)} holds files but no submodule. Move them away first.")
    elif module.cloned:
        await runner.step(git_link_step, wanted)
        async with runner.on_failure(lambda it: it.step(git_unlink_step, Clone("", module.path, parent=parent))):
            yield
    else:
        async with cloned(runner, wanted):
            yield


async def _check_out(runner: StepRunner, module: Submodule) -> StepFailed | None:
    remote = await Remote.default(runner, module.path)
    for wanted in ([], [module.commit]):  # a commit that no branch has must be asked for by its id
        if not await runner.find("cat-file", "-t", module.commit, folder=module.path):
            await remote.transfer(runner, "fetch", "--no-recurse-submodules", remote.name, *wanted)
    argv = ("checkout", "--quiet", "--detach", *flags(force=not module.has_files), module.commit)
    failure = await remote.check_out(
        runner, module.commit, Work(argv, module.path, touches=("diff", "HEAD", module.commit, "--"))
    )
    runner.host.emit(f"Submodule {one_line(module.name)} is at {module.commit[:12]}.\n".encode())
    return failure


class GitSubmoduleArgs(Args, frozen=True):
    action: Annotated[
        Literal["status", "update", "add", "sync", "deinit"],
        Doc("`update` clones them and checks out the recorded commits; `sync` takes new addresses from .gitmodules."),
    ] = "status"
    paths: Annotated[tuple[str, ...], WriteEntry, Doc("Only these submodules; for `add`, the new one's folder.")] = ()
    url: Annotated[str | None, RemoteUrl, Doc("For `add`: an HTTPS or SSH address, or a folder.")] = None
    branch: Annotated[str | None, RefName, Doc("For `add`: the branch to follow.")] = None
    recursive: Annotated[bool, Doc("Also submodules of submodules.")] = False

    def __post_init__(self) -> None:
        if self.action in ("add", "deinit"):
            require(self.action, paths=self.paths)
        if self.action == "add" and (not self.url or len(self.paths) > 1):
            raise Invalid("To add, give `url` and one folder in `paths`.")


@previewed
def _preview(args: GitSubmoduleArgs) -> GitPreview:
    which = ", ".join(args.paths) or "every submodule"
    if args.action == "add":
        return GitPreview(f"Clone {args.url} into {which} with the user's credentials, and stage it as a submodule.")
    if args.action == "deinit":
        return GitPreview(f"Empty the folder of {which}, ignored files included. Its commits are kept.")
    verb = "Take the address of" if args.action == "sync" else "Fetch, with the user's credentials, and check out"
    addresses = ["config", "--blob=:.gitmodules", "--get-regexp", r"\.url$"]
    return GitPreview(f"{verb} {which}, as .gitmodules says.", addresses)


_MAY_FETCH: Preset = {**OVER_NETWORK, "permission": Permission.GIT_WRITE}


@git.daemon(
    **_MAY_FETCH,
    access_for=lambda args: Access.READ if args.action == "status" else Access.WRITE,
    also_needs=lambda args: [Permission.GIT_REMOTE] * (args.action in ("update", "add")),
    preview=_preview,
    git_state=lambda args: (CHECKOUT,),
)
async def git_submodule(args: GitSubmoduleArgs, host: Host) -> Outcome:
    """Show, update, add or empty submodules. To work inside one, give its folder as `cwd` to any git tool."""
    runner = StepRunner(host)
    if args.action == "status":
        chosen = [*flags(recursive=args.recursive), *pathspecs(args.paths)]
        return runner.done(await runner.ask("submodule", "status", *chosen))
    if args.action == "sync":
        await _sync(runner, ".", args.paths, levels=_DEEPEST if args.recursive else 0)
    elif args.action == "update":
        await update_submodules(runner, ".", args.paths, recursive=args.recursive)
    elif args.action == "add":
        await _add(runner, args)
    else:
        await _deinit(runner, args)
    return runner.done()


async def _sync(runner: StepRunner, folder: str, paths: Sequence[str] = (), *, levels: int) -> None:
    """One step for each level: with `--recursive`, git would obey a submodule's config with the parent's rights."""
    selection = ChosenSubmodules(folder, tuple(paths))
    unabsorbed = tuple(await runner.paths(git_unabsorbed_step, selection))
    await runner.step(git_sync_step, Sync(("submodule", "sync", *pathspecs(paths)), folder, unabsorbed))
    for module in await _select(runner, selection) if levels else ():
        if module.linked:
            await _sync(runner, module.path, levels=levels - 1)


async def _deinit(runner: StepRunner, args: GitSubmoduleArgs) -> None:
    if not (modules := await _select(runner, ChosenSubmodules(".", args.paths))):
        raise Failed("There is no submodule in `paths`. Action `status` lists them.")
    for module in modules:
        if module.has_files:
            await runner.step(git_disposable_step, Folder(module.path))
    await runner.configure("submodule", "deinit", "--force", *pathspecs(module.path for module in modules))


async def _add(runner: StepRunner, args: GitSubmoduleArgs) -> None:
    assert args.url
    [module] = await _select(runner, ChosenSubmodules(".", args.paths, adding=True))
    if module.cloned or module.linked:
        raise Failed(f"A submodule named {quoted(module.name)} exists or once did. Choose another folder.")
    async with cloned(runner, Clone(args.url, module.path, tuple(flags(branch=args.branch)), module.gitdir, ".")):
        remote = await Remote.default(runner, module.path)
        checkout = Work(("checkout", "--quiet", "--force"), module.path, checks_out=True)
        failure = await remote.check_out(runner, "HEAD", checkout)
        await runner.step(git_declare_step, NewSubmodule(module.name, module.path, args.url, args.branch or ""))
    async with runner.saying_on_failure("The submodule itself is added. Action `update` does the rest."):
        await runner.configure("submodule", "init", *pathspecs([module.path]))
        if args.recursive and not failure:
            await update_submodules(runner, module.path, recursive=True)
    if failure:
        raise failure


class NewSubmodule(Args, frozen=True):
    name: Word
    path: Word
    url: Word
    branch: Word


@git.procedure(**WITH_HOOKS, internal=True)
def git_declare_step(args: NewSubmodule, ctx: Context) -> Outcome:
    """Write a submodule into `.gitmodules` and stage both, or do neither."""
    repository = WorkingRepository(ctx)
    file = Path(repository.top, ".gitmodules")
    before, is_staged = file.read_bytes() if file.is_file() else None, False
    try:
        for key, value in (("path", args.name), ("url", args.url), ("branch", args.branch)):
            if value:
                repository.read("config", f"--file={file}", f"submodule.{args.name}.{key}", value)
        outcome = change(repository, ["add", "--no-warn-embedded-repo", *pathspecs([str(file), args.path])])
        is_staged = not outcome.status.is_error
        return outcome
    finally:
        if not is_staged:
            file.unlink(missing_ok=True) if before is None else file.write_bytes(before)
