"""Commits and tags, signed where the user's config asks for it."""

import os
from typing import Annotated

from catalog.context import Context
from catalog.host import Host
from catalog.rules import Doc, GitRef, ReadEntry, Text
from catalog.spec import Args
from catalog.tools.git import IN_STEPS, WITH_HOOKS, git
from catalog.tools.git.arguments import RefName, flags, given, pathspecs
from catalog.tools.git.inside.changing import change
from catalog.tools.git.inside.hidden import excluding, left_out, refuse_named, untouchable
from catalog.tools.git.inside.repository import Repository
from catalog.tools.git.previews import Prompt, previewed
from catalog.tools.git.session import Session
from catalog.tools.git.steps.hooked import Work, git_work_step, work
from catalog.tools.git.steps.reading import Invocation
from catalog.tools.git.steps.trusted import git_signed_tag_step
from protocol.errors import Invalid
from protocol.outcome import Outcome
from protocol.workspace import is_within


class GitCommitArgs(Args, frozen=True):
    message: Annotated[str, Text, Doc("With `amend`, an empty one keeps the old.")]
    paths: Annotated[tuple[str, ...], ReadEntry, Doc("Commit only these, as they are now, whatever is staged.")] = ()
    all: Annotated[bool, Doc("First stage every change to tracked files.")] = False
    amend: Annotated[bool, Doc("Replace the last commit.")] = False
    allow_empty: Annotated[bool, Doc("Commit even without changes.")] = False

    def __post_init__(self) -> None:
        if not (self.message.strip() or self.amend):
            raise Invalid("message: it is empty. Say what the commit does.")
        if self.all and self.paths:
            raise Invalid("Give either `paths` or `all`.")


@git.procedure(**WITH_HOOKS, internal=True)
def git_commit_step(args: GitCommitArgs, ctx: Context) -> Outcome:
    repository = Repository(ctx)
    tracked = repository.files("ls-files", "--with-tree=HEAD", *pathspecs(args.paths)) if args.paths else []
    new = [path for path in args.paths if not any(is_within(file, os.path.abspath(path)) for file in tracked)]
    hidden = untouchable(repository, new) if new else []
    refuse_named(hidden, new, ctx)
    announced = repository.files("ls-files", "--others", "--exclude-standard", *pathspecs(new)) if new else []
    announced = [path for path in announced if path not in hidden]
    if announced:  # git commits by name only what it already knows
        added = change(repository, ["add", "--intent-to-add", *pathspecs(new), *excluding(repository, hidden)])
        if added.status.is_error or added.notes:
            return added
    options = flags(all=args.all, amend=args.amend, allow_empty=args.allow_empty)
    message = "--file=-" if args.message.strip() else "--no-edit"
    argv = ("commit", message, *options, *pathspecs(args.paths))
    outcome = work(repository, Work(argv, commits=True, stdin=args.message), left_out(hidden, ctx))
    if announced and outcome.status.is_error:
        names = b"\0".join(map(os.fsencode, announced))
        outcome.notes += change(repository, ["update-index", "--force-remove", "-z", "--stdin"], stdin=names).notes
    return outcome


@previewed
def _preview_commit(args: GitCommitArgs) -> Prompt:
    what = ", ".join(args.paths) or ("every change to tracked files" if args.all else "what is staged")
    verb = "Amend the last commit with" if args.amend else "Commit"
    changes = ["diff", "--stat", "HEAD" if args.all or args.paths else "--staged", *pathspecs(args.paths)]
    return Prompt(f"{verb} {what}, running the repository's hooks. Message:\n{args.message}", changes)


@git.daemon(**IN_STEPS, everyday=True, destructive=False, preview=_preview_commit)
async def git_commit(args: GitCommitArgs, host: Host) -> Outcome:
    """Commit what is staged, or just `paths`. Runs the repository's hooks."""
    session = Session(host)
    made = await session.step(git_commit_step, args)
    signed = await session.sign(made)
    if signed.status.is_error:
        raise session.stop(signed, await _take_back(session, args))
    return session.done()


async def _take_back(session: Session, args: GitCommitArgs) -> str:
    """As with plain git, a commit that cannot be signed is not made."""
    parents = (await session.ask("rev-parse", "HEAD^@")).split()
    before = await session.find("rev-parse", "--verify", "HEAD@{1}") if args.amend else "".join(parents[:1])
    if len(parents) > 1 or (args.amend and not before):
        return "The commit was made, but is not signed. GitCommit with `amend` signs it."
    argv = ("update-ref", "-m", "unsigned", "HEAD", before) if before else ("update-ref", "-d", "HEAD")
    await session.step(git_work_step, Work(argv))
    return "The commit was taken back. Its changes are staged."


class GitTagArgs(Args, frozen=True):
    name: Annotated[str, RefName, Doc("The tag.")]
    ref: Annotated[str | None, GitRef, Doc("What to tag; HEAD by default.")] = None
    message: Annotated[str | None, Text, Doc("Makes it an annotated tag.")] = None
    sign: Annotated[bool, Doc("Sign it, even if the user's config does not ask for that.")] = False
    force: Annotated[bool, Doc("Move the tag if it exists.")] = False
    delete: Annotated[bool, Doc("Delete the tag instead.")] = False


@previewed
def _preview_tag(args: GitTagArgs) -> Prompt:
    if args.delete:
        return Prompt(f"Delete the local tag {args.name}.")
    moving = ", moving any tag of that name" * args.force
    return Prompt(f"Tag {args.ref or 'HEAD'} as {args.name}{moving}.\n{args.message or ''}")


@git.daemon(**IN_STEPS, preview=_preview_tag)
async def git_tag(args: GitTagArgs, host: Host) -> Outcome:
    """Create or delete a local tag. GitPush publishes it."""
    session = Session(host)
    if args.delete:
        await session.work(Work(("tag", "--delete", args.name)))
        return session.done()
    wishes = ["tag.gpgSign", "tag.forceSignAnnotated"] if args.message else ["tag.gpgSign"]
    signs = args.sign or "true" in [await session.find("config", "--type=bool", key) for key in wishes]
    options = flags(sign=signs, force=args.force, message=args.message or (signs and args.name))
    argv = ("tag", *options, args.name, *given(args.ref))
    await (session.step(git_signed_tag_step, Invocation(argv)) if signs else session.work(Work(argv)))
    return session.done(f"Tagged {args.ref or 'HEAD'} as {args.name}.")
