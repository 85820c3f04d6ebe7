"""Reading the id and method of a message on the SDK path, to track it or to refuse it."""

import contextlib

import msgspec
from mcp_types import INVALID_REQUEST, PARSE_ERROR, jsonrpc_message_adapter
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS, LATEST_HANDSHAKE_VERSION

from broker.front.fast import RequestId

_NOT_A_REQUEST = 'Invalid request. Send one JSON-RPC object a line, with `"jsonrpc": "2.0"` and a string or integer id.'


class MessageHead(msgspec.Struct):
    """The top-level members of any JSON-RPC message, with its contents left unparsed."""

    id: RequestId | None = None
    method: str | None = None
    params: msgspec.Raw = msgspec.Raw(b"null")
    result: msgspec.Raw = msgspec.Raw()


class _Cancellation(msgspec.Struct, rename="camel"):
    request_id: RequestId


class _Handshake(msgspec.Struct, rename="camel"):
    protocol_version: str


_decode_head = msgspec.json.Decoder(MessageHead).decode


def head_of(line: bytes) -> MessageHead | None:
    try:
        return _decode_head(line)
    except ValueError:
        return None


def fault_of(head: MessageHead | None, line: bytes) -> tuple[int, str] | None:
    """The error for a line that the SDK would drop without a word. A client's broken reply gets none."""
    if head and head.method is None and head.id is not None:
        return None
    with contextlib.suppress(ValueError):
        if head and jsonrpc_message_adapter.validate_json(line, by_name=False):
            return None
    try:
        msgspec.json.decode(line)
    except ValueError:
        return PARSE_ERROR, "Parse error"
    return INVALID_REQUEST, _NOT_A_REQUEST


def handshake_version(initialize: MessageHead) -> str:
    """The version that the SDK will agree to. A client may send more before that answer, so it is worked out here."""
    with contextlib.suppress(ValueError):
        asked = msgspec.json.decode(initialize.params, type=_Handshake).protocol_version
        if asked in HANDSHAKE_PROTOCOL_VERSIONS:
            return asked
    return LATEST_HANDSHAKE_VERSION


def cancelled_id(head: MessageHead | None) -> RequestId | None:
    if head and head.method == "notifications/cancelled":
        with contextlib.suppress(ValueError):
            return msgspec.json.decode(head.params, type=_Cancellation).request_id
    return None
