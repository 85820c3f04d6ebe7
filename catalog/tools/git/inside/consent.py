"""A checkout changes a protected file only once the user has seen that change."""

import os
from collections.abc import Sequence

from catalog.confinement import Confinement
from catalog.context import Context
from catalog.history.rehearsal import showable, visible_lines
from catalog.tools.git.inside.repository import WorkingRepository
from protocol.outcome import ProtectedChange
from protocol.text import decode

# The repository's attributes and settings must not decide what the user sees.
_PLAINLY = ("--patch", "--text", "--no-ext-diff", "--no-textconv", "--no-renames", "--no-relative", "--unified=3")
_MARKERS = ("<<<<<<< ", "||||||| ", "=======", ">>>>>>> ")

AS_COMMITTED = "\0"
"""In place of a diff, for a new worktree's files that are the same in the commit that the user has checked out."""


def require_consent(repository: WorkingRepository, touches: Sequence[str], paths: Sequence[str]) -> None:
    """`paths` are what `touches` names. Raises NeedsConsent, unless the user has said yes to their diff."""
    confinement = repository.ctx.confinement
    if not (protected := sorted(filter(confinement.is_protected, paths))):
        return
    command, *revisions = touches[: touches.index("--")] if "--" in touches else touches
    heading = ("--format=commit %h %s", "--no-show-signature", "-m", "--reverse") if command == "log" else ()
    names = (f":(top,literal){os.path.relpath(path, repository.top)}" for path in protected)
    diff = decode(repository.read(command, *_PLAINLY, *heading, *revisions, "--", *names))
    wanted = showable(dict.fromkeys(protected, ""), diff)
    if wanted != confinement.approved:
        raise confinement.asking_for(wanted)


def can_be_opened(path: str, ctx: Context) -> bool:
    return ctx.confinement.is_protected(path) and not ctx.confinement.is_hidden(path)


def was_shown(path: str, before: bytes, after: bytes, confinement: Confinement) -> bool:
    """Whether a checkout has left no line that the user has not seen. A merge mixes the old lines with the diff's."""
    approved = confinement.approved or ProtectedChange({})
    old, new = (set(visible_lines(decode(content))) for content in (before, after))
    new -= {*old, *(line[1:] for line in approved.diff.split("\n"))}
    return path in approved.paths and (approved.diff == AS_COMMITTED or all(line.startswith(_MARKERS) for line in new))
