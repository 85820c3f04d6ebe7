"""One workspace's checkpoints. They are taken one at a time, and only when something was written.

A checkpoint is due whenever a command starts or ends. So between two of them the same commands were running
throughout, and each difference can be put down to those.
"""

import asyncio
import os
import time
from collections.abc import Callable, Collection, Coroutine

from broker.checkpoints.markers import Markers
from broker.checkpoints.worker import CheckpointWorker
from broker.pool.watch import SharedWatch
from protocol.checkpoints import INDEX_NAME, CheckpointOrder, CheckpointReport, FiledChange, WatchedCommand
from protocol.errors import CallError
from protocol.limits import Limits
from protocol.workspace import is_within

_HEARTBEAT_S = 0.1
_LONG_CHECKPOINT_S = 0.1
_MOST_FILED = 3


def overlap(paths: Collection[str], others: Collection[str]) -> bool:
    return any(is_within(path, other) or is_within(other, path) for path in paths for other in others)


class RunningCommand:
    """A watched command, with what only this daemon needs to know of it."""

    def __init__(self, command: WatchedCommand, *, has_ended: bool = False) -> None:
        self.command = command
        self.has_ended = has_ended
        self.has_differences = has_ended
        """Whether the index may hold some that are not yet in the history."""
        self.filed: list[FiledChange] = []
        """The latest few. A job can have any number."""
        self.problem = ""
        """Why Undo cannot reverse it, or not yet."""


class Viewpoint:
    """The workspace as the agents with one set of roots see it."""

    def __init__(self, watch: SharedWatch, roots: tuple[str, ...], worker: CheckpointWorker) -> None:
        self.watch = watch
        self.roots = roots
        self.worker = worker
        self.covers_until = 0
        """How many checkpoints had been asked for when the last whole one began."""
        self.covered_at = 0.0
        """When that was."""

    def sees(self, path: str) -> bool:
        return any(is_within(path, root) for root in self.roots)


class WorkspaceCheckpoints:
    def __init__(self, history: str, limits: Callable[[], Limits]) -> None:
        self._index = f"{history}/{INDEX_NAME}"
        self._limits = limits
        self._markers = Markers(history)
        self.running = {one.call: RunningCommand(one, has_ended=True) for one in self._markers.left_over()}
        """By call. One that has ended stays until its change is in the history."""
        self._starting: set[RunningCommand] = set()
        self._turn = asyncio.Lock()
        self._looking_at: set[str] = set()
        """The paths of the checkpoint that is under way."""
        self._asked = 0
        self._tasks: set[asyncio.Task[str]] = set()
        self._heartbeat: asyncio.TimerHandle | None = None

    @property
    def is_watching(self) -> bool:
        """Whether what a file tool writes now could be overwritten, or taken for a command's work."""
        return bool(self.running or self._starting)

    async def begin(self, running: RunningCommand, view: Viewpoint) -> None:
        """Take the checkpoint before a command, which may start once this returns."""
        await view.watch.catch_up()
        if not (self._turn.locked() or self._is_needed(view, None)):
            return self._add(running, "")
        self._starting.add(running)
        try:
            await asyncio.shield(self._spawn(self._begin_in_turn(running, view, self._ask())))
        except asyncio.CancelledError:
            if running.command.call in self.running:
                self._remove(running)
            raise
        finally:
            self._starting.discard(running)

    async def _begin_in_turn(self, running: RunningCommand, view: Viewpoint, asked: int) -> str:
        """It is added within the turn: a checkpoint under way would not know of it, and take its writes for old."""
        async with self._turn:
            problem = await self._take(view, None, asked)
            if not problem and time.monotonic() - view.covered_at > _LONG_CHECKPOINT_S:
                problem = await self._take(view, None, self._ask())  # the user may have saved a file meanwhile
            if running in self._starting:
                self._add(running, problem)
            return problem

    def _add(self, running: RunningCommand, problem: str) -> None:
        running.problem, running.command.has_checkpoint = problem, not problem
        running.command.long_from_ns = time.time_ns() + int(self._limits().promote_after_s * 1e9)
        self.running[running.command.call] = running
        self.save(running)
        if not self._heartbeat:
            self._heartbeat = asyncio.get_running_loop().call_later(_HEARTBEAT_S, self._beat)

    def save(self, running: RunningCommand) -> None:
        if running.command.has_checkpoint:
            self._markers.save(running.command)

    async def finish(self, running: RunningCommand, view: Viewpoint) -> str:
        """Put its change in the history. Returns why that has to wait, if it does."""
        running.has_ended = True
        ended_ns = time.time_ns()
        try:
            if not running.command.has_checkpoint and len(self.running) == 1:
                self._remove(running)
                return ""
            return await self.take(view)
        finally:
            if running.command.call in self.running:
                running.command.last_seen_ns = ended_ns
                self.save(running)

    def has_unfiled(self, view: Viewpoint) -> bool:
        """Whether the history lacks the change of a command that ended some time ago."""
        commands = (one.command for one in self.running.values())
        return any(one.last_seen_ns and one.has_checkpoint and any(map(view.sees, one.roots)) for one in commands)

    async def before_writing(self, view: Viewpoint, paths: Collection[str]) -> None:
        """Put what commands have changed at these paths in the history, ahead of a file tool's change."""
        if self.has_unfiled(view):
            await self.take(view)
        await self.take(view, paths, about_to_write=paths)

    async def take(
        self, view: Viewpoint, near: Collection[str] | None = None, *, about_to_write: Collection[str] = ()
    ) -> str:
        """Take a checkpoint if one is needed, of all or only of what is `near` these paths. Returns why it failed.

        It goes on if the caller is cancelled.
        """
        await view.watch.catch_up()
        must_wait = self._turn.locked() if near is None else overlap(self._looking_at, near)
        if not (must_wait or self._is_needed(view, near) or self._may_precede(about_to_write)):
            for running in self._ending(view, near):
                self._remove(running)
            return ""
        return await asyncio.shield(self._spawn(self._take_in_turn(view, near, self._ask(), about_to_write)))

    def start(self, view: Viewpoint) -> None:
        """Take a whole checkpoint in the background."""
        self._spawn(self._take_in_turn(view, None, self._ask(), ()))

    def _ask(self) -> int:
        self._asked += 1
        return self._asked

    def _spawn(self, work: Coroutine[None, None, str]) -> "asyncio.Task[str]":
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)
        return task

    async def _take_in_turn(
        self, view: Viewpoint, near: Collection[str] | None, asked: int, about_to_write: Collection[str]
    ) -> str:
        async with self._turn:
            return await self._take(view, near, asked, about_to_write)

    async def _take(
        self, view: Viewpoint, near: Collection[str] | None, asked: int, about_to_write: Collection[str] = ()
    ) -> str:
        if view.covers_until >= asked and not self._may_precede(about_to_write):
            return ""
        await view.watch.catch_up()
        if self._asked > asked:  # others are waiting, and one whole checkpoint serves them all
            near = None
        asked, began, ending = self._asked, time.monotonic(), self._ending(view, near)
        if self._is_needed(view, near) or self._may_precede(about_to_write):
            self._looking_at = paths = view.watch.writes.take(near)
            order = CheckpointOrder(
                list(map(os.fsencode, paths)),
                [one.command for one in self.running.values()],
                frozenset(one.command.call for one in ending),
                list(map(os.fsencode, about_to_write)),
            )
            try:
                report = await view.worker.take(order, self._limits())
            except CallError as error:
                view.watch.writes.add(paths)
                for running in self.running.values():
                    running.has_differences = True
                return str(error)
            finally:
                self._looking_at = set()
            view.watch.writes.add(map(os.fsdecode, report.postponed))
            self._note(report)
        for running in ending:
            running.command.roots = tuple(root for root in running.command.roots if not view.sees(root))
            if running.command.roots:
                self.save(running)
            else:
                self._remove(running)
        if near is None:
            view.covers_until, view.covered_at = asked, began
        return ""

    def _may_precede(self, about_to_write: Collection[str]) -> bool:
        """Whether a command may have changed these paths. Only the index knows."""
        return bool(about_to_write) and any(one.has_differences for one in self.running.values())

    def _is_needed(self, view: Viewpoint, near: Collection[str] | None) -> bool:
        if view.watch.writes.has_any(near) or not os.path.exists(self._index):
            return True
        return any(one.has_differences or one.command.step_change for one in self._ending(view, near))

    def _ending(self, view: Viewpoint, near: Collection[str] | None) -> list[RunningCommand]:
        """The commands whose changes this checkpoint completes. Of a late one, any part is better than none."""
        if near is not None:
            return []
        return [
            one
            for one in self.running.values()
            if one.has_ended and (any if one.command.last_seen_ns else all)(map(view.sees, one.command.roots))
        ]

    def _note(self, report: CheckpointReport) -> None:
        for filed in report.filed:
            if running := self.running.get(filed.call):
                running.filed = [*running.filed, filed][-_MOST_FILED:]
        for call, running in self.running.items():
            running.has_differences = call in report.unfiled
            if not running.problem and not set(report.started_afresh).isdisjoint(running.command.roots):
                running.problem = "The checkpoint was removed or damaged while it ran."

    def _remove(self, running: RunningCommand) -> None:
        del self.running[running.command.call]
        self._markers.remove(running.command)

    def _beat(self) -> None:
        alive = [one.command for one in self.running.values() if not (one.has_ended or one.command.is_job)]
        for command in alive:
            self._markers.touch(command)
        self._heartbeat = asyncio.get_running_loop().call_later(_HEARTBEAT_S, self._beat) if alive else None
