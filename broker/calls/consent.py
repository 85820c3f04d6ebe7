"""Whether a call needs the user's yes, and getting it."""

import copy
import inspect
from typing import TYPE_CHECKING

from msgspec.structs import replace

from broker.calls.admit import needs_a_yes
from broker.calls.call import Call
from broker.calls.exchange import Asker, Exchange, NeedsAsking
from broker.calls.host import DaemonHost
from broker.calls.prompt import Prompt
from broker.egress import rules
from broker.policy.approval import Approvals, Proposal
from broker.policy.model import Approve
from broker.policy.questions import Question
from broker.store.masking import mask
from catalog import programs
from catalog.options import NO_OPTIONS
from catalog.spec import Body
from protocol.errors import CallError
from protocol.levels import Access
from protocol.outcome import Outcome, Status

if TYPE_CHECKING:
    from broker.calls.desk import Desk

_PREVIEW_S = 20


class Consent:
    def __init__(self, approvals: Approvals, desk: "Desk") -> None:
        self._approvals = approvals
        self._desk = desk

    async def obtain(self, call: Call, exchange: Exchange) -> Question | Outcome | None:
        """None if the call may go ahead. Raises Denied if the user said no."""
        caller = call.caller
        mode = caller.policy.approve
        parts = [step for step in call.chain if not step.refusal] or [call]
        unlisted = {part: self._unlisted_hosts(part) if mode is not Approve.ALL else () for part in parts}
        asked = [part for part in parts if needs_a_yes(part.access, mode)]
        if not asked and (exchange.asker is Asker.NOBODY or not any(unlisted.values())):
            for part in (call, *parts):
                part.approval = "not_needed" if part.access is Access.READ else "policy"
            return None
        if exchange.asker is Asker.NOBODY:
            unlisted = {part: hosts if part in asked else () for part, hosts in unlisted.items()}
        asked = [part for part in parts if part in asked or unlisted[part]]
        proposal = Proposal(
            agent=caller.name,
            root=caller.workspace.root,
            tools=tuple(dict.fromkeys(part.spec.name for part in asked)),
            digest="",
            remote=any(part.access is Access.REMOTE for part in asked),
            hosts=tuple(dict.fromkeys(host for part in asked for host in unlisted[part])),
        )
        # With no digest, only a standing approval can match.
        how = None if exchange.answer else self._approvals.consent(proposal, None)
        if not how:
            if exchange.asker is Asker.SDK_PATH:
                raise NeedsAsking
            previews = {part: await self._preview(part) for part in asked}
            if (preview := previews.get(call)) and preview.status.is_error and call.spec.body is Body.NATIVE:
                return preview  # it would fail, so there is nothing to ask
            # A yes is for what was shown: if the diff has changed since, the user is asked again.
            prompt = Prompt(call, previews, unlisted)
            proposal = replace(proposal, digest=prompt.digest())
            call.approval = "refused"
            how = self._approvals.consent(proposal, exchange.answer)
        if how:
            call.approval = how
            for part in parts:
                part.approval = how if part in asked else "not_needed" if part.access is Access.READ else "policy"
                part.granted = unlisted[part]
            return None
        call.approval = "pending"
        question = self._approvals.open(proposal, mask(prompt.text(), caller.secrets))
        if exchange.asker is Asker.CLIENT:
            return question
        note = (
            f"Nothing has happened yet. Ask the user to run `stockade approve {question.id}` in a terminal "
            "(`stockade approvals` shows what it allows), then repeat this call exactly."
        )
        return Outcome(status=Status.APPROVAL_REQUIRED, notes=(note,), facts={"approval": question.id})

    def _unlisted_hosts(self, call: Call) -> tuple[str, ...]:
        caller = call.caller
        allowed = (*caller.policy.allow_hosts, *call.spec.grants.hosts)
        return tuple(
            rules.rule_for(host, opened)
            for host, port in call.hosts
            if rules.can_be_granted(host) and not rules.allows(allowed, host, port)
            for opened in ((80, 443) if port == 80 else (port,))  # most sites send http on to https
        )

    async def _preview(self, call: Call) -> Outcome | None:
        spec = call.spec
        if not spec.module:
            return Outcome(programs.shown(spec.command(call.args, None), spec, call.cwd, call.caller.root))
        try:
            if call.pipe and spec.body is Body.NATIVE:
                return None  # what it writes depends on a step that has not run
            trial = copy.copy(call)
            trial.preview, trial.timeout_s, trial.options = True, _PREVIEW_S, NO_OPTIONS
            if inspect.iscoroutinefunction(spec.preview):
                return Outcome(await spec.preview(call.args, DaemonHost(self._desk, trial)))
            if spec.preview and spec.body is Body.DAEMON:
                return Outcome(spec.preview(call.args))
            if spec.preview or spec.body is Body.COMMAND:
                return await self._desk.dispatcher.run(trial)
        except CallError:
            pass  # the arguments are shown instead
        return None
