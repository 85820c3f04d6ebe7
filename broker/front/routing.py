"""Reading just enough of a message that is not a plain call to keep track of it."""

import contextlib

import msgspec

from broker.front.fast import RequestId


class Head(msgspec.Struct):
    id: RequestId | None = None
    method: str | None = None
    params: msgspec.Raw = msgspec.Raw(b"null")
    result: msgspec.Raw = msgspec.Raw()


class _Cancellation(msgspec.Struct, rename="camel"):
    request_id: RequestId


_decode_head = msgspec.json.Decoder(Head).decode


def head_of(line: bytes) -> Head | None:
    try:
        return _decode_head(line)
    except ValueError:
        return None


def cancelled_id(head: Head | None) -> RequestId | None:
    if head and head.method == "notifications/cancelled":
        with contextlib.suppress(ValueError):
            return msgspec.json.decode(head.params, type=_Cancellation).request_id
    return None
