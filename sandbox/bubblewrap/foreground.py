"""A program in a sandbox that keeps this process's terminal, process group and network."""

import contextlib
import marshal
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from protocol.errors import SetupError
from sandbox.bubblewrap import spawn
from sandbox.plan.model import Plan

_PROGRAM = (sys.executable, "-I", "-S", os.path.join(os.path.dirname(__file__), "foreground_program.py"))
_PASSED_ON = (signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


class Foreground(NamedTuple):
    """A sandbox that stands, and waits for its program."""

    sandboxed: spawn.Sandboxed
    listener: socket.socket
    control: socket.socket

    @contextlib.contextmanager
    def folder(self, path: str) -> Iterator[int]:
        """A descriptor of a folder inside, which outlasts the sandbox. Open it before the program can swap it."""
        descriptor = os.open(f"root{path}", os.O_RDONLY | os.O_DIRECTORY, dir_fd=self.sandboxed.folder)
        try:
            yield descriptor
        finally:
            os.close(descriptor)

    def start(self, argv: Sequence[str], env: Mapping[str, str]) -> None:
        """From now on the signals that would end this process go to the program."""
        variables = {os.fsencode(name): os.fsencode(value) for name, value in env.items()}
        self.control.sendall(marshal.dumps((list(map(os.fsencode, argv)), variables)))
        for number in _PASSED_ON:
            self.sandboxed.held.callback(signal.signal, number, signal.signal(number, self._pass_on))

    def wait(self, timeout: float) -> int | None:
        """The exit code, once it has one."""
        try:
            code = self.sandboxed.process.wait(timeout)
        except subprocess.TimeoutExpired:
            return None
        return code if code >= 0 else 128 - code

    def _pass_on(self, number: int, _frame: object) -> None:
        with contextlib.suppress(OSError):
            self.control.send(bytes([number]))


@contextlib.contextmanager
def signals_held() -> Iterator[None]:
    """A process that is started meanwhile outlasts Ctrl-C, which the program may well survive."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, _PASSED_ON)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


@contextlib.contextmanager
def foreground(plan: Plan, cwd: str, socket_path: str, streams: Sequence[int]) -> Iterator[Foreground]:
    """Only in the main thread. The listener is at `socket_path` inside. Raises SetupError."""
    control, theirs = socket.socketpair()
    with control:
        with theirs, signals_held():
            argv = [*_PROGRAM, str(theirs.fileno()), socket_path]
            # bubblewrap makes a terminal on its stdout the sandbox's /dev/console, which gives it a name there.
            sandboxed = spawn.launch(plan, argv, pass_fds=(theirs.fileno(),), cwd=cwd, stdout=streams[1])
        with sandboxed.held:
            try:
                lent: list[int] = []
                with contextlib.suppress(ConnectionError):
                    socket.send_fds(control, [b"."], streams)
                    lent = socket.recv_fds(control, 1, 1)[1]
                if not lent:
                    raise SetupError(f"The client's sandbox did not start: {sandboxed.wait()}")
                with socket.socket(fileno=lent[0]) as listener:
                    yield Foreground(sandboxed, listener, control)
            finally:
                sandboxed.kill()
                sandboxed.wait()
