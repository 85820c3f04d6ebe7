"""RunChain: several calls in one round trip, each admitted and recorded as a call of its own."""

import asyncio
from typing import TYPE_CHECKING

from broker.calls import jobs
from broker.calls.admit import admit, needs_a_yes
from broker.calls.call import Call
from broker.calls.exchange import Reply, UnknownTool
from broker.calls.render import NO_OUTPUT, render
from broker.store.output import Log
from catalog.tools.system.chain import RunChainArgs, run_chain
from protocol.errors import CallError, Cancelled, Denied, Invalid, OverLimit
from protocol.levels import Access
from protocol.limits import KIB
from protocol.outcome import Outcome, Status
from protocol.text import REMARK_PREFIX

if TYPE_CHECKING:
    from broker.calls.desk import Desk

_LEAST_BUDGET = 2 * KIB
_HEADING_BYTES = 80


def admit_chain(desk: "Desk", call: Call) -> None:
    args = call.args
    assert isinstance(args, RunChainArgs)
    inherited = {name: call.arguments[name] for name in ("cwd", "sandbox") if call.arguments.get(name)}
    steps = []
    for number, (given, following) in enumerate(zip(args.steps, (*args.steps[1:], None), strict=True), 1):
        try:
            own = given.args or {}
            step = desk.new_call(call.caller, given.tool, own | {k: v for k, v in inherited.items() if not own.get(k)})
        except UnknownTool as error:
            raise Invalid(f"Step {number}: {error} No step ran.") from None
        if step.spec is run_chain:
            raise Invalid(f"Step {number}: a chain cannot hold a chain. List its steps here. No step ran.")
        step.pipe, step.piped = given.pipe, bool(following and following.pipe)
        steps.append(step)
        try:
            admit(step, desk.settings.limits)
        except CallError as error:
            step.refusal = error
            if args.mode == "stop_on_error":
                step.parent = call
                desk.record(step, error.outcome())
                raise type(error)(f"Step {number} ({given.tool}): {error} No step ran.") from None
    call.chain = tuple(steps)
    call.access = max((step.access for step in steps if not step.refusal), key=list(Access).index, default=Access.READ)


async def run_steps(desk: "Desk", call: Call, mode: str) -> Outcome:
    pipes: list[list[Call]] = []
    for step in call.chain:
        if step.pipe:
            pipes[-1].append(step)
        else:
            pipes.append([step])
    limits = desk.settings.limits
    budget = max(_LEAST_BUDGET, limits.result_bytes // len(pipes) - _HEADING_BYTES)
    replies: dict[Call, Reply] = {}

    async def run_pipe(steps: list[Call]) -> bool:
        stdin = None
        for step in steps:
            outcome = await _run_step(desk, call, step, stdin)
            if step.piped and not outcome.status.is_error:
                stdin, step.log, outcome.text = step.log, None, "-"
            replies[step] = jobs.reply(step, limits) if step.is_job else render(step, outcome, limits, budget)
            if outcome.status.is_error:
                return False
        return True

    if mode == "parallel":
        async with asyncio.TaskGroup() as group:
            for steps in pipes:
                group.create_task(run_pipe(steps))
    else:
        for steps in pipes:
            if not await run_pipe(steps) and mode == "stop_on_error":
                break
    if not call.is_job:
        call.log = None  # it was for following the chain as it ran; each step keeps its own
    return _summary(call, replies)


async def _run_step(desk: "Desk", call: Call, step: Call, stdin: Log | None) -> Outcome:
    step.restart_clock()
    number = call.chain.index(step) + 1
    call.report(f"Step {number} of {len(call.chain)}: {step.spec.name}")
    call.write(f"--- {number}. {step.spec.name} ---\n".encode())
    try:
        await _admit_again(desk, step)
        step.stdin, step.echoes = stdin, not step.piped
        if step.options.background:
            outcome = await desk.attend(step, None)
        else:
            step.parent = call
            outcome = await desk.execute(step)
        if step.piped and not outcome.status.is_error:
            _fill_pipe(step, outcome)
        elif outcome.text and not step.log:
            call.write(f"{outcome.text.rstrip()}\n".encode())
    except CallError as error:
        step.parent, outcome = call, error.outcome()
    except asyncio.CancelledError:
        if step.task is None:
            desk.record(step, step.late or Cancelled("The chain was stopped.").outcome())
        raise
    finally:
        step.stdin = None
    desk.record(step, outcome)
    return outcome


async def _admit_again(desk: "Desk", step: Call) -> None:
    """Earlier steps may have changed what its paths lead to, and the operator may have changed the policy."""
    if step.refusal:
        raise step.refusal
    approved = step.writes
    await step.caller.watch.catch_up()
    admit(step, desk.settings.limits)
    if step.approval == "policy":
        if needs_a_yes(step.access, step.caller.policy.approve):
            raise Denied("The policy changed, and this step now needs approval. Send it again.")
    elif step.approval != "not_needed" and step.writes != approved:
        raise Denied("Its path now leads elsewhere than when it was approved. Send it as a call of its own.")


def _fill_pipe(step: Call, outcome: Outcome) -> None:
    if step.log is None:
        step.write((outcome.text or "").encode())
    if step.log and step.log.gap:
        step.log = None
        raise OverLimit("Its output is too large for a pipe (limits.stored_output_bytes). Work through a file.")


def _summary(call: Call, replies: dict[Call, Reply]) -> Outcome:
    notes, sections = [], []
    for number, step in enumerate(call.chain, 1):
        reply = replies.get(step)
        if reply and (not step.piped or reply.status.is_error):
            ending = "\n" if reply.text and not reply.text.endswith("\n") else ""
            sections.append(f"--- {number}. {step.spec.name}: {reply.status} ---\n{reply.text}{ending}")
        if reply is None:
            notes.append(f"Step {number} ({step.spec.name}) was not run.")
        elif reply.remarks not in ("", NO_OUTPUT):
            notes.append(f"Step {number} ({step.spec.name}){reply.remarks.removeprefix(REMARK_PREFIX)}")
    failed = next((replies[step] for step in call.chain if step in replies and replies[step].status.is_error), None)
    return Outcome(
        "".join(sections),
        status=failed.status if failed else Status.OK,
        notes=tuple(notes),
        truncated=any(reply.facts["truncated"] for reply in replies.values()),
        facts={"steps": [replies[step].status.value if step in replies else "skipped" for step in call.chain]},
        image=next((reply.image for reply in replies.values() if reply.image), None),
    )
