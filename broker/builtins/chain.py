"""RunChain: several calls in one round trip, each admitted and recorded as a call of its own."""

import asyncio
import time

from broker.agents.permissions import needs_approval
from broker.calls.call import BY_POLICY, NOT_NEEDED, AdmittedCall, Approval, CallRequest, CallResult, RefusedStep
from broker.calls.exchange import Reply
from broker.calls.execution import Execution, Purpose
from broker.calls.masked_output import flush
from broker.calls.pipeline import CallPipeline
from broker.calls.recorder import CallRecord
from broker.calls.render import NO_OUTPUT
from broker.store.output import Log
from catalog.tools.system.chain import RunChainArgs
from protocol.errors import Denied, OverLimit
from protocol.limits import KIB
from protocol.outcome import Outcome, Status
from protocol.text import REMARK_PREFIX

Step = AdmittedCall | RefusedStep

_LEAST_BUDGET = 2 * KIB
_HEADING_BYTES = 80
_RAN_AND_FAILED = (Status.FAILED, Status.TIMEOUT)
_ENDED_THE_PIPE = "That ended the pipe. With `pipe_errors`, the next step reads its output all the same."
_PIPE_OVERFLOWED = OverLimit("Its output is too large for a pipe (limits.stored_output_bytes). Work through a file.")


async def run_chain(pipeline: CallPipeline, args: RunChainArgs, chain: Execution) -> Outcome:
    pipes: list[list[Step]] = []
    for step in chain.call.chain:
        if step.request.reads_pipe:
            pipes[-1].append(step)
        else:
            pipes.append([step])
    budget = max(_LEAST_BUDGET, pipeline.settings.limits.result_bytes // len(pipes) - _HEADING_BYTES)
    replies: dict[CallRequest, Reply] = {}

    async def run_pipe(steps: list[Step]) -> bool:
        """Whether every step succeeded."""
        stdin, failed = None, False
        for step in steps:
            result, stdin = await _run_step(pipeline, chain, step, stdin, None if step.request.feeds_pipe else budget)
            failed |= result.outcome.status.is_error
            if chain.progress.stopped_by or not (stdin and _feeds_next(step.request, result.outcome)):
                replies[step.request] = pipeline.renderer.reply(result, None if _is_job(result) else budget)
                break
            replies[step.request] = pipeline.renderer.reply_without_output(result)
        return not failed

    if args.mode == "parallel":
        async with asyncio.TaskGroup() as group:
            for steps in pipes:
                group.create_task(run_pipe(steps))
    else:
        for steps in pipes:
            if (not await run_pipe(steps) and args.mode == "stop_on_error") or chain.progress.stopped_by:
                break
    summary = _summary([step.request for step in chain.call.chain], replies)
    return stop.outcome().noted(*summary.notes) if (stop := chain.progress.stopped_by) else summary


def _feeds_next(request: CallRequest, outcome: Outcome) -> bool:
    if outcome.status.is_error:
        return request.feeds_errors and outcome.status in _RAN_AND_FAILED
    return request.feeds_pipe


def _is_job(result: CallResult) -> bool:
    """A job's output is already clipped, and has a place of its own to be read from."""
    return (result.outcome.facts or {}).get("job") == result.request.id


async def _run_step(
    pipeline: CallPipeline, chain: Execution, step: Step, stdin: Log | None, budget: int | None
) -> tuple[CallResult, Log | None]:
    """Run and record one step. Also returns its unmasked output, if the next step is to read that.

    The chain's own log shows it as it goes, for whoever follows the chain as a job.
    """
    request, steps = step.request, chain.call.chain
    number, name = steps.index(step) + 1, request.tool.spec.name
    chain.report(f"Step {number} of {len(steps)}: {name}")
    chain.write(f"--- {number}. {name} ---\n".encode())
    approval = (chain.approval.steps or {}).get(request.id, NOT_NEEDED)
    level = step.level if isinstance(step, AdmittedCall) else None
    record = CallRecord(request, time.monotonic(), level, approval, chain.call.request.id)
    pipe: Log | None = None

    async def run() -> Outcome:
        nonlocal pipe
        if isinstance(step, RefusedStep):
            return step.refusal
        call = await _admit_again(pipeline, step, approval)
        output = pipeline.secrecy.output_for(
            call, None if request.feeds_pipe or call.options.background else chain.output
        )
        if call.options.background:
            record.execution = Execution(call, approval, output, record.started)
            return await pipeline.tasks.run(record)
        record.execution = Execution(call, approval, output, record.started, Purpose.CHAIN_STEP, chain, stdin, budget)
        output.pipe = pipeline.renderer.new_log() if request.feeds_pipe else None
        outcome = await pipeline.executor.run(record.execution)
        await flush(record.execution)
        if output.pipe and _feeds_next(request, outcome):
            pipe = output.pipe
            if not pipe.size:
                pipe.append((outcome.text or "").encode())
            if pipe.gap:
                record.execution = None  # its output is not shown either
                return _PIPE_OVERFLOWED.outcome()
        elif outcome.text and not output.log:
            chain.write(f"{outcome.text.rstrip()}\n".encode())
        if request.feeds_pipe and not request.feeds_errors and outcome.status in _RAN_AND_FAILED:
            return outcome.noted(_ENDED_THE_PIPE)
        return outcome

    return await pipeline.recorded(record, run()), pipe


async def _admit_again(pipeline: CallPipeline, step: AdmittedCall, approval: Approval) -> AdmittedCall:
    """Earlier steps may have changed what its paths lead to, and the user may have changed the policy."""
    caller = step.request.caller
    await caller.catch_up()
    call = pipeline.admission.admit(step.request)
    if approval is BY_POLICY:
        if needs_approval(call.access, caller.policy.approve):
            raise Denied("The policy changed, and this step now needs approval. Send it again.")
    elif approval is not NOT_NEEDED and call.writes != step.writes:
        raise Denied("Its path now leads elsewhere than when it was approved. Send it as a call of its own.")
    return call


def _summary(steps: list[CallRequest], replies: dict[CallRequest, Reply]) -> Outcome:
    """The first note is the reason for the status, so those of the steps that failed come first."""
    failures: list[str] = []
    notes, sections = [], []
    for number, step in enumerate(steps, 1):
        reply, name = replies.get(step), step.tool.spec.name
        if reply and (not step.feeds_pipe or reply.status.is_error):
            ending = "\n" if reply.text and not reply.text.endswith("\n") else ""
            sections.append(f"--- {number}. {name}: {reply.status} ---\n{reply.text}{ending}")
        if reply is None:
            notes.append(f"Step {number} ({name}) was not run.")
        elif reply.remarks not in ("", NO_OUTPUT):
            remark = f"Step {number} ({name}){reply.remarks.removeprefix(REMARK_PREFIX)}"
            (failures if reply.status.is_error else notes).append(remark)
    failed = next((replies[step] for step in steps if step in replies and replies[step].status.is_error), None)
    return Outcome(
        "".join(sections),
        status=failed.status if failed else Status.OK,
        notes=(*failures, *notes),
        truncated=any(reply.facts["truncated"] for reply in replies.values()),
        facts={"steps": [replies[step].status.value if step in replies else "skipped" for step in steps]},
        image=next((reply.image for reply in replies.values() if reply.image), None),
    )
