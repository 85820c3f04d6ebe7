"""Running a git command that changes the index, refs or files, and may run the project's hooks."""

import contextlib
import glob
import os
from collections.abc import Sequence

from catalog.programs import project_path
from catalog.tools.git.inside.diagnosis import diagnose, submodules_left_behind, unreachable_hooks
from catalog.tools.git.inside.hidden import refuse_unwritable
from catalog.tools.git.inside.repository import CommandFailed, WorkingRepository
from catalog.tools.git.inside.tampering import TamperCheck
from protocol.errors import CallError
from protocol.outcome import Outcome


def change(
    repository: WorkingRepository,
    argv: Sequence[str],
    *,
    touches: Sequence[str] = (),
    checks_out: bool = False,
    stdin: bytes = b"",
    notes: Sequence[str] = (),
) -> Outcome:
    """`touches` is a `diff` or `log` command that names the files which this one will replace."""
    ctx = repository.ctx
    if touches:
        refuse_unwritable(repository.files(*touches), ctx)
    # Hooks expect the project's own programs, as in a shell with its environment active.
    path = ":".join([*project_path(ctx.cwd, ctx.workspace.root), ctx.env["PATH"]])
    tampering, locks = TamperCheck(repository), _locks(repository)
    try:
        finished = repository.run(*argv, stdin=stdin, env={"PATH": path})
    except CallError as error:  # killed, so git could not tidy up
        for lock in _locks(repository) - locks:
            with contextlib.suppress(OSError):
                os.unlink(lock)
        tampering.undo(checked_out=checks_out, may_run_git=False)
        ended = error.outcome()
        ended.notes += tuple(tampering.notes)
        raise CommandFailed(ended) from None
    tampering.undo(checked_out=checks_out)

    outcome = diagnose(repository, finished, checked_out=checks_out)
    outcome.notes = (*notes, *tampering.notes, *outcome.notes)
    outcome.facts = {**tampering.facts, **(outcome.facts or {})} or None
    if "commit" in argv:
        outcome.notes += unreachable_hooks(repository)
    if touches and not finished.exit_code:
        outcome.notes += submodules_left_behind(repository)
    return outcome


def _locks(repository: WorkingRepository) -> set[str]:
    patterns = (f"{glob.escape(repository.gitdir)}/*.lock", f"{glob.escape(repository.common)}/refs/heads/**/*.lock")
    return {path for pattern in patterns for path in glob.glob(pattern, recursive=True)}
