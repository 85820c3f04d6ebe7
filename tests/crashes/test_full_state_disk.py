"""The state folder on a small disk of its own, which outlasts the daemon."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from tests.harness import PATIENCE, Daemon, eventually, is_gone


@pytest.fixture
def cramped(tmp_path):
    """A daemon whose commands all run in one mount namespace, and the way to its state folder from outside."""
    (state := tmp_path / "home/state").mkdir(parents=True, mode=0o700)
    script = 'mount -t tmpfs -o size=1m,mode=700 tmpfs "$1" && echo mounted && exec cat'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh", state]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"mounted\n"
        daemon = Daemon(state.parent)
        (wrapper := tmp_path / "enter").write_text(
            f'#!/bin/sh\nexec nsenter --target {holder.pid} --user --mount --preserve-credentials --wd="$PWD" '
            f'unshare --map-user={os.getuid()} --map-group={os.getgid()} {daemon.command} "$@"\n'
        )
        wrapper.chmod(0o700)
        daemon.command = str(wrapper)
        yield daemon, Path(f"/proc/{holder.pid}/root{state}")
        daemon.close()
        holder.communicate(timeout=PATIENCE)


def fill(disk):
    with pytest.raises(OSError, match="No space"):
        (disk / "filler").write_bytes(bytes(2 << 20))


def test_lines_that_never_reach_the_disk_are_counted_across_restarts(cramped, root):
    daemon, disk = cramped
    agent = daemon.connect(root)
    fill(disk)
    for _ in range(3):
        agent.ok("Ls")
    daemon.close_agents()
    assert "3 of the audit log's lines could not be written" in daemon.cli("stop").stderr

    daemon.connect(root).ok("Ls")
    daemon.close_agents()
    os.kill(pid := daemon.status()["pid"], signal.SIGKILL)
    eventually(lambda: is_gone(pid))
    assert "4 of the audit log's lines" in daemon.cli("log").stderr
    doctor = daemon.cli("doctor")
    assert doctor.returncode == 1 and f"disk of {daemon.home}/state" in doctor.stdout

    (disk / "filler").unlink()
    daemon.connect(root).ok("Ls")
    assert [(line["kind"], line.get("count")) for line in daemon.audit()] == [("lines_lost", 4), ("call", None)]
    assert daemon.cli("log").stderr == ""


def test_a_change_names_the_disk_that_is_full(cramped, root):
    daemon, disk = cramped
    (root / "small").write_text("old")
    (root / "large").write_text("old\n" + "word\n" * 20_000)
    agent = daemon.connect(root)
    agent.ok("Write", path="first", content="x")
    fill(disk)
    for name in ("small", "large"):
        result = agent.call("Edit", path=name, old="old", new="new")
        assert result.status == "failed" and "state folder" in result.remarks and name not in result.remarks, result
        assert (root / name).read_text().startswith("old")
    (disk / "filler").unlink()
    agent.ok("Edit", path="large", old="old", new="new")
