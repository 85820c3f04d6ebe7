"""Running a git command that changes the index, refs or files, and may run the project's hooks."""

import contextlib
import glob
import os
from collections.abc import Sequence

from catalog.confinement import relative
from catalog.programs import project_path
from catalog.tools.git.inside.hidden import listed, refuse_unwritable
from catalog.tools.git.inside.repository import Repository, Stopped
from catalog.tools.git.inside.tampering import Tampering
from protocol.errors import CallError
from protocol.outcome import Fact, Outcome, Status
from protocol.text import one_line

_HALF_DONE = (b"error: unable to unlink", b"warning: unable to unlink", b"error: unable to create file")
_IN_PROGRESS = (
    ("rebase-merge", "GitRebase"),
    ("rebase-apply", "GitRebase"),
    ("MERGE_HEAD", "GitMerge"),
    ("REVERT_HEAD", "GitRevert"),
    ("CHERRY_PICK_HEAD", "GitCherryPick"),
)


def change(
    repository: Repository,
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
    tampering, locks = Tampering(repository), _locks(repository)
    try:
        finished = repository.run(*argv, stdin=stdin, env={"PATH": path})
    except CallError as error:  # killed, so git could not tidy up
        for lock in _locks(repository) - locks:
            with contextlib.suppress(OSError):
                os.unlink(lock)
        tampering.undo(checked_out=checks_out, may_run_git=False)
        ended = error.outcome()
        ended.notes += tuple(tampering.notes)
        raise Stopped(ended) from None
    tampering.undo(checked_out=checks_out)

    outcome = finished.outcome()
    facts: dict[str, Fact] = {**tampering.facts}
    remarks = [*notes, *tampering.notes]
    if checks_out and any(line.startswith(_HALF_DONE) for line in finished.output.splitlines()):
        outcome.status = Status.FAILED
        remarks.append("Git could not replace every file, so some keep their old content. GitStatus shows which.")
    elif finished.exit_code and (conflicts := repository.files("diff", "--diff-filter=U")):
        facts["conflicts"] = [one_line(relative(path, ctx.cwd)) for path in conflicts[:100]]
        remarks.append(f"Conflicts in {listed(conflicts, ctx)}. Edit each and GitAdd it{_way_on(repository)}.")
    if "commit" in argv:
        remarks += unreachable_hooks(repository)
    if touches and not finished.exit_code and _expects_submodules_to_follow(repository):
        remarks.append("submodule.recurse has no effect here. To update submodules, call GitSubmodule with `update`.")
    outcome.notes, outcome.facts = tuple(remarks), facts or None
    return outcome


def unreachable_hooks(repository: Repository) -> list[str]:
    """Git passes over a hook that it cannot find without a word."""
    folder = os.path.join(repository.folder, repository.ask("rev-parse", "--git-path", "hooks"))
    hooks = glob.glob(f"{glob.escape(folder)}/*")
    missing = [os.path.realpath(path) for path in (folder, *hooks) if not os.path.exists(path)]
    if missing := [
        path
        for path in missing
        if not repository.ctx.confinement.contains(path) and path != f"{repository.common}/hooks"
    ]:
        where = listed(missing, repository.ctx)
        return [f"Hooks at {where} did not run: the sandbox does not show them. The operator can add --read-root."]
    return []


def _expects_submodules_to_follow(repository: Repository) -> bool:
    if not os.path.exists(f"{repository.top}/.gitmodules"):
        return False
    *theirs, _ours = repository.find("config", "--type=bool", "--get-all", "submodule.recurse").split("\n")
    return theirs[-1:] == ["true"]


def _locks(repository: Repository) -> set[str]:
    patterns = (f"{glob.escape(repository.gitdir)}/*.lock", f"{glob.escape(repository.common)}/refs/heads/**/*.lock")
    return {path for pattern in patterns for path in glob.glob(pattern, recursive=True)}


def in_progress(repository: Repository) -> str | None:
    """The tool whose work was interrupted by a conflict."""
    return next((tool for name, tool in _IN_PROGRESS if os.path.exists(f"{repository.gitdir}/{name}")), None)


def _way_on(repository: Repository) -> str:
    tool = in_progress(repository)
    return f", then call {tool} with action `continue`; action `abort` goes back" if tool else ""
