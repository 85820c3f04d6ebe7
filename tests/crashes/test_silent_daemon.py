"""No command hangs on a daemon that is suspended."""

import contextlib
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.front.wire import LEGACY, Stdio
from tests.harness import eventually, is_gone

HANG_S = 60


@pytest.fixture
def pid(own_daemon, root):
    assert own_daemon.cli("call", "Ls", cwd=root).returncode == 0
    yield (pid := own_daemon.status()["pid"])
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, signal.SIGCONT)


def test_commands_say_that_it_is_suspended_and_stop_ends_it(own_daemon, root, pid):
    def run(line):
        return own_daemon.cli(*line, cwd=root, timeout=HANG_S)

    code = "{\"code\": \"import time; open('begun', 'w'); time.sleep(600)\"}"
    with ThreadPoolExecutor(8) as pool:
        under_way = pool.submit(run, ("call", "PythonRun", code, "--approve", "all", "--wait"))
        eventually((root / "begun").exists)
        os.kill(pid, signal.SIGSTOP)
        lines = [("status",), ("doctor",), ("call", "Ls"), ("approvals",), ("undo", "--list")]
        for done in (*pool.map(run, lines), under_way.result()):
            assert done.returncode and f"(pid {pid}) does not answer: it is suspended" in done.stdout + done.stderr
    assert "part of its effect" in under_way.result().stderr
    client = Stdio(own_daemon, root, LEGACY)
    assert "suspended" in client.exchange(client.opening())["error"]["message"]

    assert run(["stop"]).returncode == 0 and is_gone(pid)
    assert run(["call", "Ls"]).returncode == 0


def test_a_slow_call_on_a_working_daemon_is_waited_for(own_daemon, root):
    done = own_daemon.cli("call", "Exec", '{"command": "sleep", "args": ["3.5"]}', "--approve", "all", cwd=root)
    assert (done.returncode, done.stderr) == (0, "")
