"""Starting the shared daemon in the background."""

import contextlib
import fcntl
import os
import select
import subprocess
import sys
import time

from broker.link.connection import CLIENTS_SOCKET, ControlConnection, log_path
from broker.store.home import Home
from protocol.setup_error import SetupError

READY = "ready"
"""What a starting daemon reports once it listens. Anything else is the reason why it does not."""

_PATIENCE_S = 120
_TURN_PATIENCE_S = 20


def start_daemon(home: Home) -> ControlConnection:
    """Connect to the daemon, which is started unless a rival gets there first."""
    if os.path.exists(CLIENTS_SOCKET):
        raise SetupError(
            "A confined client's hooks and other servers cannot reach the daemon. Run this in a terminal of yours, "
            "or give `stockade run` --unconfined-client."
        )
    home.create()
    # The daemon's own lock keeps it single. This one saves nine of ten starters from loading Python in vain.
    with open(f"{home.state_dir}/start.lock", "w") as turn:
        _wait_for_turn(turn.fileno())
        if link := ControlConnection.dial(home):
            return link
        report = _spawn(home)
        if report == READY and (link := ControlConnection.dial(home)):
            return link
    reason = report if report and report != READY else f"It ended without a reason. See {log_path(home)}."
    raise SetupError(f"The daemon could not start. {reason}")


def _wait_for_turn(lock: int) -> None:
    """Gives up after a while, since the command that holds the lock may have been suspended."""
    deadline = time.monotonic() + _TURN_PATIENCE_S
    while time.monotonic() < deadline:
        with contextlib.suppress(BlockingIOError):
            return fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        time.sleep(0.02)
    return None


def _spawn(home: Home) -> str:
    environment = dict(os.environ)
    if environment.get("STOCKADE_HOME"):
        environment["STOCKADE_HOME"] = home.config_dir  # it may be relative, and the daemon runs in /
    log = os.open(log_path(home), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    try:
        starter = subprocess.Popen(
            [sys.executable, "-I", "-X", "utf8", "-m", "broker.daemon.background"],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=log,
            cwd="/",
            env=environment,
            start_new_session=True,
        )
    finally:
        os.close(log)
    with starter:
        assert starter.stdout
        if not select.select([starter.stdout], [], [], _PATIENCE_S)[0]:
            return f"It did not answer within {_PATIENCE_S} s. See {log_path(home)}."
        return starter.stdout.read().decode(errors="replace")
