"""What is checked in the worker before each git tool or step begins."""

import json
import os

from catalog.context import Context
from catalog.spec import Args
from catalog.versions import require_version
from protocol.errors import Denied
from protocol.git import BORROWED_VARIABLE
from protocol.text import quoted


def working_folders(args: Args) -> tuple[str, ...]:
    """The folders, from `cwd`, whose repositories a step works in. Its arguments name them, or else it is `cwd`."""
    folders: tuple[str, ...] = getattr(args, "working_folders", (".",))
    return folders


def check_preconditions(args: Args, ctx: Context) -> None:
    require_version(ctx, "git")
    if BORROWED_VARIABLE in ctx.env:
        for folder in working_folders(args):
            _require_borrowed_objects(os.path.realpath(folder), json.loads(ctx.env[BORROWED_VARIABLE]))


def _require_borrowed_objects(folder: str, borrowed: dict[str, list[str]]) -> None:
    """Without them git calls its commits bad, or takes the repository for an empty one."""
    while folder != "/" and not os.path.lexists(f"{folder}/.git"):
        folder = os.path.dirname(folder)
    if unseen := [store for store in borrowed.get(folder, ()) if not os.path.isdir(store)]:
        raise Denied(
            f"This repository borrows its objects from {', '.join(map(quoted, unseen))}, outside the sandbox, as after "
            "`git clone --shared` or `--reference`. The user can add that folder with --read-root."
        )
