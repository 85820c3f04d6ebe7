"""JobList, JobWait, JobOutput, JobInput and JobStop."""

import asyncio
import contextlib

import msgspec

from broker.calls.execution import Execution
from broker.calls.job import Job
from broker.calls.pipeline import CallPipeline
from broker.calls.typed_input import LOGGED, possible_passwords
from broker.store.search import compile_pattern
from catalog.spec import NoArgs
from catalog.tools.jobs import JobArgs, JobInputArgs, JobWaitArgs
from protocol.errors import Cancelled, Denied, Invalid
from protocol.levels import Level
from protocol.outcome import Outcome, Status
from protocol.text import one_line, quoted

_LONGEST_TYPED_LINE = 4095  # the kernel's


async def job_list(pipeline: CallPipeline, args: NoArgs, execution: Execution) -> Outcome:
    lines = []
    for job in pipeline.tasks.jobs_of(execution.caller.agent).values():
        call = job.execution.call
        arguments = execution.caller.secrets.masker.text(msgspec.json.encode(call.args).decode())
        what = f"{call.spec.name} {one_line(arguments[:120])}"
        lines.append(f"{job.id}  {job.status}  {job.seconds:.0f} s  {job.unread_bytes:,} bytes unread  {what}")
    return Outcome("\n".join(lines) or "No jobs.")


async def job_wait(pipeline: CallPipeline, args: JobWaitArgs, execution: Execution) -> Outcome:
    job, limits = _find(pipeline, args, execution), pipeline.settings.limits
    seconds = min(args.timeout_s, limits.promote_after_s)
    if not args.pattern:
        if seconds:
            await asyncio.wait((job.task.future,), timeout=seconds)
        return await pipeline.secrecy.read(job, limits.result_bytes)
    return await _read_after_match(pipeline, job, args.pattern, seconds)


async def _read_after_match(pipeline: CallPipeline, job: Job, pattern: str, seconds: float) -> Outcome:
    matched = await job.wait_for_line(pattern, seconds)
    outcome = await pipeline.secrecy.read(job, pipeline.settings.limits.result_bytes)
    outcome.facts = {**(outcome.facts or {}), "matched": matched is not None}
    said = f"Matched: {quoted(matched)}" if matched is not None else f"Nothing matched {quoted(pattern)}."
    outcome.notes = (said, *outcome.notes)
    return outcome


async def job_output(pipeline: CallPipeline, args: JobArgs, execution: Execution) -> Outcome:
    return await pipeline.secrecy.read(_find(pipeline, args, execution), pipeline.settings.limits.result_bytes)


async def job_input(pipeline: CallPipeline, args: JobInputArgs, execution: Execution) -> Outcome:
    job, data = _find(pipeline, args, execution), args.text.encode()
    if job.execution.call.level is not Level.READONLY and job.execution.caller.policy != execution.caller.policy:
        raise Denied(f"Job {job.id} was started under another policy, so this attachment cannot direct it.")
    limits = pipeline.settings.limits
    seconds = min(args.timeout_s, limits.promote_after_s)
    if args.pattern:
        compile_pattern(args.pattern)  # a bad one must be refused before anything is sent
    await pipeline.executor.history.before_input(job.execution)
    before = job.mark()
    job.feed(data, args.keys, args.close)
    typed = args.text + "".join(key if len(key) == 1 else " " for key in args.keys)
    # Noted now, since the job's end may be logged before this call knows whether they were shown.
    unseen, lines = job.task.agent.typed_unseen, possible_passwords(typed) if job.has_terminal else []
    unseen += lines
    if args.pattern:
        job.pass_over_output(args.pattern)
        outcome = await _read_after_match(pipeline, job, args.pattern, seconds)
    elif job.has_terminal:
        await job.wait_for_prompt(seconds)
        outcome = await pipeline.secrecy.read(job, limits.result_bytes)
    else:
        sent = f"Sent {len(data):,} bytes{' and closed the input' if args.close else ''}."
        return Outcome(sent, facts={"job": job.id, LOGGED: True})
    # What a failed program has shown may be its complaint about a password, and no echo.
    is_shown = not job.has_terminal or (job.has_echoed(typed, before) and not outcome.status.is_error)
    outcome.facts = {**(outcome.facts or {}), LOGGED: is_shown}
    for line in lines if is_shown else ():
        with contextlib.suppress(ValueError):
            unseen.remove(line)
    if job.has_terminal and max(map(len, data.splitlines()), default=0) > _LONGEST_TYPED_LINE:
        outcome.notes += (
            f"A terminal cuts a line at {_LONGEST_TYPED_LINE:,} bytes, unless its program reads single keys. "
            "Put long text in a file.",
        )
    return outcome


async def job_stop(pipeline: CallPipeline, args: JobArgs, execution: Execution) -> Outcome:
    job = _find(pipeline, args, execution)
    had_ended = job.task.future.done()
    job.task.stop(Cancelled(f"Job {job.id} was stopped."))
    await asyncio.wait((job.task.future,))
    outcome = job.read(pipeline.settings.limits.result_bytes)
    if had_ended:
        outcome.notes = (f"Job {job.id} had already ended: {outcome.status}.", *outcome.notes)
    outcome.status = Status.OK
    return outcome


def _find(pipeline: CallPipeline, args: JobArgs, execution: Execution) -> Job:
    job = pipeline.tasks.jobs_of(execution.caller.agent).get(args.job)
    if job is None:
        raise Invalid(
            f"You have no job {quoted(args.job)}; jobs end with the daemon that ran them. JobList shows yours."
        )
    return job
