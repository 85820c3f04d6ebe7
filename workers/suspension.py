"""Stopping and continuing all of a command's processes, without a shell among them taking it for Ctrl-Z."""

import contextlib
import os
import signal
import time

_PATIENCE_S = 0.5
_AT_REST = b"TtZX"


class Suspension:
    """Older processes stop first and continue last, so that no parent sees its child stopped."""

    def __enter__(self) -> None:
        self._were_stopped = {pid for pid in _pids() if _state(pid) == b"T"}
        give_up = time.monotonic() + _PATIENCE_S
        for pid in _pids():
            _send(pid, signal.SIGSTOP)
            while _state(pid) not in _AT_REST and time.monotonic() < give_up:
                time.sleep(0.001)

    def __exit__(self, *_: object) -> None:
        for pid in reversed(_pids()):
            if pid not in self._were_stopped:
                _send(pid, signal.SIGCONT)


def _pids() -> list[int]:
    return sorted(int(name) for name in os.listdir("/proc") if name.isdigit() and name != "1")


def _send(pid: int, number: int) -> None:
    if os.getpid() != 1:
        raise RuntimeError("only pid 1 of a sandbox may signal every process")
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, number)


def _state(pid: int) -> bytes:
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            return file.read().rpartition(b") ")[2][:1]
    except OSError:
        return b"X"
