"""Answering a batch on HTTP: each member is served as a request of its own, and the replies share one event stream."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable

from starlette.types import Message, Send

from broker.front.batches import Batch
from broker.front.http import responses
from broker.link.batches import batch_line
from broker.link.connection import encode

ServeMessage = Callable[[bytes, Send], Awaitable[None]]
"""Serves one JSON-RPC message as if it had been the body of the batch's request."""


async def answer_batch(batch: Batch, serve: ServeMessage, send: Send) -> None:
    # The status must be known before any member runs, so a ping has the SDK judge the headers and the session.
    ping = encode({"jsonrpc": "2.0", "id": f"stockade/{secrets.token_hex(8)}", "method": "ping"})
    if await _is_refused(ping, serve, send):
        return
    if not batch.request_ids:
        await asyncio.gather(*(serve(message, _discard) for message in batch.messages))
        await responses.respond(send, 400 if batch.errors else 202, batch_line(batch.errors))
        return
    await responses.start_events(send)
    for error in batch.errors:
        await send({"type": "http.response.body", "body": responses.event(error), "more_body": True})
    await asyncio.gather(*(serve(message, _as_events(send)) for message in batch.messages))
    await send({"type": "http.response.body", "body": b""})


async def _is_refused(request: bytes, serve: ServeMessage, send: Send) -> bool:
    """A refusal is passed on to the client, and any other response is dropped."""
    refused = False

    async def pass_on_refusal(message: Message) -> None:
        nonlocal refused
        refused = refused or message.get("status", 200) != 200
        if refused:
            await send(message)

    await serve(request, pass_on_refusal)
    return refused


def _as_events(send: Send) -> Send:
    """Turns one member's response, which is JSON or whole events, into events of the shared stream."""
    is_json = False

    async def forward(message: Message) -> None:
        nonlocal is_json
        if message["type"] == "http.response.start":
            is_json = (b"content-type", responses.JSON) in message["headers"]
        elif body := message.get("body"):
            await send({**message, "body": responses.event(body) if is_json else body, "more_body": True})

    return forward


async def _discard(_message: Message) -> None:
    pass
