"""Agents' worktrees, and taking or dropping their work."""

from starlette.responses import Response

from broker.client import worktrees
from broker.client.requests import control
from broker.link.worktrees import WorktreeResult, WorktreeSummary
from broker.store.lasting import WorkspaceStore
from broker.ui.patches import coloured
from broker.ui.rendering import count, digest, url
from broker.ui.visit import Visit
from protocol.setup_error import SetupError
from protocol.workspace import is_within


def listing(visit: Visit) -> Response:
    trees, known = _summaries(visit), sorted(store.root() for store in WorkspaceStore.all(visit.home))
    # An agent's root, and so its history, may be a folder inside.
    roots = [next((root for root in known if is_within(root, tree.folder)), tree.folder) for tree in trees]
    return visit.page("worktrees", worktrees=list(zip(trees, roots, strict=True)))


def merge(visit: Visit) -> Response | str:
    tree = _chosen(visit)
    if tree.uncommitted and tree.agents:
        raise SetupError(f"`{tree.agents[0]}` has uncommitted work there. Have it commit that, or end it first.")
    steps = [f"Commit {count(tree.uncommitted, 'uncommitted file')} in the worktree"] * bool(tree.uncommitted)
    commits = count(tree.ahead + bool(tree.uncommitted), "commit")
    steps.append(f"Merge {commits} into {tree.into}, in {visit.place(tree.checkout)}")
    title = f"Merge `{tree.name}` into `{tree.into}`?"
    if asking := _unless_seen(visit, tree, "merge", title, steps, ["The worktree stays. You can undo the merge."]):
        return asking
    result = worktrees.merge(visit.home, tree.folder, commit=bool(tree.uncommitted))
    if result.question and digest(result.question) == visit["agreed"]:
        result = worktrees.merge(visit.home, tree.folder, commit=bool(tree.uncommitted), agreed=result.question)
    if not result.question:
        return _told(result)
    return visit.confirm(
        title=title,
        warnings=["It changes protected paths, which programs outside the sandbox obey."],
        lines=coloured(result.question),
        label="Merge",
        action=url("merge", folder=tree.folder, seen=_state(_chosen(visit)), agreed=digest(result.question)),
    )


def drop(visit: Visit) -> Response | str:
    tree = _chosen(visit)
    steps = ["Remove the worktree" + f", with {count(tree.uncommitted, 'uncommitted file')}" * bool(tree.uncommitted)]
    unmerged = f", with {count(tree.ahead, 'commit')} that {tree.into} lacks" * bool(tree.ahead)
    steps += [f"Delete the branch {tree.branch}{unmerged}"] * bool(tree.branch)
    notes = ["You are given the command that brings it back."]
    asking = _unless_seen(visit, tree, "drop", f"Drop `{tree.name}`?", steps, notes)
    return asking or _told(worktrees.drop(visit.home, tree.folder))


def _summaries(visit: Visit) -> list[WorktreeSummary]:
    if not visit.worktrees:
        return []
    control(visit.home, "now")  # so that looking starts no daemon
    return worktrees.summaries(visit.home)


def _chosen(visit: Visit) -> WorktreeSummary:
    if tree := next((tree for tree in _summaries(visit) if tree.folder == visit["folder"]), None):
        return tree
    raise SetupError("This worktree no longer exists.")


def _state(tree: WorktreeSummary) -> str:
    return digest(ascii([tree.branch, tree.into, tree.ahead, tree.uncommitted, tree.last_activity]))


def _unless_seen(
    visit: Visit, tree: WorktreeSummary, action: str, title: str, steps: list[str], notes: list[str]
) -> Response | None:
    """The dialog, unless the user has confirmed it for the worktree as it is now."""
    if visit.acts and visit["seen"] == _state(tree):
        return None
    warnings = ["It has changed while you looked, so nothing was done."] * visit.acts
    address = url(action, folder=tree.folder, seen=_state(tree))
    return visit.confirm(title=title, warnings=warnings, steps=steps, notes=notes, label=action.title(), action=address)


def _told(result: WorktreeResult) -> str:
    return "\n".join([result.text.strip(), *result.notes, *[f"To reverse it: `{result.undo}`"] * bool(result.undo)])
