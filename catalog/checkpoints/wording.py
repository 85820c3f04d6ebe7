"""What a result and the history say of a command's change. Each remark is one short line, whatever its size."""

import os
import stat
from collections.abc import Collection, Iterable
from enum import Enum, auto
from typing import NamedTuple

from catalog.checkpoints.index import Difference, Omission
from catalog.confinement import relative
from catalog.context import Context
from protocol.checkpoints import WatchedCommand
from protocol.text import one_line, quoted, size, some

_MOST_NAMES = 5
_MOST_IGNORED_NAMES = 2
_NAME_CHARACTERS = 100


class Loss(Enum):
    """Why Undo cannot reverse what happened to a path."""

    TOO_LARGE = auto()
    NO_ROOM = auto()
    UNREADABLE = auto()
    CHANGE_TOO_LARGE = auto()


class ChangedPath(NamedTuple):
    path: str
    mode_before: int
    mode_after: int
    ignored: bool
    loss: Loss | None


def summary(command: WatchedCommand, changed: list[ChangedPath], root: str) -> str:
    """What Changes lists."""
    subject = f"While job {command.call} ({command.tool}) ran" if command.is_job else command.tool
    return one_line(f"{subject}: {_listed(changed, root).replace('`', '')}")[:200]


def doubt(command: WatchedCommand, differences: Collection[Difference]) -> str:
    """Why the change may hold work that is not its agent's. Empty if nothing suggests that."""
    if command.is_job:
        return "it has all that changed while a job ran, which may include others' edits"
    if any(one.is_late for one in differences):
        return "it was recorded only some time after its command ended, so it may include later edits"
    writers = {writer for one in differences for writer in one.alongside}
    if others := _named(writer for writer in writers if writer[0] != command.agent):
        return f"it may include the work of {others}, which ran at the same time"
    unread = (one for one in differences if one.before.digest and one.after.omission is Omission.UNREADABLE)
    if any(one.after.is_file for one in unread):
        return "a file could not be read after its command, so nothing tells whether it has changed since"
    if any(one.is_in_long_run and not one.ignored for one in differences):
        return "its command ran as long as a job, so it may include the user's edits"
    return ""


def overwrites_only_copy(path: str, root: str) -> str:
    """The doubt of a change that moved a file, which could not be saved, over another."""
    return f"{quoted(relative(path, root), _NAME_CHARACTERS)} is now the only copy of a file that could not be saved"


def notes(
    ctx: Context,
    command: WatchedCommand,
    changed: list[ChangedPath],
    differences: Collection[Difference],
    number: int,
    needs_force: bool,
) -> tuple[str, ...]:
    line = f"Changed while it ran: {_listed(changed, command.cwd)}."
    if others := _named(writer for one in differences for writer in one.alongside):
        line += f" That may include the work of {others}, which ran at the same time."
    if number:
        # Git tools also move branches and write the index, and Undo does neither.
        extent = " in the working tree" * command.tool.startswith("Git")
        line += f" Undo{' with `force`' * needs_force} reverses it{extent} (change {number})."
    lines = [line]
    reasons = {
        Loss.TOO_LARGE: f"larger than {size(ctx.limits.checkpoint_file_bytes)} (limits.checkpoint_file_bytes)",
        Loss.NO_ROOM: "the checkpoint is full (limits.checkpoint_bytes)",
        Loss.UNREADABLE: "not readable",
        Loss.CHANGE_TOO_LARGE: "the change is too large for the history (limits.undo_bytes, limits.undo_change_bytes)",
    }
    for loss, reason in reasons.items():
        # New build output that Undo will leave in place is no loss.
        if lost := [one for one in changed if one.loss is loss and (one.mode_before or not one.ignored)]:
            lines.append(f"Not saved, so Undo cannot reverse {_listed(lost, command.cwd)}: {reason}.")
    return tuple(lines)


def _named(writers: Iterable[tuple[str, str]]) -> str:
    return some([f"{quoted(agent, 40)}{f' ({tool})' * bool(tool)}" for agent, tool in sorted(set(writers))], 3)


def _listed(changed: list[ChangedPath], base: str) -> str:
    """What was overwritten or removed comes first. A folder that came or went stands for all in it."""
    whole = {one.path for one in changed if stat.S_ISDIR(one.mode_before) != stat.S_ISDIR(one.mode_after)}
    tops = [one for one in changed if os.path.dirname(one.path) not in whole]
    tops.sort(key=lambda one: not one.mode_before)
    names = [_name(one, base) for one in tops if not one.ignored]
    ignored = [one for one in tops if one.ignored]
    if len(ignored) <= _MOST_IGNORED_NAMES and len(names) + len(ignored) <= _MOST_NAMES:
        return ", ".join([*names, *(_name(one, base) for one in ignored)])
    counted = [f"{len(ignored):,} ignored path{'s' * (len(ignored) > 1)}"] if ignored else []
    return ", ".join(filter(None, [some(names, _MOST_NAMES), *counted]))


def _name(one: ChangedPath, base: str) -> str:
    name = relative(one.path, base) + "/" * stat.S_ISDIR(one.mode_after or one.mode_before)
    fate = " (new)" if not one.mode_before else " (removed)" if not one.mode_after else ""
    return quoted(name, _NAME_CHARACTERS) + fate
