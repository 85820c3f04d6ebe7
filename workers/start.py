"""A worker's first steps, as pid 1 of a new sandbox."""

import contextlib
import ctypes
import gc
import os
import signal
import sys

_PR_SET_DUMPABLE, _PR_SET_NAME = 4, 15
_prctl = ctypes.CDLL(None).prctl


def set_name(name: str) -> None:
    """What `ps` and `top` call this process."""
    _prctl(_PR_SET_NAME, name.encode(), 0, 0, 0)


def _harden() -> None:
    # Clean-up signals every process that it can see, so it must see only its own namespace.
    if os.getpid() != 1:
        sys.exit("A Stockade worker runs only as pid 1 of a sandbox. Start `stockade serve` instead.")
    # Commands inherit this: short of memory, the kernel takes them before the daemon.
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "wb", buffering=0) as file:
        file.write(b"800")
    if _prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0) != 0:
        sys.exit("The worker could not hide its memory from commands.")
    # Pid 1 receives from its own namespace only the signals that it handles.
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def serve(side: int, claim: int) -> None:
    set_name("stockade-worker")
    _harden()
    gc.disable()  # imports make much and free nothing
    from workers.link import Link
    from workers.runner import Runner

    link = Link(side=side, claim=claim)
    runner = Runner(link, link.greet())
    gc.freeze()
    gc.enable()
    runner.serve()
