"""Showing part of a log: its two ends, or one page."""

from broker.store.output import Log
from protocol.text import as_output, decode

_HEAD_SHARE = 0.4
_MARKER_BYTES = 80
_LINE_SEARCH = 400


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
