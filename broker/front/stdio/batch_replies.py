"""Gathering the replies to a stdio client's batch, which JSON-RPC sends as one array."""

from collections.abc import Callable
from dataclasses import dataclass

from broker.front.batches import Batch
from broker.front.fast import RequestId
from broker.link.batches import batch_line

_MOST_HELD_BYTES = 8 * 1024 * 1024
"""Beyond this, replies go out in several arrays, so that a slow call cannot make the others' pile up in memory."""


@dataclass(eq=False)
class _OpenBatch:
    waiting: set[RequestId]
    replies: dict[RequestId, bytes]
    errors: list[bytes]


class BatchReplies:
    """Every reply passes through here. One that belongs to no batch is written at once."""

    def __init__(self, write: Callable[[bytes], None]) -> None:
        self._write = write
        self._batch_of: dict[RequestId, _OpenBatch] = {}  # until the request's reply is written
        self._held_bytes = 0

    def __contains__(self, request_id: RequestId) -> bool:
        return request_id in self._batch_of

    def expect(self, batch: Batch) -> None:
        opened = _OpenBatch(set(batch.request_ids), {}, batch.errors)
        self._batch_of.update(dict.fromkeys(batch.request_ids, opened))
        self._held_bytes += sum(map(len, batch.errors))
        self._write_if_due(opened)

    def add(self, request_id: RequestId | None, line: bytes) -> None:
        if request_id is None or not (batch := self._batch_of.get(request_id)) or request_id not in batch.waiting:
            self._write(line)
            return
        batch.waiting.remove(request_id)
        batch.replies[request_id] = line
        self._held_bytes += len(line)
        self._write_if_due(batch)

    def cancel(self, request_id: RequestId) -> None:
        """A cancelled request gets no reply, and the rest of its batch does not wait for one."""
        if (batch := self._batch_of.get(request_id)) and request_id in batch.waiting:
            batch.waiting.remove(request_id)
            del self._batch_of[request_id]
            self._write_if_due(batch)

    def unanswered(self) -> list[list[RequestId]]:
        """For each open batch, the requests whose replies have not been written."""
        return [[*batch.waiting, *batch.replies] for batch in dict.fromkeys(self._batch_of.values())]

    def _write_if_due(self, batch: _OpenBatch) -> None:
        if batch.waiting and self._held_bytes <= _MOST_HELD_BYTES:
            return
        lines = [*batch.errors, *batch.replies.values()]
        for request_id in batch.replies:
            del self._batch_of[request_id]
        batch.errors, batch.replies = [], {}
        self._held_bytes -= sum(map(len, lines))
        if lines:
            self._write(batch_line(lines))
