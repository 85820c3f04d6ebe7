"""Searching a log for a caller's pattern. RE2 takes linear time, so no pattern can stall the daemon."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

from broker.store.output import Log
from protocol.errors import Invalid
from protocol.limits import KIB
from protocol.text import as_output, decode, quoted

_BLOCK = 64 * KIB


def compile_pattern(pattern: str) -> Any:
    import re2

    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(f"(?m){pattern}".encode(), options)
    except re2.error as error:
        cause = decode(error.args[0]) if isinstance(error.args[0], bytes) else error
        raise Invalid(
            f"pattern: {quoted(pattern)} is not a regular expression ({cause}). Look-around and back-references "
            "are not supported; put a backslash before punctuation to match it literally."
        ) from None


async def matching_lines(log: Log, regex: Any, offset: int) -> AsyncIterator[tuple[int, str]]:
    """Each line that matches, as the model would see it, with its offset. An unfinished last line counts."""
    while (offset := log.skip_gap(offset)) < log.size:
        block = log.read(offset, _BLOCK)
        if len(block) == _BLOCK and (end := block.rfind(b"\n") + 1):
            block = block[:end]
        if regex.search(_as_seen(block)):
            position = offset
            for line in block.removesuffix(b"\n").split(b"\n"):
                if found := regex.search(seen := _as_seen(line)):
                    start = max(0, found.start() - 200)
                    if start > 0:
                        yield position + start, decode(seen[start : start + 500])
                    else:
                        yield position, decode(seen[:500])
                position += len(line) + 1
        offset += len(block)
        await asyncio.sleep(0)


def _as_seen(data: bytes) -> bytes:
    return as_output(decode(data)).replace("\r", "").encode()
