"""Recovering the changes that a killed worker or daemon left half made, before any call can look at them.

Recovery removes a change's temporary files and gives it a number in the history. It runs in a sandbox of its own, with
the roots that the change had, since the next agent to call may have others, or no right to write at all.
"""

import asyncio
import dataclasses
import os
import subprocess
import sys
from collections.abc import Callable, Iterable

from msgspec import DecodeError, json

from broker.store.audit import AuditLog
from broker.store.histories import Histories
from broker.store.home import Home
from protocol.errors import Failed, SetupError
from protocol.levels import Level
from protocol.limits import Limits
from protocol.recovery import RecoveredChange, RecoveryOrder
from protocol.text import decode, one_line, quoted
from protocol.workspace import UNDO_STORE, Workspace, is_within
from sandbox.bubblewrap import spawn
from sandbox.plan.model import Exposure, ProtectedPaths, Request, View
from sandbox.planner import build_plan

_COMMAND = (sys.executable, "-I", "-m", "workers.recover")
_SWEEP_EVERY_S = 3600


@dataclasses.dataclass
class _Unrecovered:
    """A history that may hold an interrupted change."""

    roots: tuple[str, ...]
    """The workspace's root comes first. Empty until they are known."""
    after_restart: bool
    crashes: int = 0
    """Counts up, so that an attempt can tell whether another worker died while it ran."""
    attempt: asyncio.Task[str | None] | None = None


@dataclasses.dataclass
class _Notice:
    """News of a recovered change, for the next agent to call in its workspace and for the one that made it."""

    change: RecoveredChange
    is_told: bool = False


class CrashRecovery:
    """Each call checks `is_due`, which costs nothing while there has been no crash."""

    def __init__(self, home: Home, limits: Callable[[], Limits], audit: AuditLog) -> None:
        self.histories = Histories(home)
        self._home = home
        self._limits = limits
        self._audit = audit
        self._unrecovered: dict[str, _Unrecovered] = {}
        self._notices: dict[str, list[_Notice]] = {}
        self._sweeping: asyncio.Task[None] | None = None

    def start(self) -> None:
        """Begin to recover what earlier daemons left, and to remove old histories. Call it before the first call."""
        for folder in filter(self.histories.has_pending, self.histories.folders()):
            self._unrecovered[folder] = case = _Unrecovered(self.histories.roots_of(folder), after_restart=True)
            if case.roots and os.path.isdir(case.roots[0]):
                self._attempt(folder, case)
        self._sweeping = asyncio.create_task(self._sweep_regularly())

    async def close(self) -> None:
        """An attempt that is under way goes on to its end, so that what it does is logged."""
        if self._sweeping:
            self._sweeping.cancel()
        await asyncio.gather(*self._attempts(), return_exceptions=True)

    def worker_ended(self, request: Request) -> None:
        """Call this once a worker is gone that did not finish its calls. `request` is that of its sandbox."""
        if request.runs_commands or request.read_only:
            return
        workspace = request.workspace
        if self.histories.has_pending(folder := self.histories.folder_of(workspace.root)):
            case = self._unrecovered.setdefault(folder, _Unrecovered((), after_restart=False))
            case.roots = _merged((workspace.root, *workspace.write_roots), case.roots)
            case.crashes += 1
            self._attempt(folder, case)

    def is_due(self, workspace: Workspace) -> bool:
        """Whether a call in this workspace must `wait` first."""
        return bool(self._unrecovered) and bool(self._visible_from(workspace))

    async def wait(self, workspace: Workspace) -> None:
        """Return once nothing that this workspace can see is unrecovered. Raises Failed if that cannot be done."""
        while folders := self._visible_from(workspace):
            case = self._unrecovered[folder := folders[0]]
            if folder == self.histories.folder_of(workspace.root):
                case.roots = _merged((workspace.root, *workspace.write_roots), case.roots)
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
        own = self.histories.folder_of(workspace.root)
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
        while handled != case.crashes and self.histories.has_pending(folder):
            handled, root = case.crashes, case.roots[0]
            order = RecoveryOrder(self._limits(), case.after_restart)
            changes, problem = await asyncio.to_thread(self._run_in_sandbox, folder, case.roots, order)
            for change in changes:
                self._notices.setdefault(root, []).append(_Notice(change))
                self._audit.event(
                    "change_recovered", agent=change.agent, root=root, change=change.number, summary=change.summary
                )
            if problem:
                self._audit.event("recovery_failed", root=root, problem=problem)
            self._audit.flush()
            if problem:
                return problem
        del self._unrecovered[folder]
        return None

    def _run_in_sandbox(
        self, folder: str, roots: tuple[str, ...], order: RecoveryOrder
    ) -> tuple[list[RecoveredChange], str | None]:
        """Blocking. Returns what was recovered, and why the rest was not."""
        # All agents' scratch folders count as one root. A root that has gone, or become a link, holds nothing of ours.
        scratch = f"{self._home.state_dir}/scratch"
        present = [root for root in roots if os.path.isdir(root) and os.path.realpath(root) == root]
        request = Request(
            level=Level.DIR,
            workspace=Workspace(root=folder, write_roots=tuple(present), scratch=scratch),
            env=(),
            runs_commands=False,
            private=self._home.private,
            views=(View(UNDO_STORE, Exposure.WRITE, folder),),
        )
        argv = [*_COMMAND, json.encode(order).decode()]
        try:
            plan = build_plan(request, ProtectedPaths())
            done = spawn.run(plan, argv, cwd="/", timeout=order.limits.long_timeout_s)
            changes = json.Decoder(RecoveredChange).decode_lines(done.stdout)
        except subprocess.TimeoutExpired:
            return [], "it took longer than limits.long_timeout_s"
        except (SetupError, OSError, DecodeError) as error:
            return [], str(error)
        reason = one_line(decode(done.stderr[-1000:]).strip()) or f"exit code {done.returncode}"
        return changes, reason if done.returncode else None

    async def _sweep_regularly(self) -> None:
        while True:
            await asyncio.gather(*map(asyncio.shield, self._attempts()), return_exceptions=True)
            await asyncio.to_thread(self.histories.sweep, self._limits().undo_age_s)
            for folder, case in list(self._unrecovered.items()):
                if (case.attempt is None or case.attempt.done()) and not self.histories.has_pending(folder):
                    del self._unrecovered[folder]
            await asyncio.sleep(_SWEEP_EVERY_S)


def _merged(first: Iterable[str], second: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys((*first, *second)))
