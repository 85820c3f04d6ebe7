"""The user's hand on one agent or one job: pause, resume and stop. Each raises SetupError for a wrong name."""

import asyncio
import time
from collections.abc import Collection

from broker.agents.caller import Transport
from broker.agents.holds import Hold, State
from broker.agents.roster import Roster
from broker.calls.task import CallTask
from broker.calls.task_runner import TaskRunner
from broker.store.audit import AuditLog
from protocol.errors import Cancelled, SetupError
from protocol.text import one_line, quoted, some

_MOST_REASON = 1000
_PATIENCE_S = 10
_LOOK_S = 0.01


class Steering:
    def __init__(self, roster: Roster, tasks: TaskRunner, audit: AuditLog) -> None:
        self._roster = roster
        self._tasks = tasks
        self._audit = audit

    async def set_agent(self, name: str, state: State, reason: str = "") -> str:
        """Pause, stop or (with RUNNING) resume all of this name. Returns the full name, once that has taken effect.

        `reason` is for the agent.
        """
        holds, reason = self._tasks.holds, one_line(reason[:_MOST_REASON])
        callers = [presence.latest for presence in self._roster.present.values() if presence.latest]
        name = full_name(name, {*(caller.name for caller in callers), *holds.by_name})
        before, caller = holds.by_name.get(name), next((one for one in callers if one.name == name), None)
        if state is State.PAUSED and before and before.state is State.STOPPED:
            raise SetupError(f"{quoted(name)} is stopped. `stockade resume --agent` lets it go on.")
        if caller:
            hold = Hold(state, caller.root, reason, caller.transport is Transport.STDIO and not caller.section)
        else:
            assert before
            hold = Hold(state, before.root, reason, before.is_session)
        tasks = [task for task in self._tasks.all() if task.agent.name == name and not task.caller.by_user]
        for task in tasks:
            _steer(task, state, hold.explained())
        self._audit.event("steered", agent=name, state=state, reason=reason)
        self._audit.flush()
        holds.set(name, None if state is State.RUNNING else hold)
        await _until_done(tasks, state)
        return name

    async def set_job(self, id: str, state: State, reason: str = "") -> None:
        """The same for one job, or for a call that is running."""
        task, reason = self._tasks.find(id), one_line(reason[:_MOST_REASON])
        if task is None:
            raise SetupError(f"There is no job {quoted(id)}. `stockade jobs` lists them.")
        if task.outcome:
            raise SetupError(f"Job {id} has already ended: {task.outcome.status}.")
        told = f"The user has stopped {id} ({task.execution.call.spec.name})."
        told += f" Their reason: {reason}" * bool(reason)
        _steer(task, state, told)
        if state is State.STOPPED and id in self._tasks.jobs_of(task.agent):  # it may never look at the job again
            task.agent.notices.append(told)
        self._audit.event("steered", agent=task.agent.name, call=id, state=state, reason=reason)
        self._audit.flush()
        await _until_done([task], state)


def full_name(given: str, names: Collection[str]) -> str:
    """A client's name stands for its session, such as `codex#3fa1c2d4`, if there is only one."""
    found = [given] if given in names else sorted(name for name in names if name.partition("#")[0] == given)
    if len(found) == 1:
        return found[0]
    if found:
        raise SetupError(f"{quoted(given)} has several sessions. Name one: {some(list(map(quoted, found)))}.")
    others = f"The agents: {some(list(map(quoted, sorted(names))))}." if names else "None is attached."
    raise SetupError(f"There is no agent {quoted(given)}. {others}")


def _steer(task: CallTask, state: State, why_stopped: str) -> None:
    if state is State.STOPPED:
        task.stop(Cancelled(why_stopped))
    elif state is State.PAUSED:
        task.execution.progress.pause()
    else:
        task.execution.progress.resume()


async def _until_done(tasks: list[CallTask], state: State) -> None:
    """Until their processes have ended or are frozen."""

    def is_done(task: CallTask) -> bool:
        progress = task.execution.progress
        is_freezing = progress.is_paused and not progress.frozen_in()
        return task.future.done() or not (state is State.STOPPED or is_freezing)

    give_up = time.monotonic() + _PATIENCE_S
    while not all(map(is_done, tasks)) and time.monotonic() < give_up:
        await asyncio.sleep(_LOOK_S)
