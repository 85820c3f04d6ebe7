"""What file tools have changed since the last checkpoint. Their journals say so, and it is no command's doing."""

import contextlib
import os
import stat
from collections.abc import Iterator
from typing import NamedTuple

from catalog.checkpoints.index import Entry
from catalog.fs.history import History
from catalog.fs.journal import Attributes, Journal, Move, Put, State, Step, Workplace, paths_of
from catalog.fs.trees import lineage


class _Made(NamedTuple):
    place: int
    """In the order of all steps."""
    agent: str
    step: Step


class ToolWrites:
    def __init__(self, history: History, since: int | None) -> None:
        """`since` is the last change that an earlier checkpoint took into account, if there was one."""
        self.last_change = history.last_number()
        self._history = history
        self._steps: dict[str, list[_Made]] = {}
        numbers = range(self.last_change if since is None else since, self.last_change)
        steps = (found for number in numbers for found in self._steps_of(number + 1))
        for place, (agent, step) in enumerate(steps):
            for path in paths_of(step):
                self._steps.setdefault(path, []).append(_Made(place, agent, step))

    @property
    def paths(self) -> list[str]:
        return list(self._steps)

    def under_way(self) -> "UnfinishedWrites":
        """The changes that are not among these. Ask after reading files: a step is written before it is made."""
        steps = [step for journal in self._history.unfinished() for _, step in _steps_in(journal)]
        for number in range(self.last_change, self._history.last_number()):
            steps += [step for _, step in self._steps_of(number + 1)]
        return UnfinishedWrites(steps)

    def explains(self, path: str, old: Entry, new: Entry) -> bool:
        """Whether the path is as file tools left it."""
        mode = None
        for _, _, step in reversed(self._made_at(path)):
            if isinstance(step, Attributes):
                mode = step.modes[1] if mode is None else mode
            elif isinstance(step, Move):
                return bool(new.mode) == (os.fsdecode(step.path) in lineage(path))
            elif step.after and step.after.mode:
                crc = new.crc if new.digest else step.after.crc
                same_mode = new.is_folder or stat.S_IMODE(new.mode) in (mode, stat.S_IMODE(step.after.mode))
                return same_mode and step.after.matches(
                    State(stat.S_IFMT(new.mode) | stat.S_IMODE(step.after.mode), new.size, crc, target=new.target)
                )
            else:
                return not new.mode
        return stat.S_IMODE(new.mode) == mode and old.has_content_of(new)

    def agents_at(self, path: str) -> set[str]:
        """The agents whose file tools changed the path."""
        return {made.agent for made in self._made_at(path)}

    def _made_at(self, path: str) -> list[_Made]:
        """The steps that touched it, oldest first."""
        if not self._steps:
            return []
        above = (made for folder in lineage(os.path.dirname(path)) for made in self._steps.get(folder, ()))
        found = [*self._steps.get(path, ()), *(made for made in above if _takes_a_tree(made.step))]
        return sorted(found, key=lambda made: made.place)

    def _steps_of(self, number: int) -> list[tuple[str, Step]]:
        with contextlib.suppress(FileNotFoundError), self._history.open(number) as journal:
            return list(_steps_in(journal))
        return []


class UnfinishedWrites:
    """The paths that file tools are changing just now. They may yet be put back."""

    def __init__(self, steps: list[Step]) -> None:
        self._paths = {path for step in steps for path in paths_of(step)}
        self._trees = {path for step in steps if _takes_a_tree(step) for path in paths_of(step)}

    def __contains__(self, path: str) -> bool:
        return path in self._paths or (bool(self._trees) and not self._trees.isdisjoint(lineage(path)))


def _steps_in(journal: Journal) -> Iterator[tuple[str, Step]]:
    """Nothing for a change that a checkpoint recorded, or that a program is still making."""
    if (start := journal.header()) and not start[0].call:
        for step in journal.steps()[0]:
            if not isinstance(step, Workplace) and not (isinstance(step, Put) and step.after is None):
                yield start[0].agent, step


def _takes_a_tree(step: Step) -> bool:
    return isinstance(step, Move) or (isinstance(step, Put) and stat.S_ISDIR(step.before.mode))
