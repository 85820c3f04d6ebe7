"""Output: paging and searching the stored log of a call or a job."""

from broker.calls.execution import Execution
from broker.calls.paging import page
from broker.calls.pipeline import CallPipeline
from broker.store.search import compile_pattern, matching_lines
from catalog.tools.system.about import OutputArgs
from protocol.errors import Invalid
from protocol.limits import MIB
from protocol.outcome import Outcome
from protocol.text import quoted


async def output(pipeline: CallPipeline, args: OutputArgs, execution: Execution) -> Outcome:
    agent, name, offset, pattern = execution.caller.agent, args.call, args.offset, args.pattern
    budget = min(args.limit or MIB, pipeline.settings.limits.result_bytes)
    jobs = pipeline.tasks.jobs_of(agent)
    log = jobs[name].execution.output.log if name in jobs else agent.outputs.get(name)
    if log is None:
        if name in jobs:
            return Outcome("")
        raise Invalid(f"No output is stored for {quoted(name)}; only your latest calls' is kept. Repeat the call.")
    start = max(0, log.size + offset) if offset < 0 else min(offset, log.size)
    notes = []
    if log.gap and (pattern or start in log.gap):
        notes.append(f"Bytes {log.gap.start:,} to {log.gap.stop:,} were not stored (limits.stored_output_bytes).")
    start = log.skip_gap(start)
    if pattern:
        lines: list[str] = []
        resume = log.size
        async for position, line in matching_lines(log, compile_pattern(pattern), start):
            budget -= len(line.encode()) + 12
            if budget < 0 and lines:
                resume = position
                break
            lines.append(f"{position}:{line}")
        text = "\n".join(lines)
        notes.append("Each line starts with its offset." if lines else "No line matches.")
    else:
        if offset < 0 and start:  # it may fall inside a character
            start += len(first := log.read(start, 3)) - len(first.lstrip(bytes(range(0x80, 0xC0))))
        text, resume = page(log, start, budget)
    if resume < log.size:
        notes.append(f'More follows, of {log.size:,} bytes in all: Output(call="{name}", offset={resume}).')
    return Outcome(text, notes=tuple(notes), truncated=resume < log.size, facts={"next_offset": resume})
