"""Putting what a command changed into the history, as a journal like a file tool's."""

import contextlib
import os
import stat
import time

from msgspec.structs import replace

from catalog.checkpoints import wording
from catalog.checkpoints.coverage import Coverage
from catalog.checkpoints.index import Difference, Entry, Index, Omission
from catalog.checkpoints.wording import ChangedPath, Loss
from catalog.context import Context
from catalog.fs import trees
from catalog.fs.history import History
from catalog.fs.journal import Header, Journal, Put, State
from catalog.fs.net_steps import NetPath, ordered_steps, read_only_parents
from protocol.checkpoints import FiledChange, WatchedCommand

_LOSSES = {Omission.TOO_LARGE: Loss.TOO_LARGE, Omission.NO_ROOM: Loss.NO_ROOM, Omission.UNREADABLE: Loss.UNREADABLE}


def file_change(ctx: Context, index: Index, coverage: Coverage, command: WatchedCommand) -> FiledChange | None:
    """None if the command has changed nothing."""
    differences = {
        path: one for path, one in index.differences(command.call).items() if not one.before.is_like(one.after)
    }
    history = History(ctx.limits)
    with contextlib.ExitStack() as stack:
        own, recorded = None, {}
        if command.step_change:
            with contextlib.suppress(FileNotFoundError):
                own = stack.enter_context(history.open(command.step_change))
                recorded = _recorded_in(own, coverage)
        if not (differences or recorded):
            return None
        found = {path: _net_of(one) for path, one in differences.items() if path not in recorded}
        losses = {path: loss for path in found if (loss := _loss_of(differences[path]))}
        losses |= _beyond_the_limits(ctx, {path: net for path, net in found.items() if path not in losses})
        only_copies = _only_copies({path: differences[path] for path in found}, losses)
        losses |= {path: loss for path, loss in only_copies.items() if not found[path].before.mode}
        changed = [
            ChangedPath(path, net.before.mode, net.after.mode, net.ignored, losses.get(path))
            for path, net in sorted((found | recorded).items())
        ]
        nets = {path: net for path, net in found.items() if path not in losses} | recorded
        doubt = wording.doubt(command, differences.values())
        if overwritten := sorted(only_copies.keys() - losses.keys()):
            doubt = doubt or wording.overwrites_only_copy(overwritten[0], ctx.workspace.root)
        number = 0
        # Undo must not pass over a change to real work in silence, even if it can do nothing about it.
        if nets or not (command.is_job or all(one.ignored for one in changed)):
            header = Header(
                command.agent,
                wording.summary(command, changed, ctx.workspace.root),
                time.time(),
                recorded=bool(nets),
                call=command.call,
                owned=not command.is_job,
                doubt=doubt,
                has_ignored=any(net.ignored for net in nets.values()),
            )
            with history.draft(header) as journal:
                parents = read_only_parents(lambda folder: _state_of(index.entry(folder)), nets)
                for step in ordered_steps(parents | nets):
                    if isinstance(step, Put) and stat.S_ISREG(step.before.mode):
                        digest = nets[os.fsdecode(step.path)].digest
                        blocks = own.content(step.before) if own and not digest else [index.content(digest)]
                        step = replace(step, before=journal.add_content(step.before, blocks))
                    journal.add(step)
                number = history.publish(journal, replacing=command.step_change if own else 0)
    notes = wording.notes(ctx, command, changed, differences.values(), number if nets else 0, bool(doubt))
    return FiledChange(command.call, number, notes)


def _recorded_in(journal: Journal, coverage: Coverage) -> dict[str, NetPath]:
    """A step such as git's snapshot saves more than a checkpoint covers, so its record of a path is the one to keep."""
    nets: dict[str, NetPath] = {}
    for step in journal.steps()[0]:
        if isinstance(step, Put) and step.after:
            path = os.fsdecode(step.path)
            before = nets[path].before if path in nets else step.before
            is_folder = stat.S_ISDIR(step.after.mode or before.mode)
            ignored = bool(coverage.root_of(path)) and coverage.is_ignored(path, is_folder)
            nets[path] = NetPath(before, step.after, ignored)
    return nets


def _state_of(entry: Entry) -> State:
    return State(entry.mode, entry.size, entry.crc, entry.mtime_ns, entry.target)


def _net_of(difference: Difference) -> NetPath:
    old, new = difference.before, difference.after
    before = replace(_state_of(old), twins=difference.twins)
    return NetPath(before, _state_of(new), difference.ignored, old.has_content_of(new), old.digest)


def _loss_of(difference: Difference) -> Loss | None:
    """A new file that is not covered stays too: it may be an old one that was moved, and the only copy."""
    old, new = difference.before, difference.after
    if old.has_content_of(new):
        return None
    return _LOSSES.get(old.omission if old.mode else new.omission)


def _beyond_the_limits(ctx: Context, nets: dict[str, NetPath]) -> dict[str, Loss]:
    """The largest files, where one change would otherwise empty the history. Ignored files give way first."""
    losses, total, of_ignored, of_new = {}, 0, 0, 0
    for path, net in sorted(nets.items(), key=lambda item: (item[1].ignored, item[1].weight + item[1].after.size)):
        if net.before.mode:
            total += net.weight
            of_ignored += net.weight * net.ignored
            fits = total <= ctx.limits.undo_bytes // 2 and of_ignored <= trees.recordable_bytes(ctx)
        else:  # Undo records what it removes, so that it can be undone in its turn
            of_new += net.weight + net.after.size
            fits = of_new <= trees.recordable_bytes(ctx)
        if not fits:
            losses[path] = Loss.CHANGE_TOO_LARGE
    return losses


def _only_copies(differences: dict[str, Difference], losses: dict[str, Loss]) -> dict[str, Loss]:
    """The new names of files that were moved, and that Undo cannot bring back under their old ones."""
    old = {differences[path].before: loss for path, loss in losses.items() if differences[path].before.is_file}
    lost = {(entry.inode, entry.size, entry.mtime_ns): loss for entry, loss in old.items()}
    return {
        path: loss
        for path, one in differences.items()
        if path not in losses and (loss := lost.get((one.after.inode, one.after.size, one.after.mtime_ns)))
    }
