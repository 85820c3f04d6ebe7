"""The steps that fill a new worktree from its checkout, and that examine that of an agent with `--worktree`."""

import contextlib
import os
import shutil
from collections.abc import Iterable, Iterator

from msgspec import Struct, msgpack

from catalog.bringing import Bringing
from catalog.context import Context
from catalog.dependencies import relocate
from catalog.programs import ENVIRONMENTS
from catalog.spec import Args, NoArgs
from catalog.tools.git import git
from catalog.tools.git.inside.allowed_config import with_allowed_config
from catalog.tools.git.inside.diagnosis import in_progress
from catalog.tools.git.inside.repository import WorkingRepository
from catalog.tools.git.steps.configuring import CONFIGURES, configure
from catalog.tools.git.steps.reading import Word, Words
from protocol.errors import Failed
from protocol.levels import Access
from protocol.outcome import Outcome
from protocol.text import is_unicode, printable, quoted, some
from protocol.workspace import is_within

_GITLINK = "160000"
_NO_LOSS = ("hooks", "another repository")


class Checkout(Args, frozen=True):
    top: Word


class Pair(Args, frozen=True):
    """The top of a repository in the worktree, and of the same one in the checkout."""

    folder: Word
    original: Word

    @property
    def working_folders(self) -> tuple[str, ...]:
        return (self.folder,)


class Submodule(Pair, frozen=True):
    gitdir: Word
    commit: Word


class Finish(Pair, frozen=True):
    hooks: Words
    """The checkout's folder of hooks, if git ignores that, as it does Husky's. No command can have changed it."""


class Untracked(Struct, frozen=True):
    """What a checkout and its submodules have beyond their commits. An ignored folder stands for all that it holds."""

    changed: list[bytes]
    new: list[bytes]
    ignored: list[bytes]
    included: list[bytes] = []
    """The files that `.worktreeinclude` names."""

    @property
    def to_bring(self) -> tuple[set[str], list[str]]:
        return set(map(os.fsdecode, self.ignored)), list(map(os.fsdecode, self.included))


class WorktreeState(Struct, frozen=True, kw_only=True):
    head: str
    branch: str
    into: str
    """The branch of the checkout."""
    ahead: int
    uncommitted: list[bytes]
    ignored: list[bytes]
    hidden: list[bytes]
    last_activity: float
    unfinished: str
    """The tool whose work is in progress."""
    has_loose_commits: bool
    submodules_ahead: list[str]
    """Those with commits that only this worktree has."""


def _gitlinks(repository: WorkingRepository) -> Iterator[tuple[str, str]]:
    """Each submodule's path from the top, and its commit."""
    if os.path.lexists(f"{repository.top}/.gitmodules"):
        for about, _, path in (it.partition("\t") for it in repository.records("ls-files", "-z", "--stage")):
            if about.startswith(_GITLINK) and is_unicode(path) and _is_plain_folder(f"{repository.top}/{path}"):
                yield path, about.split()[1]


def _with_submodules(ctx: Context, top: str) -> list[WorkingRepository]:
    found = [WorkingRepository(ctx, top)]
    for repository in found:
        tops = (f"{repository.folder}/{path}" for path, _ in _gitlinks(repository))
        found += [WorkingRepository(ctx, top) for top in tops if os.path.lexists(f"{top}/.git")]
    return found


def _untracked(repositories: Iterable[WorkingRepository]) -> Untracked:
    found = Untracked([], [], [])
    options = ("--porcelain", "-z", "--no-renames", "--untracked-files=all", "--ignored=matching")
    for repository in repositories:
        for entry in repository.read("status", *options, "--ignore-submodules=dirty").split(b"\0")[:-1]:
            kind = {b"??": found.new, b"!!": found.ignored}.get(entry[:2], found.changed)
            kind.append(os.fsencode(f"{repository.folder}/") + entry[3:].rstrip(b"/"))
    return found


@git.procedure(access=Access.READ, internal=True, slow=True)
def git_untracked_step(args: NoArgs, ctx: Context) -> Outcome:
    """The data is an `Untracked`."""
    return Outcome("", data=msgpack.encode(_untracked_and_included(ctx, ctx.cwd)))


def _untracked_and_included(ctx: Context, top: str) -> Untracked:
    found = _untracked(repositories := _with_submodules(ctx, top))
    for repository in repositories:
        if os.path.isfile(patterns := f"{repository.folder}/.worktreeinclude"):
            names = repository.records("ls-files", "-z", "--others", "--ignored", f"--exclude-from={patterns}")
            found.included.extend(os.fsencode(f"{repository.folder}/{name.rstrip('/')}") for name in names)
    return found


@git.procedure(access=Access.WRITE, internal=True, slow=True)
def git_bring_step(args: Pair, ctx: Context) -> Outcome:
    """The ignored files, but no secret, whose copy could be read from the checkout. The data is a `Finish`."""
    source, folder, confinement = WorkingRepository(ctx, args.original).top, args.folder, ctx.confinement

    hooks = WorkingRepository(ctx, source).configured_path("core.hooksPath")

    def why_not(path: str) -> str:
        if path == hooks:
            return "hooks"
        if confinement.is_hidden(path):
            return "hidden"
        return "protected" * any(map(confinement.is_protected, (path, folder + path.removeprefix(source))))

    files, (ignored, included) = Bringing(source, folder, (), why_not), _untracked_and_included(ctx, source).to_bring
    files.bring({path for path in ignored if not is_within(folder, path)}, included)
    new = {os.fsdecode(path)[len(folder) + 1 :] for path in _untracked(_with_submodules(ctx, folder)).new}
    files.take_back(new.intersection(files.brought), "not ignored on this branch")
    if left := [f"{quoted(name)} ({why})" for name, why in files.left.items() if why not in _NO_LOSS]:
        ctx.note([f"Ignored files that were not brought to the worktree: {some(left)}."])
    if any(not os.listdir(f"{folder}/{path}") for path, _ in _gitlinks(WorkingRepository(ctx, folder))):
        ctx.note(["It has submodules that are not checked out. GitSubmodule's `update` there fetches them."])
    lacks_hooks = "hooks" in files.left.values() and not os.path.lexists(folder + hooks.removeprefix(source))
    return Outcome("", data=msgpack.encode(Finish(folder, source, (hooks,) * lacks_hooks)))


@git.procedure(**CONFIGURES, internal=True)
def git_finish_worktree_step(args: Finish, ctx: Context) -> Outcome:
    """Unlocks it. Hooks are copied only here, since any that a step with project code makes are set aside."""
    files = Bringing(args.original, args.folder, (), lambda path: "hidden" * ctx.confinement.is_hidden(path))
    files.bring(args.hooks, ())
    return configure(ctx, "worktree", "unlock", "--", args.folder)


@git.procedure(access=Access.READ, internal=True)
def git_same_protected_step(args: Pair, ctx: Context) -> Outcome:
    """The data lists the protected files of the worktree's commit that are the same in the checkout's."""
    ours, theirs = (
        WorkingRepository(ctx, top).records("ls-tree", "-r", "-z", "HEAD") for top in (args.folder, args.original)
    )
    paths = (f"{args.folder}/{entry.partition(chr(9))[2]}" for entry in set(ours).intersection(theirs))
    return Outcome("", data=msgpack.encode([*filter(is_unicode, filter(ctx.confinement.is_protected, paths))]))


@git.procedure(access=Access.READ, internal=True)
def git_present_submodules_step(args: Pair, ctx: Context) -> Outcome:
    """The data lists each `Submodule` of the worktree that is checked out in the checkout."""
    repository, found = WorkingRepository(ctx, args.folder), list[Submodule]()
    declared = repository.records("config", "--null", "--file=.gitmodules", "--get-regexp", r"^submodule\..*\.path$")
    names = {path: key[len("submodule.") : -len(".path")] for key, _, path in (it.partition("\n") for it in declared)}
    for path, commit in _gitlinks(repository):
        pair = Pair(f"{args.folder}/{path}", f"{args.original}/{path}")
        gitdir = f"{repository.gitdir}/modules/{names.get(path, '')}"
        # Anybody may have written `.gitmodules`, with a name that leads elsewhere or into another submodule's data.
        is_apart = not any(
            f"{a}/".startswith(f"{b}/") for it in found for a, b in ((gitdir, it.gitdir), (it.gitdir, gitdir))
        )
        is_present = _is_plain_folder(pair.original) and os.path.lexists(f"{pair.original}/.git")
        is_sound = is_apart and is_unicode(gitdir) and os.path.realpath(gitdir) == gitdir
        if is_present and is_sound and WorkingRepository(ctx, pair.original).commit_id(commit):
            found.append(Submodule(pair.folder, pair.original, gitdir, commit))
        elif is_present:
            ctx.note([f"The submodule {quoted(path)} is not checked out here. GitSubmodule's `update` fetches it."])
    return Outcome("", data=msgpack.encode(found))


@git.procedure(**CONFIGURES, internal=True)
def git_prepare_submodule_step(args: Submodule, ctx: Context) -> str:
    """For a new clone of the checkout's: its commit and index, and the original's address and LFS files."""
    repository, original = with_allowed_config(ctx, args.folder), WorkingRepository(ctx, args.original)
    repository.read("update-ref", "refs/remotes/checkout/(start)", args.commit)  # so that it counts as saved elsewhere
    repository.read("update-ref", "--no-deref", "HEAD", args.commit)
    repository.read("read-tree", "HEAD")
    if url := original.find("config", "remote.origin.url"):
        repository.read("remote", "add", "--", "origin", url)
    if _is_plain_folder(large_files := f"{original.common}/lfs/objects"):
        shutil.copytree(large_files, f"{repository.common}/lfs/objects", symlinks=True)
    return ""


@git.procedure(access=Access.WRITE, internal=True, slow=True)
def git_copy_environments_step(args: Checkout, ctx: Context) -> Outcome:
    """Copies, since through a link one agent's installs and imports would be the other's. The data lists them."""
    tracked, copies = {ctx.cwd}, []
    for name in WorkingRepository(ctx).records("ls-files", "-z", "--recurse-submodules"):
        path = f"{ctx.cwd}/{name}"
        while path not in tracked:
            tracked.add(path)
            path = os.path.dirname(path)
    for folder in sorted(filter(is_unicode, filter(_is_plain_folder, tracked))):
        for copy in (f"{folder}/{name}" for name in ENVIRONMENTS):
            original = args.top + copy.removeprefix(ctx.cwd)
            is_environment = copy.endswith("/node_modules") or os.path.isfile(f"{original}/pyvenv.cfg")
            if is_environment and not os.path.lexists(copy) and _is_plain_folder(original):
                _copy(original, copy, ctx)
                relocate(copy, args.top, ctx.cwd)
                copies.append(os.path.relpath(copy, ctx.cwd))
    return Outcome("", data=msgpack.encode(copies))


def _is_plain_folder(path: str) -> bool:
    return os.path.isdir(path) and os.path.realpath(path) == path


def _copy(original: str, copy: str, ctx: Context) -> None:
    options = ["--recursive", "--no-dereference", "--preserve=mode,timestamps", "--reflink=auto"]
    if ctx.run([*options, "--no-target-directory", "--", original, copy], program="cp").exit_code:
        raise Failed(f"{quoted(original, 1000)} could not be copied. The user can mend that, or move it away.")
    if not os.path.lexists(ignore := f"{copy}/.gitignore"):
        with open(ignore, "x") as file:
            file.write("*\n")


@git.procedure(access=Access.READ, internal=True, slow=True)
def git_worktree_state_step(args: Checkout, ctx: Context) -> Outcome:
    """The data is a `WorktreeState`, measured against that checkout."""
    repository, *submodules = repositories = _with_submodules(ctx, ctx.cwd)
    if not os.path.exists(f"{repository.gitdir}/index"):
        raise Failed("Git has no index for it, so nothing tells what is committed. `stockade worktree drop` takes it.")
    listing = repository.ask("worktree", "list", "--porcelain").split("\n\n")
    entry = next((it for it in listing if it.startswith(f"worktree {args.top}\n")), listing[0])
    theirs = dict(line.partition(" ")[::2] for line in entry.split("\n"))
    files = _untracked(repositories)
    hidden = {os.fsencode(path) for path in ctx.confinement.hidden if is_within(path, ctx.cwd)}
    uncommitted = [*files.changed, *(path for path in files.new if path not in hidden)]
    ahead = int(repository.find("rev-list", "--count", f"{theirs.get('HEAD', '')}..HEAD", "--") or 0)
    times = [float(repository.find("log", "-1", "--no-show-signature", "--format=%ct") or 0) * bool(ahead)]
    for path in uncommitted:
        with contextlib.suppress(OSError):
            times.append(os.lstat(path if os.path.lexists(path) else os.path.dirname(path)).st_mtime)
    only_here = ("--not", "--remotes", "--tags")
    state = WorktreeState(
        head=repository.commit_id("HEAD"),
        branch=printable(repository.ask("branch", "--show-current")),
        into=printable(theirs.get("branch", "").removeprefix("refs/heads/")),
        ahead=ahead,
        uncommitted=uncommitted,
        ignored=files.ignored,
        hidden=sorted(hidden),
        last_activity=max(times),
        unfinished=next(filter(None, map(in_progress, repositories)), ""),
        has_loose_commits=bool(repository.find("rev-list", "-1", "HEAD", *only_here, "--branches", "--")),
        submodules_ahead=[it.folder for it in submodules if it.find("rev-list", "-1", "--all", *only_here, "--")],
    )
    return Outcome("", data=msgpack.encode(state))
