"""From an outcome to what the model reads: clipped to its budget, and safe to show."""

import time

from broker.calls.call import Call
from broker.calls.exchange import Reply
from broker.store.output import Log
from protocol.limits import Limits
from protocol.outcome import Fact, Outcome, Status
from protocol.text import REMARK_PREFIX, as_output, decode, size

NO_OUTPUT = f"{REMARK_PREFIX} ok, with no output."
_HEAD_SHARE = 0.4
_MARKER_BYTES = 80
_LINE_SEARCH = 400
_MOST_REMARK_CHARACTERS = 8000
_STORED_LOGS_WORTH = 4


def render(call: Call, outcome: Outcome, limits: Limits, budget: int | None = None) -> Reply:
    budget = budget or call.spec.budget or limits.result_bytes
    notes, log, text = outcome.notes, call.log, outcome.text
    truncated = outcome.truncated
    if text is not None:
        text = as_output(text)
        if log and log.size:
            keep(call, call.id, log, limits)
            notes += (f'The full log ({size(log.size)}): Output(call="{call.id}").',)
        if len(text) > budget // 4 and len(data := text.encode()) > budget:
            name = f"{call.id}t" if log else call.id
            log, text = call.new_log(), None
            log.append(data)
    else:
        name = call.id
    if text is None and log:
        text, omitted = clip(log, 0, budget)
        if omitted:
            truncated = True
            keep(call, name, log, limits)
            notes += (paging_note(name, omitted),)
    status = outcome.status
    facts: dict[str, Fact] = {
        "status": status.value,
        "level": call.level.value if call.level else "none",
        "duration_ms": round((time.monotonic() - call.started) * 1000, 2),
        "truncated": truncated,
    }
    if outcome.exit_code is not None:
        facts["exit_code"] = outcome.exit_code
        if outcome.exit_code and status.is_error:
            notes = (f"Exit code {outcome.exit_code}.", *notes)
    if outcome.facts:
        facts = outcome.facts | facts
    if not notes and status is Status.OK and (text or outcome.image):
        return Reply(status, text or "", "", facts, outcome.image)
    return Reply(status, text or "", _remarks(status, notes), facts, outcome.image)


def _remarks(status: Status, notes: tuple[str, ...]) -> str:
    said = as_output("\n".join(dict.fromkeys(notes))[:_MOST_REMARK_CHARACTERS])
    if status is Status.OK:
        return f"{REMARK_PREFIX} {said}" if said else NO_OUTPUT
    return f"{REMARK_PREFIX} {status.value}: {said}" if said else f"{REMARK_PREFIX} {status.value}."


def keep(call: Call, name: str, log: Log, limits: Limits) -> None:
    most_bytes = _STORED_LOGS_WORTH * limits.stored_output_bytes
    call.caller.agent.outputs.keep(name, log, most=limits.stored_outputs, most_bytes=most_bytes)


def paging_note(name: str, omitted: range) -> str:
    return (
        f"{len(omitted):,} bytes were left out. "
        f'Output(call="{name}", offset={omitted.start}) reads on; with `pattern`, it searches.'
    )


def clip(log: Log, start: int, budget: int, end: int | None = None) -> tuple[str, range]:
    """The log from `start` as text of at most `budget` bytes, and the offsets that it leaves out."""
    end = log.size if end is None else end
    if end - start <= budget and len(data := log.read(start, end - start)) == end - start:
        text = as_output(decode(data))
        if len(text.encode()) <= budget:
            return text, range(0)
    room = budget - _MARKER_BYTES
    head, resume = page(log, start, int(room * _HEAD_SHARE))
    share = min(room - len(head.encode()), end - resume)
    while True:
        data = log.last(share + log.size - end)
        data = data[: max(0, len(data) - (log.size - end))]
        data = data[data.find(b"\n", 0, min(_LINE_SEARCH, len(data) - 1)) + 1 :].lstrip(bytes(range(0x80, 0xC0)))
        tail = as_output(decode(data))
        if len(head.encode()) + len(tail.encode()) <= room:
            break
        share //= 2  # marked bytes take more room than they did
    omitted = range(resume, end - len(data))
    gap = "" if head.endswith("\n") or not head else "\n"
    return f"{head}{gap}[… {len(omitted):,} bytes left out …]\n{tail}", omitted


def page(log: Log, start: int, budget: int) -> tuple[str, int]:
    """As much from `start` as fits, ending with a whole line or character. Returns it and the next offset."""
    count = budget
    while True:
        data = log.read(start, count)
        if len(data) == count and start + count < log.size:
            line_end = data.rfind(b"\n", max(0, count - _LINE_SEARCH)) + 1
            data = data[:line_end] if line_end else whole_characters(data) or data
        text = as_output(decode(data))
        if len(text.encode()) <= budget or count <= 1:
            return text, start + len(data)
        count //= 2


def whole_characters(data: bytes) -> bytes:
    """Without a last character that is cut short."""
    for back, byte in enumerate(reversed(data[-3:]), 1):
        if byte >= 0xC0:
            return data[:-back] if back < 2 + (byte >= 0xE0) + (byte >= 0xF0) else data
        if byte < 0x80:
            break
    return data
