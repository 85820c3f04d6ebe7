"""The worktrees of `--worktree`, from an agent's first call until the user merges, removes or drops one."""

import asyncio
import contextlib
import logging
import os
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Mapping
from typing import TypeVar

from msgspec.structs import replace

from broker.agents.caller import Caller, Transport
from broker.agents.roster import Roster
from broker.calls.pipeline import CallPipeline
from broker.link.worktrees import WorktreeResult, WorktreeSummary
from broker.policy.model import Policy
from broker.policy.worktree import require_plain_root
from broker.service.own_steps import OwnSteps
from broker.service.worktree_ending import WorktreeEnder
from broker.service.worktree_making import ClientsWorktreeMaker, WorktreeMaker
from broker.service.worktree_secrets import new_secrets, outdated, renewed, reserved
from broker.store.audit import AuditLog
from broker.store.home import Home
from broker.store.worktrees import WorktreeRecord, WorktreeStore
from catalog.bringing import Stamp, stamp_of
from protocol.errors import CallError, Failed, SetupError
from protocol.text import quoted
from protocol.workspace import is_within

T = TypeVar("T")

_FAILURES = (CallError, SetupError, OSError)
_MOST_FOLLOWED = 64  # each costs every call a `stat`
_log = logging.getLogger(__name__)


class Worktrees:
    """`broker.link.worktrees` describes the calls that the command line and the page make. Git runs in sandboxes."""

    def __init__(self, home: Home, roster: Roster, pipeline: CallPipeline, audit: AuditLog) -> None:
        self._store = WorktreeStore(home)
        self._roster = roster
        self._pipeline = pipeline
        self._audit = audit
        self._steps = OwnSteps(roster, pipeline.executor)
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._making: dict[str, asyncio.Task[str | None]] = {}
        self._in_use: dict[str, WorktreeRecord] = {}
        self._places: dict[str, dict[str, Stamp | None]] = {}
        """By worktree, the checkout's folders in which new secrets are sought, as they were at the last look."""
        self._notes: dict[tuple[str, bool], list[str]] = {}
        """By folder, and whether for a command: `stockade run` makes a call of its own before the agent's first."""
        self._sweep()

    def begin(self, caller: Caller) -> asyncio.Task[str | None]:
        """Start to make the caller's worktree, unless that is under way. The task returns why it failed, if it did."""
        worktree = caller.policy.worktree
        assert worktree
        task = self._making.get(worktree.folder)
        if task is None or task.done():
            task = self._making[worktree.folder] = asyncio.create_task(self._attempt(caller.policy, caller.given_env))
        return task

    async def prepare(self, caller: Caller) -> None:
        """Before each call: return once the caller's worktree is there. After a failure, the next call tries again."""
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
                hide = tuple(dict.fromkeys((*self._in_use[worktree.folder].hide, *caller.policy.hide)))
                self._update(worktree.folder, hide=hide)
                left = self._in_use[worktree.folder].left
                caller.left_behind = {f"{worktree.folder}/{name}": why for name, why in left.items()}
                notes = self._notes.pop((worktree.folder, True), [])
                if caller.transport is not Transport.COMMAND_LINE:
                    notes = self._notes.pop((worktree.folder, False), [])
                caller.agent.notices += notes
        if worktree := caller.policy.worktree:
            await self._follow_secrets(caller, worktree.folder)

    async def make_for_client(
        self, folder: str, env: Mapping[str, str], *, checkout: str, branch: str, starts: list[str], hide: list[str]
    ) -> WorktreeResult:
        record = WorktreeRecord(
            name=branch, folder=folder, checkout=checkout, source=checkout, hide=tuple(hide), is_complete=False
        )
        maker = ClientsWorktreeMaker(self._store, self._steps, record, env)
        async with self._locks[folder]:
            try:
                await maker.find_or_make(tuple(starts))
            except _FAILURES as error:
                raise SetupError(f"The worktree could not be made. {error}") from None
        return WorktreeResult(text="", notes=tuple(maker.notes))

    async def summaries(self, env: Mapping[str, str]) -> list[WorktreeSummary]:
        await self._bring_back(env)
        return list(await asyncio.gather(*(self._summary(record, env) for record in self._store.records())))

    async def merge(
        self, folder: str, env: Mapping[str, str], *, commit: bool = False, agreed: str = ""
    ) -> WorktreeResult:
        async with self._ending(folder, env) as ender:
            result = await ender.merge(commit=commit, agreed=agreed)
        if result.undo:
            self._audit.event("worktree_merged", worktree=ender.record.name, root=folder)
        return result

    async def drop(self, folder: str, env: Mapping[str, str]) -> WorktreeResult:
        async with self._ending(folder, env) as ender:
            result = await ender.drop()
        self._audit.event("worktree_dropped", worktree=ender.record.name, root=folder)
        self._sweep()
        return result

    async def remove(self, folder: str, env: Mapping[str, str]) -> WorktreeResult:
        async with self._ending(folder, env) as ender:
            result = await ender.remove()
        self._audit.event("worktree_removed", worktree=ender.record.name, root=folder)
        return result

    async def after_undo(self, caller: Caller, change: object, undoing: Awaitable[T]) -> T:
        """Undo brings back the branch of a dropped worktree, and this the rest."""
        reply = await undoing
        if not caller.refusal:
            await self._bring_back(caller.given_env, change=change, checkout=caller.root)
        return reply

    async def close(self) -> None:
        for task in self._making.values():
            task.cancel()
        await asyncio.gather(*self._making.values(), return_exceptions=True)

    async def _attempt(self, policy: Policy, env: Mapping[str, str]) -> str | None:
        assert policy.worktree
        folder = policy.worktree.folder
        try:
            await self._bring_back(env, checkout=policy.worktree.main)
            async with self._locks[folder]:
                self._in_use[folder] = await self._find_or_make(policy, env)
        except _FAILURES as error:
            return str(error)
        return None

    async def _find_or_make(self, policy: Policy, env: Mapping[str, str]) -> WorktreeRecord:
        worktree = policy.worktree
        assert worktree
        name, folder, source = worktree.name, worktree.folder, worktree.source
        record = WorktreeRecord(name=name, folder=folder, checkout=worktree.main, source=source, is_complete=False)
        earlier = self._store.record_of(folder)
        if earlier and not earlier.is_complete:  # the daemon died while it made this
            await WorktreeMaker(self._store, self._steps, earlier, env).discard()
        elif os.path.lexists(f"{folder}/.git"):
            if earlier is None:
                self._store.save(earlier := replace(record, is_complete=True))
            return earlier
        maker = WorktreeMaker(self._store, self._steps, replace(record, hide=policy.hide), env)
        await maker.make(policy)
        self._notes[folder, True] = self._notes[folder, False] = maker.notes
        self._audit.event("worktree_made", worktree=name, root=folder, checkout=source)
        return maker.record

    async def _follow_secrets(self, caller: Caller, folder: str) -> None:
        """A hidden file that the user has made or saved in the checkout holds here too, unless its copy was changed."""
        record = self._in_use[folder]
        beside = (os.path.dirname(f"{record.source}/{name}") for name in record.secrets[:_MOST_FOLLOWED])
        places = {record.source, caller.policy.named_root, *beside}
        stamps = {place: stamp_of(place) for place in places if is_within(place, record.source)}
        if self._places.get(folder) != stamps:
            names = list(new_secrets(record, stamps))
            if not names or await self._reserve(caller, record, names):
                self._places[folder], record = stamps, self._in_use[folder]
        if names := list(outdated(record, record.secrets[:_MOST_FOLLOWED])):
            await caller.catch_up()
            names = [name for name in names if f"{folder}/{name}" in caller.watch.guards.hidden]
            now = await asyncio.to_thread(renewed, record, names)
            self._update(folder, brought=self._in_use[folder].brought | now)

    async def _reserve(self, caller: Caller, record: WorktreeRecord, names: list[str]) -> bool:
        """Not while a command runs there, which would see a new file, or be taken for its maker."""
        if self._is_busy(folder := record.folder):
            return False
        async with self._locks[folder]:
            with self._steps.under(Policy(root=record.source), caller.given_env) as steps:
                guards = await steps.guards()
            if self._is_busy(folder):
                return False
            hidden = guards.hidden - guards.protected
            new = await reserved(folder, (name for name in names if f"{record.source}/{name}" in hidden), caller)
            record = self._in_use[folder]
            self._update(folder, brought=record.brought | new, secrets=tuple(dict.fromkeys((*new, *record.secrets))))
        return True

    def _is_busy(self, folder: str) -> bool:
        return any(is_within(task.agent.root, folder) for task in self._pipeline.tasks.all())

    def _update(self, folder: str, **changes: object) -> None:
        if (record := replace(self._in_use[folder], **changes)) != self._in_use[folder]:
            self._in_use[folder] = record
            self._store.save(record)

    async def _summary(self, record: WorktreeRecord, env: Mapping[str, str]) -> WorktreeSummary:
        summary = WorktreeSummary(
            name=record.name,
            checkout=record.checkout,
            folder=record.folder,
            last_activity=record.made,
            agents=self._agents_in(record.folder),
        )
        try:
            state = await self._ender(record, env).state()
        except _FAILURES as error:
            return replace(summary, problem=str(error))
        return replace(
            summary,
            branch=state.branch,
            into=state.into,
            ahead=state.ahead,
            uncommitted=len(state.uncommitted),
            last_activity=max(record.made, state.last_activity),
        )

    @contextlib.asynccontextmanager
    async def _ending(self, folder: str, env: Mapping[str, str]) -> AsyncIterator[WorktreeEnder]:
        async with self._locks[folder]:
            if (record := self._store.record_of(folder)) is None:
                raise SetupError(f"{quoted(folder, 1000)} is no worktree of Stockade's.")
            try:
                yield self._ender(record, env)
            except (CallError, OSError) as error:
                raise SetupError(str(error)) from None

    def _ender(self, record: WorktreeRecord, env: Mapping[str, str]) -> WorktreeEnder:
        return WorktreeEnder(self._store, self._steps, record, env, self._pipeline.settings, self._agents_in)

    async def _bring_back(self, env: Mapping[str, str], *, checkout: str = "/", change: object = None) -> None:
        """The dropped worktrees whose branches are there again. Of several with one name, that of `change` first."""
        for dropped in sorted(self._store.dropped(), key=lambda it: it.change != change):
            record, lock = dropped.record, self._locks[dropped.record.folder]
            if lock.locked() or not is_within(record.checkout, checkout):
                continue
            async with lock:
                try:
                    if await self._ender(record, env).bring_back(dropped):
                        self._audit.event("worktree_restored", worktree=record.name, root=record.folder)
                except _FAILURES as error:
                    _log.warning("The dropped worktree in %s could not be brought back: %s", dropped.place, error)

    def _agents_in(self, folder: str) -> tuple[str, ...]:
        return tuple(
            presence.agent.name
            for presence in self._roster.present.values()
            if is_within(presence.agent.root, folder)
            and (
                any(caller.transport is not Transport.INTERNAL for caller in presence.callers)
                or self._pipeline.tasks.of(presence.agent)
            )
        )

    def _sweep(self) -> None:
        asyncio.get_running_loop().run_in_executor(None, self._store.sweep, self._pipeline.settings.limits.undo_age_s)
