"""Working out from its journal which requests a dead daemon left unanswered. No I/O."""

import itertools
import json
from collections import Counter
from collections.abc import Iterator

from broker.link.batches import BATCH_VERSION, MOST_IN_BATCH, batch_line
from broker.link.connection import Message, encode

RESUME_ID = "stockade/resume"
"""The id of a handshake that is repeated for a new daemon, whose answer the client must not see."""

LISTEN = "subscriptions/listen"
MODERN_KEY = "io.modelcontextprotocol/protocolVersion"

_INTERNAL_ERROR = -32603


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
    """A short line that stands for a running call in a new journal, with all that `recover` needs of it."""
    return encode({"id": request_id, "method": "tools/call", "params": {"_meta": {MODERN_KEY: ""} if modern else {}}})


def recover(received: bytes, answered: bytes) -> tuple[bytes, bytes]:
    """The replies that the client is owed and the input for the next daemon, from all that was read and written.

    A call is never repeated, since it may have had an effect. The other requests have none, but those in a
    batch are not repeated either, so that the batch gets one answer.
    """
    lines, _, partial = received.rpartition(b"\n")
    sent = [message for _, message in _messages(answered, batches=True)]
    ended = Counter(reply["id"] for reply in sent if "method" not in reply and _has_id(reply))
    handshake = b""
    open_requests: list[tuple[int | None, Message]] = []
    for batch, message in _messages(lines):
        if message.get("method") == "notifications/cancelled":
            cancelled = str(_member(message, "params").get("requestId"))
            open_requests = [each for each in open_requests if str(each[1]["id"]) != cancelled]
        elif "method" in message and _has_id(message):
            if not ended[message["id"]]:
                open_requests.append((batch, message))
                continue
            ended[message["id"]] -= 1
            if message["method"] == "initialize" and batch is None:
                handshake = encode({**message, "id": RESUME_ID})
    owed, again = [], []
    for batch, request in open_requests:
        if request["method"] == "tools/call":
            owed.append((batch, _interrupted_reply(request)))
        elif batch is None:
            again.append(encode(request))
        else:
            owed.append(
                (batch, _error(request, "The daemon stopped before it had answered the batch. Send this again."))
            )
    return _as_lines(owed) + b"".join(_cancel_questions(lines, sent)), b"".join([handshake, *again, partial])


def awaits_answer(received: bytes) -> bool:
    """Whether this input is a reason to start a daemon."""
    return any(_is_waiting(message) for _, message in _messages(received.rpartition(b"\n")[0]))


def refuse(received: bytes, reason: str) -> tuple[bytes, bytes]:
    """An error for each waiting request, and the input to keep for a later daemon. For when none can start."""
    lines, _, partial = received.rpartition(b"\n")
    errors, kept = [], []
    for batch, message in _messages(lines):
        if _is_waiting(message):
            errors.append((batch, _error(message, reason)))
        else:
            kept.append(encode(message))
    return _as_lines(errors), b"".join([*kept, partial])


def _as_lines(replies: list[tuple[int | None, bytes]]) -> bytes:
    """The replies to the members of one batch share a line."""
    groups = itertools.groupby(replies, key=lambda reply: reply[0])
    return b"".join((b"".join if batch is None else batch_line)(line for _, line in group) for batch, group in groups)


def _error(request: Message, reason: str) -> bytes:
    return encode({"jsonrpc": "2.0", "id": request["id"], "error": {"code": _INTERNAL_ERROR, "message": reason}})


def _cancel_questions(received: bytes, sent: list[Message]) -> list[bytes]:
    """A cancellation for each question that the client still shows, since no daemon waits for its answer."""
    answers = {message["id"] for _, message in _messages(received) if "method" not in message and _has_id(message)}
    asked = [message["id"] for message in sent if "method" in message and _has_id(message)]
    return [
        encode({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": question}})
        for question in asked
        if question not in answers
    ]


def _interrupted_reply(request: Message) -> bytes:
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


def _messages(lines: bytes, *, batches: bool = False) -> Iterator[tuple[int | None, Message]]:
    """Each message, after the number of its batch if it is in one. A batch that a daemon would refuse is skipped."""
    for number, line in enumerate(lines.split(b"\n")):
        try:
            message = json.loads(line.decode(errors="replace"))
        except (ValueError, RecursionError):
            continue
        if isinstance(message, dict):
            if message.get("method") == "initialize":
                batches = _member(message, "params").get("protocolVersion") == BATCH_VERSION
            yield None, message
        elif batches and isinstance(message, list) and len(message) <= MOST_IN_BATCH:
            yield from ((number, member) for member in message if isinstance(member, dict))
