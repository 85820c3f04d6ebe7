"""The one process that serves a home's page, and its address."""

import contextlib
import fcntl
import os
import secrets
import socket
import time
from collections.abc import Iterator
from pathlib import Path

from broker.front.http.address import url_of
from broker.store.home import Home
from protocol.setup_error import SetupError

_STARTING_S = 20


class AlreadyServed(Exception):
    def __init__(self, address: str) -> None:
        self.address = address


@contextlib.contextmanager
def only_server(home: Home) -> Iterator[Path]:
    """Gives the file in which to publish the address. Raises AlreadyServed, with the other process's."""
    home.create()
    record, deadline = Path(home.runtime_dir, "ui.address"), time.monotonic() + _STARTING_S
    with open(record, "a") as lock:
        while not _takes(lock.fileno()):
            if address := record.read_text():
                raise AlreadyServed(address)
            if time.monotonic() > deadline:
                raise SetupError("Another `stockade ui` is starting, and does not get on. End it, and try again.")
            time.sleep(0.05)
        lock.truncate(0)
        try:
            yield record
        finally:
            lock.truncate(0)


def _takes(lock: int) -> bool:
    with contextlib.suppress(BlockingIOError):
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


def new_key(home: Home, *, keep: bool) -> str:
    """A key ends with its process by default: a tab that was left open sends it to whoever has the port next."""
    key = secrets.token_hex(24)
    if keep:
        with open(os.open(f"{home.state_dir}/ui.key", os.O_RDWR | os.O_CREAT, 0o600), "r+", errors="replace") as file:
            if len(kept := file.read().strip()) == len(key) and kept.isascii() and kept.isalnum():
                return kept
            file.seek(0)
            file.write(key)
            file.truncate()
    return key


def address_of(listener: socket.socket, key: str) -> str:
    return f"{url_of(listener).removesuffix('mcp')}{key}/"


def serve(home: Home, listener: socket.socket, key: str) -> None:
    """Until a signal ends it. Nothing logs a path, since each has the key."""
    import uvicorn

    from broker.ui.app import make_app
    from broker.ui.door import Door

    config = uvicorn.Config(
        Door(make_app(home), key),
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=1,
    )
    uvicorn.Server(config).run([listener])
