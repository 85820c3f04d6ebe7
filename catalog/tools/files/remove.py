import os
from typing import Annotated

from catalog.confinement import relative
from catalog.context import Context
from catalog.fs import trees
from catalog.fs.names import existing
from catalog.history.change import Change
from catalog.rules import Doc, Obvious, WriteEntry
from catalog.spec import Args
from catalog.tools.files import files
from protocol.errors import Failed
from protocol.levels import Access
from protocol.outcome import Outcome
from protocol.text import quoted
from protocol.workspace import is_within


class RmArgs(Args, frozen=True):
    paths: Annotated[tuple[str, ...], WriteEntry, Doc("No wildcards.")]
    recursive: Annotated[bool, Obvious("Allow folders that are not empty.")] = False


def _preview(args: RmArgs, ctx: Context) -> str:
    return "".join(f"Remove {description}\n" for description in _plan(args, ctx, []).values())


@files.native(access=Access.WRITE, everyday=True, slow=True, removes=True, preview=_preview)
def rm(args: RmArgs, ctx: Context) -> Outcome:
    """Remove files or folders, all or none. A link goes, not what it points to."""
    with Change(ctx, f"Rm {', '.join(args.paths)}") as change:
        plan = _plan(args, ctx, change.notes)
        for path in plan:
            change.remove(path)
    return change.outcome("".join(f"Removed {description}\n" for description in plan.values()))


def _plan(args: RmArgs, ctx: Context, notes: list[str]) -> dict[str, str]:
    """Each path to remove, with its description."""
    paths = {
        ctx.confinement.write(existing(path, ctx, notes, follow=False), ctx.cwd, follow=False).entry
        for path in args.paths
    }
    plan: dict[str, str] = {}
    outer = ""
    for path in sorted(paths, key=lambda path: path.split("/")):
        if outer and is_within(path, outer):
            continue
        if not args.recursive and not os.path.islink(path) and os.path.isdir(path) and os.listdir(path):
            name = quoted(relative(path, ctx.cwd))
            raise Failed(f"{name} is a folder that is not empty, so nothing was removed. Pass recursive=true.")
        tree = trees.takeable(ctx, outer := path)
        plan[path] = trees.describe(ctx, tree)
    return plan
