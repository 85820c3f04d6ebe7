"""The SDK path: handshakes, discovery, listing, notifications, and every call that the fast path leaves."""

import asyncio
import contextlib
import itertools
import logging
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import anyio
import mcp_types as types
from mcp.server.context import CallNext, HandlerResult, ServerRequestContext
from mcp.server.lowlevel import NotificationOptions, Server
from mcp.server.models import InitializationOptions
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged
from mcp.shared.exceptions import MCPError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from broker.calls.exchange import Asker, Exchange, Reply, UnknownTool
from broker.front import asking
from broker.front.fast import INTERNAL_ERROR_MESSAGE, SERVER_NAME, tool_result
from broker.policy.questions import Answer, Question
from broker.service.service import Caller, Service
from broker.version import VERSION

logger = logging.getLogger(__name__)

Context = ServerRequestContext[Any, Any]

CALLER = "stockade.caller"
"""The key of the authenticated caller in an HTTP request's scope. On stdio the caller is the lifespan state."""

_FORM_S = 600
_MOST_QUESTIONS = 3  # an answer is stale if what the call would do changed while the user was reading


@dataclass
class HttpSession:
    agent: str
    version: str
    seen_by_sdk: float
    shows_forms: bool


class SdkServer(Server[Any]):
    def __init__(self, service: Service) -> None:
        self._service = service
        self._bus = InMemorySubscriptionBus()
        self._chores: set[asyncio.Task[None]] = set()
        self._fresh = asking.FreshQuestions()
        self.calls = 0
        self.accepting = True
        """False once the daemon is stopping."""
        self.http_sessions: dict[str, HttpSession] = {}
        """The initialised legacy sessions, by id."""
        super().__init__(
            SERVER_NAME,
            version=VERSION,
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
            on_subscriptions_listen=ListenHandler(self._bus),
            get_tool_input_schema=lambda _name: None,  # no argument is mirrored in a header
        )
        self.middleware[:] = [self._add_instructions]
        self.add_notification_handler("notifications/initialized", types.NotificationParams, self._follow_session)
        service.on_tools_changed.append(self._announce_change)

    def create_initialization_options(self, *_args: Any, **_options: Any) -> InitializationOptions:
        return super().create_initialization_options(NotificationOptions(tools_changed=True))

    def _announce_change(self) -> None:
        chore = asyncio.create_task(self._bus.publish(ToolsListChanged()))
        self._chores.add(chore)
        chore.add_done_callback(self._chores.discard)

    async def _add_instructions(self, ctx: Context, call_next: CallNext) -> HandlerResult:
        result = await call_next(ctx)
        if ctx.method in ("initialize", "server/discover") and isinstance(result, dict):
            result["instructions"] = self._service.instructions(_caller(ctx))
        return result

    async def _follow_session(self, ctx: Context, _params: types.NotificationParams) -> None:
        """Tell a legacy client of each change to the tool list. The end of its connection cancels this."""
        session_id = ctx.request.headers.get("mcp-session-id") if ctx.request else None
        if ctx.protocol_version in MODERN_PROTOCOL_VERSIONS or session_id in self.http_sessions:
            return
        changed = asyncio.Event()
        unsubscribe = self._bus.subscribe(lambda _event: changed.set())
        if session_id:
            forms = ctx.session.check_client_capability(asking.FORMS)
            self.http_sessions[session_id] = HttpSession(
                _caller(ctx).name, ctx.protocol_version, time.monotonic(), forms
            )
        try:
            while await changed.wait():
                changed.clear()
                await ctx.session.send_tool_list_changed()
        finally:
            unsubscribe()
            self.http_sessions.pop(session_id or "", None)

    async def _list_tools(self, ctx: Context, _params: types.PaginatedRequestParams | None) -> Any:
        tools = await self._service.tools(_caller(ctx))
        return {"tools": tools, "resultType": "complete", "ttlMs": 0, "cacheScope": "private"}

    async def _call_tool(self, ctx: Context, params: types.CallToolRequestParams) -> Any:
        self.calls += 1
        try:
            if ctx.protocol_version in MODERN_PROTOCOL_VERSIONS:
                outcome = await self._call_modern(ctx, params)
            else:
                outcome = await self._call_legacy(ctx, params)
        except UnknownTool as error:
            raise MCPError(types.INVALID_PARAMS, str(error)) from None
        except Exception:
            logger.exception("A call to %r failed in the daemon", params.name)
            raise MCPError(types.INTERNAL_ERROR, INTERNAL_ERROR_MESSAGE) from None
        self._service.settle()
        if isinstance(outcome, Question):
            self._fresh.add(outcome)
            return asking.input_required(outcome)
        return {**tool_result(outcome), "resultType": "complete"}

    async def _call_modern(self, ctx: Context, params: types.CallToolRequestParams) -> Reply | Question:
        unseen = self._fresh.went_unseen(params.request_state, ctx.session.client_params)
        was_asked, answer = asking.returned(params, unseen=unseen)
        can_ask = ctx.session.check_client_capability(asking.FORMS) and not (was_asked and answer is None)
        return await self._call(ctx, params, can_ask, answer, params.request_state or "")

    async def _call_legacy(self, ctx: Context, params: types.CallToolRequestParams) -> Reply | Question:
        outcome = await self._call(ctx, params, ctx.session.check_client_capability(asking.FORMS), None)
        questions_left = _MOST_QUESTIONS
        while isinstance(outcome, Question):
            questions_left -= 1
            moot = asyncio.create_task(self._service.until_moot(outcome))
            try:
                answer = await self._elicit(ctx, outcome, moot)
            except BaseException:
                self._service.abandon(_caller(ctx), outcome)
                raise
            finally:
                moot.cancel()
            can_ask = (answer is not None or moot.done()) and questions_left > 0
            outcome = await self._call(ctx, params, can_ask, answer, outcome.id)
        return outcome

    async def _elicit(self, ctx: Context, question: Question, moot: asyncio.Task[None]) -> Answer | None:
        """The form holds up the agent, so it is withdrawn long before the question expires."""
        self._fresh.add(question)
        seconds = min(_FORM_S, self._service.limits.approval_ttl_s)
        with anyio.move_on_after(seconds) as scope, contextlib.suppress(MCPError, ValueError):
            moot.add_done_callback(lambda _: scope.cancel())
            response = await ctx.session.elicit_form(question.message, asking.form(question), ctx.request_id)
            unseen = self._fresh.went_unseen(question.id, ctx.session.client_params)
            if choice := asking.choice_in(response, unseen=unseen):
                return Answer(question.id, choice)
        return None

    async def _call(
        self, ctx: Context, params: types.CallToolRequestParams, can_ask: bool, answer: Answer | None, asked: str = ""
    ) -> Reply | Question:
        if not self.accepting:
            await anyio.sleep_forever()  # until the connection ends, which is reported
        modern = ctx.protocol_version in MODERN_PROTOCOL_VERSIONS
        keeps_forms = asking.keeps_forms(ctx.session.client_params, modern=modern)
        with _progress(ctx) as progress:
            asker = Asker.CLIENT if can_ask else Asker.NOBODY
            exchange = Exchange(asker, answer, progress, asked=asked, keeps_forms=keeps_forms)
            # A task of its own is cancelled once, as on the fast path. anyio would also cancel its clean-up.
            call = asyncio.create_task(self._service.call(_caller(ctx), params.name, params.arguments or {}, exchange))
            try:
                return await asyncio.shield(call)
            finally:
                call.cancel()


def _caller(ctx: Context) -> Caller:
    caller: Caller = ctx.request.scope[CALLER] if ctx.request else ctx.lifespan_context
    return caller


@contextlib.contextmanager
def _progress(ctx: Context) -> Iterator[Callable[[str], None] | None]:
    if ctx.meta is None or ctx.meta.get("progress_token") is None:
        yield None
        return
    steps = itertools.count(1)
    sending: asyncio.Task[None] | None = None
    running = True

    def report(message: str) -> None:
        nonlocal sending
        if running and (sending is None or sending.done()):  # a slow reader misses reports; none pile up
            sending = asyncio.create_task(ctx.session.report_progress(next(steps), None, message))

    try:
        yield report
    finally:
        running = False
        if sending:
            sending.cancel()
