"""The changes to protected paths that calls have stopped at, kept for the question that follows."""

import time
from collections.abc import Callable, Hashable

import msgspec

from broker.calls.call import AdmittedCall
from protocol.limits import Limits
from protocol.outcome import ProtectedChange

_MOST = 64


class Wanted(msgspec.Struct):
    change: ProtectedChange
    until: float
    digest: str = ""
    """Of the question that showed it."""


class WantedChanges:
    """What a pull brings is known only once it has fetched, so some calls find their question by running.

    Such a call stops before it changes a file. One that comes again is asked about what it found, and stops again
    unless it then finds the same. So an entry that is out of date costs a question, and opens nothing.
    """

    def __init__(self, limits: Callable[[], Limits]) -> None:
        self._limits = limits
        self._changes: dict[Hashable, Wanted] = {}

    def keep(self, call: AdmittedCall, change: ProtectedChange) -> None:
        if len(self._changes) >= _MOST:
            del self._changes[next(iter(self._changes))]
        self._changes[_key(call)] = Wanted(change, time.monotonic() + self._limits().approval_ttl_s)

    def of(self, call: AdmittedCall) -> Wanted | None:
        found = self._changes.get(_key(call)) if self._changes else None
        return found if found and time.monotonic() < found.until else None

    def drop(self, call: AdmittedCall) -> None:
        if self._changes:
            self._changes.pop(_key(call), None)


def _key(call: AdmittedCall) -> Hashable:
    """Without the agent's name, since a headless client has a new one when it repeats the call."""
    return call.request.caller.workspace.root, call.cwd, call.spec.name, hash(msgspec.msgpack.encode(call.args))
