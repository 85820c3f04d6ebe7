"""Asking the user about a host that a running call wants, and holding its connection while an answer can come soon."""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import Callable, Iterator
from enum import Enum, auto
from functools import partial
from weakref import WeakKeyDictionary

import msgspec

from broker.agents.agent import Agent
from broker.calls.execution import CallProgress, Execution
from broker.egress import browsers, rules
from broker.egress.addresses import Host, authority
from broker.egress.policy import Blocked, Unapproved
from broker.policy.approval import Approvals, Proposal
from broker.policy.model import Approve, Policy
from broker.policy.questions import Choice, Kind, Question
from protocol.levels import Permission
from protocol.text import one_line, some

CallKey = tuple[Agent, str]
"""A call's or a job's agent and id."""

HOLD_S = 40.0
MOST_PER_CALL = 3
MOST_PER_AGENT = 8
_AWAY_S = 600
_MOST_NAMED = 100
_MOST_SHOWN = 1000


def takes_answers(policy: Policy) -> bool:
    """Leaving this permission out is the user's own restriction, so no answer opens a host to such an agent."""
    return Permission.NETWORK_HTTP in policy.permissions


class _Form(Enum):
    NOT_SHOWN = auto()
    SHOWING = auto()
    CLOSED = auto()


class Asked:
    """A waiting question about a host."""

    def __init__(self, question: Question) -> None:
        self.question = question
        self.calls: set[CallKey] = set()
        """Those that may put it to their client."""
        self.form = _Form.NOT_SHOWN
        self.until: float | None = None
        """From when the user could first see it, it is waited for until then."""

    def time_left(self) -> float:
        self.until = self.until or time.monotonic() + HOLD_S
        return self.until - time.monotonic()


class HostQuestions:
    """Knows which hosts are being asked about, and whether anybody is there to answer."""

    def __init__(self, approvals: Approvals) -> None:
        self.approvals = approvals
        self._asked: dict[str, Asked] = {}
        self._carriers: Counter[CallKey] = Counter()
        self._missed: WeakKeyDictionary[Agent, tuple[float, int]] = WeakKeyDictionary()
        """When a question of this agent last went unanswered, and how many answers the user had given by then."""
        self._opened_once: WeakKeyDictionary[CallProgress, set[str]] = WeakKeyDictionary()

    @contextlib.contextmanager
    def of(self, execution: Execution) -> Iterator["CallHosts | None"]:
        if not takes_answers(execution.caller.policy):
            yield None
            return
        with contextlib.closing(CallHosts(self, execution)) as hosts:
            yield hosts

    def kept_for(self, policy: Policy) -> tuple[str, ...]:
        return self.approvals.kept_hosts(policy.named_root) if takes_answers(policy) else ()

    def opened_once(self, execution: Execution) -> set[str]:
        """The hosts that a `once` has opened for this call. Its steps share them."""
        return self._opened_once.setdefault(execution.progress, set())

    @contextlib.contextmanager
    def carrying(self, key: CallKey) -> Iterator[None]:
        """While a client that may be able to show a form waits for this call or job."""
        self._carriers[key] += 1
        try:
            yield
        finally:
            self._carriers[key] -= 1
            if not self._carriers[key]:
                del self._carriers[key]
            if any(key in asked.calls for asked in self._asked.values()):
                self.approvals.wake()

    def for_client(self, key: CallKey) -> Asked | None:
        """The next question of this call or job that its client should show."""
        unshown = (it for it in self._asked.values() if key in it.calls and it.form is _Form.NOT_SHOWN)
        found = next((it for it in unshown if self.approvals.is_waiting(it.question.id)), None)
        return None if found is None or self._is_away(key[0]) else found

    @contextlib.contextmanager
    def showing(self, asked: Asked, agent: Agent) -> Iterator[None]:
        asked.form, asked.until = _Form.SHOWING, time.monotonic() + HOLD_S
        try:
            yield
        finally:
            asked.form = _Form.CLOSED
            self._note_if_missed(asked, agent)
            self.approvals.wake()

    def ask(self, proposal: Proposal, message: Callable[[], str], *, may_open: bool) -> Asked | None:
        """The question that waits about this host, or else a new one. An agent's oldest gives way."""
        waiting = self.approvals.about_hosts(proposal.agent, proposal.root)
        question = next((it for about, it in waiting.items() if {*proposal.hosts} <= {*about.hosts}), None)
        if question:
            return self._asked[question.id]
        if not may_open:
            return None
        if len(waiting) >= MOST_PER_AGENT:
            self.approvals.withdraw(next(iter(waiting)))
        self._asked = {id: asked for id, asked in self._asked.items() if self.approvals.is_waiting(id)}
        asked = Asked(self.approvals.open(proposal, message()))
        self._asked[asked.question.id] = asked
        return asked

    async def hold(self, asked: Asked, key: CallKey, give_up: float) -> None:
        """Until it is answered, or no answer can come soon."""
        while self.approvals.is_waiting(asked.question.id) and self._is_attended(asked, key):
            if (left := min(asked.time_left(), give_up - time.monotonic())) <= 0:
                self._note_if_missed(asked, key[0])
                return
            await asyncio.wait((self.approvals.next_change(),), timeout=min(left, 1))

    def _is_attended(self, asked: Asked, key: CallKey) -> bool:
        will_show = asked.form is _Form.NOT_SHOWN and key in self._carriers
        return asked.form is _Form.SHOWING or ((will_show or self.approvals.is_watched) and not self._is_away(key[0]))

    def _note_if_missed(self, asked: Asked, agent: Agent) -> None:
        if asked.time_left() <= 0 and self.approvals.is_waiting(asked.question.id):
            self._missed[agent] = (time.monotonic(), self.approvals.answers)

    def _is_away(self, agent: Agent) -> bool:
        missed = self._missed.get(agent)
        return bool(missed and time.monotonic() < missed[0] + _AWAY_S and missed[1] == self.approvals.answers)


class CallHosts:
    """The user's answers for one execution's connections, and the record of those that were refused."""

    def __init__(self, questions: HostQuestions, execution: Execution) -> None:
        self._questions = questions
        self._approvals = questions.approvals
        self._execution = execution
        self._policy = execution.caller.policy
        self._key = (execution.caller.agent, execution.top.call.request.id)
        self._refused: dict[str, str] = {}
        """Each `HOST:PORT` that it wanted and has not reached, with its question's id if it has one."""
        self._calls_home: dict[str, None] = {}
        self._held: Counter[str] = Counter()
        self._connections: dict[asyncio.Task[object], str] = {}
        """Those that a kept answer has let through."""
        self._watching: asyncio.Task[None] | None = None
        self._is_closed = False

    def close(self) -> None:
        self._is_closed = True
        if self._watching:
            self._watching.cancel()

    async def require(self, host: Host, port: int, *, is_browser: bool) -> bool:
        """Returns whether the yes is for this call alone. Raises Blocked."""
        target = authority(host, port)
        if (answer := self._answer(target)) is None:
            await self._ask(host, port, is_browser=is_browser)
            answer = None if self._is_closed else self._answer(target)
        if answer is None:
            raise Unapproved(f"Blocked {target}: the user has not allowed this host.")
        if answer is Choice.NO:
            self._record(target, "")
            raise Unapproved(f"Blocked {target}: the user said no.")
        self._refused.pop(target, None)
        if answer is Choice.WORKSPACE:
            self._end_if_taken_back(target)
        return answer is Choice.ONCE

    def waiting(self) -> list[str]:
        """The ids of its questions that have no answer yet."""
        return [id for id in dict.fromkeys(self._refused.values()) if id and self._approvals.is_waiting(id)]

    def notes(self) -> tuple[str, ...]:
        """What has become of each refusal by now."""
        caller, notes, waiting = self._execution.caller, [], self.waiting()
        allowed, declined, unasked = [], [], []
        for target, id in self._refused.items():
            kept = self._approvals.kept_answer(self._policy.named_root, target)
            if id in waiting:
                is_held = self._held[target] and not self._is_closed
                notes.append(
                    f"{'Holding a connection to' if is_held else 'Blocked'} {target}: the user has not allowed it yet. "
                    f"If it is needed, ask them to run `stockade approve {id} --workspace`"
                    f"{'' if is_held else ', then try again'}. The answer holds at once, for running jobs too."
                )
            elif kept is Choice.NO:
                declined.append(target)
            elif kept or self._approvals.has_yes(caller.name, caller.root, target):
                allowed.append(target)
            else:
                unasked.append(target)
        if allowed:
            notes.append(f"Blocked at first, but the user has since allowed: {some(allowed)}. Try again.")
        if declined:
            notes.append(f"Blocked {some(declined)}: the user said no. Go on without, or ask what they would like.")
        if unasked:
            notes.append(f"Also blocked: {some(unasked)}. To have the user asked about one, give it to HttpRequest.")
        if self._calls_home:
            notes.append(
                f"Blocked as the browser's own calls home: {some(list(self._calls_home), 4)}. "
                "If a page needs one, give it to HttpRequest, which asks the user."
            )
        return tuple(notes)

    def _answer(self, target: str) -> Choice | None:
        kept, caller = self._approvals.kept_answer(self._policy.named_root, target), self._execution.caller
        if kept:
            return kept
        opened = self._questions.opened_once(self._execution)
        if target not in opened and not self._is_closed:
            opened.update(self._approvals.spend_yes(caller.name, caller.root, target))
        return Choice.ONCE if target in opened else None

    async def _ask(self, host: Host, port: int, *, is_browser: bool) -> None:
        target = authority(host, port)
        if self._policy.approve is Approve.ALL:
            advice = rules.how_to_list(rules.usual_rule(host, port))
            raise Blocked(f"Blocked {target}: not an allowed host, and under `--approve all` nobody is asked. {advice}")
        if is_browser and browsers.is_home(host, port):
            if len(self._calls_home) < _MOST_NAMED:
                self._calls_home[str(host)] = None
            raise Unapproved(f"Blocked {target}: it is taken for the browser's own call home.")
        may_open = len(self.waiting()) < MOST_PER_CALL
        asked = self._questions.ask(self._proposal(host, port), partial(self._message, target), may_open=may_open)
        self._record(target, asked.question.id if asked else "")
        if asked and not is_browser:  # a page names many hosts, and mostly works without them
            await self._hold(asked, target)

    def _record(self, target: str, id: str) -> None:
        self._refused[target] = id
        if len(self._refused) > _MOST_NAMED:
            waiting = self.waiting()
            del self._refused[next((it for it, id in self._refused.items() if id not in waiting), target)]

    async def _hold(self, asked: Asked, target: str) -> None:
        if self._key not in asked.calls:
            asked.calls.add(self._key)
            self._approvals.wake()
        timeout_s = self._execution.call.timeout_s
        self._held[target] += 1
        try:
            await self._questions.hold(asked, self._key, time.monotonic() + (timeout_s * 0.8 if timeout_s else HOLD_S))
        finally:
            self._held[target] -= 1

    def _end_if_taken_back(self, target: str) -> None:
        """Called in the connection's own task."""
        if (task := asyncio.current_task()) and not self._is_closed:
            self._connections[task] = target
            task.add_done_callback(self._connections.pop)
            self._watching = self._watching or asyncio.create_task(self._watch())

    async def _watch(self) -> None:
        while True:
            for task, target in self._connections.items():
                if self._approvals.kept_answer(self._policy.named_root, target) is not Choice.WORKSPACE:
                    task.cancel()
            await asyncio.wait((self._approvals.next_change(),))

    def _proposal(self, host: Host, port: int) -> Proposal:
        caller, tools = self._execution.caller, (self._execution.top.call.spec.name,)
        hosts, checkout = rules.rules_to_grant(str(host), port), self._policy.named_root
        return Proposal(caller.name, caller.root, tools, "", False, hosts, kind=Kind.HOST, checkout=checkout)

    def _message(self, target: str) -> str:
        request = self._execution.call.request
        masker = request.caller.secrets.masker
        arguments = masker.text(msgspec.json.encode(request.arguments).decode())
        lines = (
            f"{request.tool.spec.name} wants to reach {masker.text(target)}, which is not an allowed host.",
            f"| {arguments[:_MOST_SHOWN]}{'…' * (len(arguments) > _MOST_SHOWN)}",
            "A host can be sent all that the agent can read. `workspace` keeps it for every agent here.",
        )
        return "\n".join(map(one_line, lines))
