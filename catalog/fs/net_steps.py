"""The steps of a change of which only each path's first and last state are known."""

import os
import stat
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from catalog.fs import trees
from catalog.fs.journal import ABSENT, Attributes, Put, State, Step, Workplace


class NetPath(NamedTuple):
    """One path's way from before a change to after it."""

    before: State
    after: State
    ignored: bool = False
    keeps_content: bool = False
    digest: bytes = b""
    """Of the old content, if the index has it. Otherwise the journal of the command's own step has."""

    @property
    def weight(self) -> int:
        return trees.ENTRY_BYTES + (0 if self.keeps_content else self.before.size)


def read_only_parents(state_at: Callable[[str], State], paths: Iterable[str]) -> dict[str, NetPath]:
    """The change must have opened these and closed them again, and so must Undo."""
    parents = {folder: state_at(folder) for folder in set(map(os.path.dirname, paths))}
    return {
        folder: NetPath(state, state, keeps_content=True)
        for folder, state in parents.items()
        if stat.S_ISDIR(state.mode) and _opened(state) != stat.S_IMODE(state.mode)
    }


def ordered_steps(nets: dict[str, NetPath]) -> Iterator[Step]:
    """An order in which the change could have been made, so that its reverse works too.

    Folders are opened to their owner, things are removed from the leaves, others are made from the top, and the
    folders get their final modes. So do unreadable files, since Undo must read what it replaces.
    """
    ordered = [(os.fsencode(path), net) for path, net in sorted(nets.items())]
    for path, net in ordered:
        if stat.S_ISDIR(net.before.mode) and net.keeps_content and _opened(net.before) != stat.S_IMODE(net.before.mode):
            yield Attributes(path, (stat.S_IMODE(net.before.mode), _opened(net.before)), None)
    for path, net in reversed(ordered):
        if net.before.mode and _changes_kind(net):
            yield Put(path, net.before, ABSENT, ignored=net.ignored)
    for path, net in ordered:
        if net.after.mode and not net.keeps_content:
            before = ABSENT if _changes_kind(net) else net.before
            after = (
                replace(net.after, mode=net.after.mode | stat.S_IRUSR) if stat.S_ISREG(net.after.mode) else net.after
            )
            yield Put(path, before, after, implied=stat.S_ISDIR(net.after.mode), ignored=net.ignored)
    for path, net in reversed(ordered):
        if stat.S_ISDIR(net.after.mode):
            mode = _opened(net.before if net.keeps_content else net.after)
        elif net.keeps_content:
            mode = stat.S_IMODE(net.before.mode)
        elif stat.S_ISREG(net.after.mode):
            mode = stat.S_IMODE(net.after.mode) | stat.S_IRUSR
        else:
            continue
        if mode != stat.S_IMODE(net.after.mode):
            yield Attributes(path, (mode, stat.S_IMODE(net.after.mode)), None)


def still_in_effect(steps: Sequence[Step | Workplace], state_at: Callable[[str], State]) -> list[Step | Workplace]:
    """A command's steps, less those for a path that changed its kind and is already as it was before.

    Commands that overlap record the same difference, so reversing one reverses part of the other.
    """
    removed = {step.path: step.before for step in steps if isinstance(step, Put) and step.after == ABSENT}
    remade = (step.path for step in steps if isinstance(step, Put) and not step.before.mode and step.path in removed)
    done = {path for path in remade if removed[path].matches(state_at(os.fsdecode(path)))}
    gone = tuple(path + b"/" for path in done if not stat.S_ISDIR(removed[path].mode))
    return [step for step in steps if not (step.path in done or step.path.startswith(gone))]


def _changes_kind(net: NetPath) -> bool:
    return stat.S_IFMT(net.before.mode) != stat.S_IFMT(net.after.mode)


def _opened(folder: State) -> int:
    return stat.S_IMODE(folder.mode) | stat.S_IRWXU
