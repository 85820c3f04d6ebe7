"""Turning a finished git command into an outcome: what it left undone, and which tool to call next.

Git's own hints name commands that an agent does not have.
"""

import contextlib
import glob
import os

from catalog.confinement import relative
from catalog.context import Finished
from catalog.tools.git.inside.hidden import listed
from catalog.tools.git.inside.repository import WorkingRepository
from protocol.outcome import Outcome, Status
from protocol.text import one_line, quoted
from protocol.workspace import is_within

IN_PROGRESS = "work is still in progress"
_HALF_DONE = (b"error: unable to unlink", b"warning: unable to unlink", b"error: unable to create file")
_AUTOSTASH_CONFLICTED = b"resulted in conflicts"
_LFS_POINTER_LEFT = b"Error downloading object"
_TOOL_BY_FILE = {"rebase-merge": "GitRebase", "rebase-apply": "GitRebase", "MERGE_HEAD": "GitMerge"}
_TOOL_BY_REF = {"REVERT_HEAD": "GitRevert", "CHERRY_PICK_HEAD": "GitCherryPick"}
_ADVICE = {
    b"Please tell me who you are": "Git has no identity. Ask the user to set user.name and user.email.",
    b".lock': File exists": "Try again. If the lock stays, ask the user to remove it: tools cannot write in `.git`.",
    b"does not appear to be a git repository": (
        "A remote that is a folder must lie in one of the agent's roots. "
        "The user can add it with --write-root, or for fetching alone with --read-root."
    ),
}


def diagnose(repository: WorkingRepository, finished: Finished, *, checked_out: bool) -> Outcome:
    """Git exits 0 after several kinds of half-done work."""
    outcome, said = finished.outcome(), finished.output
    notes = [advice for sign, advice in _ADVICE.items() if finished.exit_code and sign in said]
    if checked_out and _LFS_POINTER_LEFT in said:
        notes.append("LFS files that have not been downloaded are only pointers now. GitPull fills them in.")
    if checked_out and any(line.startswith(_HALF_DONE) for line in said.splitlines()):
        outcome.status = Status.FAILED
        notes.append("Git could not replace every file, so some keep their old content. GitStatus shows which.")
    elif finished.exit_code or (checked_out and _AUTOSTASH_CONFLICTED in said):
        if conflicts := repository.files("diff", "--diff-filter=U"):
            outcome.status = Status.FAILED
            outcome.facts = {"conflicts": [one_line(relative(path, repository.ctx.cwd)) for path in conflicts[:100]]}
            notes += _about_conflicts(repository, conflicts, autostashed=not finished.exit_code)
        elif tool := in_progress(repository):
            actions = "`continue` or `abort`" if tool == "GitMerge" else "`continue`, `skip` or `abort`"
            notes.append(f"{tool}'s {IN_PROGRESS}, with no conflict left. Its action {actions} ends it.")
    elif checked_out and os.path.exists(f"{repository.gitdir}/rebase-merge/amend"):
        notes.append(
            "The rebase has stopped at a commit to `edit`. Change it with GitCommit's `amend`, or add commits, "
            "then call GitRebase with action `continue`."
        )
    outcome.notes = tuple(notes)
    return outcome


def _about_conflicts(repository: WorkingRepository, conflicts: list[str], *, autostashed: bool) -> list[str]:
    ctx = repository.ctx
    if autostashed:
        return [
            f"The branch is updated, but the uncommitted changes conflict with it in {listed(conflicts, ctx)}. "
            "Edit each and GitAdd it, then call GitStash with action `drop`: the stash keeps a copy until then."
        ]
    tool = in_progress(repository)
    way_on = f", then call {tool} with action `continue`; action `abort` goes back" if tool else ""
    notes = [f"Conflicts in {listed(conflicts, ctx)}. Edit each and GitAdd it{way_on}."]
    if protected := [path for path in conflicts if ctx.confinement.is_protected(path)]:
        notes.append(f"An edit of the protected ones asks the user: {listed(protected, ctx)}.")
    return notes


def in_progress(repository: WorkingRepository) -> str | None:
    """The tool whose work was interrupted."""
    for name, tool in _TOOL_BY_FILE.items():
        if os.path.exists(f"{repository.gitdir}/{name}"):
            return tool
    for name, tool in _TOOL_BY_REF.items():
        if repository.has_ref(name):
            return tool
    # Between two commits of a series there is only the list of what remains.
    with contextlib.suppress(OSError), open(f"{repository.gitdir}/sequencer/todo", "rb") as remaining:
        return "GitRevert" if remaining.read(6) == b"revert" else "GitCherryPick"
    return None


def unreachable_hooks(repository: WorkingRepository) -> tuple[str, ...]:
    """Git passes over a hook that it cannot find without a word."""
    ctx = repository.ctx
    folder = repository.configured_path("core.hooksPath") or f"{repository.common}/hooks"
    hooks = glob.glob(f"{glob.escape(folder)}/*")
    missing = [os.path.realpath(path) for path in (folder, *hooks) if not os.path.exists(path)]
    unseen = [path for path in missing if not ctx.confinement.contains(path) and path != f"{repository.common}/hooks"]
    if not unseen:
        lacks = missing == [folder] and repository.gitdir != repository.common and is_within(folder, repository.top)
        note = f"No hook ran: this worktree lacks {listed([folder], ctx)}, which core.hooksPath names."
        return (f"{note} GitInstallHooks installs Husky's.",) * lacks
    where = listed(unseen, ctx)
    return (f"Hooks at {where} did not run: the sandbox does not show them. The user can add --read-root.",)


def unreachable_ignore_file(repository: WorkingRepository) -> str:
    """Git passes over this too. Returns what to say about it, or nothing."""
    path = repository.configured_path("core.excludesFile")
    if not path or os.path.exists(path) or repository.ctx.confinement.contains(os.path.realpath(path)):
        return ""
    return (
        f"core.excludesFile names {quoted(path)}, which the sandbox does not show, so what it lists does not count as "
        "ignored. The user can name it in the global config, or add its folder with --read-root."
    )


def submodules_left_behind(repository: WorkingRepository) -> tuple[str, ...]:
    if not os.path.exists(f"{repository.top}/.gitmodules"):
        return ()
    *theirs, _ours = repository.find("config", "--type=bool", "--get-all", "submodule.recurse").split("\n")
    if theirs[-1:] != ["true"]:
        return ()
    return ("submodule.recurse has no effect here. To update submodules, call GitSubmodule with `update`.",)
