"""Putting a question to the client while the call that raised it goes on.

A front asks by ending one exchange with a Question, and beginning another with the answer. So a call that may want a
host runs in a task of its own, which is parked between the two. The second exchange joins it, and runs nothing again.
"""

import asyncio
import contextlib
import secrets
from collections.abc import Callable, Coroutine
from typing import Any

from msgspec.structs import replace

from broker.agents.caller import Caller
from broker.calls.call import CallRequest
from broker.calls.exchange import Asker, Exchange, NeedsAsking, Reply
from broker.calls.hosts import Asked, HostQuestions
from broker.policy.model import Approve
from broker.policy.questions import Answer, Question
from catalog.programs import ANY
from catalog.spec import Spec
from catalog.tools.jobs import job_wait
from catalog.tools.system.chain import run_chain
from protocol.errors import WorkerLost
from protocol.outcome import Status

_RUNNING = "running-"
"""Starts the id of a question whose call is under way."""
_HANDOVER_S = 60
_PARKED_S = 12 * 3600
_MOST_PARKED = 256
_PATIENCE_S = 0.3  # a command that does not wait for its connection needs no form


def is_resumed(exchange: Exchange) -> bool:
    return exchange.question.startswith(_RUNNING)


async def refuse_lost() -> None:
    raise WorkerLost("This call had begun when the user was asked, and its result is gone. It was not run again.")


def may_want_hosts(caller: Caller, spec: Spec) -> bool:
    if caller.refusal or caller.policy.approve is Approve.ALL:
        return False
    return bool(spec.starts_commands or spec.grants.network) or spec is run_chain or spec is job_wait


class OpenCall:
    """One call, through all the exchanges that it takes."""

    task: "asyncio.Task[Reply | Question]"

    def __init__(self, request: CallRequest, exchange: Exchange) -> None:
        self.request = request
        job = request.arguments.get("job") if request.tool.spec is job_wait else None
        self.key = (request.caller.agent, job if isinstance(job, str) else request.id)
        self.progress = exchange.progress
        self.carrying = contextlib.ExitStack()
        self.parking = contextlib.ExitStack()
        self.asked: Asked | None = None
        self.ticket = ""
        """While it is parked, the id that its next exchange brings. None is brought from the fast path to the SDK."""

    def report(self, message: str) -> None:
        if self.progress:
            self.progress(message)

    @property
    def reply(self) -> Reply | None:
        has_ended = self.task.done() and not self.task.cancelled() and not self.task.exception()
        return result if has_ended and isinstance(result := self.task.result(), Reply) else None


class OpenCalls:
    def __init__(self, hosts: HostQuestions) -> None:
        self._hosts = hosts
        self._approvals = hosts.approvals
        self._parked: list[OpenCall] = []

    def start(
        self, request: CallRequest, exchange: Exchange, run: Callable[[Exchange], Coroutine[Any, Any, Reply | Question]]
    ) -> OpenCall:
        call = OpenCall(request, exchange)
        call.carrying.enter_context(self._hosts.carrying(call.key))
        call.task = asyncio.create_task(run(replace(exchange, progress=call.report) if exchange.progress else exchange))
        call.task.add_done_callback(lambda _: call.carrying.close())
        return call

    def resume(self, caller: Caller, name: str, arguments: dict[str, Any], exchange: Exchange) -> OpenCall | None:
        """The parked call that this exchange goes on with. Its answer is taken."""
        if not self._parked or exchange.asker is Asker.SDK_PATH:
            return None
        wanted = (exchange.question, caller, name, arguments)
        for call in self._parked:
            if wanted == (call.ticket, call.request.caller, call.request.tool.spec.name, call.request.arguments):
                if call.asked:
                    self._take(call, call.asked.question, exchange.answer)
                call.parking.close()
                call.progress = exchange.progress
                return call
        return None

    async def follow(self, call: OpenCall, exchange: Exchange) -> Reply | Question:
        """Wait for its end, or for a question to its client. Raises NeedsAsking."""
        task = call.task
        # An agent that is left to itself must not stop for hours at a host that its command may not even need.
        is_left_alone = exchange.keeps_forms and ANY in call.request.caller.policy.allow_commands
        if shows_none := exchange.asker is Asker.NOBODY or is_left_alone:
            call.carrying.close()
        try:
            while not task.done():
                if shows_none or not self._hosts.for_client(call.key):
                    await asyncio.wait((task, self._approvals.next_change()), return_when=asyncio.FIRST_COMPLETED)
                elif exchange.asker is Asker.SDK_PATH:
                    self._park(call, None, _HANDOVER_S)
                    raise NeedsAsking
                else:
                    await asyncio.wait((task,), timeout=_PATIENCE_S)
                    if not task.done() and (asked := self._hosts.for_client(call.key)):
                        self._park(call, asked, _PARKED_S)
                        return replace(asked.question, id=call.ticket)
        except asyncio.CancelledError:
            task.cancel()
            raise
        return task.result()

    async def until_moot(self, question: Question) -> None:
        """Until a form need not be shown any longer: it has its answer, or it would hold up a call for nothing."""
        approvals, answers = self._approvals, self._approvals.answers
        call = next((each for each in self._parked if each.ticket == question.id), None)
        if not (call and (asked := call.asked)):
            while approvals.answers == answers or approvals.is_waiting(question.id):
                await asyncio.wait((approvals.next_change(),))
            return
        while approvals.is_waiting(asked.question.id) and (left := asked.time_left()) > 0:
            if call.reply and call.reply.status is Status.OK:
                return
            await asyncio.wait((approvals.next_change(),), timeout=left)

    def abandon(self, caller: Caller, question: Question | None = None) -> None:
        """No exchange will come for this question, or for any of this caller's."""
        for call in list(self._parked):
            if call.request.caller is caller and (question is None or call.ticket == question.id):
                self._drop(call)

    def _take(self, call: OpenCall, question: Question, answer: Answer | None) -> None:
        if answer and answer.choice in question.choices and self._approvals.is_waiting(question.id):
            self._approvals.settle(question.id, answer.choice)
        if (reply := call.reply) and question.id in reply.remarks and not self._approvals.is_waiting(question.id):
            reply.remarks += f" The user has since answered {question.id}, so try again without asking them."

    def _park(self, call: OpenCall, asked: Asked | None, seconds: float) -> None:
        if len(self._parked) >= _MOST_PARKED and (oldest := next((it for it in self._parked if it.ticket), None)):
            self._drop(oldest)
        call.asked, call.ticket, call.progress = asked, _RUNNING + secrets.token_hex(8) if asked else "", None
        self._parked.append(call)
        call.parking.callback(self._parked.remove, call)
        call.parking.callback(asyncio.get_running_loop().call_later(seconds, self._drop, call).cancel)
        if asked:
            call.parking.enter_context(self._hosts.showing(asked, call.key[0]))

    def _drop(self, call: OpenCall) -> None:
        call.parking.close()
        call.task.cancel()
