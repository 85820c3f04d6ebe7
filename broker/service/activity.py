"""What runs now, as plain data. Looking takes nothing from an agent."""

import time
from collections.abc import Iterator

from msgspec import Struct

from broker.agents.agent import Agent
from broker.agents.holds import State
from broker.agents.roster import Roster
from broker.calls.cause import cause_of
from broker.calls.masked_outcome import masked_picture
from broker.calls.paging import whole_characters
from broker.calls.pipeline import CallPipeline
from broker.calls.task import CallTask
from broker.calls.typed_input import loggable_arguments
from broker.store.call_text import call_line
from broker.store.masking import Masker
from broker.store.scrubbing import loggable, scrub
from protocol.errors import SetupError
from protocol.limits import KIB
from protocol.outcome import Outcome
from protocol.text import decode, one_line, printable, quoted

_PAGE_BYTES = 64 * KIB


class CallNow(Struct, frozen=True):
    """A running call, or a job that runs or has lately ended. Each text is masked, and one safe line."""

    id: str
    agent: str
    tool: str
    command: str
    """The command line that it runs, or else its tool and arguments."""
    state: str
    """`running`, `paused`, or the status that it ended with."""
    has_ended: bool
    is_job: bool
    seconds: float
    doing: str
    """What it waits for, or which step it is at."""
    ports: tuple[int, ...]
    """Published on the host's loopback."""
    output_bytes: int
    exit_code: int | None
    reason: str
    """Why it failed."""


class AgentNow(Struct, frozen=True):
    name: str
    root: str
    worktree: str | None
    state: State
    reason: str
    """What the user gave for pausing or stopping it."""
    attached: int
    calls: list[CallNow]
    """Oldest first."""


class OutputPage(Struct, frozen=True):
    """Its text is masked, and has no escapes, direction marks or control characters but tabs and line feeds."""

    text: str
    skipped: int
    """Bytes between the offset and this text that are no longer kept."""
    next_offset: int
    has_more: bool
    """More can be read at once."""
    state: str
    has_ended: bool
    screen: str | None = None
    """What a full-screen program shows now."""
    summary: str = ""
    """Once it has ended: its answer, if that is not its output."""
    reason: str = ""
    """Why it failed."""


class Activity:
    def __init__(self, roster: Roster, pipeline: CallPipeline) -> None:
        self._roster = roster
        self._tasks = pipeline.tasks

    def agents(self) -> list[AgentNow]:
        """Those that are present, then those that have left while paused or stopped."""
        holds, agents = self._tasks.holds.by_name, []
        for presence in self._roster.present.values():
            agent, caller = presence.agent, presence.latest
            if caller:  # else only the user's own commands, such as `stockade diff`, have used this name
                hold, worktree = holds.get(agent.name), caller.policy.worktree
                state, reason = (hold.state, hold.reason) if hold else (State.RUNNING, "")
                attached, calls = sum(not one.by_user for one in presence.callers), list(self._calls_of(agent))
                name = worktree.name if worktree else None
                agents.append(AgentNow(agent.name, agent.root, name, state, reason, attached, calls))
        present = {agent.name for agent in agents}
        absent = ((name, hold) for name, hold in holds.items() if not (name in present or hold.is_session))
        return [*agents, *(AgentNow(name, it.root, None, it.state, it.reason, 0, []) for name, it in absent)]

    def output(self, id: str, offset: int = 0) -> OutputPage:
        """Of a call or a job. A negative offset counts from the end. Of a call that has ended, only the end is kept."""
        if task := self._tasks.find(id):
            execution, log = task.execution, task.execution.output.log
            masker, size = execution.caller.secrets.masker, log.size if log else 0
            offset = _within(offset, size)
            start = log.skip_gap(offset) if log else 0
            data = log.read(start, _PAGE_BYTES) if log else b""
            has_more, outcome = start + len(data) < size, task.outcome
            if has_more or not outcome:
                data = whole_characters(data) or data * has_more
            screen = None if outcome or not execution.screen else masked_picture(execution.screen, masker).text
            summary, reason = (outcome.text or "", cause_of(outcome, log)) if outcome else ("", "")
            state = _state_of(task)
        elif ending := self._tasks.endings.get(id):
            offset, masker, has_more, screen = _within(offset, ending.size), ending.masker, False, None
            start = max(offset, ending.size - len(ending.tail))
            data = ending.tail[len(ending.tail) - (ending.size - start) :]
            state, summary, reason = ending.status, ending.summary, ending.reason
        else:
            raise SetupError(f"There is no job or recent call {quoted(id)}. `stockade jobs` lists the jobs.")
        return OutputPage(
            _as_text(decode(data), masker),
            start - offset,
            start + len(data),
            has_more,
            state,
            state not in (State.RUNNING, State.PAUSED),
            screen and _as_text(screen, masker),
            _as_text(summary, masker),
            _as_text(reason, masker),
        )

    def _calls_of(self, agent: Agent) -> Iterator[CallNow]:
        jobs = {job.task for job in self._tasks.jobs_of(agent).values()}
        for task in sorted(jobs.union(self._tasks.of(agent)), key=lambda task: task.execution.started):
            execution, outcome = task.execution, task.outcome
            call, log, masker = execution.call, execution.output.log, execution.caller.secrets.masker
            arguments = {} if execution.command else loggable(loggable_arguments(call.request, Outcome()), masker)
            yield CallNow(
                id=call.request.id,
                agent=execution.caller.author,
                tool=call.spec.name,
                command=call_line(call.spec.name, arguments, execution.command),
                state=_state_of(task),
                has_ended=outcome is not None,
                is_job=task in jobs,
                seconds=round((task.ended or time.monotonic()) - execution.started, 1),
                doing="" if outcome else one_line(masker.text(execution.progress.message)),
                ports=() if outcome else tuple(port for part in call.parts for port in part.options.publish),
                output_bytes=log.size if log else 0,
                exit_code=outcome.exit_code if outcome else None,
                reason=one_line(scrub(cause_of(outcome, log), masker).replace("\n", " ")) if outcome else "",
            )


def _state_of(task: CallTask) -> str:
    if task.outcome:
        return task.outcome.status
    return State.PAUSED if task.execution.progress.is_paused else State.RUNNING


def _within(offset: int, size: int) -> int:
    return min(offset, size) if offset >= 0 else max(0, size + offset)


def _as_text(output: str, masker: Masker) -> str:
    """It is masked again, since a colour's escape may have stood inside a secret."""
    return "\n".join(map(one_line, masker.text(printable(output)).replace("\r\n", "\n").split("\n")))
