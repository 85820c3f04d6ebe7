"""Turning a typed rebase plan into the list that `git rebase --interactive` follows."""

import re
import tempfile
from pathlib import Path
from typing import Annotated, Literal

from catalog.context import Context
from catalog.rules import Doc, GitRef, Text
from catalog.spec import Args
from catalog.tools.git import WITH_HOOKS, git
from catalog.tools.git.inside.diagnosis import unreachable_hooks
from catalog.tools.git.inside.hook_calls import find_hook, run_hook
from catalog.tools.git.inside.repository import CommandFailed, WorkingRepository
from catalog.tools.git.steps.reading import Word
from protocol.errors import Invalid
from protocol.outcome import Outcome
from protocol.text import quoted

MOST_ENTRIES = 1000
_MOST_NAMED = 10
_MARK = re.compile(rb"\A(?:squash|fixup|amend)! .*\s*")


class PlanEntry(Args, frozen=True):
    commit: Annotated[str, GitRef]
    action: Literal["pick", "reword", "squash", "fixup", "drop", "edit"] = "pick"
    message: Annotated[str | None, Text, Doc("For `reword`; for `squash`, in place of the joined messages.")] = None

    def __post_init__(self) -> None:
        has_message = bool(self.message and self.message.strip())
        if self.action == "reword" and not has_message:
            raise Invalid(f"To reword {quoted(self.commit)}, give its new `message`.")
        if has_message and self.action not in ("reword", "squash"):
            raise Invalid(f"`{self.action}` takes no `message`. Use `reword` or `squash` for {quoted(self.commit)}.")


class RebasePlan(Args, frozen=True):
    upstream: Word
    entries: tuple[PlanEntry, ...]


@git.procedure(**WITH_HOOKS, internal=True)
def git_rebase_plan_step(args: RebasePlan, ctx: Context) -> Outcome:
    """The list is the outcome's data. It holds only verbs and ids, so no text of the agent's can become a command."""
    repository = WorkingRepository(ctx)
    commits = _resolve(repository, args)
    has_hook = bool(find_hook(repository, "commit-msg"))
    lines, notes = [], list(unreachable_hooks(repository) if any(entry.message for entry in args.entries) else ())
    last: bytes | str | None = None  # the message so far; or the commit that has it; or None if `edit` may change it
    for entry, commit in zip(args.entries, commits, strict=True):
        if entry.message and entry.message.strip():
            last = f"{entry.message.strip()}\n".encode()
            last = _checked_by_hook(repository, entry, last, notes) if has_hook else last
        elif entry.action == "squash" and last:
            # Git would join them as for an editor, and drop every line that starts with `#`.
            before = last if isinstance(last, bytes) else _message_of(repository, last)
            last = b"%s\n\n%s" % (before.rstrip(), _MARK.sub(b"", _message_of(repository, commit)))
        else:
            lines.append(f"{entry.action} {commit}")
            last = {"pick": commit, "edit": None}.get(entry.action, last)
            continue
        lines.append(f"{'pick' if entry.action == 'reword' else 'fixup'} {commit}")
        lines.append(f"fixup -C {_message_carrier(repository, commit, last)}")
    if repository.is_on("rebase.updateRefs"):
        notes.append("Under a plan, other branches stay where they are, though rebase.updateRefs is set.")
    return Outcome("", notes=tuple(dict.fromkeys(notes)), data="\n".join(lines).encode())


def _resolve(repository: WorkingRepository, plan: RebasePlan) -> list[str]:
    """Each entry's commit. Git would silently drop one that the list leaves out."""
    span = f"{plan.upstream}..HEAD"
    listing = repository.ask("log", "--reverse", "--no-show-signature", "--format=%H %h %s", span, "--")
    titles = dict(line.split(" ", 1) for line in listing.split("\n") if line)
    if repository.ask("rev-list", "--merges", "--max-count=1", span, "--"):
        raise Invalid(f"{quoted(span)} holds a merge. A GitRebase without `plan` flattens it; then make the plan.")
    commits: list[str] = []
    for entry in plan.entries:
        commit = repository.commit_id(entry.commit)
        if commit not in titles:
            raise Invalid(f"plan: {quoted(entry.commit)} is not a commit of {quoted(span)}. GitLog lists them.")
        if commit in commits:
            raise Invalid(f"plan: {quoted(titles[commit])} is listed twice.")
        commits.append(commit)
    if missing := [quoted(title) for commit, title in titles.items() if commit not in commits]:
        more = f" and {len(missing) - _MOST_NAMED} more" if len(missing) > _MOST_NAMED else ""
        raise Invalid(f"plan: it leaves out {', '.join(missing[:_MOST_NAMED])}{more}. List each, if only to `drop` it.")
    return commits


def _message_of(repository: WorkingRepository, commit: str) -> bytes:
    return repository.read("log", "-1", "--no-show-signature", "--format=%B", commit, "--")


def _checked_by_hook(repository: WorkingRepository, entry: PlanEntry, message: bytes, notes: list[str]) -> bytes:
    """The message as the commit-msg hook leaves it. It runs before the rebase, so that a refusal changes nothing."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        (file := Path(folder, "COMMIT_EDITMSG")).write_bytes(message)
        outcome = run_hook(repository, "commit-msg", str(file))
        notes += outcome.notes
        if outcome.status.is_error:
            outcome.notes = (
                *notes,
                f"The commit-msg hook refused the message for {quoted(entry.commit)}, so the rebase did not start.",
            )
            raise CommandFailed(outcome)
        return file.read_bytes()


def _message_carrier(repository: WorkingRepository, commit: str, message: bytes) -> str:
    """An empty commit whose message `fixup -C` takes. Unlike an editor's answer, it outlasts a stop at a conflict."""
    argv = ("commit-tree", "--no-gpg-sign", "-p", commit, f"{commit}^{{tree}}")
    return repository.read(*argv, stdin=f"amend! {commit}\n\n".encode() + message.strip() + b"\n").decode().strip()
