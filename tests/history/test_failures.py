"""Checkpoints when the daemon or its worker is killed, the disk is full, or the history is damaged."""

import os
import signal

import psutil
import pytest

from broker.load.undo_chaos import is_being_written
from tests.crashes.test_full_state_disk import fill
from tests.files.places import picture
from tests.harness import PATIENCE, eventually, write_tree
from tests.history.support import Paused, run, shell


def kill(daemon):
    os.kill(daemon.status()["pid"], signal.SIGKILL)


def test_the_next_daemon_records_a_command_that_was_cut_short(own_daemon, root):
    agent = own_daemon.connect(write_tree(root, {"a": "old", "b": "old"}), "--agent", "writer")
    command = Paused(agent, "echo lost > a")
    [marker] = own_daemon.home.glob("state/undo/*/running/*")
    eventually(lambda: marker.stat().st_mtime_ns > (root / "a").stat().st_ctime_ns)
    kill(own_daemon)
    assert command.call.result(PATIENCE).status == "worker_lost"
    assert agent.ok("Undo").startswith("Undid change 1: PythonRun: a")
    assert (root / "a").read_text() == "old" and not marker.exists()

    command = Paused(agent, "echo lost > a")
    kill(own_daemon)
    command.call.result(PATIENCE)
    (root / "b").write_text("the user's, after the crash")
    refused = agent.call("Undo")
    assert refused.status == "conflict" and "later edits" in refused.remarks, refused
    agent.ok("Undo", force=True)
    assert (root / "a").read_text() == "old"


@pytest.mark.parametrize("victim", ["daemon", "worker"])
@pytest.mark.parametrize("checkpoint", ["first", "last"])
def test_a_kill_in_the_middle_of_a_checkpoint_loses_nothing(own_daemon, root, victim, checkpoint):
    agent = own_daemon.connect(root, "--agent", "writer")
    run(agent, "true")
    [worker] = [psutil.Process(it["pid"]) for it in own_daemon.workers("(checkpoints)")]
    daemon_pid, [history] = own_daemon.status()["pid"], own_daemon.home.glob("state/undo/*/")
    before = picture(write_tree(root, {f"d/{number}": os.urandom(4000) for number in range(500)}) / "d")
    script = "for f in d/*; do echo $f > $f; done"
    command = Paused(agent, script) if checkpoint == "last" else None
    worker.suspend()
    if command:
        command.resume()
    call = command.call if command else agent.start("PythonRun", **shell(script))

    def advance():  # in short steps, so that the checkpoint cannot finish unseen
        worker.resume()
        is_writing = any(is_being_written(history) for _ in range(5))
        worker.suspend()
        return is_writing

    eventually(advance)
    os.kill(daemon_pid if victim == "daemon" else worker.pid, signal.SIGKILL)
    assert call.result(PATIENCE).status == ("worker_lost" if victim == "daemon" else "ok")
    if (victim, checkpoint) == ("daemon", "first"):
        run(agent, script)
    agent.ok("Undo", force=victim == "daemon")
    assert picture(root / "d") == before


def test_a_full_disk_cannot_stop_the_recording_of_a_deletion(cramped, root):
    daemon, disk = cramped
    agent = daemon.connect(write_tree(root, {"src/a": "old", "b": "old"}))
    command = Paused(agent, "rm -r src")
    fill(disk)
    assert "`src/` (removed). Undo reverses it" in command.finish().remarks
    agent.ok("Undo")
    assert (root / "src/a").read_text() == "old"


def test_without_any_room_the_workspace_is_read_only_and_nothing_older_is_undone(cramped, root):
    daemon, disk = cramped
    files = {f"d/{number}": "old" for number in range(200)}
    agent = daemon.connect(write_tree(root, {"b": "old", **files}))
    run(agent, "echo first > b")
    command = Paused(agent, "rm -r d")
    for reserve in disk.glob("undo/*/reserve"):
        reserve.unlink()
    fill(disk)
    result = command.finish()
    assert result.status == "ok" and "not in the history yet" in result.remarks and "free space" in result.remarks
    refused = agent.call("Undo")
    assert refused.status == "failed" and "free space" in refused.remarks, refused
    assert "not in the history yet" in agent.call("Changes").remarks
    result = agent.call("PythonRun", **shell("echo new > b"))
    assert result.status == "failed" and "no_undo" in result.remarks and "free space" in result.remarks, result
    assert (root / "b").read_text() == "first\n"
    (disk / "filler").unlink()
    assert agent.ok("Undo").startswith("Undid change 2") and len(os.listdir(root / "d")) == 200
    assert "Changed while it ran: `b`. Undo" in run(agent, "echo newer > b").remarks


@pytest.mark.parametrize("harm", ["removed", "damaged"])
def test_without_its_state_no_file_is_taken_for_new(own_daemon, root, harm):
    agent = own_daemon.connect(write_tree(root, {"a": "old", "d/b": "old"}))
    command = Paused(agent, "echo new > a")
    for worker in own_daemon.workers("(checkpoints)"):
        os.kill(worker["pid"], signal.SIGKILL)
    for part in own_daemon.home.glob("state/undo/*/history.db*"):
        part.unlink() if harm == "removed" else part.write_bytes(b"x" * 5000)
    assert "removed or damaged" in command.finish().remarks
    assert "no change to undo" in agent.call("Undo").remarks
    run(agent, "rm -r d")
    agent.ok("Undo")
    assert (root / "d/b").read_text() == "old"
