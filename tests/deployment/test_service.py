"""The systemd user unit: its command started and stopped as systemd would."""

import configparser
import shlex
import signal
import subprocess
import urllib.request
from pathlib import Path

import pytest

from tests.harness import PATIENCE, STOCKADE, eventually, is_gone

UNIT = Path(__file__).parents[2] / "deploy/stockade.service"


@pytest.fixture
def home(tmp_path):
    (tmp_path / "user/.local/bin").mkdir(parents=True)
    (tmp_path / "user/.local/bin/stockade").symlink_to(STOCKADE)
    return tmp_path / "user"


@pytest.fixture
def service():
    unit = configparser.ConfigParser(interpolation=None)
    unit.read(UNIT)
    return unit["Service"]


def start(service, home, daemon, **variables):
    assert service["NoNewPrivileges"] == "yes"
    argv = [word.replace("%h", str(home)).replace(":8765", ":0") for word in shlex.split(service["ExecStart"])]
    env = {"HOME": str(home), "PATH": "/usr/bin:/bin", "STOCKADE_HOME": str(daemon.home), **variables}
    return subprocess.Popen(["setpriv", "--no-new-privs", *argv], cwd=home, env=env, stdout=subprocess.PIPE, text=True)


def test_it_serves_and_stops_cleanly(service, home, own_daemon, root):
    with start(service, home, own_daemon) as process:
        try:
            url = process.stdout.readline().split()[-1].replace("/mcp", "/readyz")
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            assert direct.open(url, timeout=PATIENCE).status == 200
            assert own_daemon.connect(root).ok("PythonRun", code="print(6 * 7)").strip() == "42"
            status = own_daemon.status()
            own_daemon.close_agents()
        finally:
            process.send_signal(signal.SIGTERM)
        assert process.wait(PATIENCE) == 0
    assert status["pid"] == process.pid and status["workers"]
    eventually(lambda: all(is_gone(worker["pid"]) for worker in status["workers"]))


def test_it_is_not_restarted_on_a_machine_without_a_sandbox(service, home, own_daemon):
    with start(service, home, own_daemon, STOCKADE_BWRAP="/nonexistent/bwrap") as process:
        try:
            assert process.wait(PATIENCE) == int(service["RestartPreventExitStatus"])
        finally:
            process.kill()
