"""`python -I -m workers.template ORDERS_FD`: the process that workers are forked from.

It has one thread and no environment. An order holds a filter and descriptors, and nothing of any agent: a worker
learns whom it serves only once it is inside its sandbox.
"""

import gc
import importlib
import os
import pkgutil
import signal
import socket
import sys

from msgspec import msgpack

from sandbox.bubblewrap.joining import LastSteps, join
from workers.start import serve, set_name

_MOST_BYTES, _MOST_DESCRIPTORS = 65536, 5
# What nearly every agent uses. All workers share the pages of what is loaded here.
_TOOLSETS = ("files", "search", "system", "git")
_MODULES = (
    *("workers.link", "workers.runner", "workers.program", "workers.pre_commit"),
    *("catalog.fs.excerpts", "catalog.checkpoints.update", "difflib", "hashlib"),
)


def _load() -> None:
    gc.disable()  # imports make much and free nothing
    for name in _MODULES:
        importlib.import_module(name)
    for name in _TOOLSETS:
        package = importlib.import_module(f"catalog.tools.{name}")
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            importlib.import_module(module.name)
    gc.freeze()


def _next_worker(orders: socket.socket) -> tuple[LastSteps, list[int]]:
    """Returns only in children, once for each order. The template itself ends when the daemon hangs up."""
    decoder = msgpack.Decoder(LastSteps)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # the kernel reaps them
    while True:
        order, descriptors, _, _ = socket.recv_fds(orders, _MOST_BYTES, _MOST_DESCRIPTORS)
        if not order:
            os._exit(0)
        if os.fork() == 0:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            orders.close()
            return decoder.decode(order), descriptors
        for descriptor in descriptors:
            os.close(descriptor)


def main() -> None:
    set_name("stockade-forks")
    _load()
    steps, (placeholder, report, lifeline, *link) = _next_worker(socket.socket(fileno=int(sys.argv[1])))
    try:
        join(placeholder, steps, keep=(report, lifeline, *link))
    except OSError as error:
        sys.exit(str(error))
    os.set_inheritable(lifeline, False)
    os.write(report, b"\0")
    os.close(report)
    if link:  # the trial has none
        serve(*link)
    os._exit(0)


if __name__ == "__main__":
    main()
