"""A full disk, a killed worker and a huge file."""

import os
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from tests.files.places import Place, picture
from tests.harness import PATIENCE, eventually


@pytest.fixture
def cramped(own_daemon, root):
    """A daemon with a 1 MiB disk for `root` and a 4 MiB one for undo. Yields an agent, and the ways to those disks."""
    (undo := own_daemon.home / "state/undo").mkdir(parents=True, mode=0o700)
    as_before = f"unshare --map-user={os.getuid()} --map-group={os.getgid()}"
    mounts = 'mount -t tmpfs -o size=1m tmpfs "$1" && mount -t tmpfs -o size=4m tmpfs "$2"'
    script = f'{mounts} && exec {as_before} "$3" serve'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh", root, undo, own_daemon.command]
    with subprocess.Popen(command, env=own_daemon.env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            eventually(lambda: own_daemon.cli("status").returncode == 0)
            yield Place(own_daemon.connect(root), root), *(Path(f"/proc/{server.pid}/root{it}") for it in (root, undo))
        finally:
            own_daemon.close_agents()
            server.terminate()


def test_a_full_disk_leaves_every_file_whole(cramped):
    here, disk, undo_disk = cramped
    large = "word\n" * 130_000
    before = Place(None, disk).add({"a": "word\n", "large": large}).picture()
    for tool, arguments in [
        ("Write", {"path": "large", "content": large, "mode": "overwrite"}),
        ("Write", {"path": "large", "content": "x", "mode": "append"}),
        ("Write", {"path": "new/folder/f", "content": large}),
        ("Edit", {"path": "a", "old": "word", "new": large}),
        ("Sed", {"paths": ["."], "pattern": r"\Aword", "replacement": "x"}),
        ("Patch", {"patch": "--- a/a\n+++ /dev/null\n--- a/large\n+++ b/large\n@@ -1 +1 @@\n-word\n+x\n"}),
        ("Cp", {"source": "large", "destination": "a", "overwrite": True}),
    ]:
        result = here.call(tool, **arguments)
        assert result.status == "failed" and "No space left" in result.remarks, result
        assert picture(disk) == before
    assert here.ok("Changes").text == ""
    here.ok("Edit", path="a", old="word", new="fits")

    with pytest.raises(OSError, match="No space"):
        (undo_disk / "filler").write_bytes(bytes(5 << 20))
    before = picture(disk)
    assert "No space left" in here.call("Edit", path="a", old="fits", new="x").remarks
    assert "no_undo=true" in here.call("Rm", paths=["large"]).remarks
    assert picture(disk) == before
    here.ok("Rm", paths=["large"], no_undo=True)
    assert os.listdir(disk) == ["a"]


def writing_worker(daemon, agent, name):
    agent.ok("Write", path="warm", content="")
    [pid] = [worker["pid"] for worker in daemon.workers(name) if worker["level"] == "dir"]
    return psutil.Process(pid)


def test_a_worker_killed_while_writing_leaves_the_old_file_and_nothing_else(daemon, connect, root):
    here = Place(connect(root, "--agent", "files-killed"), root).add({"f": "old"})
    with open(root / "huge", "wb") as file:
        file.truncate(4 << 30)
    worker = writing_worker(daemon, here.agent, "files-killed")
    spent = worker.cpu_times().system  # only root may read what it has written
    call = here.start("Cp", source="huge", destination="f", overwrite=True)
    eventually(lambda: worker.cpu_times().system > spent + 0.1)
    worker.kill()
    assert call.result(PATIENCE).status == "worker_lost"
    assert (sorted(os.listdir(root)), here["f"]) == (["f", "huge", "warm"], b"old")


def test_a_change_of_many_files_that_is_killed_can_be_undone(daemon, connect, root):
    here = Place(connect(root, "--agent", "files-halted"), root).add({f"d/{n:04}": "old\n" for n in range(2000)})
    worker = writing_worker(daemon, here.agent, "files-halted")
    before = here.picture()
    call = here.start("Sed", paths=["d"], pattern="old", replacement="new")
    eventually(lambda: here["d/0002"] == b"new\n")
    worker.send_signal(signal.SIGKILL)
    assert call.result(PATIENCE).status == "worker_lost"
    assert {here[f"d/{n:04}"] for n in range(2000)} == {b"old\n", b"new\n"}
    assert "Undo with change=2" in here.ok("Touch", paths=["warm"]).remarks
    assert here.picture().keys() == before.keys()
    assert "[interrupted]" in here.ok("Changes").text
    here.ok("Undo", change=2)
    assert here.picture() == before


def test_any_part_of_a_gigabyte_is_read_in_little_memory(daemon, connect, root):
    with open(root / "huge", "wb") as file:  # sparse: the middle is one line of a billion NULs
        file.write(b"head\n" * 20_000)
        file.seek(1 << 30)
        file.write(b"\n" + b"tail\n" * 100)
    agent = connect(root, "--agent", "files-huge")
    assert agent.ok("Cat", path="huge", limit=40).count("head") == 40
    assert agent.ok("Cat", path="huge", offset=-40).endswith("\n20101\ttail\n")
    assert agent.ok("Cat", path="huge", offset=20_000, limit=3).endswith("more characters]\n20002\ttail\n")
    for worker in daemon.workers("files-huge"):
        peak = Path(f"/proc/{worker['pid']}/status").read_text().partition("VmHWM:")[2].split()[0]
        assert int(peak) < 100_000
