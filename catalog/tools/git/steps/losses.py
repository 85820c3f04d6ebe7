"""Steps that find the files whose content a command would discard, and that git has no copy of."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import PurePath

from catalog.context import Context
from catalog.spec import Args, NoArgs
from catalog.tools.git import git
from catalog.tools.git.arguments import given, pathspecs
from catalog.tools.git.inside.hidden import listed
from catalog.tools.git.inside.repository import WorkingRepository
from catalog.tools.git.steps.reading import Invocation, Word, Words, with_paths
from protocol.errors import Denied
from protocol.levels import Access
from protocol.outcome import Outcome

_PATHS_AT_ONCE = 400


class Discard(Args, frozen=True):
    ref: Word = "HEAD"
    """Where the new content comes from. Empty for the index."""
    paths: Words = ()
    """Without them, the whole working tree is replaced."""
    all_or_nothing: bool = False
    """Refuse if Undo could not bring every file back."""


@git.procedure(access=Access.READ, internal=True, slow=True)
def git_uncommitted_step(args: Discard, ctx: Context) -> Outcome:
    repository = WorkingRepository(ctx)
    base = repository.head_or_nothing
    unsaved = [*repository.files("diff", base, *pathspecs(args.paths)), *_changed_unnoticed(repository, args.paths)]
    if args.paths:
        staged = set(repository.files("diff", "--staged", base, *pathspecs(args.paths))).difference(
            repository.files("diff", *pathspecs(args.paths))
        )
        replaced = repository.files("diff", *given(args.ref), *pathspecs(args.paths))
        unsaved = [path for path in unsaved if path not in staged]
    else:
        obstacles = _obstacles(repository.files("diff", "--diff-filter=A", base, args.ref, "--"), repository.top)
        replaced = list(obstacles)
        unsaved += obstacles.values()
    guarded = [path for path in unsaved if ctx.confinement.is_protected(path) and os.path.lexists(path)]
    if guarded and args.all_or_nothing:
        raise Denied(
            f"This would discard uncommitted changes to protected files, which Undo cannot bring back: "
            f"{listed(dict.fromkeys(guarded), ctx)}. Nothing was changed. "
            "Leave them out, keep them with GitStash, or give `no_undo`."
        )
    return with_paths([*unsaved, *replaced], ctx)


def _changed_unnoticed(repository: WorkingRepository, paths: Sequence[str]) -> Iterator[str]:
    """Git shows no change to a file that is marked assume-unchanged, and still overwrites it."""
    for entry in repository.records("ls-files", "-z", "-v", "--stage", "--full-name", *pathspecs(paths)):
        if entry.startswith("h "):
            about, _, name = entry.partition("\t")
            path = f"{repository.top}/{name}"
            if repository.find("hash-object", "--", path) != about.split()[2]:
                yield path


def _obstacles(arriving: Iterable[str], top: str) -> dict[str, str]:
    """For each file that has one. Undo needs both: it can only put the obstacle back by taking the file away."""
    return {path: obstacle for path in arriving if (obstacle := _first_obstacle(path, top))}


def _first_obstacle(path: str, top: str) -> str:
    """What is at the path, or a file or link that stands where one of its folders must be."""
    place = top
    for name in path.removeprefix(f"{top}/").split("/"):
        place = f"{place}/{name}"
        if not os.path.lexists(place):
            return ""
        if os.path.islink(place) or not os.path.isdir(place):
            break
    return place


@git.procedure(access=Access.READ, internal=True, slow=True)
def git_ignored_in_the_way_step(args: Invocation, ctx: Context) -> Outcome:
    """Git stops for an untracked file where the `diff` or `log` command adds one, but overwrites an ignored file."""
    repository = WorkingRepository(ctx, args.folder)
    command, *rest = args.argv
    obstacles = _obstacles(repository.files(command, "--diff-filter=A", *rest), repository.top)
    found = sorted(set(obstacles.values()))
    ignored = []
    for start in range(0, len(found), _PATHS_AT_ONCE):
        some = pathspecs(found[start : start + _PATHS_AT_ONCE])
        ignored += repository.files("ls-files", "--others", "--ignored", "--exclude-standard", *some)
    lost = {*ignored, *(str(folder) for path in ignored for folder in PurePath(path).parents)}
    return with_paths([*ignored, *(path for path, obstacle in obstacles.items() if obstacle in lost)], ctx)


@git.procedure(access=Access.READ, internal=True, slow=True)
def git_set_aside_step(args: NoArgs, ctx: Context) -> Outcome:
    """pre-commit takes unstaged changes out of the tree while it runs, and does not put them back if it is killed."""
    repository = WorkingRepository(ctx)
    uses_it = os.path.exists(f"{repository.top}/.pre-commit-config.yaml")
    return with_paths(repository.files("diff") if uses_it else [], ctx)
