"""What the user is shown before a yes, and the digest that binds the yes to it."""

import hashlib
from collections.abc import Iterator, Mapping

import msgspec

from broker.agents.ecosystems import grants_for
from broker.calls.call import AdmittedCall
from broker.store.masking import NAMED_MASK
from catalog.confinement import relative
from protocol.grants import Network
from protocol.levels import Access, Level
from protocol.outcome import Outcome, ProtectedChange
from protocol.text import one_line, quoted, some

_MOST_SHOWN = 12_000


class Prompt:
    def __init__(
        self,
        call: AdmittedCall,
        previews: Mapping[AdmittedCall, Outcome | None],
        unlisted: Mapping[AdmittedCall, tuple[str, ...]],
        kept_hosts: tuple[str, ...],
        new_programs: tuple[str, ...],
        reasons: Mapping[AdmittedCall, str],
        changes: Mapping[AdmittedCall, ProtectedChange],
    ) -> None:
        self._changes = changes
        self._call = call
        self._unlisted = unlisted
        self._kept_hosts = kept_hosts
        self._new_programs = new_programs
        self._reasons = reasons
        self.bodies = {part: _body(part, previews.get(part)) for part in unlisted}

    def digest(self) -> str:
        bound = [
            (part.spec.name, part.args, part.options, part.cwd, part.level, part.writes, body, _installed(part))
            for part, body in self.bodies.items()
        ]
        asked = [*self._reasons.values(), *self._changes.values()]
        shown = msgspec.to_builtins([self._call.args, bound, asked], order="sorted")
        return hashlib.sha256(ascii(shown).encode()).hexdigest()

    def text(self) -> str:
        chain, room, masker = self._call.chain, self._room_for_each(), self._call.request.caller.secrets.masker
        sections, changed = [], False
        for part, body in self.bodies.items():
            body = masker.text(body)  # before it is cut
            lines = list(_facts(part, self._unlisted[part], self._kept_hosts, self._new_programs))
            lines += [self._reasons[part]] if part in self._reasons else []
            if chain:
                lines[0] = f"{chain.index(part) + 1}. {lines[0]}"
            if changed and part.access is not Access.READ:
                lines.append("Shown as things are now; the steps before it may change them.")
            changed = changed or part.access is not Access.READ
            diff = masker.text(change.diff) if (change := self._changes.get(part)) else ""
            if not diff or body not in diff:
                lines += _barred(body[:room])
                lines += [f"{len(body) - room:,} more characters are not shown."] * (len(body) > room)
            if change:  # it is never cut
                names = some([quoted(relative(path, part.request.caller.root)) for path in change.paths], 20)
                lines.append(f"It changes protected paths, which programs outside the sandbox obey: {names}.")
                lines += _barred(diff)
            sections.append("\n".join(map(one_line, lines)))
        text = masker.text("\n\n".join(sections))
        # An agent can put any text into a `.env`, so the user must know that a mask stands for something unseen.
        if masks := sorted(set(NAMED_MASK.findall(text))):
            text += f"\nMasked here, but real in the call: {some(masks)}. If you expect no secret there, look it up."
        return text

    def _room_for_each(self) -> int:
        """Only the longest are cut, and only as far as the total needs."""
        left, lengths = _MOST_SHOWN, sorted(map(len, self.bodies.values()))
        for index, length in enumerate(lengths):
            if length > (share := left // (len(lengths) - index)):
                return share
            left -= length
        return _MOST_SHOWN


def _barred(text: str) -> list[str]:
    """The bar keeps a file's or an argument's lines from posing as ours."""
    return [f"| {line}" for line in text.rstrip("\n").split("\n")]


def _body(call: AdmittedCall, preview: Outcome | None) -> str:
    if preview and preview.text and not preview.status.is_error:
        return preview.text
    return msgspec.json.encode(call.args).decode()


def _installed(call: AdmittedCall) -> list[str]:
    runs_them = call.access is Access.RUN and call.level is Level.DIR
    return list(filter(call.request.caller.has_installed, (*call.programs, *call.spec.programs))) if runs_them else []


def _facts(
    call: AdmittedCall, unlisted: tuple[str, ...], kept: tuple[str, ...], new_programs: tuple[str, ...]
) -> Iterator[str]:
    spec, options, policy = call.spec, call.options, call.request.caller.policy
    grants = grants_for(spec, call.args, policy.root)
    reach = [*(f"{host} (not listed)" for host in unlisted), *policy.allow_hosts, *kept, *grants.hosts]
    reach += ["your own package mirrors"] * bool(grants.settings)
    reach += [f"this machine's port {port}" for port in policy.forwards]
    online = grants.network is not Network.NONE or call.access is Access.RUN
    yield f"{spec.name} in {call.cwd}"
    if call.access is Access.REMOTE and not (online and reach):
        yield f"Sandbox: {call.level}."  # its steps declare their own network
    else:
        yield f"Sandbox: {call.level}. Network: {', '.join(reach) if online and reach else 'none'}."
    if call.access is Access.REMOTE:
        yield "It acts outside the workspace."
    for name in filter(new_programs.__contains__, call.programs):
        yield (
            f"{quoted(name, 1000)} is not on the allow-list. A yes that lasts adds this program, and no other; "
            "`workspace` keeps it for every agent here, until you take it back."
        )
    for name in _installed(call):
        yield f"{quoted(name, 1000)} is a program that the agent installed, not one of yours."
    if spec.always_asks:
        yield spec.always_asks
    if options.no_undo:
        yield "It may destroy files that are too large to save, and Undo could not bring those back."
    secrets = [*(relative(path, policy.root) for path in policy.expose), *policy.pass_env]
    if secrets and spec.starts_commands:
        yield f"It can read: {', '.join(secrets)}"
    if policy.secrets and online:
        yield f"It can use, without seeing: {', '.join(f'{it.name} at {it.host}' for it in policy.secrets)}"
    if options.envs:
        yield f"Variables: {msgspec.json.encode(options.envs).decode()}"
    if options.background:
        yield "It runs in the background until stopped."
    if options.terminal:
        yield "It has a terminal, which the agent can type into."
    if options.publish:
        yield f"It opens these ports on this machine's loopback: {', '.join(map(str, options.publish))}"
    if call.request.reads_pipe:
        yield "Its input is the previous step's output."
