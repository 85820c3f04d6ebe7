"""Plain ASGI responses."""

from collections.abc import Iterable

from starlette.types import Send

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


def event(line: bytes) -> bytes:
    return b"event: message\r\ndata: %b\r\n\r\n" % line.rstrip(b"\n")
