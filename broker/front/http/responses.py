"""Plain ASGI responses."""

from collections.abc import Iterable

from starlette.types import Message, Send

from broker.front.fast import without_null_id

JSON = b"application/json"
TEXT = b"text/plain; charset=utf-8"


async def respond(
    send: Send, status: int, body: bytes, content_type: bytes = JSON, headers: Iterable[tuple[bytes, bytes]] = ()
) -> None:
    head = [(b"content-type", content_type), (b"content-length", b"%d" % len(body)), *headers]
    await send({"type": "http.response.start", "status": status, "headers": head})
    await send({"type": "http.response.body", "body": body})


async def start_events(send: Send) -> None:
    head = [
        (b"content-type", b"text/event-stream"),
        (b"cache-control", b"no-cache, no-transform"),
        (b"x-accel-buffering", b"no"),
    ]
    await send({"type": "http.response.start", "status": 200, "headers": head})


def omitting_null_ids(send: Send) -> Send:
    """Takes `"id": null` out of a refusal, which the SDK writes whatever the version. Its body comes in one piece."""
    refusal: Message | None = None

    async def forward(message: Message) -> None:
        nonlocal refusal
        if message.get("status", 200) >= 400 and (b"content-type", JSON) in message["headers"]:
            refusal = message
        elif refusal:
            headers = [header for header in refusal["headers"] if header[0] not in (b"content-type", b"content-length")]
            await respond(send, refusal["status"], message["body"] and without_null_id(message["body"]), JSON, headers)
        else:
            await send(message)

    return forward


def event(line: bytes) -> bytes:
    return b"event: message\r\ndata: %b\r\n\r\n" % line.rstrip(b"\n")
