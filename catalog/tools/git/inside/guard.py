"""The checks around a step in which the project's hooks and filters can run."""

import os
from collections.abc import Callable
from contextvars import ContextVar

from catalog.context import Context
from catalog.spec import Args
from catalog.tools.git.inside.activity import HookCommands
from catalog.tools.git.inside.preconditions import working_folders
from catalog.tools.git.inside.repair import Repair
from catalog.tools.git.inside.repository import CommandFailed, WorkingRepository
from catalog.tools.git.inside.tampering import TamperCheck
from protocol.errors import CallError
from protocol.git import TRACE_FILE, TRACE_VARIABLE
from protocol.outcome import Outcome

_current: ContextVar["Guard | None"] = ContextVar("guard", default=None)


class Guard:
    """Undoes what project code has done since it was made or last checked. Without `hooks` it keeps no spares."""

    def __init__(self, repository: WorkingRepository, hooks: HookCommands | None = None) -> None:
        self._hooks = hooks
        self._tampering = TamperCheck(repository)
        self._repair = Repair(repository, self._tampering.folders, hooks) if hooks else None

    @staticmethod
    def of(repository: WorkingRepository) -> "Guard":
        """The step's, or else one for the next command."""
        return _current.get() or Guard(repository)

    def check(self, *, checked_out: bool = False, always: bool = False, stopped: bool = False) -> Outcome:
        """The notes and facts for the result. Unless `always`, git's trace is believed that it started nothing."""
        tampering = self._tampering
        repair = self._repair if self._hooks and (self._hooks.read_on() or always) else None
        if self._repair and not (repair or checked_out):
            return Outcome()
        if repair:
            repair.mend_files()
        tampering.undo_in_git_folders()
        damage = repair.mend_refs() if repair else Outcome()
        return with_findings(damage, tampering.undo_in_working_tree(checked_out=checked_out, may_run_git=not stopped))

    def close(self) -> None:
        if self._repair:
            self._repair.close()


def with_findings(outcome: Outcome, found: Outcome) -> Outcome:
    outcome.notes = (*found.notes, *outcome.notes)
    outcome.facts = {**(found.facts or {}), **(outcome.facts or {})} or None
    outcome.status = outcome.status if outcome.status.is_error else found.status
    return outcome


def can_run_project_code(ctx: Context) -> bool:
    """Whether the sandbox's plan found hooks, filters or drivers."""
    return ctx.env.get(TRACE_VARIABLE) == TRACE_FILE


def guarded(step: Callable[[], Outcome], args: Args, ctx: Context) -> Outcome:
    """Around the whole step, since even a `git diff` runs filters."""
    if not can_run_project_code(ctx):
        return step()
    repository = WorkingRepository(ctx, working_folders(args)[0])
    hooks = HookCommands(TRACE_FILE)
    try:
        if repository.locate() is None or not os.access(repository.gitdir, os.W_OK):
            return step()
        guard = Guard(repository, hooks)
        token = _current.set(guard)
        try:
            return with_findings(step(), guard.check())
        except CallError as error:
            raise CommandFailed(with_findings(error.outcome(), guard.check(always=True, stopped=True))) from None
        except OSError:
            ctx.note(guard.check(always=True, stopped=True).notes)
            raise
        finally:
            _current.reset(token)
            guard.close()
    finally:
        hooks.close()
