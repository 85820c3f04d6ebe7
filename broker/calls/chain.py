"""RunChain: several calls in one round trip, each admitted and recorded as a call of its own."""

import asyncio
from typing import TYPE_CHECKING

from broker.calls.admit import admit
from broker.calls.call import Call
from broker.calls.render import render
from broker.exchange import Reply, UnknownTool
from broker.jobs import table as jobs
from catalog.tools.system.chain import RunChainArgs, run_chain
from protocol.errors import CallError, Cancelled, Invalid, OverLimit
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
            step = desk.new_call(call.caller, given.tool, {**inherited, **(given.args or {})})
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
    budget = max(_LEAST_BUDGET, desk.settings.limits.result_bytes // len(pipes) - _HEADING_BYTES)
    replies: dict[Call, Reply] = {}

    async def run_pipe(steps: list[Call]) -> bool:
        data = None
        for step in steps:
            outcome, data = await _run_step(desk, call, step, data)
            if step.piped and not outcome.status.is_error:
                step.log, outcome.text = None, "-"
            limits = desk.settings.limits
            replies[step] = jobs.reply(step, limits) if step.is_job else render(step, outcome, limits, budget)
            if outcome.status.is_error:
                return False
        return True

    def show(steps: list[Call]) -> None:
        if step := next((step for step in reversed(steps) if step in replies), None):
            text = replies[step].text
            heading = f"--- {call.chain.index(step) + 1}. {step.spec.name}: {replies[step].status} ---\n"
            call.write((heading + text + ("" if text.endswith("\n") or not text else "\n")).encode())

    if mode == "parallel":
        async with asyncio.TaskGroup() as group:
            for steps, task in [(steps, group.create_task(run_pipe(steps))) for steps in pipes]:
                await asyncio.shield(task)
                show(steps)
    else:
        for steps in pipes:
            succeeded = await run_pipe(steps)
            show(steps)
            if not succeeded and mode == "stop_on_error":
                break
    return _summary(call, replies)


async def _run_step(desk: "Desk", call: Call, step: Call, stdin: bytes | None) -> tuple[Outcome, bytes | None]:
    step.restart_clock()
    call.report(f"Step {call.chain.index(step) + 1} of {len(call.chain)}: {step.spec.name}")
    data = None
    try:
        if step.refusal:
            raise step.refusal
        # Earlier steps may have changed what its paths lead to.
        await call.caller.watch.catch_up()
        admit(step, desk.settings.limits)
        step.stdin = stdin
        if step.options.background:
            outcome = await desk.attend(step, None)
        else:
            step.parent = call
            outcome = await desk.execute(step)
        if step.piped and not outcome.status.is_error:
            data = _piped_bytes(step, outcome)
    except CallError as error:
        step.parent, outcome = call, error.outcome()
    except asyncio.CancelledError:
        if step.task is None:
            desk.record(step, step.late or Cancelled("The chain was stopped.").outcome())
        raise
    finally:
        step.stdin = None
    desk.record(step, outcome)
    return outcome, data


def _piped_bytes(step: Call, outcome: Outcome) -> bytes:
    if step.log and step.log.gap:
        step.log = None
        raise OverLimit("Its output is too large for a pipe (limits.stored_output_bytes). Work through a file.")
    return step.log.read(0, step.log.size) if step.log else (outcome.text or "").encode()


def _summary(call: Call, replies: dict[Call, Reply]) -> Outcome:
    notes = []
    for number, step in enumerate(call.chain, 1):
        reply = replies.get(step)
        if reply is None:
            notes.append(f"Step {number} ({step.spec.name}) was not run.")
        elif reply.remarks and (reply.text or reply.status is not Status.OK):
            notes.append(f"Step {number} ({step.spec.name}){reply.remarks.removeprefix(REMARK_PREFIX)}")
    failed = next((replies[step] for step in call.chain if step in replies and replies[step].status.is_error), None)
    return Outcome(
        status=failed.status if failed else Status.OK,
        notes=tuple(notes),
        truncated=any(reply.facts["truncated"] for reply in replies.values()),
        facts={"steps": [replies[step].status.value if step in replies else "skipped" for step in call.chain]},
        image=next((reply.image for reply in replies.values() if reply.image), None),
    )
