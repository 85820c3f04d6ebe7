"""Splitting a JSON-RPC batch into messages, each of which then takes its usual path. The SDK reads no batches."""

from collections.abc import Callable
from typing import NamedTuple

import msgspec
from mcp_types import INVALID_REQUEST

from broker.front import bounds
from broker.front.fast import RequestId, error_line
from broker.front.routing import fault_of, head_of
from broker.link.batches import MOST_IN_BATCH

_decode = msgspec.json.Decoder(list[msgspec.Raw]).decode


class BadBatch(Exception):
    """The batch is refused whole, with one error."""


class Batch(NamedTuple):
    """A JSON-RPC batch, split into the members to serve and the errors for the rest."""

    messages: list[bytes]
    request_ids: set[RequestId]
    """Of the messages that await a reply."""
    errors: list[bytes]
    """The replies to the members that were left out of `messages`."""


def split(data: bytes, is_open: Callable[[RequestId], bool] = lambda _id: False) -> Batch | None:
    """None if the data is not a JSON array. `is_open` tells whether an earlier request still has an id."""
    try:
        members = _decode(data)
    except ValueError:
        return None
    if not 0 < len(members) <= MOST_IN_BATCH:
        raise BadBatch(f"This batch has {len(members):,} messages. Send from 1 to {MOST_IN_BATCH} in each.")
    batch = Batch([], set(), [])
    for member in members:
        message = bytes(member).decode(errors="replace").encode()  # as the SDK will read it
        head = head_of(message)
        if fault := fault_of(head, message):
            batch.errors.append(error_line(head.id if head else bounds.request_id(message), *fault))
        elif not head or head.method is None or head.id is None:
            batch.messages.append(message)
        elif head.method == "initialize":
            batch.errors.append(error_line(head.id, INVALID_REQUEST, "Send `initialize` alone, not in a batch."))
        elif head.id in batch.request_ids or is_open(head.id):
            batch.errors.append(error_line(head.id, INVALID_REQUEST, "An open request has this id. Use another."))
        else:
            batch.request_ids.add(head.id)
            batch.messages.append(message)
    return batch
