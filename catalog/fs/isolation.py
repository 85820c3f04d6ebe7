"""Running a parser of untrusted files in a forked child, which can be ended and takes only itself down.

The worker waits for it as for any file, so it keeps its deadline and hands back the calls behind a slow one.
"""

import os
import resource
import signal
from collections.abc import Callable
from typing import BinaryIO, NoReturn, TypeVar

import msgspec

from protocol.errors import OverLimit
from protocol.limits import MIB
from protocol.text import quoted, size

_MEMORY = 1024 * MIB

T = TypeVar("T")


def isolated(function: Callable[[], T], kind: type[T], path: str, *, cpu_s: float = 10) -> T:
    """What `function` makes of the file `path`. Raises OverLimit if it crashes, or passes its time or memory."""
    reading, writing = os.pipe()
    with open(reading, "rb") as answer:
        with open(writing, "wb") as pipe:
            if not (pid := os.fork()):
                _serve(function, pipe, cpu_s)
        try:
            data = answer.read()
        finally:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
    try:
        return msgspec.msgpack.decode(data, type=kind)
    except msgspec.DecodeError:
        raise OverLimit(
            f"{quoted(path)} is damaged, or takes more than {cpu_s:g} s or {size(_MEMORY)} to read. "
            "Ask for another part of it, or use a script."
        ) from None


def _serve(function: Callable[[], object], pipe: BinaryIO, cpu_s: float) -> NoReturn:
    try:
        most = min(_MEMORY, resource.getrlimit(resource.RLIMIT_DATA)[0] % 2**63)
        resource.setrlimit(resource.RLIMIT_DATA, (most, most))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        signal.signal(signal.SIGPROF, signal.SIG_DFL)
        signal.setitimer(signal.ITIMER_PROF, cpu_s)
        pipe.write(msgspec.msgpack.encode(function()))
        pipe.flush()
    finally:
        os._exit(0)
