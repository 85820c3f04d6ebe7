"""Starting and ending one worker's process. Everything here blocks, so it runs off the event loop."""

import contextlib
import os
import resource
import shutil
import signal
import socket
import subprocess
import sys
from collections.abc import Sequence

from msgspec.structs import replace

from protocol import wire
from protocol.limits import MIB
from protocol.text import decode
from sandbox.bubblewrap import launcher
from sandbox.plan.model import Exposure, ProtectedPaths, Request, View
from sandbox.planner import build_plan
from sandbox.protection.freshness import Freshness

WORKER_COMMAND = (sys.executable, "-I", "-m", "workers")
_WORKER_BYTES = 12 * MIB
_WORKER_DESCRIPTORS = 8  # in the daemon
_SHARE = 3


def affordable_workers() -> int:
    """How many fit in a third of the memory, and of the daemon's descriptors."""
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE")
    with contextlib.suppress(OSError, ValueError), open("/sys/fs/cgroup/memory.max") as file:  # a container's limit
        memory = min(memory, int(file.read()))
    descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return max(min(memory // _WORKER_BYTES, descriptors // _WORKER_DESCRIPTORS) // _SHARE, 16)


class Launched:
    """A sandbox with a worker starting in it, and the descriptors that tie it to the daemon."""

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
            self._resources = undo.pop_all()
        self.side.setblocking(False)
        self.pid: int = self._sandboxed.pid

    def kill(self) -> None:
        """Does not block. Ending pid 1 ends its namespace."""
        if self._sandboxed.process.poll() is None:  # otherwise the pid may be another's by now
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)

    def reap(self) -> tuple[int, str]:
        """Wait until all in the sandbox is gone. Returns the id of the last call begun, and the worker's stderr."""
        process = self._sandboxed.process
        try:
            _, errors = process.communicate(timeout=10)
        except subprocess.TimeoutExpired:
            process.kill()
            _, errors = process.communicate()
        with self._resources:
            page = os.pread(self._claim, wire.CLAIM.size, 0).ljust(wire.CLAIM.size, b"\xff")
        return wire.CLAIM.unpack(page)[0], decode(errors[-2000:]).strip()


def remove_endpoint(folder: str) -> None:
    shutil.rmtree(folder, ignore_errors=True)
