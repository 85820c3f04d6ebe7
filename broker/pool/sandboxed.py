"""The launcher that starts each worker as a new Python in a sandbox of its own, linked by ZeroMQ."""

import asyncio
import compileall
import contextlib
import importlib.util
import os
import resource
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor

import zmq
from msgspec.structs import replace

from broker.pool.channel import Channel
from broker.pool.launcher import WorkerExit
from broker.pool.side_socket import SideSocket
from protocol import wire
from protocol.errors import SetupError
from protocol.limits import MIB
from protocol.text import decode
from sandbox.bubblewrap import launcher
from sandbox.bubblewrap.probe import require_sandbox
from sandbox.plan.model import Exposure, ProtectedPaths, Request, View
from sandbox.planner import build_plan
from sandbox.protection.freshness import Freshness

_WORKER_COMMAND = (sys.executable, "-I", "-m", "workers")
_WORKER_BYTES = 12 * MIB
_WORKER_DESCRIPTORS = 8  # in the daemon
_SHARE = 3


class SandboxLauncher:
    def __init__(self, folder: str, command: Sequence[str] = _WORKER_COMMAND) -> None:
        """`folder` is for the workers' endpoints."""
        self.capacity = _affordable_workers()
        self._folder = folder
        self._command = command
        self._context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
        self._context.set(zmq.MAX_SOCKETS, 8192)
        # A sandbox dies with the thread that started it. An executor's threads last until its shutdown.
        self._starters = ThreadPoolExecutor(8, "launch")
        self._reapers = ThreadPoolExecutor(4, "reap")

    async def prepare(self) -> None:
        await asyncio.to_thread(require_sandbox)
        await asyncio.to_thread(_compile_workers)
        shutil.rmtree(self._folder, ignore_errors=True)  # endpoints that a crashed daemon left
        os.makedirs(self._folder, mode=0o700)

    async def launch(
        self,
        request: Request,
        guards: ProtectedPaths,
        on_message: Callable[[wire.ToDaemon], None],
        on_fault: Callable[[str], None],
    ) -> "SandboxedProcess":
        with contextlib.ExitStack() as link:
            with contextlib.suppress(FileExistsError):
                os.mkdir(self._folder, 0o700)  # it is often empty, and cleaners of /tmp remove such folders
            folder = tempfile.mkdtemp(prefix="w", dir=self._folder)
            link.callback(shutil.rmtree, folder, ignore_errors=True)
            try:
                channel = Channel(self._context, folder, on_message, on_fault)
            except zmq.ZMQError as error:
                raise SetupError(str(error)) from None
            link.callback(channel.close)
            sandbox = await asyncio.get_running_loop().run_in_executor(
                self._starters, _Sandbox, request, guards, folder, self._command
            )
            side = SideSocket(sandbox.side, on_fault)
            return SandboxedProcess(sandbox, channel, side, self._reapers, link.pop_all())

    def close(self) -> None:
        self._starters.shutdown()
        self._reapers.shutdown()
        self._context.term()
        shutil.rmtree(self._folder, ignore_errors=True)


class _Sandbox:
    """A sandbox with a worker starting in it. Making and reaping one block, so they run off the event loop."""

    def __init__(self, request: Request, guards: ProtectedPaths, folder: str, command: Sequence[str]) -> None:
        endpoint = View(wire.ENDPOINT_FOLDER, Exposure.READ, source=folder)
        self.plan = build_plan(replace(request, views=(*request.views, endpoint)), guards)
        with contextlib.ExitStack() as undo:
            self.freshness = Freshness(self.plan)
            undo.callback(self.freshness.close)
            self.side, far = socket.socketpair()
            undo.enter_context(self.side)
            self._claim = os.memfd_create("claim")
            undo.callback(os.close, self._claim)
            with far:
                os.ftruncate(self._claim, wire.CLAIM.size)
                passed = (far.fileno(), self._claim)
                self._sandboxed = launcher.launch(self.plan, [*command, *map(str, passed)], pass_fds=passed)
            undo.enter_context(self._sandboxed.held)
            self._resources = undo.pop_all()
        self.pid: int = self._sandboxed.pid

    def kill(self) -> None:
        """Does not block. Ending pid 1 ends its namespace."""
        if self._sandboxed.process.poll() is None:  # otherwise the pid may be another's by now
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)

    def reap(self) -> WorkerExit:
        process = self._sandboxed.process
        try:
            _, errors = process.communicate(timeout=10)
        except subprocess.TimeoutExpired:
            process.kill()
            _, errors = process.communicate()
        with self._resources:
            page = os.pread(self._claim, wire.CLAIM.size, 0).ljust(wire.CLAIM.size, b"\xff")
        return WorkerExit(wire.CLAIM.unpack(page)[0], decode(errors[-2000:]).strip())


class SandboxedProcess:
    def __init__(
        self, sandbox: _Sandbox, channel: Channel, side: SideSocket, reapers: Executor, link: contextlib.ExitStack
    ) -> None:
        self.pid = sandbox.pid
        self.plan = sandbox.plan
        self.side = side
        self._sandbox = sandbox
        self._channel = channel
        self._reapers = reapers
        self._link = link

    def is_fresh(self) -> bool:
        return self._sandbox.freshness.holds()

    def send(self, message: wire.ToWorker) -> None:
        self._channel.send(message)

    async def new_socket(self, family: int) -> socket.socket:
        return await self.side.borrow(family)

    def kill(self) -> None:
        self._sandbox.kill()

    async def stop(self) -> WorkerExit:
        with self._link:
            self.side.stop_reading()
            self.kill()
            ended = await asyncio.get_running_loop().run_in_executor(self._reapers, self._sandbox.reap)
            self._channel.drain()
        return ended


def _affordable_workers() -> int:
    """How many fit in a third of the memory, and of the daemon's descriptors."""
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE")
    with contextlib.suppress(OSError, ValueError), open("/sys/fs/cgroup/memory.max") as file:  # a container's limit
        memory = min(memory, int(file.read()))
    descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return max(min(memory // _WORKER_BYTES, descriptors // _WORKER_DESCRIPTORS) // _SHARE, 16)


def _compile_workers() -> None:
    """A worker sees our code read-only, so without this it would compile it at every start."""
    for package in ("protocol", "catalog", "workers"):
        found = importlib.util.find_spec(package)
        for folder in (found and found.submodule_search_locations) or ():
            if os.access(folder, os.W_OK):
                with contextlib.suppress(OSError):
                    compileall.compile_dir(folder, quiet=2)
