"""Pushing: the pre-push hook without credentials, then the transfer without hooks, then the tracking config."""

from typing import Annotated, NamedTuple

from catalog.context import Context
from catalog.flags import flags
from catalog.host import Host
from catalog.rules import Doc, Obvious
from catalog.spec import Args, NoArgs
from catalog.tools.git import OVER_NETWORK, WITH_HOOKS, Preset, git
from catalog.tools.git.arguments import RefName, WhichRemote, is_local
from catalog.tools.git.inside.diagnosis import unreachable_hooks
from catalog.tools.git.inside.hook_calls import find_hook, run_hook
from catalog.tools.git.inside.repository import WorkingRepository
from catalog.tools.git.previews import GitPreview, commits
from catalog.tools.git.remotes import Remote, RepositoryConfig, described
from catalog.tools.git.step_runner import StepRunner
from catalog.tools.git.steps.reading import Word
from protocol.errors import Failed, Invalid
from protocol.levels import Access, Permission
from protocol.outcome import Outcome
from protocol.text import one_line, quoted

_PUSHES: Preset = {**OVER_NETWORK, "access": Access.REMOTE}
_HEADS, _TAGS = "refs/heads/", "refs/tags/"


class GitPushArgs(Args, frozen=True):
    remote: WhichRemote = None
    branch: Annotated[str | None, RefName, Doc("A branch or tag. Default: the current.")] = None
    to: Annotated[str | None, RefName, Doc("Its name on the remote, if that differs.")] = None
    set_upstream: Annotated[bool, Obvious("Track it afterwards.")] = False
    tags: Annotated[bool, Obvious("Also push every tag.")] = False
    force: Annotated[bool, Doc("Replace what was last fetched (--force-with-lease). Needs git:force.")] = False
    delete: Annotated[bool, Doc("Delete `branch` on the remote. Needs git:force.")] = False
    dry_run: Annotated[bool, Obvious("Only say what would be sent.")] = False

    def __post_init__(self) -> None:
        if self.delete and (not self.branch or self.to or self.tags or self.set_upstream):
            raise Invalid("To delete, give `branch`, and none of `to`, `tags` and `set_upstream`.")


class Update(NamedTuple):
    source: str
    """Empty to delete."""
    id: str
    destination: str


def _also_needs(args: GitPushArgs) -> tuple[Permission, ...]:
    """Deleting a branch and pushing it again would be a force push by another name."""
    return (Permission.GIT_FORCE,) if args.force or args.delete else ()


async def _chosen(runner: StepRunner, args: GitPushArgs) -> tuple[RepositoryConfig, str, str]:
    """The config, the branch or tag, and the remote's name."""
    settings = await RepositoryConfig.read(runner)
    if not (name := settings.branch if args.branch in (None, "HEAD") else args.branch):
        raise Failed("HEAD is on no branch. Give `branch`, or create one with GitSwitch.")
    preferred = (f"branch.{name}.pushremote", "remote.pushdefault", f"branch.{name}.remote")
    return settings, name, args.remote or settings.default_remote(*preferred)


async def _preview(args: GitPushArgs, host: Host) -> str:
    runner = StepRunner(host)
    settings, name, remote = await _chosen(runner, args)
    where = await described(runner, remote, push=True)
    if args.delete:
        return f"DELETE {name} on {where}."
    (source, _, destination), *_ = await _updates(runner, args, settings, remote, name)
    verb = "Try out a push of" if args.dry_run else "FORCE-PUSH, replacing its history there," if args.force else "Push"
    renamed = f" as {destination.removeprefix(_HEADS)}" * (destination != source)
    tags = " and every tag" if args.tags else " and its annotated tags" * (settings.first("push.followtags") == "true")
    listing = commits(source, "--not", f"--remotes={remote}")
    return await GitPreview(f"{verb} {name}{tags} to {where}{renamed}.", listing).shown(runner)


@git.daemon(**_PUSHES, also_needs=_also_needs, everyday=True, preview=_preview)
async def git_push(args: GitPushArgs, host: Host) -> Outcome:
    """Push a branch or tag with the user's credentials. Runs the pre-push hook first."""
    runner = StepRunner(host)
    settings, name, remote_name = await _chosen(runner, args)
    remote = await Remote.find(runner, remote_name, push=True)
    if args.delete:
        updates = [Update("", "", await _to_delete(runner, remote, name))]
    else:
        updates = await _updates(runner, args, settings, remote.name, name)

    options = ["--no-recurse-submodules", *flags(dry_run=args.dry_run)]
    if args.force or args.delete:
        if updates[0].destination.startswith(_HEADS):
            options.append(f"--force-with-lease={updates[0].destination}")
        elif args.force:
            raise Invalid("A tag has no lease to check, so it cannot be forced. Delete it there, then push it.")
    if settings.first("push.followtags") == "true":
        options.append("--follow-tags")
    if not is_local(remote.url):  # for a folder there is no credential, and git runs the hook by itself
        await _run_hook(runner, remote, updates)
        sources = [update.source for update in updates if update.source]
        if sources and not args.dry_run and await remote.uses_lfs(runner, sources[0]):
            await remote.transfer(runner, "lfs", "push", remote.name, *sources)
    refspecs = [f"{update.source}:{update.destination}" for update in updates]
    argv = ["-c", f"remote.{remote.name}.mirror=false", "push", *options, remote.name, *refspecs]
    await remote.transfer(runner, *argv, pushes=True)

    automatic = settings.first("push.autosetupremote") == "true" and not settings.first(f"branch.{name}.merge")
    source, _, destination = updates[0]
    if (args.set_upstream or automatic) and source.startswith(_HEADS) and not args.dry_run:
        branch = source.removeprefix(_HEADS)
        async with runner.saying_on_failure("The push itself went through. Push again to set the upstream."):
            for key, value in (("merge", destination), ("remote", remote.name)):
                await runner.configure("config", "--replace-all", f"branch.{branch}.{key}", value)
        return runner.done(one_line(f"{branch} now tracks {remote.name}/{destination.removeprefix(_HEADS)}."))
    return runner.done()


async def _updates(
    runner: StepRunner, args: GitPushArgs, settings: RepositoryConfig, remote: str, name: str
) -> list[Update]:
    """Spelled out in full, so that no refspec in the repository's config can add to a push or force it."""
    listing = await runner.ask("for-each-ref", "--format=%(refname) %(objectname)", _HEADS, _TAGS)
    ids = dict(line.split(" ") for line in listing.split("\n") if line)
    source = next((ref for ref in (_HEADS + name, _TAGS + name, name) if ref in ids), "")
    if not source:
        raise Failed(f"There is no branch or tag {quoted(name)} with commits to push.")
    destination = source
    if args.to:
        destination = (
            args.to if args.to.startswith("refs/") else (_TAGS if source.startswith(_TAGS) else _HEADS) + args.to
        )
    elif (
        settings.first("push.default") in ("upstream", "tracking") and settings.first(f"branch.{name}.remote") == remote
    ):
        destination = settings.first(f"branch.{name}.merge") or source
    tags = [ref for ref in ids if args.tags and ref.startswith(_TAGS) and ref != source]
    return [Update(source, ids[source], destination), *(Update(tag, ids[tag], tag) for tag in tags)]


async def _to_delete(runner: StepRunner, remote: Remote, name: str) -> str:
    """Git reports success for a full name that the remote does not have."""
    found = await remote.refs(runner, *([name] if name.startswith("refs/") else [_HEADS + name, _TAGS + name]))
    if not found:
        raise Failed(f"{quoted(remote.name)} has no branch or tag {quoted(name)}. Nothing was deleted.")
    if len(found) > 1:
        raise Invalid(f"{quoted(name)} is both a branch and a tag there. Give {' or '.join(map(quoted, found))}.")
    return next(iter(found))


class PrePush(Args, frozen=True):
    remote: Word
    url: Word
    updates: Word


@git.procedure(access=Access.READ, internal=True)
def git_find_hook_step(args: NoArgs, ctx: Context) -> Outcome:
    """The text is empty if there is no pre-push hook."""
    repository = WorkingRepository(ctx)
    return Outcome(find_hook(repository, "pre-push"), notes=unreachable_hooks(repository))


@git.procedure(**WITH_HOOKS, internal=True)
def git_pre_push_step(args: PrePush, ctx: Context) -> Outcome:
    repository = WorkingRepository(ctx, env={"GIT_LFS_SKIP_PUSH": "1"})  # its hook would upload; the transfer does that
    return run_hook(repository, "pre-push", args.remote, args.url, stdin=args.updates.encode())


async def _run_hook(runner: StepRunner, remote: Remote, updates: list[Update]) -> None:
    if not (await runner.step(git_find_hook_step, NoArgs())).text:
        return
    theirs = await remote.refs(runner, *(update.destination for update in updates))
    nothing = "0" * max(40, *(len(update.id or theirs.get(update.destination, "")) for update in updates))
    lines = [
        f"{source or '(delete)'} {id_ or nothing} {destination} {theirs.get(destination, nothing)}\n"
        for source, id_, destination in updates
        if id_ != theirs.get(destination)
    ]
    outcome = await runner.attempt(git_pre_push_step, PrePush(remote.name, remote.url, "".join(lines)))
    if outcome.status.is_error:
        raise runner.stop(outcome, "The pre-push hook failed, so nothing was pushed.")
