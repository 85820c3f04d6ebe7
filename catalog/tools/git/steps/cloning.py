"""Cloning without a checkout: beside credentials for an address, and without them for a folder."""

import contextlib
import os
import shutil

from catalog.context import Context
from catalog.fs.trees import lineage
from catalog.spec import Args
from catalog.tools.git import git
from catalog.tools.git.inside.hidden import listed
from catalog.tools.git.inside.isolation import network_environment
from catalog.tools.git.inside.repository import WorkingRepository
from catalog.tools.git.steps.configuring import CONFIGURES
from catalog.tools.git.steps.credentialed import TRANSFERS, advice
from catalog.tools.git.steps.reading import Word, Words
from protocol.grants import NO_GRANTS
from protocol.levels import Access
from protocol.outcome import Outcome
from protocol.workspace import is_within


class Clone(Args, frozen=True):
    url: Word
    path: Word
    options: Words = ()
    gitdir: Word = ""
    """For a submodule: its folder inside the parent's `.git`."""
    parent: Word = ""
    """For a submodule: a folder of the repository that it belongs to."""
    made: Word = ""
    """Once it is cloned: the topmost folder that was not there before, if any."""

    @property
    def working_folders(self) -> tuple[str, ...]:
        return (self.parent,) if self.parent else ()


def _clone(args: Clone, repository: WorkingRepository, *options: str) -> Outcome:
    path = repository.ctx.confinement.write(args.path, repository.ctx.cwd).target
    missing = [folder for folder in lineage(path) if not os.path.lexists(folder)]
    apart = [f"--separate-git-dir={args.gitdir}"] if args.gitdir else []
    if args.gitdir:
        os.makedirs(os.path.dirname(args.gitdir), exist_ok=True)
    finished = repository.run("clone", "--no-checkout", *apart, *args.options, *options, "--", args.url, path)
    outcome = finished.outcome()
    outcome.notes = advice(finished) if finished.exit_code else ()
    outcome.data = min(missing, key=len, default="").encode()
    if args.gitdir and not finished.exit_code:
        _link(repository, path, args.gitdir)
    return outcome


def _link(repository: WorkingRepository, path: str, gitdir: str) -> None:
    """Both ways and by relative paths, as `git submodule` does."""
    os.makedirs(path, exist_ok=True)
    descriptor = os.open(f"{path}/.git", os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW, 0o666)
    with open(descriptor, "wb") as pointer:
        pointer.write(os.fsencode(f"gitdir: {os.path.relpath(gitdir, path)}\n"))
    repository.read("config", f"--file={gitdir}/config", "core.worktree", os.path.relpath(path, gitdir))


@git.procedure(**TRANSFERS)
def git_clone_step(args: Clone, ctx: Context) -> Outcome:
    repository = WorkingRepository(ctx, "/")  # where no repository's config is found
    repository.env = network_environment(ctx, repository)
    return _clone(args, repository)


@git.procedure(**CONFIGURES, slow=True, internal=True)
def git_clone_folder_step(args: Clone, ctx: Context) -> Outcome:
    # A source that is a partial clone would fetch what it lacks with the programs that its own config names.
    sender = "--upload-pack=GIT_ALLOW_PROTOCOL=none git upload-pack"
    return _clone(args, WorkingRepository(ctx, "/", {"GIT_ALLOW_PROTOCOL": "file"}), sender)


@git.procedure(**CONFIGURES, internal=True)
def git_link_step(args: Clone, ctx: Context) -> str:
    """Join a submodule's empty folder to the clone that it had before."""
    _link(WorkingRepository(ctx, "/"), os.path.abspath(args.path), args.gitdir)
    return ""


@git.procedure(access=Access.WRITE, grants=NO_GRANTS, internal=True)
def git_unclone_step(args: Clone, ctx: Context) -> Outcome:
    """In a sandbox that is not git's, since only there is a repository of the agent's no mount."""
    return _remove(args, ctx)


@git.procedure(**CONFIGURES, internal=True)
def git_unlink_step(args: Clone, ctx: Context) -> Outcome:
    """For a submodule. With `gitdir`, its repository goes too."""
    return _remove(args, ctx)


def _remove(args: Clone, ctx: Context) -> Outcome:
    """Empty the folder that this call has just filled, and remove the folders that it made for that."""
    path = ctx.confinement.write(args.path, ctx.cwd).target
    for entry in list(os.scandir(path)):
        with contextlib.suppress(OSError):
            shutil.rmtree(entry, ignore_errors=True) if entry.is_dir(follow_symlinks=False) else os.unlink(entry)
    if args.gitdir:
        shutil.rmtree(args.gitdir)
    note = f"The unfinished checkout in {listed([path], ctx)} was removed"
    if left := [f"{path}/{name}" for name in os.listdir(path)]:
        return Outcome("", notes=(f"{note}, but for the protected {listed(left, ctx)}. Rm asks the user.",))
    with contextlib.suppress(OSError):
        for folder in lineage(path):
            if args.made and is_within(folder, args.made):
                os.rmdir(folder)
    return Outcome("", notes=(f"{note}.",))
