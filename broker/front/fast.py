"""The fast path: a plain `tools/call`, read and answered with msgspec alone.

It takes only what it is sure that the SDK would accept. All else, errors in the envelope included, is the SDK's.
"""

import base64
import functools
import itertools
import logging
from collections.abc import Callable
from typing import Any, Literal

import msgspec
from mcp_types import (
    CLIENT_CAPABILITIES_META_KEY,
    INTERNAL_ERROR,
    INVALID_PARAMS,
    PROTOCOL_VERSION_META_KEY,
    SERVER_INFO_META_KEY,
    CallToolRequestParams,
    methods,
)
from mcp_types.version import LATEST_HANDSHAKE_VERSION, MODERN_PROTOCOL_VERSIONS, is_version_at_least
from msgspec import Struct

from broker.calls.exchange import Asker, Exchange, NeedsAsking, Reply, UnknownTool
from broker.service.service import Caller, Service
from broker.version import VERSION

logger = logging.getLogger(__name__)

RequestId = int | str
SERVER_NAME = "stockade"
INTERNAL_ERROR_MESSAGE = "Internal server error"


class ToolCallParams(Struct, forbid_unknown_fields=True):
    name: str
    arguments: dict[str, Any] | None = None
    meta: dict[str, Any] | None = msgspec.field(name="_meta", default=None)


class ToolCallRequest(Struct, forbid_unknown_fields=True):
    """A JSON-RPC `tools/call` request with no member that the fast path does not know."""

    jsonrpc: Literal["2.0"]
    id: RequestId
    method: Literal["tools/call"]
    params: ToolCallParams


_decode = msgspec.json.Decoder(ToolCallRequest).decode
_encode = msgspec.json.Encoder().encode
_SERVER_INFO = {"name": SERVER_NAME, "version": VERSION}
_RESERVED = "io.modelcontextprotocol/"
_LARGEST_CACHED_ENVELOPE = 4096


def parse(data: bytes, *, modern: bool) -> ToolCallRequest | None:
    """The call, if this is a plain one of the given era. Check the limits first."""
    try:
        call = _decode(data)
    except ValueError:
        return None
    meta = call.params.meta
    if not meta:
        return None if modern else call
    if type(meta.get("progressToken", 0)) not in (int, str):
        return None
    envelope = {key: value for key, value in meta.items() if key.startswith(_RESERVED)}
    if not envelope:
        return None if modern else call
    encoded = _encode(envelope)
    return call if len(encoded) <= _LARGEST_CACHED_ENVELOPE and _sdk_accepts(encoded, modern) else None


@functools.lru_cache(maxsize=256)
def _sdk_accepts(encoded_envelope: bytes, modern: bool) -> bool:
    """Whether the SDK's models accept this `_meta`. Cached, since a client sends the same with every call."""
    envelope = msgspec.json.decode(encoded_envelope)
    version = envelope.get(PROTOCOL_VERSION_META_KEY)
    if modern and (version not in MODERN_PROTOCOL_VERSIONS or CLIENT_CAPABILITIES_META_KEY not in envelope):
        return False
    if not modern and PROTOCOL_VERSION_META_KEY in envelope:
        return False
    params = {"name": "", "_meta": envelope}
    try:
        methods.validate_client_request("tools/call", version or LATEST_HANDSHAKE_VERSION, params)
        CallToolRequestParams.model_validate(params, by_name=False)
    except ValueError:
        return False
    return True


async def answer(
    service: Service,
    caller: Caller,
    call: ToolCallRequest,
    modern: bool,
    notify: Callable[[bytes], None],
    asker: Asker = Asker.SDK_PATH,
) -> bytes:
    """The reply, as a line. Raises NeedsAsking for a call that only the SDK can carry on with."""
    params = call.params
    exchange = Exchange(asker)
    if params.meta and (token := params.meta.get("progressToken")) is not None:
        exchange = Exchange(asker, progress=_reporter(token, notify))
    try:
        reply = await service.call(caller, params.name, params.arguments or {}, exchange)
        assert isinstance(reply, Reply)
        result = tool_result(reply)
        if modern:
            result["resultType"] = "complete"
            result["_meta"][SERVER_INFO_META_KEY] = _SERVER_INFO
        return _encode({"jsonrpc": "2.0", "id": call.id, "result": result}) + b"\n"
    except UnknownTool as error:
        return error_line(call.id, INVALID_PARAMS, str(error))
    except NeedsAsking:
        raise
    except Exception:
        logger.exception("A call to %r failed in the daemon", params.name)
        return error_line(call.id, INTERNAL_ERROR, INTERNAL_ERROR_MESSAGE)


def _reporter(token: RequestId, notify: Callable[[bytes], None]) -> Callable[[str], None]:
    steps = itertools.count(1)

    def report(message: str) -> None:
        params = {"progressToken": token, "progress": next(steps), "message": message}
        notify(_encode({"jsonrpc": "2.0", "method": "notifications/progress", "params": params}) + b"\n")

    return report


def tool_result(reply: Reply) -> dict[str, Any]:
    """The result of a `tools/call`, as both the fast path and the SDK path send it."""
    content = [{"type": "text", "text": reply.text}] if reply.text or not (reply.remarks or reply.image) else []
    if image := reply.image:
        content.append({"type": "image", "data": base64.b64encode(image.data).decode(), "mimeType": image.media_type})
    if reply.remarks:
        content.append({"type": "text", "text": reply.remarks})
    return {"content": content, "isError": reply.status.is_error, "_meta": {"stockade/run": reply.facts}}


def error_line(request_id: RequestId | None, code: int, message: str) -> bytes:
    return _encode({"jsonrpc": "2.0", "id": request_id, "error": {"code": code, "message": message}}) + b"\n"


def omits_unknown_id(version: str | None) -> bool:
    """Whether an error that answers no known request has no `id`, as the schemas say from 2025-11-25 on.

    The earlier schemas have no form for such an error, so there JSON-RPC's own `"id": null` holds.
    """
    return version is not None and is_version_at_least(version, "2025-11-25")


def without_null_id(error: bytes) -> bytes:
    message = msgspec.json.decode(error)
    return _encode({key: value for key, value in message.items() if (key, value) != ("id", None)}) + b"\n"
