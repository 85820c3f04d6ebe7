"""The calls that can outlast a moment: starting their tasks, following them, and making jobs of them."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping

from msgspec import Struct

from broker.agents.agent import Agent
from broker.agents.holds import Holds
from broker.calls.cause import cause_of
from broker.calls.execution import Execution
from broker.calls.job import Job
from broker.calls.recorder import CallRecord
from broker.calls.task import CallTask
from broker.policy.settings import Settings
from broker.store.masking import Masker
from protocol.errors import Denied, OverLimit
from protocol.outcome import Outcome, Status
from protocol.text import decode, one_line, printable

_PROGRESS_S = 0.5
_HEARTBEAT_S = 5
_FIRST_PROMPT_S = 3
_FINISHED_JOBS_KEPT = 16
_ENDINGS_KEPT = 1000
_ENDING_BYTES = 4096


class Ending(Struct, frozen=True):
    """What the user can still see of a call once its log is gone."""

    status: Status
    size: int
    tail: bytes
    """The end of its log, which had `size` bytes."""
    summary: str
    reason: str
    masker: Masker


class TaskRunner:
    def __init__(self, settings: Settings, run: Callable[[Execution], Awaitable[Outcome]]) -> None:
        self.holds = Holds(settings.home)
        self.endings: dict[str, Ending] = {}
        """Of the latest calls, by id."""
        self._settings = settings
        self._run = run
        self._tasks: set[CallTask] = set()
        self._jobs: dict[Agent, dict[str, Job]] = {}

    def of(self, agent: Agent) -> list[CallTask]:
        return [task for task in self._tasks if task.agent is agent]

    def all(self) -> list[CallTask]:
        return list(self._tasks)

    def find(self, id: str) -> CallTask | None:
        """Any agent's running call, or job."""
        running = (task for task in self._tasks if task.execution.call.request.id == id)
        return next(running, None) or next((jobs[id].task for jobs in self._jobs.values() if id in jobs), None)

    def jobs_of(self, agent: Agent) -> Mapping[str, Job]:
        """Its running and its latest finished jobs, oldest first."""
        return self._jobs.get(agent, {})

    def forget(self, agent: Agent) -> None:
        self._jobs.pop(agent, None)

    def stop_removed_tools(self) -> None:
        for task in self.all():
            specs = [part.spec for part in task.execution.call.parts]
            if any(spec.is_custom and spec.name not in self._settings.custom_tools for spec in specs):
                task.stop(Denied("The user removed this tool."))

    async def run(
        self, record: CallRecord, progress: Callable[[str], None] | None = None, waits_to_end: bool = False
    ) -> Outcome:
        """Run its execution until that ends or becomes a job. With `waits_to_end`, a long call does not become one."""
        execution = record.execution
        assert execution
        agent, background = execution.caller.agent, execution.call.options.background
        if background and not self._has_room(agent):
            raise OverLimit(
                f"This agent already has {self._settings.limits.jobs_per_agent} running jobs (limits.jobs_per_agent). "
                "JobList shows them, and JobStop ends one."
            )
        if agent.name in self.holds.by_name and not execution.caller.by_user:  # since the call came in
            self.holds.refuse_if_stopped(agent.name)
            execution.progress.pause()
        record.task = task = CallTask(execution, self._run)
        self._tasks.add(task)
        task.future.add_done_callback(lambda done: self._keep_ending(task, done.result()))
        if background:
            record.job = job = self._add_job(agent, task)
            await self._until_started(task)
            if job.has_terminal:
                await job.wait_for_prompt(_FIRST_PROMPT_S)
        elif await self._follow(task, agent, progress, waits_to_end):
            record.job = self._add_job(agent, task)
        return task.future.result() if task.future.done() else Outcome(status=Status.RUNNING)

    def _keep_ending(self, task: CallTask, outcome: Outcome) -> None:
        self._tasks.discard(task)
        if task.execution.call.request.is_users_look:
            return
        execution, log = task.execution, task.execution.output.log
        size, tail = (log.size, log.last(_ENDING_BYTES)) if log else (0, b"")
        summary, masker = (outcome.text or "")[:_ENDING_BYTES], execution.caller.secrets.masker
        reason = cause_of(outcome, log)[:_ENDING_BYTES]
        self.endings[execution.call.request.id] = Ending(outcome.status, size, tail, summary, reason, masker)
        if len(self.endings) > _ENDINGS_KEPT:
            del self.endings[next(iter(self.endings))]

    async def _until_started(self, task: CallTask) -> None:
        """So that a job that cannot start fails in its first reply."""
        progress = task.execution.progress
        give_up = task.execution.started + self._settings.limits.promote_after_s
        while not (task.future.done() or progress.reached_worker) and time.monotonic() < give_up:
            await progress.until_changed(_PROGRESS_S)

    async def _follow(
        self, task: CallTask, agent: Agent, progress: Callable[[str], None] | None, waits_to_end: bool
    ) -> bool:
        """Wait for its end, reporting its progress. True if it is to become a job instead."""
        execution = task.execution
        spec = execution.call.spec
        promotable = (spec.starts_commands or spec.slow) and not waits_to_end
        promote_at = execution.started + self._settings.limits.promote_after_s
        said, said_at = "", execution.started
        while not task.future.done():
            quiet_s = promote_at - time.monotonic() if promotable else _HEARTBEAT_S
            if quiet_s <= 0 and self._has_room(agent):
                return True
            await asyncio.wait((task.future,), timeout=_PROGRESS_S if progress or quiet_s <= 0 else quiet_s)
            if progress and not task.future.done():
                message, now = _doing(execution), time.monotonic()
                if message != said or now - said_at >= _HEARTBEAT_S:
                    said, said_at = message, now
                    progress(message)
        return False

    def _has_room(self, agent: Agent) -> bool:
        return sum(not job.task.ended for job in self.jobs_of(agent).values()) < self._settings.limits.jobs_per_agent

    def _add_job(self, agent: Agent, task: CallTask) -> Job:
        jobs = self._jobs.setdefault(agent, {})
        for name in [name for name, job in jobs.items() if job.task.ended][:-_FINISHED_JOBS_KEPT]:
            del jobs[name]
        task.execution.progress.is_job = True
        job = Job(task)
        jobs[job.id] = job
        return job


def _doing(execution: Execution) -> str:
    log, name = execution.output.log, execution.call.spec.name
    lines = printable(decode(log.last(400))).strip().splitlines() if log else []
    if execution.progress.is_paused:
        return "Paused by the user"
    message = execution.progress.message or (lines[-1] if lines else f"{name} is running")
    return one_line(execution.caller.secrets.masker.text(message))[:200]
