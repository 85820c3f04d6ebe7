"""Merging, removing and dropping an agent's worktree. A refusal raises, and has changed nothing."""

import asyncio
import contextlib
import os
import shlex
from collections.abc import Callable, Iterable, Mapping

from msgspec.structs import replace

from broker.link.worktrees import WorktreeResult
from broker.policy.model import Policy
from broker.policy.settings import Settings
from broker.service.own_steps import OwnSteps, Steps, succeeded
from broker.service.worktree_making import WorktreeMaker
from broker.service.worktree_secrets import emptied, outdated, renewed
from broker.store.lasting import remove_tree
from broker.store.worktrees import DroppedWorktree, WorktreeRecord, WorktreeStore
from catalog.bringing import stamp_of
from catalog.tools.git.committing import GitCommitArgs, git_commit
from catalog.tools.git.staging import GitAddArgs, git_add
from catalog.tools.git.steps.agent_worktrees import Checkout, WorktreeState, git_worktree_state_step
from catalog.tools.git.steps.hooked import Work, git_work_step
from catalog.tools.git.taking_worktrees import Branch, Merge, drop_worktree, merge_worktree
from catalog.tools.history.upkeep import Doomed, keep_removed_step
from protocol.errors import CallError, SetupError
from protocol.outcome import Outcome
from protocol.text import printable, quoted, some
from protocol.workspace import Workspace
from sandbox.files import read_text
from sandbox.git.layout import repository_at

_OR_DROP = "`stockade worktree drop` takes it all the same, and can be undone."


class WorktreeEnder:
    """For one worktree, with the user's environment. `agents_in` names those that are working in a folder."""

    def __init__(
        self,
        store: WorktreeStore,
        steps: OwnSteps,
        record: WorktreeRecord,
        env: Mapping[str, str],
        settings: Settings,
        agents_in: Callable[[str], tuple[str, ...]],
    ) -> None:
        self.record = record
        self._store = store
        self._steps = steps
        self._env = env
        self._settings = settings
        self._agents_in = agents_in
        self._maker = WorktreeMaker(store, steps, record, env)

    async def state(self) -> WorktreeState:
        record = self.record
        if not record.is_complete:
            raise SetupError("It has not been made yet.")
        if self._is_gone:
            raise SetupError(f"Its folder was deleted. What it had committed is on the branch {quoted(record.name)}.")
        with self._steps.under(self._policy(record.folder), self._env) as steps:
            return await steps.read(git_worktree_state_step, Checkout(record.target), WorktreeState)

    async def merge(self, *, commit: bool, agreed: str) -> WorktreeResult:
        record, state, notes = self.record, await self.state(), list[str]()
        if state.unfinished:
            raise SetupError("A merge, rebase, pick or revert is in progress in it. That must be finished or aborted.")
        if not state.into:
            raise SetupError(f"{quoted(record.target, 1000)} is on no branch. Check out the one to merge into.")
        if state.uncommitted and commit:
            await self._commit()
            notes.append(f"Its uncommitted work was committed first: {self._listed(state.uncommitted)}.")
            state = await self.state()
        if state.uncommitted:
            way_on = "in its submodules" if commit else "there, or give --commit"
            raise SetupError(f"It has uncommitted work: {self._listed(state.uncommitted)}. Commit that {way_on}.")
        if hidden := self._own(state.hidden):
            notes.append(f"Its hidden files are in no commit, and stay there: {self._listed(hidden)}.")
        if not state.ahead:
            return WorktreeResult(text=f"{state.into} already has all commits of {record.name}.", notes=tuple(notes))
        wanted = Merge(state.head, f"Merge branch '{state.branch or record.name}'", record.folder)
        with self._steps.under(self._policy(record.target), self._env) as steps:
            outcome = await steps.attempt(merge_worktree, wanted)
            if outcome.wanted:
                if (diff := printable(outcome.wanted.diff)) != agreed:
                    text = "It changes protected files, which programs outside the sandbox obey."
                    return WorktreeResult(text=text, notes=tuple(notes), question=diff)
                outcome = await steps.attempt(merge_worktree, wanted, outcome.wanted)
            # It can fail after its commit, as when that cannot be signed.
            if outcome.status.is_error and await steps.find("merge-base", "HEAD", state.head) != state.head:
                if undo := _undo_command(outcome, record.target):
                    notes.append(f"Some files changed meanwhile. To put them back: {undo}")
                said = (note for note in outcome.notes if "GitMerge" not in note)  # that merge was aborted
                raise SetupError(printable("\n".join([*said, *notes])))
        notes += await self._fetch_submodules(state.submodules_ahead)
        return WorktreeResult(
            text=f"Merged {state.ahead:,} commit{'s' * (state.ahead != 1)} of {record.name} into {state.into}.",
            notes=(*notes, *(note for note in outcome.notes if "Undo reverses it" not in note)),
            undo=_undo_command(outcome, record.target),
        )

    async def remove(self) -> WorktreeResult:
        """The branch stays."""
        record, result = (
            self.record,
            WorktreeResult(text=f"Removed {self.record.folder}. Its commits stay on their branch."),
        )
        self._require_unused()
        if record.is_complete and not self._is_gone:
            state = await self.state()
            self._require_nothing_to_lose(state)
            self._require_unused()
            result = await self._keep_ignored(state, result)
        await self._maker.make_git_forget()
        await asyncio.to_thread(remove_tree, record.folder)
        self._store.forget(record.folder)
        return result

    async def drop(self) -> WorktreeResult:
        record, dropped, state, notes = self.record, None, None, list[str]()
        self._require_unused()
        with contextlib.suppress(CallError, SetupError):  # one that git cannot read can still be moved aside
            state = await self.state()
            if state.ahead or state.uncommitted:
                notes.append(f"Unmerged commits: {state.ahead:,}. Uncommitted files: {len(state.uncommitted):,}.")
            if state.branch not in ("", record.name):
                notes.append(f"It was on the branch {quoted(state.branch)}, which stays.")
        with self._steps.under(self._policy(record.checkout), self._env) as steps:
            commit = await steps.find("rev-parse", "--verify", f"refs/heads/{record.name}")
            if record.is_complete and not self._is_gone:
                if not commit:  # the agent has renamed it, and Undo needs one to bring back
                    commit = state.head if state else await steps.find("rev-parse", "--verify", "HEAD")
                    await steps.configure("branch", "--", record.name, commit)
                dropped = await self._move_aside(commit)
            else:
                await self.remove()
            outcome = await steps.attempt(drop_worktree, Branch(record.name)) if commit else Outcome()
        if dropped and outcome.status.is_error:
            await asyncio.to_thread(self._store.restore, dropped)
        undo = _undo_command(succeeded(outcome), record.checkout)
        if dropped:
            hidden = (os.path.relpath(os.fsdecode(path), record.folder) for path in (state.hidden if state else ()))
            secrets = dict.fromkeys((*record.secrets, *filter(record.brought.__contains__, hidden)))
            record = replace(record, secrets=tuple(secrets))  # a later agent may have hidden more
            record = replace(record, brought=record.brought | await asyncio.to_thread(emptied, record, dropped.tree))
            self._store.save_dropped(replace(dropped, record=record, change=_change_of(outcome)))
            for name in record.environments:  # these are large, and the checkout has them
                if os.path.realpath(path := f"{dropped.tree}/{name}") == path:
                    await asyncio.to_thread(remove_tree, path)
        return WorktreeResult(text=f"Dropped {record.name} and its branch.", notes=tuple(notes), undo=undo)

    async def bring_back(self, dropped: DroppedWorktree) -> bool:
        """If its branch is back, or was never deleted. A new branch with its name does not count."""
        record, branch = self.record, f"refs/heads/{self.record.name}"
        if os.path.lexists(record.folder) or not (os.path.isdir(dropped.tree) and _may_have_branch(dropped)):
            return False
        with self._steps.under(Policy(root=record.checkout), self._env) as steps:
            if await steps.find("rev-parse", "--verify", branch) != dropped.commit:
                return False
            if dropped.change is not None and await _is_new(steps, branch):
                return False
        await asyncio.to_thread(self._store.restore, dropped)
        stamps = await asyncio.to_thread(renewed, record, outdated(record, record.secrets))
        self._maker.record = replace(record, brought=record.brought | stamps)
        await self._maker.copy_environments()
        return True

    @property
    def _is_gone(self) -> bool:
        return not (os.path.isdir(self.record.folder) and set(os.listdir(self.record.folder)) - {".git"})

    def _policy(self, root: str, *more: str) -> Policy:
        """What the user's settings hide, protect and show holds here too, and so does what its agents hide."""
        usual = self._settings.policy_for(None, {"root": root}, root, self._env.get("HOME"))
        shown, hide = (*usual.read_roots, *more), (*usual.hide, *self.record.hidden)
        return Policy(root=root, read_roots=shown, hide=hide, protect=usual.protect, disposable=usual.disposable)

    def _own(self, paths: Iterable[bytes]) -> list[bytes]:
        """Those that are no mere copies of the checkout's."""
        copies = self._copies()
        return [path for path in paths if path not in copies]

    def _copies(self) -> frozenset[bytes]:
        paths = ((f"{self.record.folder}/{name}", stamp) for name, stamp in self.record.brought.items())
        return frozenset(os.fsencode(path) for path, stamp in paths if stamp_of(path) == stamp)

    def _listed(self, paths: Iterable[bytes | str]) -> str:
        return some([quoted(os.path.relpath(os.fsdecode(path), self.record.folder)) for path in paths])

    def _require_unused(self) -> None:
        for name in self._agents_in(self.record.folder):
            raise SetupError(
                f"The agent {quoted(name)} is working in it. End that agent and its jobs first; "
                "for one on HTTP, take `worktree` out of its section."
            )

    def _require_nothing_to_lose(self, state: WorktreeState) -> None:
        hidden = self._own(state.hidden)
        losses = {
            f"It has uncommitted work: {self._listed(state.uncommitted)}.": state.uncommitted,
            f"It holds hidden files: {self._listed(hidden)}.": hidden,
            "A merge, rebase, pick or revert is in progress in it.": state.unfinished,
            "It has commits that are on no branch.": state.has_loose_commits,
            f"Submodules' commits would go with it: {self._listed(state.submodules_ahead)}.": state.submodules_ahead,
        }
        if said := [loss for loss, holds in losses.items() if holds]:
            raise SetupError(" ".join([*said, _OR_DROP]))

    async def _keep_ignored(self, state: WorktreeState, result: WorktreeResult) -> WorktreeResult:
        record, doomed = self.record, Doomed(b"".join(path + b"\0" for path in state.ignored), self._copies())
        try:
            with self._steps.under(self._policy(record.folder), self._env) as steps:
                removed = await steps.run(keep_removed_step, doomed)
        except CallError as error:
            cause = str(error).partition(" Nothing was changed.")[0]
            raise SetupError(f"Its ignored files could not be saved: {cause} {_OR_DROP}") from None
        if not removed.facts:
            return replace(result, notes=removed.notes)
        # By force, since the worktree is made again with the checkout's ignored files, which these replace.
        undo = _undo_command(removed, record.checkout, "--worktree", record.name, "--force")
        return replace(result, notes=(f"It had ignored files: {removed.text}.", *removed.notes), undo=undo)

    async def _commit(self) -> None:
        self._require_unused()
        with self._steps.under(self._policy(self.record.folder), self._env) as steps:
            await steps.run(git_add, GitAddArgs(paths=(".",)))
            if await steps.find("diff", "--staged", "--name-only"):
                await steps.run(git_commit, GitCommitArgs(message=f"Take the uncommitted work of {self.record.name}"))

    async def _fetch_submodules(self, folders: list[str]) -> list[str]:
        """The merge may name commits that only the worktree's own clones have."""
        record, notes = self.record, []
        for folder in folders:
            original, name = record.target + folder.removeprefix(record.folder), self._listed([folder])
            fetch = (
                "fetch",
                "--quiet",
                "--no-recurse-submodules",
                folder,
                f"+HEAD:refs/remotes/worktree/{record.name}",
            )
            is_there = os.path.lexists(f"{original}/.git")
            with self._steps.under(self._policy(record.target, record.folder), self._env) as steps:
                if is_there and not (await steps.attempt(git_work_step, Work(fetch, original))).status.is_error:
                    notes.append(f"Your submodule {name} has its new commits. `git submodule update` checks them out.")
                else:
                    notes.append(
                        f"Only the worktree has the new commits of the submodule {name}. Push them from there."
                    )
        return notes

    async def _move_aside(self, commit: str) -> DroppedWorktree:
        folder = self.record.folder
        repository = repository_at(folder, Workspace(root=folder))
        if not repository or repository.gitdir == repository.common:
            raise SetupError(f"Git does not know {quoted(folder, 1000)} as a worktree. Delete that folder yourself.")
        self._require_unused()
        return await asyncio.to_thread(self._store.drop, self.record, repository.gitdir, commit)


def _may_have_branch(dropped: DroppedWorktree) -> bool:
    """Without git, since every listing asks this of each one that was dropped."""
    common, ref = os.path.dirname(os.path.dirname(dropped.gitdir)), f"refs/heads/{dropped.record.name}"
    is_loose = os.path.exists(f"{common}/{ref}") or os.path.isdir(f"{common}/reftable")
    return is_loose or f" {ref}\n" in read_text(f"{common}/packed-refs")


async def _is_new(steps: Steps, branch: str) -> bool:
    """A branch's reflog goes with it, so the oldest entry says how it came back."""
    entries = await steps.find("log", "--walk-reflogs", "--no-show-signature", "--format=%gs", branch, "--")
    return entries.rpartition("\n")[2].startswith("branch: Created")


def _change_of(outcome: Outcome) -> int:
    number = (outcome.facts or {}).get("change")
    return number if isinstance(number, int) else 0


def _undo_command(outcome: Outcome, root: str, *flags: str) -> str:
    number = _change_of(outcome)
    return shlex.join(["stockade", "undo", str(number), "--root", root, *flags]) if number else ""
