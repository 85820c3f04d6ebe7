"""Making and removing the worktrees of `--worktree`.

Git runs only in sandboxes, as steps of a caller that exists for one step and has only the roots that it needs.
"""

import asyncio
import contextlib
import os
import shlex
from collections import defaultdict
from collections.abc import Mapping

from msgspec.structs import replace

from broker.agents.caller import Caller, Transport
from broker.agents.roster import Roster
from broker.calls.pipeline import CallPipeline
from broker.policy.model import Policy, Worktree
from broker.policy.worktree import require_plain_root
from broker.store.audit import AuditLog
from broker.store.home import Home
from broker.store.lasting import remove_tree
from broker.store.worktrees import WorktreeRecord, WorktreeStore
from catalog.spec import Args, NoArgs, Spec
from catalog.tools.git.steps import agent_worktrees as steps
from catalog.tools.git.steps.configuring import git_config_step
from catalog.tools.git.steps.hooked import Work, git_work_step
from catalog.tools.git.steps.reading import Invocation
from catalog.tools.history.upkeep import Doomed, keep_removed_step
from protocol.errors import CallError, Failed, SetupError
from protocol.outcome import Outcome
from protocol.text import printable, quoted
from protocol.workspace import Workspace, is_within
from sandbox.git.layout import has_record_of, repository_at

# Nobody has approved a hook yet. Filters do run, since the files would be wrong without them.
_CHECK_OUT = Work(("-c", "core.hooksPath=/dev/null", "reset", "--hard", "--quiet"), checks_out=True)


class Worktrees:
    def __init__(self, home: Home, roster: Roster, pipeline: CallPipeline, audit: AuditLog) -> None:
        self._store = WorktreeStore(home)
        self._roster = roster
        self._pipeline = pipeline
        self._audit = audit
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._making: dict[str, asyncio.Task[str | None]] = {}

    def begin(self, caller: Caller) -> asyncio.Task[str | None]:
        """Start to make the caller's worktree, unless that is under way. The task returns why it failed, if it did."""
        worktree = caller.policy.worktree
        assert worktree
        task = self._making.get(worktree.folder)
        if task is None or task.done():
            task = self._making[worktree.folder] = asyncio.create_task(self._attempt(worktree, caller.given_env))
        return task

    async def wait_for(self, caller: Caller) -> None:
        """Return once the caller's worktree is there. After a failure, the next call tries again."""
        while caller.awaits_worktree and (worktree := caller.policy.worktree):
            if problem := await asyncio.shield(self.begin(caller)):
                raise Failed(f"The call did not run: the worktree {quoted(worktree.name)} could not be made. {problem}")
            if worktree == caller.policy.worktree:
                require_plain_root(worktree)
                if not os.path.isdir(worktree.root):
                    raise Failed(
                        f"The worktree's branch has no folder {quoted(os.path.relpath(worktree.root, worktree.folder))}"
                        ", which is this agent's root. The user can commit it there, or give another --root."
                    )
                caller.awaits_worktree = False

    async def remove(self, folder: str, env: Mapping[str, str]) -> list[str]:
        """Raises SetupError or CallError if anything would be lost. The branch stays. Returns notes for the user."""
        notes: list[str] = []
        async with self._locks[folder]:
            record = self._store.record_of(folder)
            if record is None:
                raise SetupError(f"{quoted(folder, 1000)} is no worktree of Stockade's.")
            self._require_unused(record)
            if os.path.isdir(folder) and set(os.listdir(folder)) - {".git"}:
                if not _is_checked_out(folder):
                    raise SetupError(
                        f"Git has no index for it, so nothing tells what is committed. Delete {quoted(folder, 1000)} "
                        "yourself, then run this again."
                    )
                ignored = await self._step(Policy(root=folder), env, steps.git_nothing_to_lose_step, NoArgs())
                self._require_unused(record)
                notes = await self._keep_ignored(record, env, ignored.data)
            await self._make_git_forget(record, env)
            try:
                await asyncio.to_thread(remove_tree, folder)
            except OSError as error:
                raise SetupError(f"Not all of {quoted(folder, 1000)} could be deleted: {error}") from None
            self._store.forget(folder)
            self._audit.event("worktree_removed", worktree=record.name, root=folder)
        return notes

    async def _keep_ignored(self, record: WorktreeRecord, env: Mapping[str, str], paths: bytes) -> list[str]:
        try:
            removed = await self._step(Policy(root=record.folder), env, keep_removed_step, Doomed(paths))
        except CallError as error:
            cause = str(error).partition(" Nothing was changed.")[0]
            raise SetupError(f"Its ignored files could not be saved: {cause} Move or delete them first.") from None
        if not removed.facts:
            return [*removed.notes]
        undo = ["stockade", "undo", str(removed.facts["change"]), "--root", record.checkout, "--worktree", record.name]
        return [f"It had ignored files: {removed.text}. To have it back with them: {shlex.join(undo)}", *removed.notes]

    async def close(self) -> None:
        for task in self._making.values():
            task.cancel()
        await asyncio.gather(*self._making.values(), return_exceptions=True)

    async def _attempt(self, worktree: Worktree, env: Mapping[str, str]) -> str | None:
        try:
            async with self._locks[worktree.folder]:
                await self._make(worktree, env)
        except (CallError, SetupError, OSError) as error:
            return str(error)
        return None

    async def _make(self, worktree: Worktree, env: Mapping[str, str]) -> None:
        folder, source = worktree.folder, worktree.source
        record = WorktreeRecord(name=worktree.name, folder=folder, checkout=worktree.main, is_complete=False)
        earlier = self._store.record_of(folder)
        if not os.path.lexists(f"{folder}/.git"):
            os.makedirs(folder, mode=0o700, exist_ok=True)
            if os.listdir(folder):
                raise SetupError(f"{quoted(folder, 1000)} has files but no `.git`. The user can move them away.")
            self._store.save(record)
            await self._make_git_forget(record, env)  # its folder was deleted by hand
            adding = steps.NewWorktree(folder, worktree.name)
            try:
                await self._step(Policy(root=source, write_roots=(folder,)), env, steps.git_add_worktree_step, adding)
            except CallError:
                with contextlib.suppress(OSError):
                    os.rmdir(folder)
                    self._store.forget(folder)
                raise
        elif earlier is None or earlier.is_complete:
            if earlier is None:
                self._store.save(replace(record, is_complete=True))
            return
        if not _is_checked_out(folder):
            await self._step(Policy(root=folder), env, git_work_step, _CHECK_OUT)
        copying = steps.SourceCheckout(source)
        await self._step(Policy(root=folder, read_roots=(source,)), env, steps.git_copy_environments_step, copying)
        self._store.save(replace(record, is_complete=True))
        self._audit.event("worktree_made", worktree=worktree.name, root=folder, checkout=source)

    async def _make_git_forget(self, record: WorktreeRecord, env: Mapping[str, str]) -> None:
        """This sandbox does not show the worktree, so git takes it for deleted, and touches only its own record."""
        repository = repository_at(record.checkout, Workspace(root=record.checkout))
        if repository and has_record_of(repository, record.folder):
            forget = Invocation(("worktree", "remove", "--force", "--force", "--", record.folder))
            await self._step(Policy(root=record.checkout), env, git_config_step, forget)

    def _require_unused(self, record: WorktreeRecord) -> None:
        for presence in self._roster.present.values():
            agent = presence.agent
            has_callers = any(caller.transport is not Transport.INTERNAL for caller in presence.callers)
            if is_within(agent.root, record.folder) and (has_callers or self._pipeline.tasks.of(agent)):
                raise SetupError(
                    f"The agent {quoted(agent.name)} is working in it. End that agent and its jobs first; "
                    "for one on HTTP, take `worktree` out of its section."
                )

    async def _step(self, policy: Policy, env: Mapping[str, str], spec: Spec, args: Args) -> Outcome:
        """Raises CallError with git's own words."""
        caller = Caller("(worktrees)", Transport.INTERNAL, section=None, flags={}, cwd=policy.root)
        caller.policy = policy
        self._roster.attach(caller, env)
        try:
            outcome = await self._pipeline.executor.run_own_step(caller, spec, args)
        finally:
            self._roster.detach(caller)
        if outcome.status.is_error:
            raise Failed(printable("\n".join(outcome.notes)))
        return outcome


def _is_checked_out(folder: str) -> bool:
    """Git writes the index last."""
    repository = repository_at(folder, Workspace(root=folder))
    return repository is not None and os.path.exists(f"{repository.gitdir}/index")
