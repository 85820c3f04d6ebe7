"""The checkpoints around an execution, by which what a command writes becomes a change that Undo can reverse."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import TypeVar

from broker.agents.caller import Caller
from broker.calls.execution import Execution
from broker.calls.waiting import locks_of
from broker.checkpoints.worker import CheckpointWorker
from broker.checkpoints.workspace import RunningCommand, Viewpoint, WorkspaceCheckpoints, overlap
from broker.policy.settings import Settings
from broker.pool.supervisor import Supervisor
from broker.pool.watch import SharedWatch
from broker.store.crash_recovery import CrashRecovery
from broker.store.home import Home
from catalog.spec import Body
from protocol.checkpoints import WatchedCommand
from protocol.errors import Failed
from protocol.levels import Access, Permission
from protocol.outcome import Outcome

Run = Callable[[], Awaitable[Outcome]]
T = TypeVar("T")


class Checkpoints:
    def __init__(self, home: Home, settings: Settings, supervisor: Supervisor, recovery: CrashRecovery) -> None:
        self._home = home
        self._settings = settings
        self._supervisor = supervisor
        self._recovery = recovery
        self._workspaces: dict[str, WorkspaceCheckpoints] = {}
        self._views: dict[SharedWatch, Viewpoint] = {}
        self._commands: dict[Execution, RunningCommand] = {}

    def prepare(self, caller: Caller) -> None:
        """Begin the first checkpoint in the background, so that the first command need not wait for it."""
        if caller.refusal or caller.watch in self._views or not self._settings.limits.checkpoint_bytes:
            return
        if not caller.policy.permissions.isdisjoint((Permission.SYSTEM_EXEC, Permission.GIT_WRITE)):
            self._of(caller).start(self._view(caller))

    async def stage(self, execution: Execution, rest: Run) -> Outcome:
        spec = execution.call.spec
        if spec.body is not Body.NATIVE:
            return await (self._record(execution, rest) if self._settings.limits.checkpoint_bytes else rest())
        if locks := locks_of(execution):
            rest = partial(self.around_file_tool, execution, locks, rest)
        return await (self.before_history_tool(execution, rest) if spec.uses_history else rest())

    async def around_file_tool(self, execution: Execution, paths: list[str], run: Run) -> Outcome:
        """Keep what a file tool writes at `paths` apart from what running commands write there."""
        caller = execution.caller
        workspace = self._of(caller)
        # If a running command's work were filed before an Undo, that is what it would undo.
        if workspace.running and not execution.call.spec.uses_history:
            await workspace.before_writing(self._view(caller), paths)
        elif workspace.running:
            await workspace.take(self._view(caller), paths)
        outcome = None
        try:
            self._tell_neighbours(caller, paths)
            return (outcome := await run())
        finally:
            self._tell_neighbours(caller, paths)
            if workspace.is_watching and outcome and outcome.facts:
                await workspace.take(self._view(caller), paths)

    async def before_history_tool(self, execution: Execution, run: Run) -> Outcome:
        """Bring the history up to date with what jobs, and commands that were cut short, have changed."""
        caller = execution.caller
        workspace, problem = self._of(caller), ""
        if workspace.running:
            problem = await self._waiting(execution, partial(workspace.take, view := self._view(caller)))
            problem = problem if workspace.has_unfiled(view) else ""
        lacking = f"The latest command's change is not in the history yet. {problem}"
        if problem and execution.call.access is not Access.READ:
            raise Failed(f"Nothing was changed. {lacking}")
        outcome = await run()
        outcome.notes += (lacking,) if problem else ()
        return outcome

    async def _record(self, execution: Execution, run: Run) -> Outcome:
        caller, call = execution.caller, execution.call
        workspace, view = self._of(caller), self._view(caller)
        running = RunningCommand(
            WatchedCommand(call.request.id, caller.name, call.spec.name, view.roots, call.cwd, call.options.background)
        )
        await self._waiting(execution, partial(workspace.begin, running, view))
        self._commands[execution] = running
        self._tell_neighbours(caller, view.roots)
        for other, its in self._commands.items():
            self._tell(execution, other.caller, its.command.roots)
        try:
            outcome = await run()
        finally:
            del self._commands[execution]
            notes = _notes(running, await workspace.finish(running, view))
        outcome.notes += notes
        if running.filed and (number := running.filed[-1].number):
            outcome.facts = {**(outcome.facts or {}), "change": number}
        return outcome

    async def _waiting(self, execution: Execution, checkpoint: Callable[[], Awaitable[T]]) -> T:
        if self._recovery.is_due(execution.caller.workspace):
            await self._recovery.wait(execution.caller.workspace)
        execution.report("Taking a checkpoint")
        try:
            return await checkpoint()
        finally:
            execution.report("")

    def _tell_neighbours(self, writer: Caller, paths: Sequence[str]) -> None:
        """Workspaces can share folders and yet have separate histories, which cannot tell their changes apart."""
        for execution in self._commands:
            self._tell(execution, writer, paths)

    def _tell(self, execution: Execution, writer: Caller, paths: Sequence[str]) -> None:
        if execution.caller.root == writer.root:
            return
        command = (running := self._commands[execution]).command
        if overlap(paths, command.roots) and writer.name not in command.neighbours:
            command.neighbours += (writer.name,)
            self._of(execution.caller).save(running)

    def _of(self, caller: Caller) -> WorkspaceCheckpoints:
        if caller.root not in self._workspaces:
            history = self._recovery.histories.folder_of(caller.root)
            self._workspaces[caller.root] = WorkspaceCheckpoints(history, lambda: self._settings.limits)
        return self._workspaces[caller.root]

    def _view(self, caller: Caller) -> Viewpoint:
        watch, workspace = caller.watch, caller.workspace
        if watch not in self._views:
            history = self._recovery.histories.folder_of(caller.root)
            worker = CheckpointWorker(self._supervisor, watch, workspace, history, self._home.private)
            self._views[watch] = Viewpoint(watch, (workspace.root, *workspace.write_roots), worker)
            watch.on_close.append(lambda: self._views.pop(watch).worker.close())
        return self._views[watch]


def _notes(running: RunningCommand, delay: str) -> tuple[str, ...]:
    notes = tuple(note for filed in running.filed for note in filed.notes)
    if running.problem:
        return (*notes, f"It ran without a checkpoint, so Undo cannot reverse what it changed. {running.problem}")
    if delay:
        return (*notes, f"What it changed is not in the history yet, but the old content is kept. {delay}")
    return notes
