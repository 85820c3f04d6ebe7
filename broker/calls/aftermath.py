"""What the daemon checks in a command's output and effects before anybody sees them."""

import errno
import os
import re
from collections.abc import Iterable

from broker.calls.call import Call
from broker.pool.worker import Worker
from broker.store.audit import AuditLog
from broker.store.masking import MASK, mask
from catalog.confinement import relative
from protocol.grants import GitMode
from protocol.levels import Access, Level
from protocol.limits import KIB
from protocol.outcome import Outcome
from protocol.text import decode, quoted
from sandbox.explain import explain, hidden_files_named

_EXPLAINED_BYTES = 8 * KIB
_WANTED_A_TERMINAL = re.compile(
    r"^EOFError\b|/dev/tty\b|(?:not|n't) (?:to |from )?an? (?:terminal|tty)|terminal is required",
    re.MULTILINE | re.IGNORECASE,
)


class Masker:
    """Stands between a worker that holds credentials and the call's log."""

    def __init__(self, call: Call, secrets: Iterable[str]) -> None:
        self._call = call
        self._secrets = sorted(filter(None, secrets), key=len, reverse=True)
        self._encoded = [os.fsencode(secret) for secret in self._secrets]
        self._held = b""

    def write(self, data: bytes) -> None:
        data = self._held + data
        for secret in self._encoded:
            data = data.replace(secret, MASK.encode())
        # A secret may be cut in two by the end of a chunk.
        safe = min(
            (
                start
                for secret in self._encoded
                for start in range(max(0, len(data) - len(secret) + 1), len(data))
                if secret.startswith(data[start:])
            ),
            default=len(data),
        )
        self._held = data[safe:]
        if safe:
            self._call.write(data[:safe])

    def report(self, message: str) -> None:
        self._call.report(self._masked(message))

    def finish(self, outcome: Outcome) -> None:
        if self._held:
            self._call.write(self._held)
        outcome.text = outcome.text and self._masked(outcome.text)
        outcome.notes = tuple(map(self._masked, outcome.notes))

    def _masked(self, text: str) -> str:
        return mask(text, self._secrets)


def explain_failure(call: Call, outcome: Outcome, worker: Worker) -> None:
    log = call.parent.log if call.shares_log and call.parent else call.log
    tail = (decode(log.last(_EXPLAINED_BYTES)) if log else "") + (outcome.text or "")[-_EXPLAINED_BYTES:]
    outcome.notes += explain(tail, worker.pool.request, worker.plan, call.cwd)
    if _WANTED_A_TERMINAL.search(tail):
        outcome.notes += (
            "It seems to have asked for input, and a command has no terminal. Pass the answer as an argument or in "
            "`stdin`, or start it with `background` and answer with JobInput.",
        )


def explain_hidden(call: Call, outcome: Outcome, worker: Worker) -> None:
    """Code that reads a hidden file, or writes to one in vain, gets no error that says so."""
    if call.access is Access.RUN:
        named = repr(call.arguments)[:_EXPLAINED_BYTES]
        outcome.notes += hidden_files_named(named, worker.pool.request, worker.plan, call.cwd)


def explain_refusal(call: Call, outcome: Outcome, worker: Worker) -> None:
    """A native tool passed every check of ours, and the system still refused it."""
    if refused := [note for note in outcome.notes if os.strerror(errno.EACCES) in note]:
        outcome.notes += explain("\n".join(refused), worker.pool.request, worker.plan, call.cwd)


async def report_new_protected(call: Call, outcome: Outcome, worker: Worker, audit: AuditLog) -> None:
    """A protected path that is missing has no mount to guard it, and a placeholder would litter the workspace."""
    watch, request = worker.pool.watch, worker.pool.request
    if request.read_only or request.level is Level.READONLY or (watch.is_current() and watch.guards is worker.guards):
        return
    await watch.catch_up()
    by_git = call.spec.grants.git >= GitMode.COMMIT
    new = sorted(path for path in watch.guards.new_since(worker.guards) if not (by_git and path.endswith("/.git")))
    if new:
        shown = [relative(path, call.caller.workspace.root) for path in new[:20]]
        outcome.notes += (
            f"Protected paths appeared or were replaced while this call ran: {', '.join(map(quoted, shown))}. "
            "Programs outside the sandbox obey these, so tell the user to review them.",
        )
        audit.event("protected_path", call=call.top.id, agent=call.caller.name, tool=call.top.spec.name, paths=shown)
