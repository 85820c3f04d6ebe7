"""Working out what a daemon that is gone left undone. No I/O."""

import json
from collections import Counter
from collections.abc import Iterator

from broker.link.connection import Message, encode

RESUME_ID = "stockade/resume"
"""The id of a handshake that is repeated for a new daemon, whose answer the client must not see."""

LISTEN = "subscriptions/listen"
MODERN_KEY = "io.modelcontextprotocol/protocolVersion"


def interrupted() -> Message:
    """The result of a call that its daemon did not live to finish."""
    remark = (
        "[stockade] The daemon stopped while this call was running. It may or may not have taken effect, and was not "
        "repeated. Check its effect before you make it again."
    )
    return {
        "content": [{"type": "text", "text": remark}],
        "isError": True,
        "_meta": {"stockade/run": {"status": "worker_lost", "truncated": False, "duration_ms": 0}},
    }


def placeholder(request_id: int | str, modern: bool) -> bytes:
    """All that recovery needs to know of a running call."""
    return encode({"id": request_id, "method": "tools/call", "params": {"_meta": {MODERN_KEY: ""} if modern else {}}})


def recover(received: bytes, answered: bytes) -> tuple[bytes, bytes]:
    """From all that was read and written: the replies that the client is owed, and the input for the next daemon.

    A call is never repeated, since it may have had an effect. The other requests have none.
    """
    lines, _, partial = received.rpartition(b"\n")
    ended = Counter(reply["id"] for reply in _messages(answered) if "method" not in reply and _has_id(reply))
    handshake = b""
    open_requests: list[Message] = []
    for message in _messages(lines):
        if message.get("method") == "notifications/cancelled":
            cancelled = str(_member(message, "params").get("requestId"))
            open_requests = [request for request in open_requests if str(request["id"]) != cancelled]
        elif "method" in message and _has_id(message):
            if not ended[message["id"]]:
                open_requests.append(message)
                continue
            ended[message["id"]] -= 1
            if message["method"] == "initialize":
                handshake = encode({**message, "id": RESUME_ID})
    owed = [_lost(request) for request in open_requests if request["method"] == "tools/call"]
    again = [encode(request) for request in open_requests if request["method"] != "tools/call"]
    owed += _withdrawals(lines, answered)
    return b"".join(owed), b"".join([handshake, *again, partial])


def awaits_answer(received: bytes) -> bool:
    """Whether this input is a reason to start a daemon."""
    return any(_is_waiting(message) for message in _messages(received.rpartition(b"\n")[0]))


def refuse(received: bytes, reason: str) -> tuple[bytes, bytes]:
    """With no daemon to be had: an error for each request that waits, and the input to keep for a later one."""
    lines, _, partial = received.rpartition(b"\n")
    errors, kept = [], []
    for message in _messages(lines):
        if _is_waiting(message):
            errors.append(encode({"jsonrpc": "2.0", "id": message["id"], "error": {"code": -32603, "message": reason}}))
        else:
            kept.append(encode(message))
    return b"".join(errors), b"".join([*kept, partial])


def _withdrawals(received: bytes, sent: bytes) -> list[bytes]:
    """Questions that the client still shows, though nobody waits for their answers."""
    answers = {message["id"] for message in _messages(received) if "method" not in message and _has_id(message)}
    asked = [message["id"] for message in _messages(sent) if "method" in message and _has_id(message)]
    return [
        encode({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": question}})
        for question in asked
        if question not in answers
    ]


def _lost(request: Message) -> bytes:
    result = interrupted()
    if MODERN_KEY in _member(_member(request, "params"), "_meta"):
        result["resultType"] = "complete"
    return encode({"jsonrpc": "2.0", "id": request["id"], "result": result})


def _is_waiting(message: Message) -> bool:
    return _has_id(message) and message["id"] != RESUME_ID and message.get("method", LISTEN) != LISTEN


def _has_id(message: Message) -> bool:
    return type(message.get("id")) in (int, str)


def _member(message: Message, key: str) -> Message:
    return value if isinstance(value := message.get(key), dict) else {}


def _messages(lines: bytes) -> Iterator[Message]:
    for line in lines.split(b"\n"):
        try:
            message = json.loads(line.decode(errors="replace"))
        except (ValueError, RecursionError):
            continue
        if isinstance(message, dict):
            yield message
