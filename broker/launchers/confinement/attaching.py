"""A confined client's one way to the daemon: `stockade stdio` runs outside, with flags and variables fixed there."""

import contextlib
import glob
import os
import socket
import stat
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence

import psutil

from broker.link.connection import CLIENTS_SOCKET, ControlConnection

COMMAND = (sys.executable, "-I", "-S", os.path.join(os.path.dirname(__file__), "attach_program.py"), CLIENTS_SOCKET)
"""The server's command inside the sandbox."""

_REFUSAL = b"stockade: Only the client itself can attach, not its hooks or its other servers."


class Attachments:
    """Serves the client's own process. A hook that attached could write the workspace, and answer its own prompts."""

    def __init__(self, listener: socket.socket, init: int, command: Sequence[str], env: Mapping[str, str]) -> None:
        """`init` is the host's number for the sandbox's first process."""
        self._listener, self._init, self._command, self._env = listener, init, command, env
        self._client: psutil.Process | None = None
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):  # the listener is closed
            while True:
                threading.Thread(target=self._serve, args=(self._listener.accept()[0],), daemon=True).start()

    def _serve(self, connection: socket.socket) -> None:
        with connection, contextlib.ExitStack() as lent, contextlib.suppress(OSError, psutil.Error):
            streams = socket.recv_fds(connection, 1, 2)[1]
            for stream in streams:
                lent.callback(os.close, stream)
            if len(streams) != 2 or not self._is_the_clients(ControlConnection(connection).peer()[0], streams):
                connection.sendall(_REFUSAL)
                return
            options = {"stdin": streams[0], "stdout": streams[1], "stderr": connection.fileno()}
            server = subprocess.Popen(self._command, env=self._env, start_new_session=True, **options)  # type: ignore[call-overload]
            lent.close()
            threading.Thread(target=_end_with, args=(connection.dup(), server), daemon=True).start()
            server.wait()
            connection.shutdown(socket.SHUT_RDWR)

    def _is_the_clients(self, peer: int, streams: Sequence[int]) -> bool:
        """The client, and any wrapper that started it, write to the user's stdout. A hook writes to the client."""
        line = psutil.Process(peer).parents()
        line = line[: next((depth for depth, one in enumerate(line) if one.pid == self._init), 0)]
        if not line or not all(os.path.samestat(os.stat(f"/proc/{one.pid}/fd/1"), os.fstat(1)) for one in line):
            return False
        if self._client and self._client.is_running() and self._client != line[0]:
            return False
        if not all(_is_made_by(line[0].pid, stream) for stream in streams):
            return False
        self._client = line[0]
        return True


def _is_made_by(pid: int, stream: int) -> bool:
    if stat.S_ISSOCK((found := os.fstat(stream)).st_mode):
        with socket.socket(fileno=os.dup(stream)) as pair:
            return ControlConnection(pair).peer()[0] == pid
    for held in glob.glob(f"/proc/{pid}/fd/*") if stat.S_ISFIFO(found.st_mode) else ():
        with contextlib.suppress(FileNotFoundError):
            if os.path.samestat(os.stat(held), found):
                return True
    return False


def _end_with(connection: socket.socket, server: subprocess.Popen[bytes]) -> None:
    with connection, contextlib.suppress(OSError):
        connection.recv(1)
    server.terminate()
