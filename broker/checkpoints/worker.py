"""The worker that takes checkpoints. All agents with the same roots share it, and it can write only the history."""

from msgspec import DecodeError, msgpack

from broker.pool.kinds import Lane
from broker.pool.pool import Pool
from broker.pool.supervisor import Supervisor
from broker.pool.watch import SharedWatch
from catalog.spec import NoArgs
from catalog.tools.files.checkpoint import checkpoint_step
from protocol import wire
from protocol.checkpoints import CheckpointOrder, CheckpointReport
from protocol.errors import Cancelled, Failed, WorkerLost
from protocol.levels import Level
from protocol.limits import Limits
from protocol.outcome import Status
from protocol.workspace import UNDO_STORE, Workspace
from sandbox.plan.model import Exposure, Request, View

_ATTEMPTS = 3


class CheckpointWorker:
    """It owns its pool as an agent does, so it has an agent's `name` and `has_open_calls`."""

    name = "(checkpoints)"

    def __init__(
        self, supervisor: Supervisor, watch: SharedWatch, workspace: Workspace, history: str, private: tuple[str, ...]
    ) -> None:
        self.has_open_calls = False
        self._supervisor = supervisor
        self._watch = watch
        self._limits: Limits | None = None
        self._is_closed = False
        self._request = Request(
            level=Level.READONLY,
            workspace=Workspace(root=workspace.root, write_roots=workspace.write_roots),
            env=(),
            read_only=True,
            runs_commands=False,
            private=private,
            views=(View(UNDO_STORE, Exposure.WRITE, history),),
        )

    async def take(self, order: CheckpointOrder, limits: Limits) -> CheckpointReport:
        """Raises CallError. Unlike a tool's call, a checkpoint can be repeated when its worker is lost."""
        if limits != self._limits:
            self._limits = limits
            self._supervisor.close_pools(self, Cancelled("The limits changed."))
        call = wire.Call(
            0,
            checkpoint_step.module,
            checkpoint_step.name,
            wire.pack(NoArgs()),
            "/",
            limits.long_timeout_s,
            limits.result_bytes,
            stdin=msgpack.encode(order),
        )
        self.has_open_calls = True
        try:
            for _ in range(_ATTEMPTS):
                done = await self._submit(call)
                if done and done.outcome.status is Status.OK:
                    return msgpack.decode(done.outcome.data, type=CheckpointReport)
                if done and done.outcome.status is not Status.WORKER_LOST:
                    raise Failed(" ".join([*done.outcome.notes, done.outcome.text or ""]).strip())
        except DecodeError:
            raise Failed("Its worker's answer could not be read.") from None
        finally:
            self.has_open_calls = False
        raise WorkerLost("Its worker was lost.")

    def close(self) -> None:
        self._is_closed = True
        self._supervisor.close_pools(self, Cancelled("The workspace has no agent any more."))

    def write(self, data: bytes) -> None:
        """A checkpoint prints nothing."""

    def report(self, message: str) -> None:
        """A checkpoint reports no progress."""

    def show(self, picture: wire.Picture | None) -> None:
        """A checkpoint has no terminal."""

    async def _submit(self, call: wire.Call) -> wire.Done | None:
        await self._watch.catch_up()
        pool = self._pool()
        worker = pool.take() or await self._supervisor.wait(pool)
        try:
            return await worker.submit(call, self).done
        finally:
            self._supervisor.release(pool, worker)

    def _pool(self) -> Pool:
        if self._is_closed:
            raise Cancelled("The workspace has no agent any more.")
        return self._supervisor.pool(self, Lane.WRITE, self._request, self._watch)
