"""Making the worktree of `--worktree`, or of a client's `-w`: ready to work in, or not at all."""

import asyncio
import os
import shlex
import time
from collections.abc import Mapping
from contextlib import AbstractContextManager
from itertools import islice

from msgspec.structs import replace

from broker.policy.model import Policy
from broker.service.own_steps import OwnSteps, Steps
from broker.store.lasting import remove_tree
from broker.store.worktrees import WorktreeRecord, WorktreeStore
from catalog.bringing import Bringing
from catalog.checkouts import HALF_MADE, UNCOMMITTED, is_half_made
from catalog.fs.trees import lineage
from catalog.named_paths import protected_by
from catalog.spec import NoArgs
from catalog.tools.git.inside.consent import AS_COMMITTED
from catalog.tools.git.steps import agent_worktrees as filling
from catalog.tools.git.steps.agent_worktrees import Checkout, Pair, Submodule, Untracked
from catalog.tools.git.steps.cloning import Clone, git_clone_folder_step
from catalog.tools.git.steps.hooked import Work, git_work_step
from catalog.tools.git.steps.worktrees import NewWorktree, git_add_worktree_step
from protocol.errors import Failed, SetupError
from protocol.outcome import ProtectedChange
from protocol.text import is_unicode, quoted, some
from protocol.workspace import Workspace, is_within
from sandbox.git.layout import has_record_of, repository_at
from sandbox.protection.recognition import Recognition

# Nobody has approved a hook yet. Filters do run, since the files would be wrong without them.
_CHECK_OUT = ("-c", "core.hooksPath=/dev/null", "reset", "--hard", "--quiet")
_FROM_THE_CHECKOUT = ("--quiet", "--origin=checkout", "--no-hardlinks")
_MOST_LEFT = 500


class WorktreeMaker:
    """For one worktree, with the environment of the user or agent that wants it."""

    _starts: tuple[str, ...] = ("HEAD",)
    """A new branch starts at the first of these that exists."""
    _lock = "Stockade"
    """It stays locked, since a git that cannot see the folder, as on the host of a container, would prune it."""

    def __init__(self, store: WorktreeStore, steps: OwnSteps, record: WorktreeRecord, env: Mapping[str, str]) -> None:
        self.record = record
        self.notes: list[str] = []
        """For the first agent that works there."""
        self._store = store
        self._steps = steps
        self._env = env

    async def make(self, policy: Policy) -> None:
        """Raises CallError, SetupError or OSError. `policy` is the agent's, and says what is hidden and protected."""
        folder = self.record.folder
        if os.path.isdir(folder) and os.listdir(folder):
            raise SetupError(f"{quoted(folder, 1000)} has files but no `.git`. The user can move them away.")
        os.makedirs(os.path.dirname(folder), exist_ok=True)
        try:
            await self._add()
            with self._in(folder, self.record.source) as steps:
                await self._check_out(steps, Pair(folder, self.record.source))
                self.notes += steps.notes
            await self._bring(policy)
            self._save(is_complete=True, made=time.time())
        except BaseException:
            await self.discard()
            raise

    async def discard(self) -> None:
        """Only for one that no agent has worked in. If this is cut short too, the record says what is left."""
        record = self.record
        await asyncio.to_thread(remove_tree, record.folder)
        await self.make_git_forget()
        if record.start and record.name:
            with self._steps.under(Policy(root=record.checkout), self._env) as steps:
                if await steps.find("rev-parse", "--verify", f"refs/heads/{record.name}") == record.start:
                    await steps.configure("branch", "--delete", "--force", "--", record.name)
        self._store.forget(record.folder)

    async def make_git_forget(self) -> None:
        """This sandbox does not show the worktree, so git takes it for deleted, and touches only its own record."""
        checkout, folder = self.record.checkout, self.record.folder
        repository = repository_at(checkout, Workspace(root=checkout))
        if repository and has_record_of(repository, folder):
            with self._steps.under(Policy(root=checkout), self._env) as steps:
                await steps.configure("worktree", "remove", "--force", "--force", "--", folder)

    async def copy_environments(self) -> None:
        source, folder = self.record.target, self.record.folder
        with self._in(folder, source) as steps:
            copies = await steps.read(filling.git_copy_environments_step, Checkout(source), tuple[str, ...])
        self._save(environments=copies)
        # Nothing is hidden in an environment, but for a file that a command has moved there.
        with self._in(source) as steps:
            names = [os.path.relpath(path, source) for path in (await steps.guards()).hidden]
        moved = [name for name in names if any(is_within(name, copy) for copy in copies)]
        Bringing(source, folder, (), str).take_back(moved, "hidden")

    def _in(self, root: str, *shown: str) -> AbstractContextManager[Steps]:
        return self._steps.under(Policy(root=root, read_roots=shown, hide=self.record.hidden), self._env)

    def _save(self, **changes: object) -> None:
        self.record = replace(self.record, **changes)
        self._store.save(self.record)

    async def _add(self) -> None:
        name, folder = self.record.name, self.record.folder
        self._save()
        await self.make_git_forget()  # its folder was deleted by hand
        os.makedirs(folder, mode=0o700, exist_ok=True)
        with self._steps.under(Policy(root=self.record.source, write_roots=(folder,)), self._env) as steps:
            if not (name and await steps.find("show-ref", "--verify", f"refs/heads/{name}")):
                for start in self._starts:
                    if commit := await steps.find("rev-parse", "--verify", start):
                        break
                else:
                    raise Failed("The checkout has no commit yet. Make one first.")
                self._save(start=commit)
            start = self.record.start
            wanted = NewWorktree(folder, name * bool(start), start or name, self._lock)
            # The user has asked for it, so it may lie in a protected folder such as `.claude`.
            await steps.run(git_add_worktree_step, wanted, ProtectedChange({folder: ""}, AS_COMMITTED))

    async def _check_out(self, steps: Steps, pair: Pair) -> None:
        """A protected file that differs from the checkout's commit is set aside, like any that a step makes."""
        same = await steps.read(filling.git_same_protected_step, pair, list[str])
        approved = ProtectedChange(dict.fromkeys(same, ""), AS_COMMITTED) if same else None
        before = len(steps.notes)
        await steps.run(git_work_step, Work(_CHECK_OUT, pair.folder, checks_out=True), approved)
        steps.notes[before:] = [note for note in steps.notes[before:] if not note.startswith("Git updated protected")]
        if os.path.lexists(f"{pair.folder}/.gitmodules"):
            for module in await steps.read(filling.git_present_submodules_step, pair, list[Submodule]):
                # From the checkout, which takes no network and no login.
                clone = Clone(module.original, module.folder, _FROM_THE_CHECKOUT, module.gitdir, pair.folder)
                await steps.run(git_clone_folder_step, clone)
                await steps.run(filling.git_prepare_submodule_step, module)
                await self._check_out(steps, Pair(module.folder, module.original))

    async def _bring(self, policy: Policy) -> None:
        source, folder = self.record.source, self.record.folder
        await self.copy_environments()
        with (
            self._steps.under(_seeing(policy.named_root, source, policy), self._env) as checkout,
            self._steps.under(_seeing(policy.root, folder, policy), self._env) as worktree,
        ):
            found, guards = await self._untracked(source), await checkout.guards()
            is_named = Recognition(protects=protected_by(Workspace(root=policy.named_root, protect=policy.protect)))
            hidden = {path for path in guards.hidden if is_within(path, source)}
            files = Bringing(
                source, folder, hidden, lambda it: "protected" * (it in guards.protected or is_named.is_protected(it))
            )
            await asyncio.to_thread(files.bring, *found.to_bring)
            # The branch may ignore less than the checkout does, and its index or its links may hide less.
            hidden |= (await checkout.guards()).hidden
            secrets = {name for name in files.brought if f"{source}/{name}" in hidden}
            still_hidden = (await worktree.guards()).hidden
        files.take_back([name for name in secrets if f"{folder}/{name}" not in still_hidden], "hidden")
        if others := files.brought.keys() - secrets:
            untracked = _names((await self._untracked(folder)).new, folder)
            files.take_back(others.intersection(untracked), "not ignored on this branch")
        new = [name for name in _names(found.new, source) if name not in files.brought]
        left = {name: why for name, why in (dict.fromkeys(new, UNCOMMITTED) | files.left).items() if is_unicode(name)}
        self._save(
            brought=files.brought,
            secrets=tuple(sorted(secrets & files.brought.keys(), key=len)),
            left=dict(islice(reversed(left.items()), _MOST_LEFT)),
        )
        if changed := list(map(quoted, _names(found.changed, source))):
            self.notes.append(f"The checkout has uncommitted changes, which this worktree lacks: {some(changed)}.")
        lacking = (name for name in _names(found.included, source) if not os.path.lexists(f"{folder}/{name}"))
        wanted = {above for name in lacking for above in lineage(f"/{name}")}
        if missed := [f"{quoted(name)} ({why})" for name, why in left.items() if f"/{name}" in wanted]:
            self.notes.append(f"`.worktreeinclude` names what was not brought: {some(missed)}.")

    async def _untracked(self, top: str) -> Untracked:
        with self._in(top) as steps:
            return await steps.read(filling.git_untracked_step, NoArgs(), Untracked)


class ClientsWorktreeMaker(WorktreeMaker):
    """For a client's own `-w`. It has no record, and may lie where agents write, so all is copied in a sandbox."""

    _lock = HALF_MADE

    async def find_or_make(self, starts: tuple[str, ...]) -> None:
        """With no name, its HEAD is detached."""
        folder, self._starts = self.record.folder, starts
        if not os.path.lexists(f"{folder}/.git"):
            await self.make(Policy(root=folder))
        elif is_half_made(folder):
            removal = shlex.join(["git", "worktree", "remove", "--force", "--force", folder])
            raise SetupError(f"An earlier run was killed while it made this one. Remove it first: {removal}")

    def _save(self, **changes: object) -> None:
        self.record = replace(self.record, **changes)

    async def _bring(self, policy: Policy) -> None:
        folder, source = self.record.folder, self.record.source
        with self._in(folder, source) as steps:
            finish = await steps.read(filling.git_bring_step, Pair(folder, source), filling.Finish)
            await steps.run(filling.git_finish_worktree_step, finish)
            self.notes += steps.notes


def _seeing(root: str, top: str, policy: Policy) -> Policy:
    """One that hides and protects as the agent's does, in all of a checkout."""
    root = root if os.path.isdir(root) and os.path.realpath(root) == root else top
    return Policy(root=root, read_roots=(top,) * (root != top), hide=policy.hide, protect=policy.protect)


def _names(paths: list[bytes], top: str) -> list[str]:
    return [os.fsdecode(path)[len(top) + 1 :] for path in paths]
