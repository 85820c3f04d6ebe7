"""Questions that wait for the user, and the answers given.

An answer reaches this module from a client's own prompt or from the daemon's control socket, which no sandbox
can see. So no tool can settle a question, whatever it knows of the id.

A client that names itself gets agents such as `codex#3fa1c2d4`, one for each session. An answer in a prompt holds for
that session. Questions, and answers from a terminal, belong to `codex`: a headless run has ended before the user
answers, and it is the next one that repeats the call.
"""

import secrets
import time
from collections.abc import Callable, Iterable
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from broker.policy.config import config_path
from broker.policy.questions import Answer, Choice, Question
from broker.policy.standing import EVERY_AGENT, Standing, StandingApprovals, described
from broker.store.home import Home
from protocol.errors import Denied, SetupError
from protocol.limits import Limits
from protocol.text import quoted

MOST_PER_AGENT = 32
MOST = 1024
STANDING_S = 12 * 3600
_REFUSAL = "The user declined this call. Do not send it again unchanged; ask what they would like instead."


class Proposal(Struct, frozen=True):
    agent: str
    root: str
    tools: tuple[str, ...]
    digest: str
    """Of the arguments, and of all else that decides what the call does."""
    remote: bool
    hosts: tuple[str, ...] = ()
    """Those that are not listed, and that a yes would open."""
    programs: tuple[str, ...] = ()
    """Likewise."""
    once_only: bool = False
    """It lifts a protection, so no standing approval covers it and its answer gives none."""


class _Request(Struct):
    question: Question
    expires: float
    verdict: Choice | None = None
    """Given from a terminal, and spent by the agent's next try."""


class Approvals:
    def __init__(self, home: Home, limits: Callable[[], Limits], clock: Callable[[], float] = time.time) -> None:
        self._limits = limits
        self._clock = clock
        self._requests: dict[Proposal, _Request] = {}
        self._standing = StandingApprovals(home, clock)
        # A policy that was changed while no daemon ran gave nobody the chance to call `forget`.
        self._standing.forget_if_older_than(config_path(home))

    def consent(self, proposal: Proposal, answer: Answer | None) -> str | None:
        """How the call is approved, or None if the user must be asked. Raises Denied for a no."""
        choice = None
        request = self._requests.get(shared := _for_any_session(proposal))
        if request and request.expires > self._clock():
            choice = request.verdict
            answered = answer and answer.question == request.question.id and answer.choice in request.question.choices
            if answer and answered and choice is not Choice.NO:
                choice = answer.choice
            if choice:
                del self._requests[shared]
        if choice is Choice.NO or (answer and answer.choice is Choice.NO):
            raise Denied(_REFUSAL)
        if choice:
            self._keep(proposal, choice, secrets.token_hex(4), from_terminal=False)
            return choice.value
        names = {proposal.agent, shared.agent}
        if proposal.once_only or not self._standing.programs(names, proposal.root).issuperset(proposal.programs):
            return None
        return self._standing.covering(names, proposal.root, proposal.tools, proposal.remote, proposal.hosts)

    def kept_programs(self, root: str) -> set[str]:
        """Those that the user has added to the allow-list of every agent in this workspace."""
        return self._standing.programs((EVERY_AGENT,), root)

    def open(self, proposal: Proposal, description: str) -> Question:
        """A call that is sent again while its question waits gets the same id."""
        self._drop_expired()
        request = self._requests.get(proposal := _for_any_session(proposal))
        # An id stands for the words that were shown. If the same call would now do something else, it needs another.
        if request and request.question.message == description:
            return request.question
        self._requests.pop(proposal, None)
        own = [each for each in self._requests if (each.agent, each.root) == (proposal.agent, proposal.root)]
        if len(own) >= MOST_PER_AGENT or len(self._requests) >= MOST:
            crowd = own if len(own) >= MOST_PER_AGENT else list(self._requests)
            del self._requests[min(crowd, key=lambda each: self._requests[each].verdict is not None)]
        question = Question(secrets.token_hex(4), description, _choices(proposal))
        self._requests[proposal] = _Request(question, self._deadline())
        return question

    def pending(self) -> list[dict[str, Any]]:
        self._drop_expired()
        return [
            {
                "id": request.question.id,
                "agent": proposal.agent,
                "root": proposal.root,
                "tools": list(proposal.tools),
                "remote": proposal.remote,
                "hosts": list(proposal.hosts),
                "programs": list(proposal.programs),
                "message": request.question.message,
                "choices": [choice.value for choice in request.question.choices],
                "expires_in_s": round(request.expires - self._clock()),
            }
            for proposal, request in self._requests.items()
            if request.verdict is None
        ]

    def settle(self, id: str, choice: str) -> str:
        """Answer from a terminal, or take a yes back. Returns what to tell the user."""
        self._drop_expired()
        if choice == Choice.NO and (revoked := self._standing.revoke(id)):
            return f"Revoked: {revoked}."
        proposal = next((each for each, request in self._requests.items() if request.question.id == id), None)
        if proposal is None or (self._requests[proposal].verdict and choice != Choice.NO):
            raise SetupError(
                f"No approval {quoted(id)} is waiting: it was settled, or it expired. `stockade approvals` lists them."
            )
        request = self._requests[proposal]
        if choice not in request.question.choices:
            raise SetupError(
                f"{quoted(choice)} is not offered for this call, whose effect reaches outside the workspace. "
                f"Choose from: {', '.join(request.question.choices)}."
            )
        if standing := self._keep(proposal, Choice(choice), id, from_terminal=True):
            del self._requests[proposal]
            return f"Approved: {described(standing)}. `stockade deny {id}` takes it back."
        request.verdict, request.expires = Choice(choice), self._deadline()
        tools = ", ".join(proposal.tools)
        if request.verdict is Choice.NO:
            return f"Denied {tools} for {proposal.agent}."
        return f"Approved {tools} for {proposal.agent}, once. It runs when the agent sends the same call again."

    def forget(self, agent: str, root: str) -> None:
        """Drop the agent's standing approvals, since its policy has changed."""
        self._standing.forget(lambda each: each.root == root and each.agent in (agent, _client_of(agent)))

    def agent_left(self, agent: str, root: str) -> None:
        """Drop the standing approvals that were given in the agent's own prompts."""
        self._standing.forget(lambda each: (each.agent, each.root) == (agent, root) and not each.from_terminal)

    def forget_absent(self, present: Iterable[tuple[str, str]]) -> None:
        """After a change of the configuration, nothing tells whether an absent agent's policy is still the same."""
        kept = {(name, root) for agent, root in present for name in (agent, _client_of(agent))}
        self._standing.forget(lambda each: (each.agent, each.root) not in kept)

    def _keep(self, proposal: Proposal, choice: Choice, id: str, *, from_terminal: bool) -> list[Standing]:
        if choice not in (Choice.TOOL, Choice.WORKSPACE):
            return []
        tools = proposal.tools if choice is Choice.TOOL else None
        expires = self._clock() + STANDING_S
        agent, root, remote = proposal.agent, proposal.root, proposal.remote
        programs = proposal.programs if choice is Choice.TOOL else ()
        kept = [Standing(id, agent, root, tools, remote, expires, proposal.hosts, from_terminal, programs)]
        if proposal.programs and choice is Choice.WORKSPACE:
            kept.append(Standing.of_programs(id, root, proposal.programs))
        self._standing.add(kept)
        return kept

    def _deadline(self) -> float:
        return self._clock() + self._limits().approval_ttl_s

    def _drop_expired(self) -> None:
        now = self._clock()
        self._requests = {proposal: request for proposal, request in self._requests.items() if request.expires > now}


def _client_of(agent: str) -> str:
    return agent.partition("#")[0]  # no name that a user can give holds this sign


def _for_any_session(proposal: Proposal) -> Proposal:
    return replace(proposal, agent=_client_of(proposal.agent))


def _choices(proposal: Proposal) -> tuple[Choice, ...]:
    if proposal.once_only:
        return (Choice.ONCE, Choice.NO)
    if not proposal.remote and not proposal.hosts:
        return (Choice.ONCE, Choice.TOOL, Choice.WORKSPACE, Choice.NO)
    # In a chain, some of the tools may act only locally, and a yes to those must not cover their remote uses.
    return (Choice.ONCE, Choice.TOOL, Choice.NO) if len(set(proposal.tools)) == 1 else (Choice.ONCE, Choice.NO)
