"""The caps on the size of a lasting HOME and /tmp.

No quota can be set without privileges, so the folders are measured. That walks them, so it is done only when their
disk has lost enough room to have filled one, or when the last measurement is old.
"""

import asyncio
import contextlib
import os
import time
from collections.abc import Callable

from broker.calls.execution import Execution
from broker.calls.stages import Rest
from broker.pool.worker import Worker
from broker.store.home import Home
from broker.store.lasting import WorkspaceStore, disk_usage
from protocol.errors import OverLimit
from protocol.limits import MIB, Limits
from protocol.outcome import Outcome
from protocol.text import size

_TICK_S = 0.25
_SLACK_BYTES = MIB  # a command that frees a full folder may still write a log
_FRESH_S = 30
_REST_FACTOR = 100  # measuring by age takes a hundredth of a core at most
_MOST_METERS = 1024


class SizeCaps:
    def __init__(self, home: Home, limits: Callable[[], Limits]) -> None:
        self._home = home
        self._limits = limits
        self._meters: dict[str, _Meter] = {}

    async def enforce(self, execution: Execution, rest: Rest) -> Outcome:
        """Watch the folders while a command uses them. Its outcome gets a note for each that is too large."""
        caller, worker = execution.caller, execution.held_worker
        if not worker.plan.lasting:
            return await rest()
        store = WorkspaceStore.of(self._home, caller.root)
        home = self._meter(store.home_store, "HOME", "home_bytes")  # with /var/tmp, which lies beside it
        meters = [home, self._meter(caller.workspace.tmp, "/tmp", "tmp_bytes")]
        with contextlib.ExitStack() as stack:
            with contextlib.suppress(OSError):
                stack.callback(os.close, store.hold(caller.root))
            for meter in meters:
                meter.add(worker)
                stack.callback(meter.workers.discard, worker)
            outcome = await rest()
        for meter in meters:
            outcome = outcome.noted(*await meter.notes())
        return outcome

    def _meter(self, folder: str, name: str, key: str) -> "_Meter":
        if folder not in self._meters:
            if len(self._meters) >= _MOST_METERS:
                self._meters = {path: meter for path, meter in self._meters.items() if meter.workers}
            self._meters[folder] = _Meter(folder, name, key, self._limits)
        return self._meters[folder]


class _Meter:
    """One folder's size, and the workers whose commands can write it."""

    def __init__(self, folder: str, name: str, key: str, limits: Callable[[], Limits]) -> None:
        self.workers: set[Worker] = set()
        self._folder = folder
        self._name = name
        self._key = key
        self._limits = limits
        self._size: int | None = None
        self._old_at = 0.0
        self._free = 0
        self._written = 0
        """The room that its disk has lost, while commands ran, since it was measured."""
        self._timer: asyncio.TimerHandle | None = None
        self._measuring: asyncio.Task[None] | None = None

    @property
    def _cap(self) -> int:
        return int(getattr(self._limits(), self._key))

    def add(self, worker: Worker) -> None:
        if not self.workers:
            self._free = _free_bytes(self._folder)
        self.workers.add(worker)
        self._timer = self._timer or asyncio.get_running_loop().call_later(_TICK_S, self._tick)

    async def notes(self) -> list[str]:
        if self._may_have_overflowed() or (self._size or 0) > self._cap:
            if self._measuring:
                await asyncio.shield(self._measuring)  # it may have begun before the command's last write
            await asyncio.shield(self._measure())
        if (self._size or 0) <= self._cap:
            return []
        return [f"{self._excess()} Commands are ended while it grows. {self._advice()}"]

    def _tick(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(_TICK_S, self._tick) if self.workers else None
        if self.workers and (self._may_have_overflowed() or time.monotonic() > self._old_at):
            self._measure()

    def _may_have_overflowed(self) -> bool:
        before, self._free = self._free, _free_bytes(self._folder)
        self._written += max(before - self._free, 0)
        return self._written > max(self._cap - (self._size or 0), _SLACK_BYTES)

    def _measure(self) -> asyncio.Task[None]:
        self._measuring = self._measuring or asyncio.create_task(self._measure_and_enforce())
        return self._measuring

    async def _measure_and_enforce(self) -> None:
        started, written, self._written = time.monotonic(), self._written, 0
        try:
            now = await asyncio.to_thread(disk_usage, self._folder)
        except OSError:  # no process could be started; the next tick tries again
            self._written += written
            return
        finally:
            self._measuring = None
        self._old_at = started + max(_FRESH_S, _REST_FACTOR * (time.monotonic() - started))
        before, self._size = now - written if self._size is None else self._size, now
        # Nothing tells which command wrote. One that only reads or removes must be able to run.
        if now > max(self._cap, before + _SLACK_BYTES):
            for worker in self.workers:
                worker.stop(OverLimit(f"The command was ended, since {self._name} kept growing past its cap."))

    def _excess(self) -> str:
        return f"{self._name} holds {size(self._size or 0)}, and its cap is {size(self._cap)}."

    def _advice(self) -> str:
        return f"Remove files there, or ask the user to run `stockade clean` or to raise limits.{self._key}."


def _free_bytes(folder: str) -> int:
    try:
        disk = os.statvfs(folder)
    except OSError:
        return 0
    return disk.f_bfree * disk.f_frsize
