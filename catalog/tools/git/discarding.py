"""Throwing uncommitted work away. What goes from the working tree is first recorded for Undo."""

import os
import re
from typing import Annotated, Literal

import msgspec

from catalog.confinement import relative
from catalog.context import Context
from catalog.fs.change import NoUndo
from catalog.host import Host
from catalog.rules import Doc, GitRef, ReadEntry, WriteEntry
from catalog.spec import Args
from catalog.tools.git import IN_STEPS, WITH_HOOKS, git
from catalog.tools.git.arguments import flags, given, pathspecs
from catalog.tools.git.inside.changing import change
from catalog.tools.git.inside.hidden import left_out, untouchable
from catalog.tools.git.inside.repository import Repository
from catalog.tools.git.previews import Prompt, named, previewed
from catalog.tools.git.session import Session
from catalog.tools.git.steps.hooked import Work
from catalog.tools.git.steps.reading import Word, with_paths
from protocol.errors import Denied, Invalid
from protocol.levels import Access
from protocol.outcome import Outcome
from protocol.text import one_line, quoted
from protocol.workspace import PROTECTED_NAMES


def _undoable(no_undo: bool) -> str:
    return "This cannot be undone." if no_undo else "Undo can bring the files back."


class GitRestoreArgs(Args, frozen=True):
    paths: Annotated[tuple[str, ...], WriteEntry, Doc("Files or folders.")]
    staged: Annotated[bool, Doc("Unstage instead, and leave the files as they are.")] = False
    ref: Annotated[str | None, GitRef, Doc("Take the content from this revision.")] = None
    side: Annotated[Literal["ours", "theirs"] | None, Doc("Take one side of a conflict.")] = None
    no_undo: NoUndo = False


@previewed
def _preview_restore(args: GitRestoreArgs) -> Prompt:
    changes = ["diff", "--stat", *flags(staged=args.staged), *given(args.ref), *pathspecs(args.paths)]
    if args.staged:
        return Prompt(f"Unstage {named(args.paths)}.", changes)
    source = args.ref or args.side or "what is staged"
    return Prompt(f"Discard the changes in {named(args.paths)}, back to {source}. {_undoable(args.no_undo)}", changes)


@git.daemon(**IN_STEPS, everyday=True, preview=_preview_restore)
async def git_restore(args: GitRestoreArgs, host: Host) -> Outcome:
    """Discard unstaged changes to files (Undo reverses that), or unstage them."""
    session = Session(host)
    options = flags(staged=args.staged, source=args.ref, ours=args.side == "ours", theirs=args.side == "theirs")
    touches = () if args.staged else ("diff", *given(args.ref), *pathspecs(args.paths))
    at_risk = await session.files(*touches) if touches else []
    async with session.recording("GitRestore", at_risk, skip=args.no_undo):
        await session.work(Work(("restore", *options, *pathspecs(args.paths)), touches=touches))
    return session.done(f"{'Unstaged' if args.staged else 'Restored'} {one_line(named(args.paths))}.")


class GitResetArgs(Args, frozen=True):
    ref: Annotated[str, GitRef, Doc("Where the branch should point.")] = "HEAD"
    mode: Annotated[
        Literal["soft", "mixed", "keep", "hard"],
        Doc("soft keeps index and files; mixed keeps files; keep keeps uncommitted changes; hard discards them."),
    ] = "mixed"
    paths: Annotated[tuple[str, ...], ReadEntry, Doc("Only unstage these, and leave the branch.")] = ()
    no_undo: NoUndo = False

    def __post_init__(self) -> None:
        if self.paths and self.mode != "mixed":
            raise Invalid("`paths` can only be unstaged. To discard changes to them, call GitRestore.")


@previewed
def _preview_reset(args: GitResetArgs) -> Prompt:
    if args.paths:
        return Prompt(f"Set the index of {named(args.paths)} to {args.ref}.")
    if args.mode != "hard":
        headline = f"Point the branch at {args.ref} ({args.mode}), keeping uncommitted changes."
        return Prompt(headline, ["log", "--format=leaves the branch: %h %s", "-30", f"{args.ref}..HEAD", "--"])
    headline = f"Point the branch at {args.ref}, and DISCARD all uncommitted changes. {_undoable(args.no_undo)}"
    return Prompt(headline, ["diff", "--stat", args.ref, "--"])


class Target(Args, frozen=True):
    ref: Word


@git.procedure(access=Access.READ, internal=True)
def git_uncommitted_step(args: Target, ctx: Context) -> Outcome:
    """The files whose content no commit has, and that a forced checkout of `ref` would replace."""
    repository = Repository(ctx)
    arriving = repository.files("diff", "--diff-filter=A", "HEAD", args.ref, "--")
    in_the_way = {_first_obstacle(path, repository.top) for path in arriving} - {""}
    return with_paths([*repository.files("diff", "HEAD", "--"), *sorted(in_the_way)], ctx)


def _first_obstacle(path: str, top: str) -> str:
    """What is at the path, or a file that stands where one of its folders must be."""
    if os.path.lexists(path):
        return path
    while path != top and not os.path.lexists(path):
        path = os.path.dirname(path)
    return "" if os.path.isdir(path) else path


async def uncommitted(session: Session, ref: str = "HEAD") -> list[str]:
    return msgspec.json.decode((await session.step(git_uncommitted_step, Target(ref))).data, type=list[str])


@git.daemon(**IN_STEPS, preview=_preview_reset)
async def git_reset(args: GitResetArgs, host: Host) -> Outcome:
    """Move the current branch, or unstage. Undo brings back files that `hard` discards; GitReflog finds commits."""
    session = Session(host)
    touches = {"hard": ("diff", args.ref, "--"), "keep": ("diff", "HEAD", args.ref, "--")}.get(args.mode, ())
    # Before the first commit there is no HEAD to name, but git can still unstage.
    target = () if args.ref == "HEAD" else (args.ref,)
    argv = ("reset", *(() if args.paths else (f"--{args.mode}",)), *target, *pathspecs(args.paths))
    at_risk = await uncommitted(session, args.ref) if args.mode == "hard" else []
    async with session.recording("GitReset", at_risk, skip=args.no_undo):
        await session.work(Work(argv, touches=touches))
    return session.done("" if args.mode == "hard" else f"Reset to {args.ref}.")


class GitCleanArgs(Args, frozen=True):
    paths: Annotated[tuple[str, ...], WriteEntry, Doc("Only beneath these; by default the current folder.")] = ()
    ignored: Annotated[bool, Doc("Also ignored files, such as build output.")] = False
    dry_run: Annotated[bool, Doc("Only list what would go.")] = False
    no_undo: NoUndo = False


def _clean_command(args: GitCleanArgs, mode: str, spared: tuple[str, ...] = ()) -> list[str]:
    # An ignore pattern spares a file inside a folder that goes; an excluding pathspec does not.
    patterns = [f"--exclude={pattern}" for pattern in (*sorted(PROTECTED_NAMES), *spared)]
    return ["clean", mode, "-d", *(["-x"] if args.ignored else []), *patterns, *pathspecs(args.paths)]


def _prepare_clean(args: GitCleanArgs, repository: Repository) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The patterns for what must stay, and a note about it."""
    ignore_file = repository.find("config", "--type=path", "core.excludesFile")
    if ignore_file and not os.path.exists(os.path.join(repository.top, ignore_file)):
        raise Denied(
            f"core.excludesFile names {quoted(ignore_file)}, which the sandbox does not show, so ignored files "
            "could be deleted. The user can name it in the global config, or add its folder with --read-root."
        )
    kept = untouchable(repository, args.paths, ignored=args.ignored, protected=True)
    patterns = ("/" + re.sub(r"[\\*?\[ ]", r"\\\g<0>", relative(path, repository.top)) for path in kept)
    return tuple(patterns), left_out(kept, repository.ctx)


@git.procedure(access=Access.READ, internal=True, slow=True)
def git_clean_list_step(args: GitCleanArgs, ctx: Context) -> Outcome:
    repository = Repository(ctx)
    spared, notes = _prepare_clean(args, repository)
    argv = _clean_command(args, "--dry-run", spared)
    if args.dry_run:
        outcome = repository.run(*argv).outcome()
        outcome.notes = notes
        return outcome
    names = re.findall(rb"^Would remove (.*)$", repository.read(*argv), re.MULTILINE)
    return with_paths([os.path.abspath(os.fsdecode(_unquoted(name))) for name in names], ctx)


def _unquoted(name: bytes) -> bytes:
    """`git clean` has no -z, and quotes unusual names as C does."""
    return name[1:-1].decode("unicode_escape").encode("latin-1") if name.startswith(b'"') else name


@git.procedure(**WITH_HOOKS, internal=True)
def git_clean_step(args: GitCleanArgs, ctx: Context) -> Outcome:
    repository = Repository(ctx)
    spared, notes = _prepare_clean(args, repository)
    return change(repository, _clean_command(args, "--force", spared), notes=notes)


@previewed
def _preview_clean(args: GitCleanArgs) -> Prompt:
    kinds = "untracked and ignored" if args.ignored else "untracked"
    headline = f"DELETE the {kinds} files in {named(args.paths)}, less any hidden file. {_undoable(args.no_undo)}"
    return Prompt(headline, _clean_command(args, "--dry-run"))


@git.daemon(**IN_STEPS, access_for=lambda args: Access.READ if args.dry_run else Access.WRITE, preview=_preview_clean)
async def git_clean(args: GitCleanArgs, host: Host) -> Outcome:
    """Delete untracked files and folders; Undo brings them back. Spares hidden and protected files."""
    session = Session(host)
    listing = await session.step(git_clean_list_step, args)
    if args.dry_run:
        return session.done()
    doomed = msgspec.json.decode(listing.data, type=list[str])
    if not doomed:
        return session.done("Nothing to delete.")
    async with session.recording("GitClean", doomed, skip=args.no_undo):
        await session.step(git_clean_step, args)
    return session.done()
