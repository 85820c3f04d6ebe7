"""Whether a call needs the user's yes, and what the user is shown."""

import copy
import hashlib
import inspect
from typing import TYPE_CHECKING

import msgspec

from broker.calls.call import Call
from broker.calls.host import DaemonHost
from broker.ecosystems import ecosystem_grants
from broker.egress import rules
from broker.exchange import Asker, Exchange, NeedsAsking, Question
from broker.policy.approval import Approvals, Proposal
from broker.policy.model import Approve
from broker.store.audit import mask
from catalog.options import NO_OPTIONS
from catalog.spec import Body
from protocol.errors import CallError
from protocol.grants import Network
from protocol.levels import Access
from protocol.outcome import Outcome, Status
from protocol.text import one_line

if TYPE_CHECKING:
    from broker.calls.desk import Desk

_MOST_SHOWN = 12_000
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
        asked = [part for part in parts if _needs_a_yes(part.access, mode)]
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
            digest=_digest(call),
            remote=any(part.access is Access.REMOTE or unlisted[part] for part in asked),
        )
        call.approval = "refused"
        if how := self._approvals.consent(proposal, exchange.answer):
            call.approval = how
            for part in asked:
                part.approval, part.granted = how, unlisted[part]
            return None
        if exchange.asker is Asker.ANOTHER_LANE:
            raise NeedsAsking
        call.approval = "pending"
        shown = []
        for part in parts:
            preview = await self._preview(part) if part in asked else None
            if preview and preview.status.is_error and part is call and call.spec.body is Body.NATIVE:
                call.approval = "not_needed"
                return preview  # it would fail, so there is nothing to ask
            shown.append(self._describe(part, preview, unlisted[part], _MOST_SHOWN // len(parts)))
        if call.chain:
            shown = [f"{number}. {text}" for number, text in enumerate(shown, 1)]
        question = self._approvals.open(proposal, mask("\n\n".join(shown), caller.secrets))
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
            return Outcome(spec.command(call.args, None).shown(spec))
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

    def _describe(self, call: Call, preview: Outcome | None, unlisted: tuple[str, ...], room: int) -> str:
        caller, spec, options = call.caller, call.spec, call.options
        grants = spec.grants | ecosystem_grants(caller.workspace.root) if spec.ecosystems else spec.grants
        online = grants.network is not Network.NONE or call.access in (Access.RUN, Access.REMOTE)
        hosts = [*(f"{host} (not listed)" for host in unlisted), *caller.policy.allow_hosts, *grants.hosts]
        lines = [
            f"{spec.name} in {call.cwd}",
            f"Sandbox: {call.level}. Network: {', '.join(hosts) if online and hosts else 'none'}.",
        ]
        if call.access is Access.REMOTE:
            lines.append("It acts outside the workspace.")
        if options.envs:
            lines.append(f"Variables: {msgspec.json.encode(options.envs).decode()}")
        if options.background:
            lines.append("It runs in the background until stopped.")
        if options.publish:
            lines.append(f"It opens these ports on this machine's loopback: {', '.join(map(str, options.publish))}")
        if call.pipe:
            lines.append("Its input is the previous step's output.")
        if preview and preview.text and not preview.status.is_error:
            body = preview.text
        else:
            body = msgspec.json.encode(call.args).decode()
        if len(body) > room:
            body = f"{body[:room]}\n[{len(body) - room:,} more characters are not shown]"
        # The bar keeps a file's or an argument's lines from posing as ours.
        return "\n".join([*map(one_line, lines), *(f"| {one_line(line)}" for line in body.rstrip("\n").split("\n"))])


def _needs_a_yes(access: Access, mode: Approve) -> bool:
    if access is Access.READ or mode is Approve.ALL:
        return False
    return access is Access.REMOTE or mode is Approve.ASK


def _digest(call: Call) -> str:
    parts = [
        (part.spec.name, part.args, part.options, part.cwd, part.level, part.writes)
        for part in (call, *call.chain)
        if not part.refusal
    ]
    return hashlib.sha256(ascii(msgspec.to_builtins(parts, order="sorted")).encode()).hexdigest()
