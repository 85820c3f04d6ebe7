"""Running the SDK's stdio transport over lines that the daemon hands it."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Callable
from typing import Any, cast

import msgspec
from mcp.server.runner import serve_dual_era_loop
from mcp.server.stdio import stdio_server

from broker.front.routing import MessageHead, head_of
from broker.front.sdk import SdkServer
from broker.service.service import Caller


class SdkBridge:
    """Stands in for the SDK's stdin and stdout, for one client."""

    def __init__(self, server: SdkServer, caller: Caller, on_output: Callable[[MessageHead, bytes], None]) -> None:
        self._input: asyncio.Queue[bytes] = asyncio.Queue()
        self._on_output = on_output
        # The SDK numbers its questions from 1. The answer to one that an earlier daemon asked must fit none of ours.
        self._first_id = secrets.randbelow(2**30)
        self.task = asyncio.create_task(self._serve(server, caller))

    @property
    def waiting(self) -> int:
        return self._input.qsize()

    def feed(self, head: MessageHead | None, line: bytes) -> None:
        if head and head.method is None and head.id is not None:
            try:
                line = _edited(line, lambda reply: reply.update(id=int(reply["id"]) - self._first_id))
            except ValueError:
                return
        self._input.put_nowait(line)

    async def _serve(self, server: SdkServer, caller: Caller) -> None:
        async with stdio_server(cast(Any, self), cast(Any, self)) as (incoming, outgoing):
            await serve_dual_era_loop(server, incoming, outgoing, lifespan_state=caller)

    async def __aiter__(self) -> AsyncIterator[str]:
        while True:
            yield (await self._input.get()).decode(errors="replace")

    async def write(self, text: str) -> None:
        line = text.encode()
        head = head_of(line)
        assert head
        if head.method and head.id is not None:
            line = _edited(line, lambda request: request.update(id=request["id"] + self._first_id))
        elif head.method == "notifications/cancelled":
            line = _edited(line, self._renumber_cancelled)
        self._on_output(head, line)

    async def flush(self) -> None:
        """Does nothing: `ClientPipes` sends once for each iteration of the loop."""

    def _renumber_cancelled(self, notification: dict[str, Any]) -> None:
        notification["params"]["requestId"] += self._first_id


def _edited(line: bytes, edit: Callable[[dict[str, Any]], None]) -> bytes:
    message = msgspec.json.decode(line)
    edit(message)
    return msgspec.json.encode(message) + b"\n"
