"""Questions that wait for the user, and the answers given.

An answer reaches this module from a client's own prompt or from the daemon's control socket, which no sandbox
can see. So no tool can settle a question, whatever it knows of the id.

A client that names itself gets agents such as `codex#3fa1c2d4`, one for each session. An answer in a prompt holds for
that session. Questions, and answers from a terminal, belong to `codex`: a headless run has ended before the user
answers, and it is the next one that repeats the call.
"""

import asyncio
import secrets
import time
from collections.abc import Callable, Iterable

from msgspec import Struct
from msgspec.structs import replace

from broker.policy.config import config_path
from broker.policy.desktop import Desktop
from broker.policy.questions import Answer, Choice, Kind, Question, Waiting
from broker.policy.standing import EVERY_AGENT, Standing, StandingApprovals, described
from broker.store.home import Home
from protocol.errors import Denied, SetupError
from protocol.limits import Limits
from protocol.text import quoted

MOST_PER_AGENT = 32
MOST = 1024
STANDING_S = 12 * 3600
_WATCHED_S = 5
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
    kind: Kind = Kind.CALL
    checkout: str = ""
    """Where hosts and programs are kept, if not for `root`: a worktree shares those of its checkout."""


class _Request(Struct):
    question: Question
    expires: float
    verdict: Choice | None = None
    """Given from a terminal, and spent by the agent's next try."""


class Approvals:
    def __init__(self, home: Home, limits: Callable[[], Limits], clock: Callable[[], float] = time.time) -> None:
        self.desktop = Desktop()
        self.answers = 0
        """How many the user has given."""
        self._limits = limits
        self._watched_until = 0.0
        self._change: asyncio.Future[None] | None = None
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
                self.answers += 1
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

    def kept_hosts(self, root: str) -> tuple[str, ...]:
        return tuple(dict.fromkeys(host for each in self._standing.of_workspace(root) for host in each.hosts))

    def kept_answer(self, root: str, host: str) -> Choice | None:
        """`workspace` or `no`, if that stands for a `HOST:PORT`."""
        kept = self._standing.of_workspace(root)
        if any(host in each.hosts for each in kept):
            return Choice.WORKSPACE
        return Choice.NO if any(host in each.refused_hosts for each in kept) else None

    def about_hosts(self, agent: str, root: str) -> dict[Proposal, Question]:
        """The questions that this agent's connections have raised and that wait, oldest first."""
        own = self._of_connections(agent, root)
        return {each: self._requests[each].question for each in own if not self._requests[each].verdict}

    def has_yes(self, agent: str, root: str, host: str) -> Proposal | None:
        """The question about this host whose `once` is still unused."""
        own = self._of_connections(agent, root)
        return next((each for each in own if host in each.hosts and self._requests[each].verdict), None)

    def spend_yes(self, agent: str, root: str, host: str) -> tuple[str, ...]:
        """Returns the hosts that it opens."""
        if proposal := self.has_yes(agent, root, host):
            del self._requests[proposal]
        return proposal.hosts if proposal else ()

    def withdraw(self, proposal: Proposal) -> None:
        del self._requests[proposal]
        self.wake()

    def is_waiting(self, id: str) -> bool:
        now = self._clock()
        return any(it.question.id == id and not it.verdict and it.expires > now for it in self._requests.values())

    @property
    def is_watched(self) -> bool:
        """Whether something shows the user each question as it comes."""
        return self._clock() < self._watched_until

    def next_change(self) -> asyncio.Future[None]:
        """Done at the next question or answer. It is shared, so pass it to `asyncio.wait`, which cancels nothing."""
        self._change = self._change or asyncio.get_running_loop().create_future()
        return self._change

    def wake(self) -> None:
        if change := self._change:
            self._change = None
            change.set_result(None)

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
        question = Question(id := secrets.token_hex(4), description, _answers(proposal))
        self._requests[proposal] = _Request(question, self._deadline())
        self.desktop.announce(proposal.agent, proposal.root, _headline(proposal), lambda: self.is_waiting(id))
        self.wake()
        return question

    def pending(self, *, watching: bool = False) -> list[Waiting]:
        self._drop_expired()
        if watching:
            self._watched_until = self._clock() + _WATCHED_S
        return [self._listed(proposal) for proposal, request in self._requests.items() if request.verdict is None]

    def settle(self, id: str, choice: str) -> str:
        """Answer from a terminal, or take an answer back. Returns what to tell the user."""
        self._drop_expired()
        self.answers += 1
        self.wake()
        if choice == Choice.NO and (revoked := self._standing.revoke(id)):
            return f"Revoked: {revoked}."
        if any(each.id == id and each.refused_hosts for each in self._standing.current()):
            raise SetupError(f"You said no to this. `stockade deny {id}` takes that back, and you are asked again.")
        proposal = next((each for each, request in self._requests.items() if request.question.id == id), None)
        if proposal is None or (self._requests[proposal].verdict and choice != Choice.NO):
            raise SetupError(
                f"No approval {quoted(id)} is waiting: it was settled, or it expired. `stockade approvals` lists them."
            )
        request = self._requests[proposal]
        if choice not in request.question.choices:
            raise SetupError(
                f"{quoted(choice)} is not offered for this question, whose effect reaches outside the workspace. "
                f"Choose from: {', '.join(request.question.choices)}."
            )
        request.verdict, request.expires = Choice(choice), self._deadline()
        if standing := self._keep(proposal, request.verdict, id, from_terminal=True):
            self._requests.pop(proposal, None)
            if proposal.digest and proposal.hosts and choice == Choice.WORKSPACE:  # nothing that stands covers the call
                request.verdict = Choice.ONCE
                self._requests[_with_all_listed(proposal)] = request
            verdict = "Kept" if choice == Choice.NO else "Approved"
            return f"{verdict}: {described(standing)}. `stockade deny {id}` takes it back."
        if _is_of_connection(proposal):
            return f"Approved {', '.join(proposal.hosts)} for one call or job of {proposal.agent}."
        tools = ", ".join(proposal.tools)
        if request.verdict is Choice.NO:
            return f"Denied {tools} for {proposal.agent}."
        return f"Approved {tools} for {proposal.agent}, once. It runs when the agent sends the same call again."

    def forget(self, agent: str, root: str) -> None:
        """Drop the agent's standing approvals, since its policy has changed."""
        self._standing.forget(lambda each: each.root == root and each.agent in (agent, _client_of(agent)))

    def forget_workspace(self, root: str) -> None:
        self._standing.forget_workspace(root)

    def agent_left(self, agent: str, root: str) -> None:
        """Drop the standing approvals that were given in the agent's own prompts."""
        self._standing.forget(lambda each: (each.agent, each.root) == (agent, root) and not each.from_terminal)

    def forget_absent(self, present: Iterable[tuple[str, str]]) -> None:
        """After a change of the configuration, nothing tells whether an absent agent's policy is still the same."""
        kept = {(name, root) for agent, root in present for name in (agent, _client_of(agent))}
        self._standing.forget(lambda each: (each.agent, each.root) not in kept)

    def _keep(self, proposal: Proposal, choice: Choice, id: str, *, from_terminal: bool) -> list[Standing]:
        agent, root, remote, hosts = proposal.agent, proposal.root, proposal.remote, proposal.hosts
        checkout, expires, kept = proposal.checkout or root, self._clock() + STANDING_S, []
        if choice is Choice.TOOL:
            tools, programs = proposal.tools, proposal.programs
            kept.append(Standing(id, agent, root, tools, remote, expires, hosts, from_terminal, programs))
        if choice is Choice.WORKSPACE and not hosts:  # a yes to a host is none to the agent's other calls
            kept.append(Standing(id, agent, root, None, remote, expires, (), from_terminal))
        if choice is Choice.WORKSPACE and (hosts or proposal.programs):
            kept.append(Standing.for_workspace(id, checkout, hosts, proposal.programs))
        if choice is Choice.NO and _is_of_connection(proposal):
            kept.append(Standing(id, EVERY_AGENT, checkout, (), False, expires, refused_hosts=hosts))
        if kept:
            self._standing.add(kept)
            for each in list(filter(_is_of_connection, self._requests)):  # this may answer another agent's too
                if self.kept_answer(each.checkout or each.root, each.hosts[0]):
                    self.withdraw(each)
        return kept

    def _of_connections(self, agent: str, root: str) -> list[Proposal]:
        self._drop_expired()
        owner = (_client_of(agent), root)
        return [each for each in self._requests if _is_of_connection(each) and (each.agent, each.root) == owner]

    def _listed(self, proposal: Proposal) -> Waiting:
        question = self._requests[proposal].question
        return Waiting(
            id=question.id,
            kind=proposal.kind,
            agent=proposal.agent,
            root=proposal.root,
            tools=list(proposal.tools),
            remote=proposal.remote,
            hosts=list(proposal.hosts),
            programs=list(proposal.programs),
            message=question.message,
            choices=list(question.answers),
            answers=question.answers,
            expires_in_s=round(self._requests[proposal].expires - self._clock()),
        )

    def _deadline(self) -> float:
        return self._clock() + self._limits().approval_ttl_s

    def _drop_expired(self) -> None:
        now = self._clock()
        self._requests = {proposal: request for proposal, request in self._requests.items() if request.expires > now}


def _client_of(agent: str) -> str:
    return agent.partition("#")[0]  # no name that a user can give holds this sign


def _for_any_session(proposal: Proposal) -> Proposal:
    return replace(proposal, agent=_client_of(proposal.agent))


def _is_of_connection(proposal: Proposal) -> bool:
    """Whether a running call raised it. It is then about the host alone, so it has no digest."""
    return proposal.kind is Kind.HOST and not proposal.digest


def _with_all_listed(proposal: Proposal) -> Proposal:
    """What the same call proposes once its hosts and programs are kept."""
    return replace(proposal, hosts=(), programs=(), kind=Kind.CALL)


def _headline(proposal: Proposal) -> str:
    if proposal.kind is Kind.HOST:
        return f"wants to reach {', '.join(proposal.hosts)}"
    return f"wants to run {', '.join(proposal.programs or proposal.tools)}"


def _answers(proposal: Proposal) -> dict[Choice, str]:
    kept = "for every agent in this workspace, until you take it back"
    if _is_of_connection(proposal):
        return {
            Choice.ONCE: "for one call or job: this one, or else the agent's next that wants it",
            Choice.WORKSPACE: kept,
            Choice.NO: f"refuse it, and do not ask again for {STANDING_S // 3600} hours",
        }
    answers = {Choice.ONCE: "this call only"}
    # In a chain, some of the tools may act only locally, and a yes to those must not cover their remote uses.
    if not proposal.once_only and (len(set(proposal.tools)) == 1 or not (proposal.remote or proposal.hosts)):
        answers[Choice.TOOL] = "this tool from now on, for this agent"
    if not (proposal.once_only or proposal.remote):
        covered = "this call" if proposal.hosts else "everything that stays inside the workspace, for this agent"
        named = " and ".join(["its hosts"] * bool(proposal.hosts) + ["its programs"] * bool(proposal.programs))
        answers[Choice.WORKSPACE] = f"{covered}, and {named} {kept}" if named else covered
    return {**answers, Choice.NO: "do not run it"}
