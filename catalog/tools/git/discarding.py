"""Throwing uncommitted work away. What goes from the working tree is first recorded for Undo."""

import os
import re
from typing import Annotated, Literal

from catalog.confinement import relative
from catalog.context import Context
from catalog.flags import flags
from catalog.host import Host
from catalog.rules import Doc, GitRef, Obvious, ReadEntry, WriteEntry
from catalog.spec import Args
from catalog.tools.git import COMMITS, IN_STEPS, WITH_HOOKS, git
from catalog.tools.git.arguments import given, pathspecs
from catalog.tools.git.inside.changing import change
from catalog.tools.git.inside.diagnosis import unreachable_ignore_file
from catalog.tools.git.inside.hidden import left_out, refuse_unsaved, untracked_to_spare
from catalog.tools.git.inside.patterns import refuse_patterns
from catalog.tools.git.inside.repository import WorkingRepository
from catalog.tools.git.previews import GitPreview, commits, named, previewed, previewed_on_branch
from catalog.tools.git.step_runner import StepRunner
from catalog.tools.git.steps.hooked import Work
from protocol.errors import Denied, Invalid
from protocol.levels import Access
from protocol.outcome import Outcome
from protocol.protected import PROTECTED_PATTERNS
from protocol.text import quoted

_UNDOABLE = "Undo can bring the files back."


class GitRestoreArgs(Args, frozen=True):
    paths: Annotated[tuple[str, ...], WriteEntry, Obvious("Files or folders.")]
    staged: Annotated[bool, Doc("Unstage instead, and leave the files as they are.")] = False
    ref: Annotated[str | None, GitRef, Doc("Take the content from this revision.")] = None
    side: Annotated[Literal["ours", "theirs"] | None, Obvious("Take one side of a conflict.")] = None

    def __post_init__(self) -> None:
        if self.side and (self.staged or self.ref):
            raise Invalid("Give `side` without `staged` and `ref`.")


@previewed
def _preview_restore(args: GitRestoreArgs) -> GitPreview:
    changes = ["diff", "--stat", *flags(staged=args.staged), *given(args.ref), *pathspecs(args.paths)]
    if args.staged:
        return GitPreview(f"Unstage {named(args.paths)}.", changes)
    source = args.ref or args.side or "what is staged"
    return GitPreview(f"Discard the changes in {named(args.paths)}, back to {source}. {_UNDOABLE}", changes)


@git.daemon(**IN_STEPS, everyday=True, checks_out=True, preview=_preview_restore)
async def git_restore(args: GitRestoreArgs, host: Host) -> Outcome:
    """Discard unstaged changes to files (Undo reverses that), or unstage them."""
    runner = StepRunner(host)
    if args.staged:
        has_source = args.ref or await runner.find("rev-parse", "--verify", "--quiet", "HEAD")
        command = ("restore", "--staged", *flags(source=args.ref)) if has_source else ("reset", "--quiet")
        await runner.work(Work((*command, *pathspecs(args.paths))))
        return runner.done(f"Unstaged {', '.join(map(quoted, args.paths))}.")
    options = flags(source=args.ref, ours=args.side == "ours", theirs=args.side == "theirs")
    touches = ("diff", "-R", *given(args.ref), *pathspecs(args.paths))
    argv = ("restore", *options, *pathspecs(args.paths))
    await runner.work(Work(argv, touches=touches))
    return runner.done(f"Restored {', '.join(map(quoted, args.paths))}.")


class GitResetArgs(Args, frozen=True):
    ref: Annotated[str, GitRef, Doc("Where the branch should point.")] = "HEAD"
    mode: Annotated[
        Literal["soft", "mixed", "keep", "hard"],
        Doc("soft keeps index and files; mixed keeps files; keep keeps uncommitted changes; hard discards them."),
    ] = "mixed"
    paths: Annotated[tuple[str, ...], ReadEntry, Doc("Only unstage these, and leave the branch.")] = ()

    def __post_init__(self) -> None:
        if self.paths and self.mode != "mixed":
            raise Invalid("`paths` can only be unstaged. To discard changes to them, call GitRestore.")


@previewed_on_branch
def _preview_reset(args: GitResetArgs, branch: str) -> GitPreview:
    if args.paths:
        return GitPreview(f"Set the index of {named(args.paths)} to {args.ref}.")
    if args.mode != "hard":
        headline = f"Point {branch} at {args.ref} ({args.mode}), keeping uncommitted changes."
        return GitPreview(headline, commits(f"{args.ref}..HEAD", label="leaves the branch: "))
    headline = f"Point {branch} at {args.ref}, and DISCARD all uncommitted changes. {_UNDOABLE}"
    return GitPreview(headline, ["diff", "--stat", args.ref, "--"])


@git.daemon(**COMMITS, preview=_preview_reset)
async def git_reset(args: GitResetArgs, host: Host) -> Outcome:
    """Move the current branch, or unstage. Undo brings back files that `hard` discards; GitReflog finds commits."""
    runner = StepRunner(host)
    touches = {"hard": ("diff", "-R", args.ref, "--"), "keep": ("diff", "HEAD", args.ref, "--")}.get(args.mode, ())
    # Before the first commit there is no HEAD to name, but git can still unstage.
    target = () if args.ref == "HEAD" else (args.ref,)
    argv = ("reset", *(() if args.paths else (f"--{args.mode}",)), *target, *pathspecs(args.paths))
    await runner.work(Work(argv, touches=touches))
    return runner.done("" if args.mode == "hard" else f"Reset to {args.ref}.")


class GitCleanArgs(Args, frozen=True):
    paths: Annotated[tuple[str, ...], WriteEntry, Doc("Only beneath these; by default the current folder.")] = ()
    ignored: Annotated[bool, Doc("Also ignored files, such as build output.")] = False
    dry_run: Annotated[bool, Doc("Only list what would go.")] = False


def _clean_command(args: GitCleanArgs, mode: str, spared: tuple[str, ...] = ()) -> list[str]:
    # An ignore pattern spares a file inside a folder that goes; an excluding pathspec does not.
    patterns = [f"--exclude={pattern}" for pattern in (*(f"**/{one}" for one in PROTECTED_PATTERNS), *spared)]
    return ["clean", mode, "-d", *(["-x"] if args.ignored else []), *patterns, *pathspecs(args.paths)]


def _prepare_clean(args: GitCleanArgs, repository: WorkingRepository) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The patterns for what must stay, and a note about it."""
    refuse_patterns(repository, pathspecs(args.paths))
    if problem := unreachable_ignore_file(repository):
        raise Denied(f"Ignored files could be deleted. {problem}")
    kept = untracked_to_spare(repository, args.paths, ignored=args.ignored, protected=True)
    patterns = ("/" + re.sub(r"[\\*?\[ ]", r"\\\g<0>", relative(path, repository.top)) for path in kept)
    return tuple(patterns), left_out(kept, repository.ctx)


@git.procedure(access=Access.READ, internal=True, slow=True)
def git_clean_list_step(args: GitCleanArgs, ctx: Context) -> Outcome:
    repository = WorkingRepository(ctx)
    spared, notes = _prepare_clean(args, repository)
    argv = _clean_command(args, "--dry-run", spared)
    outcome = repository.run(*argv).outcome()
    outcome.notes = notes
    return outcome


def _unquoted(name: bytes) -> bytes:
    """`git clean` has no -z, and quotes unusual names as C does."""
    return name[1:-1].decode("unicode_escape").encode("latin-1") if name.startswith(b'"') else name


@git.procedure(**WITH_HOOKS, internal=True)
def git_clean_step(args: GitCleanArgs, ctx: Context) -> Outcome:
    repository = WorkingRepository(ctx)
    spared, notes = _prepare_clean(args, repository)
    names = re.findall(rb"^Would remove (.*)$", repository.read(*_clean_command(args, "--dry-run", spared)), re.M)
    if not names:
        return Outcome("Nothing to delete.\n", notes=notes)
    refuse_unsaved([os.path.abspath(os.fsdecode(_unquoted(name))) for name in names], ctx)
    return change(repository, _clean_command(args, "--force", spared), notes=notes)


@previewed
def _preview_clean(args: GitCleanArgs) -> GitPreview:
    kinds = "untracked and ignored" if args.ignored else "untracked"
    headline = f"DELETE the {kinds} files in {named(args.paths)}, less any hidden file. {_UNDOABLE}"
    return GitPreview(headline, _clean_command(args, "--dry-run"))


@git.daemon(**IN_STEPS, access_for=lambda args: Access.READ if args.dry_run else Access.WRITE, preview=_preview_clean)
async def git_clean(args: GitCleanArgs, host: Host) -> Outcome:
    """Delete untracked files and folders; Undo brings them back. Spares hidden and protected files."""
    runner = StepRunner(host)
    await runner.step(git_clean_list_step if args.dry_run else git_clean_step, args)
    return runner.done()
