"""An agent's jobs: calls that go on after their reply. Each read returns only what is new."""

import asyncio
import time

import msgspec

from broker.agents.agent import Agent, Caller
from broker.calls.call import Call
from broker.calls.exchange import Reply
from broker.calls.render import clip, paging_note, render, whole_characters
from broker.store.search import compile_pattern, matching_lines
from protocol.errors import Busy, Cancelled, Denied, Failed, Invalid, OverLimit
from protocol.levels import Level
from protocol.limits import KIB, MIB, Limits
from protocol.outcome import Outcome, Status
from protocol.text import one_line, quoted

_FINISHED_KEPT = 16
_LONGEST_LINE = 4 * KIB
_MOST_INPUT = 256 * MIB
_PAUSE_S = 0.02


def enter(call: Call, limits: Limits) -> None:
    jobs = call.caller.agent.jobs
    finished = [name for name, job in jobs.items() if job.ended]
    if len(jobs) - len(finished) >= limits.jobs_per_agent:
        raise OverLimit(
            f"This agent already has {limits.jobs_per_agent} running jobs (limits.jobs_per_agent). "
            "JobList shows them, and JobStop ends one."
        )
    for name in finished[:-_FINISHED_KEPT]:
        del jobs[name]
    call.is_job = True
    jobs[call.id] = call


def promote(call: Call, limits: Limits) -> bool:
    """False if the agent has no room for another job; the call then keeps its caller waiting."""
    try:
        enter(call, limits)
    except OverLimit:
        return False
    return True


def reply(call: Call, limits: Limits) -> Reply:
    """The reply to the call that became the job."""
    news = _news(call, limits)
    log, call.log = call.log, None
    try:
        return render(call, news, limits)
    finally:
        call.log = log


def find(caller: Caller, name: str) -> Call:
    job = caller.agent.jobs.get(name)
    if job is None:
        raise Invalid(f"You have no job {quoted(name)}; jobs end with the daemon that ran them. JobList shows yours.")
    return job


def _status(job: Call) -> Status:
    return job.task.result().status if job.task and job.task.done() else Status.RUNNING


def listing(agent: Agent) -> Outcome:
    lines = []
    for job in agent.jobs.values():
        seconds = (job.ended or time.monotonic()) - job.started
        unread = (job.log.size if job.log else 0) - job.read_to
        arguments = one_line(msgspec.json.encode(job.args).decode()[:120])
        lines.append(f"{job.id}  {_status(job)}  {seconds:.0f} s  {unread:,} bytes unread  {job.spec.name} {arguments}")
    return Outcome("\n".join(lines) or "No jobs.")


def _news(job: Call, limits: Limits) -> Outcome:
    assert job.task
    if job.task.done():
        end = job.task.result()
        outcome = Outcome(end.text, end.status, end.notes, end.exit_code, end.truncated, {"job": job.id})
        if end.status is Status.OK:
            outcome.notes += (f"Job {job.id} has finished.",)
    else:
        advice = f'JobWait(job="{job.id}") waits for its end or for a `pattern`; JobStop ends it.'
        notes = (f"It goes on as job {job.id}. {advice}", *(job.network_notes() if job.network_notes else ()))
        outcome = Outcome(None, Status.RUNNING, notes, facts={"job": job.id})
    log = job.log
    if log and outcome.text is not None:
        outcome.notes += (f'The full log: Output(call="{job.id}").',)
        job.read_to = log.size
    elif log:
        ending = log.last(3)
        cut_short = 0 if job.task.done() else len(ending) - len(whole_characters(ending))
        read_to = max(job.read_to, log.size - cut_short)
        outcome.text, omitted = clip(log, job.read_to, limits.result_bytes, read_to)
        job.read_to = read_to
        if omitted:
            outcome.truncated = True
            outcome.notes += (paging_note(job.id, omitted),)
    return outcome


async def wait(job: Call, seconds: float, pattern: str | None, limits: Limits) -> Outcome:
    assert job.task
    regex = compile_pattern(pattern) if pattern else None
    seconds = min(seconds, limits.promote_after_s)
    give_up = time.monotonic() + seconds
    # A pattern is sought in all output since its last match: a ready line may have come with an earlier reply.
    job.matched_to = matched_to = job.matched_to or {}
    searched = matched_to.get(pattern or "", 0)
    matched = None
    while True:
        ended, log = job.task.done(), job.log
        size = log.size if log else 0
        if regex and log:
            async for position, line in matching_lines(log, regex, searched):
                matched = line
                matched_to[pattern or ""] = max(position + 1, size)
                break
            recent = log.read(start := max(searched, size - _LONGEST_LINE), size - start)
            searched = start + recent.rfind(b"\n") + 1
        left = give_up - time.monotonic()
        if matched is not None or ended or left <= 0:
            break
        if not regex:
            await asyncio.wait((job.task,), timeout=left)
        elif not job.task.done() and size == (job.log.size if job.log else 0):
            await job.until_changed(left)
            await asyncio.sleep(_PAUSE_S)
    outcome = _news(job, limits)
    if pattern and outcome.facts:
        outcome.facts["matched"] = matched is not None
        said = f"Matched: {quoted(matched)}" if matched is not None else f"Nothing matched {quoted(pattern)}."
        outcome.notes = (said, *outcome.notes)
    return outcome


def feed(job: Call, call: Call, data: bytes, close: bool) -> Outcome:
    if job.level is not Level.READONLY and job.caller.policy != call.caller.policy:
        raise Denied(f"Job {job.id} was started under another policy, so this attachment cannot direct it.")
    if job.ended or job.input_closed:
        raise Failed(f"Job {job.id} takes no more input: it has ended, or its input was closed.")
    if not job.options.background or not job.spec.is_worker_command or getattr(job.args, "stdin", None) is not None:
        raise Failed(f"Job {job.id} has no open input. Start a command with `background`, and without `stdin`.")
    if not job.running_on:
        raise Busy(f"Job {job.id} has not started yet. Try again shortly.")
    if job.input_bytes + len(data) > _MOST_INPUT:
        raise OverLimit("A job takes at most 256 MiB of input. Give it a file instead.")
    worker, ticket = job.running_on
    worker.feed(ticket, data, close)
    job.input_bytes += len(data)
    job.input_closed = close
    return Outcome(f"Sent {len(data):,} bytes{' and closed the input' if close else ''}.", facts={"job": job.id})


async def stop(job: Call, limits: Limits) -> Outcome:
    assert job.task
    was_running = not job.task.done()
    job.stop(Cancelled(f"Job {job.id} was stopped."))
    await asyncio.wait((job.task,))
    outcome = _news(job, limits)
    if not was_running:
        outcome.notes = (f"Job {job.id} had already ended: {outcome.status}.", *outcome.notes)
    outcome.status = Status.OK
    return outcome
