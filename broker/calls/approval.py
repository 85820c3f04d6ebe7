"""Whether a call needs the user's yes, and getting it."""

import time
from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import replace

from broker.agents.permissions import needs_approval
from broker.calls.admission import admit_preview, how_to_allow, unlisted_programs
from broker.calls.call import BY_POLICY, NOT_NEEDED, PENDING, REFUSED, AdmittedCall, Approval
from broker.calls.exchange import Asker, Exchange, NeedsAsking
from broker.calls.execution import CallOutput, Execution, Purpose
from broker.calls.executor import Executor
from broker.calls.hosts import takes_answers
from broker.calls.prompt import Prompt
from broker.calls.secrecy import Secrecy
from broker.calls.wanted import WantedChanges
from broker.egress import rules
from broker.policy.approval import Approvals, Proposal
from broker.policy.model import Approve
from broker.policy.questions import Choice, Kind, Question
from broker.store.output import Log
from catalog.spec import Body
from protocol.errors import Denied
from protocol.levels import Access
from protocol.outcome import Outcome, ProtectedChange, Status
from protocol.text import one_line, quoted


class Unapproved(Struct, frozen=True):
    """The call ends here, without having run."""

    outcome: Outcome
    approval: Approval


class Approver:
    def __init__(
        self,
        approvals: Approvals,
        executor: Executor,
        secrecy: Secrecy,
        new_log: Callable[[], Log],
        wanted: WantedChanges,
    ) -> None:
        self._wanted = wanted
        self._secrecy = secrecy
        self._approvals = approvals
        self._executor = executor
        self._new_log = new_log

    async def approve(self, call: AdmittedCall, exchange: Exchange) -> Approval | Question | Unapproved:
        """Raises NeedsAsking if only the SDK's path could ask."""
        caller = call.request.caller
        reasons = await self._reasons_to_ask(call)
        changes = {call: found.change} if (found := self._wanted.of(call)) else {}
        asked = _parts_to_ask_about(call, {*reasons, *changes}, self._new_hosts, self._new_programs)
        if not asked:
            return _approval_of(call, "", asked, {})
        proposal = Proposal(
            agent=caller.name,
            root=caller.workspace.root,
            tools=tuple(dict.fromkeys(part.approved_as for part in asked)),
            digest="",
            remote=any(part.access is Access.REMOTE for part in asked),
            hosts=tuple(dict.fromkeys(host for hosts in asked.values() for host in hosts)),
            programs=tuple(sorted({name for part in asked for name in self._new_programs(part)})),
            once_only=bool(reasons or changes) or any(part.needs_own_yes for part in asked),
            checkout=caller.policy.named_root,
        )
        # With no digest, only a standing approval can match.
        if not exchange.answer and (how := self._approvals.consent(proposal, None)):
            return _approval_of(call, how, asked, {})
        if exchange.asker is Asker.SDK_PATH:
            raise NeedsAsking
        previews = {part: await self._preview(part) for part in asked}
        if (preview := previews.get(call)) and preview.status.is_error and _is_sure_to_fail(call):
            return Unapproved(preview, NOT_NEEDED)  # it would fail, so there is nothing to ask
        changes |= {part: one.wanted for part, one in previews.items() if one and one.wanted}
        if call.names_protected and not changes:  # such as Mkdir of a folder that exists
            return await self.approve(replace(call, names_protected=False), exchange)
        kind = Kind.PROGRAM if proposal.programs else Kind.HOST if proposal.hosts and not proposal.remote else Kind.CALL
        proposal = replace(proposal, once_only=True, kind=Kind.PROTECTED) if changes else replace(proposal, kind=kind)
        # A yes is for what was shown: if the diff has changed since, the user is asked again.
        unlisted = {part: asked.get(part, ()) for part in call.parts}
        kept = self._executor.hosts.kept_for(caller.policy)
        prompt = Prompt(call, previews, unlisted, kept, proposal.programs, reasons, changes)
        await self._secrecy.prepare_for(caller, *prompt.bodies.values(), *(one.diff for one in changes.values()))
        proposal = replace(proposal, digest=prompt.digest())
        if found:
            found.digest = found.digest or proposal.digest
            if found.digest != proposal.digest:  # as when the branch has moved, so it must look again
                self._wanted.drop(call)
                return await self.approve(call, exchange)
        try:
            if how := self._approvals.consent(proposal, exchange.answer):
                self._wanted.drop(call)
                return _approval_of(call, how, asked, changes)
        except Denied as error:
            self._wanted.drop(call)
            return Unapproved(error.outcome(), REFUSED)
        question = self._approvals.open(proposal, prompt.text())
        if exchange.asker is Asker.CLIENT:
            return question
        note = (
            f"Nothing has happened yet. Ask the user to run `stockade approve {question.id}` in a terminal "
            "(`stockade approvals` shows what it allows), then repeat this call exactly."
        )
        notes = [note]
        if Choice.WORKSPACE in question.choices and (named := [*proposal.hosts, *proposal.programs]):
            notes.append(f"With `--workspace`, that yes is kept for {one_line(', '.join(named))}.")
        if proposal.programs:
            names = ", ".join(map(quoted, proposal.programs))
            notes.append(f"Not on the allow-list: {names}. {how_to_allow(proposal.programs)}")
        return Unapproved(
            Outcome(status=Status.APPROVAL_REQUIRED, notes=tuple(notes), facts={"approval": question.id}), PENDING
        )

    def _new_hosts(self, call: AdmittedCall) -> tuple[str, ...]:
        """Those that its arguments name, that are not listed, and for which no answer stands."""
        policy = call.request.caller.policy
        allowed = (*policy.allow_hosts, *call.spec.grants.hosts)
        return tuple(
            rule
            for host, port in call.hosts
            if rules.can_be_granted(host) and not rules.allows(allowed, host, port)
            if not (
                takes_answers(policy) and self._approvals.kept_answer(policy.named_root, rules.rule_for(host, port))
            )
            for rule in rules.rules_to_grant(host, port)
        )

    def _new_programs(self, call: AdmittedCall) -> set[str]:
        """Those that are neither on the allow-list nor kept for the workspace."""
        policy = call.request.caller.policy
        unlisted = set(unlisted_programs(call.programs, policy))
        return unlisted and unlisted.difference(*map(self._approvals.kept_programs, {policy.root, policy.named_root}))

    async def _reasons_to_ask(self, call: AdmittedCall) -> dict[AdmittedCall, str]:
        """For the parts whose tools ask about some calls only."""
        reasons = {}
        for part in call.parts if call.request.caller.policy.approve is not Approve.ALL else ():
            if part.spec.asks and (why := (await self._executor.run_steps(self._looking(part), part.spec.asks)).text):
                reasons[part] = why
        return reasons

    async def _preview(self, call: AdmittedCall) -> Outcome | None:
        if call.request.reads_pipe and call.spec.body is Body.NATIVE:
            return None  # what it writes depends on a step that has not run
        return await self._executor.run(self._looking(call))

    def _looking(self, call: AdmittedCall) -> Execution:
        approval = replace(NOT_NEEDED, protected=ProtectedChange({})) if call.names_protected else NOT_NEEDED
        return Execution(admit_preview(call), approval, CallOutput(self._new_log), time.monotonic(), Purpose.PREVIEW)


def _is_sure_to_fail(call: AdmittedCall) -> bool:
    """Once its preview has. For the others, the arguments are shown instead."""
    return call.spec.body is Body.NATIVE or call.spec.is_custom or call.spec.uses_history


def _parts_to_ask_about(
    call: AdmittedCall,
    with_reasons: set[AdmittedCall],
    new_hosts: Callable[[AdmittedCall], tuple[str, ...]],
    new_programs: Callable[[AdmittedCall], set[str]],
) -> dict[AdmittedCall, tuple[str, ...]]:
    """Each with the unlisted hosts that it names."""
    mode = call.request.caller.policy.approve
    asked = {}
    for part in call.parts if mode is not Approve.ALL else ():
        hosts = new_hosts(part)
        is_unlisted = hosts or new_programs(part)
        if needs_approval(part.access, mode) or is_unlisted or part.needs_own_yes or part in with_reasons:
            asked[part] = hosts
    return asked


def _approval_of(
    call: AdmittedCall,
    how: str,
    asked: dict[AdmittedCall, tuple[str, ...]],
    changes: dict[AdmittedCall, ProtectedChange],
) -> Approval:
    """`how` is the user's answer, which covers the parts in `asked`."""
    if call in asked:
        return Approval(how, asked[call], protected=changes.get(call))
    unasked = NOT_NEEDED if call.access is Access.READ else BY_POLICY
    if not call.chain:
        return unasked
    steps = {part.request.id: _approval_of(part, how, asked, changes) for part in call.parts if part is not call}
    return Approval(how or unasked.how, steps=steps)
