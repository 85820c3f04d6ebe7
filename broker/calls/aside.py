"""Setting aside what appears while a call runs, if programs outside the sandbox would obey it."""

import asyncio
import contextlib
import functools
import logging
import os
import secrets
import time
from collections.abc import Awaitable, Callable, Collection

from broker.calls.execution import Execution
from broker.calls.own_paths import listed
from broker.policy.questions import Choice
from broker.store.aside import AsideStore, Record
from broker.store.audit import AuditLog
from broker.store.home import Home
from catalog.confinement import relative
from protocol.grants import GitMode
from protocol.levels import Level
from protocol.outcome import Outcome
from sandbox.git.configfile import Setting
from sandbox.pinned import pinned_entry, tree_at
from sandbox.plan.layout import resolve
from sandbox.protection.planted import Baseline, Planted, is_copy, key_of, overlaps

_SETTLE_S = 0.25  # so that whoever is writing it can finish
_IN_NEW_FOLDER_S = 5.0  # no program has that folder open yet, and a clone or a test may still be using it
_RECHECK_S = 1.0  # for what raises no event, such as a change in `.git`
_log = logging.getLogger(__name__)


class Lookout:
    """One call's baseline, and what has been set aside on its account."""

    def __init__(self, execution: Execution, baseline: Baseline) -> None:
        self.execution = execution
        self.baseline = baseline
        self.watch = execution.caller.watch
        self._in_git = execution.held_worker.spec.request.grants.git < GitMode.CONFIG  # else it runs no project code
        self.started = time.monotonic()
        self.news = asyncio.Event()
        self.seen: dict[object, float] = {}
        """When each planted path was first found, and each of the user's first missed."""
        self.record = ""
        """The folder of its record."""
        self.emptied: set[str] = set()
        self.notes: list[str] = []
        self.told: set[str] = set()

    def find(self) -> list[Planted]:
        """Blocking."""
        return list(self.baseline.find(self.watch.guards, in_git=self._in_git))


class SetAside:
    """Nothing tells who wrote a file while a call ran. So whatever appears is moved out, and the user decides."""

    def __init__(self, home: Home, audit: AuditLog) -> None:
        self._store = AsideStore(home)
        self._audit = audit
        self._lookouts: set[Lookout] = set()
        self._lock = asyncio.Lock()

    async def around(self, execution: Execution, body: Callable[[], Awaitable[Outcome]]) -> Outcome:
        worker, caller = execution.held_worker, execution.caller
        request, guards = worker.spec.request, caller.watch.guards
        if request.read_only or request.level is Level.READONLY:
            return await body()
        start = functools.partial(
            Baseline, guards, worker.plan, caller.workspace, caller.confinement.has_protected_name
        )
        lookout = Lookout(execution, await asyncio.to_thread(start) if guards.own_gitdirs else start())
        task: asyncio.Task[None] | None = None

        def wake() -> None:
            nonlocal task
            lookout.news.set()
            task = task or asyncio.create_task(self._keep_looking(lookout))

        self._lookouts.add(lookout)
        timer = asyncio.get_running_loop().call_later(_RECHECK_S, wake)
        if request.runs_commands:
            lookout.watch.follow(wake)
        try:
            outcome = await body()
        finally:
            timer.cancel()
            lookout.watch.unfollow(wake)
            if task:
                task.cancel()
            is_quiet = not (task or guards.own_gitdirs or worker.plan.obeyed_by_git or execution.approval.protected)
            if is_quiet and lookout.watch.is_unchanged(guards):
                self._lookouts.discard(lookout)
            else:  # it must finish even if the call is cancelled
                await asyncio.shield(self._finish(lookout))
        return outcome.noted(*lookout.notes) if lookout.notes else outcome

    async def settle(self, id: str, choice: str) -> str | None:
        """The user's answer. Returns what to tell them, or None if `id` is not of this kind."""
        async with self._lock:
            if not (record := await asyncio.to_thread(self._store.find, id)):
                return None
            paths, keep = [item.path for item in record.items], choice != Choice.NO
            told = await asyncio.to_thread(self._store.settle, record, keep=keep)
            if keep:
                await self._accept(paths)
        shown = [relative(path, record.root) for path in paths[:20]]
        self._audit.event("set_aside_answer", agent=record.agent, paths=shown, kept=keep)
        return told

    async def _keep_looking(self, lookout: Lookout) -> None:
        while True:
            lookout.news.clear()
            await asyncio.shield(self._sweep(lookout, is_over=False))
            lookout.execution.caller.agent.notices += lookout.notes
            lookout.notes.clear()
            await asyncio.sleep(_SETTLE_S / 4)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_SETTLE_S / 4 if lookout.seen else _RECHECK_S):
                    await lookout.news.wait()

    async def _finish(self, lookout: Lookout) -> None:
        try:
            if approved := lookout.execution.approval.protected:
                async with self._lock:
                    await self._accept(approved)
            await self._sweep(lookout, is_over=True)
        finally:
            self._lookouts.discard(lookout)

    async def _accept(self, paths: Collection[str]) -> None:
        """These are the user's from now on, also for the commands that are running."""
        for lookout in list(self._lookouts):
            await lookout.watch.catch_up()
            for found in await asyncio.to_thread(lookout.find):
                if overlaps(found.path, paths):
                    lookout.baseline.known.update((found.key, key_of(resolve(found.path))))
                    lookout.execution.accept(found.path)

    async def _sweep(self, lookout: Lookout, *, is_over: bool) -> None:
        await lookout.watch.catch_up()
        async with self._lock:
            others = list(self._lookouts)
            moved = await asyncio.to_thread(self._move, lookout, others, is_over)
        if not moved:
            return
        caller, top = lookout.execution.caller, lookout.execution.top.call
        shown = [relative(path, caller.root) for path in sorted(moved)[:20]]
        self._audit.event("set_aside", call=top.request.id, agent=caller.name, tool=top.spec.name, paths=shown)
        lookout.notes.append(
            f"Set aside, since programs outside the sandbox obey them: {listed(moved, caller)}."
            + " Of a git config, only the settings that can run a program." * any(moved.values())
            + " If they are wanted, ask the user to put them back: `stockade approvals` shows how. Do not make them "
            "again, or commit their removal."
        )
        await lookout.watch.catch_up()

    def _move(self, lookout: Lookout, lookouts: list[Lookout], is_over: bool) -> dict[str, bool]:
        """Blocking. Returns the paths, each with whether only some of its settings went."""
        due = self._due(lookout, lookouts, is_over)
        moved: dict[str, bool] = {}
        record = self._record_of(lookout) if due else self._store.new("", "", "")
        for path, findings in due.items():
            settings = [found.setting for found in findings if found.setting]
            if self._take(lookout, record, findings[0], settings):
                moved[path] = bool(settings)
                for other in lookouts:  # one that began meanwhile took it for the user's
                    other.baseline.known.difference_update(found.key for found in findings)
        if moved:
            with contextlib.suppress(OSError):
                self._store.finish(record)
        for path in lookout.emptied if is_over else ():
            _remove_empty_folders(path)
        return moved

    def _due(self, lookout: Lookout, lookouts: list[Lookout], is_over: bool) -> dict[str, list[Planted]]:
        now, baseline, guards = time.monotonic(), lookout.baseline, lookout.watch.guards
        approved = [path for other in lookouts for path in other.execution.approval.protected]
        planted = [found for found in lookout.find() if not overlaps(found.path, approved)]
        present = baseline.keys_in(guards)
        missing = baseline.known.intersection(baseline.keys_in(baseline.guards)).difference(present)
        lookout.seen = {one: lookout.seen.get(one, now) for one in (*missing, *(found.path for found in planted))}
        # An editor's save removes a file only for a moment. What comes later has no mount, and may be anyone's.
        baseline.known.difference_update(key for key in missing if now > lookout.seen[key] + _RECHECK_S)
        beside = [other.baseline.known for other in lookouts if other.watch is lookout.watch]
        originals = [path for key, path in present.items() if all(key in known for known in beside)] if planted else []
        due: dict[str, list[Planted]] = {}
        for found in planted:
            is_in_new_folder = lookout.watch.known_since(found.project) > lookout.started
            has_waited = now >= lookout.seen[found.path] + (_IN_NEW_FOLDER_S if is_in_new_folder else _SETTLE_S)
            if (is_over or has_waited) and not (is_in_new_folder and is_copy(found.path, originals)):
                due.setdefault(found.path, []).append(found)
        return due

    def _record_of(self, lookout: Lookout) -> Record:
        """One question for each call, until the user has answered it."""
        caller, top = lookout.execution.caller, lookout.execution.top
        record = next((it for it in self._store.records() if it.folder == lookout.record and not it.is_declined), None)
        record = record or self._store.new(caller.root, caller.name, top.call.spec.name)
        lookout.record = record.folder
        return record

    def _take(self, lookout: Lookout, record: Record, found: Planted, settings: list[Setting]) -> bool:
        path, link = found.path, dict(lookout.baseline.guards.links).get(found.path)
        try:
            if settings:
                record.take_settings(path, settings, found.project)
                return True
            if is_taken := record.take(path, found.project):
                lookout.emptied.add(path)
            if link and found.key not in lookout.baseline.known:
                _remove_empty_folders(path)
                with contextlib.suppress(FileExistsError), pinned_entry(path) as entry:
                    os.symlink(link, entry)
                    record.links[path] = link
                    lookout.baseline.known.add(key_of(path))
            return is_taken
        except OSError as error:
            return self._rename(lookout, path, error)

    def _rename(self, lookout: Lookout, path: str, error: OSError) -> bool:
        """Without room for a copy, it gets a name that nothing obeys."""
        ending, caller = f".{secrets.token_hex(3)}.sample", lookout.execution.caller
        try:
            with pinned_entry(path) as entry:
                os.rename(entry, entry + ending)
            note = f"{listed([path], caller)} got the ending `{ending}`, since it could not be set aside"
        except FileNotFoundError:
            return False
        except OSError:
            note = f"{listed([path], caller)} is still there, since it could not be set aside"
        _log.warning("%s: %s", note, error)
        if note not in lookout.told:
            lookout.told.add(note)
            lookout.notes.append(f"{note} ({error.strerror}). Programs outside the sandbox obey it: tell the user.")
        return False


def _remove_empty_folders(top: str) -> None:
    with contextlib.suppress(OSError):
        for path, _ in reversed(tree_at(top)):
            with pinned_entry(path) as entry:
                os.rmdir(entry)
