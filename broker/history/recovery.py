"""Recovering the changes that a killed worker or daemon left half made, before any call can look at them.

Recovery removes a change's temporary files and gives it a number in the history. It runs with the roots that the change
had, since the next agent to call may have others, or no right to write at all.
"""

import asyncio
import dataclasses
import os
from collections.abc import Awaitable, Callable

from msgspec import DecodeError, msgpack

from broker.store.audit import AuditLog
from broker.store.histories import Histories
from protocol.errors import Failed
from protocol.history import RecoveredChange
from protocol.limits import Limits
from protocol.outcome import Outcome
from protocol.text import quoted
from protocol.workspace import Workspace, is_within
from sandbox.plan.model import Request

_SWEEP_EVERY_S = 3600


@dataclasses.dataclass
class _Unrecovered:
    """A history that may hold an interrupted change."""

    roots: tuple[str, ...] = ()
    """The workspace's root comes first. Empty until they are known."""
    crashes: int = 0
    """Counts up, so that an attempt can tell whether another worker died while it ran."""
    attempt: asyncio.Task[str | None] | None = None

    def include(self, workspace: Workspace) -> None:
        self.roots = tuple(dict.fromkeys((workspace.root, *workspace.write_roots, *self.roots)))


@dataclasses.dataclass
class _Notice:
    """News of a recovered change, for the next agent to call in its workspace and for the one that made it."""

    change: RecoveredChange
    is_told: bool = False


class CrashRecovery:
    """Each call checks `is_due`, which costs nothing while there has been no crash."""

    def __init__(
        self,
        histories: Histories,
        limits: Callable[[], Limits],
        audit: AuditLog,
        run_in: Callable[[tuple[str, ...]], Awaitable[Outcome]],
    ) -> None:
        """`run_in` runs the recovery step with these roots."""
        self._histories = histories
        self._limits = limits
        self._audit = audit
        self._run_in = run_in
        self._unrecovered: dict[str, _Unrecovered] = {}
        self._notices: dict[str, list[_Notice]] = {}
        self._sweeping: asyncio.Task[None] | None = None

    def start(self) -> None:
        """Begin to recover what earlier daemons left, and to remove old histories. Call it before the first call."""
        for folder in filter(self._histories.has_pending, self._histories.folders()):
            self._unrecovered[folder] = case = _Unrecovered(self._histories.roots_of(folder))
            if case.roots and os.path.isdir(case.roots[0]):
                self._attempt(folder, case)
        self._sweeping = asyncio.create_task(self._sweep_regularly())

    async def close(self) -> None:
        """An attempt that is under way goes on to its end, so that what it does is logged."""
        if self._sweeping:
            self._sweeping.cancel()
        await asyncio.gather(*self._attempts(), return_exceptions=True)

    def look_after(self, request: Request) -> None:
        """Call this once a worker has failed to end its change, or is gone. `request` is that of its sandbox."""
        folder = self._histories.folder_of(request.workspace.root)
        if not (request.runs_commands or request.read_only) and self._histories.has_pending(folder):
            case = self._unrecovered.setdefault(folder, _Unrecovered())
            case.include(request.workspace)
            case.crashes += 1
            self._attempt(folder, case)

    def is_due(self, workspace: Workspace) -> bool:
        """Whether a call in this workspace must `wait` first."""
        return bool(self._unrecovered) and bool(self._visible_from(workspace))

    async def wait(self, workspace: Workspace) -> None:
        """Return once nothing that this workspace can see is unrecovered. Raises Failed if that cannot be done."""
        while folders := self._visible_from(workspace):
            case = self._unrecovered[folder := folders[0]]
            if folder == self._histories.folder_of(workspace.root):
                case.include(workspace)
            if problem := await asyncio.shield(self._attempt(folder, case)):
                raise Failed(
                    f"The call did not run: an interrupted change in {quoted(case.roots[0])} could not be recovered "
                    f"({problem}). Try again. To go on without it, the user can remove {folder}/pending."
                )

    def take_notes(self, agent: str, root: str) -> tuple[str, ...]:
        """What this agent has not yet been told of recovered changes."""
        if not (notices := self._notices.get(root)):
            return ()
        told = [notice for notice in notices if not notice.is_told or notice.change.agent == agent]
        for notice in told:
            notice.is_told = True
        self._notices[root] = [notice for notice in notices if notice.change.agent != agent]
        return tuple(notice.change.note for notice in told)

    def _visible_from(self, workspace: Workspace) -> list[str]:
        own = self._histories.folder_of(workspace.root)
        seen = (workspace.root, *workspace.read_roots, *workspace.write_roots)
        return [
            folder
            for folder, case in self._unrecovered.items()
            if folder == own or any(is_within(a, b) or is_within(b, a) for a in seen for b in case.roots)
        ]

    def _attempts(self) -> list[asyncio.Task[str | None]]:
        return [case.attempt for case in self._unrecovered.values() if case.attempt]

    def _attempt(self, folder: str, case: _Unrecovered) -> asyncio.Task[str | None]:
        if case.attempt is None or case.attempt.done():
            case.attempt = asyncio.create_task(self._recover(folder, case))
        return case.attempt

    async def _recover(self, folder: str, case: _Unrecovered) -> str | None:
        """Returns why it failed, if it did."""
        handled = -1
        while handled != case.crashes and self._histories.has_pending(folder):
            handled, root = case.crashes, case.roots[0]
            outcome = await self._run_in(case.roots)
            try:
                changes = msgpack.decode(outcome.data, type=list[RecoveredChange])
            except DecodeError:
                self._audit.event("recovery_failed", root=root, problem=(problem := " ".join(outcome.notes)))
                return problem or "its worker's answer could not be read"
            for change in changes:
                self._notices.setdefault(root, []).append(_Notice(change))
                self._audit.event(
                    "change_recovered", agent=change.agent, root=root, change=change.number, summary=change.summary
                )
            self._audit.flush()
        del self._unrecovered[folder]
        return None

    async def _sweep_regularly(self) -> None:
        while True:
            await asyncio.gather(*map(asyncio.shield, self._attempts()), return_exceptions=True)
            await asyncio.to_thread(self._histories.sweep, self._limits().undo_age_s)
            for folder, case in list(self._unrecovered.items()):
                if (case.attempt is None or case.attempt.done()) and not self._histories.has_pending(folder):
                    del self._unrecovered[folder]
            await asyncio.sleep(_SWEEP_EVERY_S)
