"""A change of many files whose daemon or worker is killed half way."""

import os
import signal

import psutil
import pytest

from tests.files.places import picture
from tests.harness import PATIENCE, eventually, git, is_gone, make_repository, write_tree

FILES = {f"d/{number:04}": "old\n" for number in range(400)}


def temporary_files(folder):
    return list(folder.rglob(".stockade-tmp-*"))


def suspend_mid_change(daemon, agent, folder):
    """Start a Sed in `folder`, and suspend its worker once that has changed some files. Returns the call and worker."""
    agent.ok("Write", path="earlier", content="x")
    [worker] = [psutil.Process(it["pid"]) for it in daemon.workers("writer") if it["lane"] == "write"]
    worker.suspend()
    call = agent.start("Sed", paths=[str(folder / "d")], pattern="old", replacement="new")

    def advance():  # in short steps, so that the change cannot finish unseen
        worker.resume()
        for _ in range(100):
            if has_begun := (folder / "d/0002").read_text() == "new\n":
                break
        worker.suspend()
        return has_begun

    eventually(advance)
    assert temporary_files(folder) and (folder / "d/0399").read_text() == "old\n"
    return call, worker


def crash(daemon, agent, folder, victim="daemon"):
    call, worker = suspend_mid_change(daemon, agent, folder)
    os.kill(daemon.status()["pid"] if victim == "daemon" else worker.pid, signal.SIGKILL)
    assert call.result(PATIENCE).status == "worker_lost"
    eventually(lambda: is_gone(worker.pid))


def recoveries(daemon):
    return [(it["agent"], it["root"], it["change"]) for it in daemon.audit() if it["kind"] == "change_recovered"]


@pytest.mark.parametrize("victim", ["daemon", "worker"])
def test_the_first_calls_after_a_crash_find_the_change_recovered(own_daemon, root, victim):
    make_repository(root, FILES)
    agent = own_daemon.connect(root, "--agent", "writer")
    before = picture(root / "d")
    crash(own_daemon, agent, root, victim)

    calls = [agent.start("GitAdd", paths=["d"]), agent.start("Changes"), agent.start("Undo", dry_run=True)]
    added, listed, dry = results = [call.result(PATIENCE) for call in calls]
    assert added.status == "ok" and ".stockade-tmp-" not in git(root, "ls-files"), added
    assert listed.text.startswith("2\t") and "[interrupted]" in listed.text
    assert dry.text.startswith("Would undo change 2: Sed")
    assert sum("Undo with change=2" in result.remarks for result in results) == 1
    assert recoveries(own_daemon) == [("writer", str(root), 2)]
    assert agent.ok("Undo").startswith("Undid change 2: Sed")
    assert picture(root / "d") == before


def test_a_call_that_waited_behind_the_killed_one_waits_for_recovery_too(own_daemon, root):
    agent = own_daemon.connect(write_tree(root, FILES), "--agent", "writer")
    before = picture(root / "d")
    _, worker = suspend_mid_change(own_daemon, agent, root)
    undo = agent.start("Undo")
    eventually(lambda: own_daemon.status()["agents"][0]["in_flight"] == 2)
    worker.kill()
    assert undo.result(PATIENCE).text.startswith("Undid change 2: Sed")
    assert picture(root / "d") == before and (root / "earlier").exists()


def test_a_reader_in_another_workspace_finds_a_write_root_recovered(own_daemon, root, outside):
    writer = own_daemon.connect(root, "--agent", "writer", "--write-root", write_tree(outside, FILES))
    crash(own_daemon, writer, outside)
    own_daemon.close_agents()
    reader = own_daemon.connect(outside / "d", "--levels", "readonly")
    assert ".stockade-tmp-" not in reader.ok("Ls", all=True)
    assert not temporary_files(outside) and recoveries(own_daemon) == [("writer", str(root), 2)]


def test_a_history_without_a_record_of_its_roots_is_recovered_when_its_workspace_is_next_used(own_daemon, root):
    """The first release kept no such record."""
    crash(own_daemon, own_daemon.connect(write_tree(root, FILES), "--agent", "writer"), root)
    own_daemon.close_agents()
    for record in own_daemon.home.glob("state/undo/*.roots"):
        record.unlink()
    assert "Undo with change=2" in own_daemon.connect(root, "--levels", "readonly").call("Ls").remarks
    assert not temporary_files(root)
    assert "Undo with change=2" in own_daemon.connect(root, "--agent", "writer").call("Ls").remarks


def test_no_call_runs_in_a_workspace_that_cannot_be_recovered(own_daemon, root, outside):
    crash(own_daemon, agent := own_daemon.connect(write_tree(root, FILES), "--agent", "writer"), root)
    [ledger] = own_daemon.home.rglob("ledger")
    readable = ledger.read_text()
    ledger.write_text('{"format": 99}')
    refused = agent.call("Ls")
    assert refused.status == "failed" and "could not be recovered" in refused.remarks, refused
    own_daemon.connect(outside).ok("Ls")
    ledger.write_text(readable)
    assert "Undo with change=2" in agent.call("Ls").remarks


def test_what_a_git_tool_was_discarding_comes_back_after_a_restart(own_daemon, root):
    make_repository(root, {"a": "committed", ".gitattributes": "a filter=slow"})
    git(root, "config", "filter.slow.smudge", "touch smudging; sleep 600")
    (root / "a").write_text("work in progress")
    agent = own_daemon.connect(root, "--agent", "writer")
    call = agent.start("GitRestore", paths=["a"])
    eventually((root / "smudging").exists)
    os.kill(own_daemon.status()["pid"], signal.SIGKILL)
    assert call.result(PATIENCE).status == "worker_lost"
    assert "GitRestore: a (removed)" in agent.ok("Changes")
    agent.ok("Undo", force=True)
    assert (root / "a").read_text() == "work in progress"
