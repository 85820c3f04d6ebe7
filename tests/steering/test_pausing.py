"""Pausing, resuming and stopping an agent or a job."""

import time

from tests.harness import PATIENCE, eventually, git, make_repository, write_tree
from tests.steering.support import TICKING, ask, calls_of, done, is_frozen, output, start

SH = ("--allow-command", "sh")


def test_a_pause_stops_processes_and_clocks_and_nobody_else(daemon, connect, root):
    ann, bob = (connect(root, "--agent", name, *SH) for name in ("paused-ann", "paused-bob"))
    ann.ok("Exec", command="true")
    script = f"setsid sh -c '{TICKING}' & until test -e go; do sleep 0.05; done"
    while True:  # on a busy machine its time can run out before the pause
        job = ann.call("Exec", command="sh", args=["-c", script], background=True, timeout_s=3).facts["job"]
        eventually(lambda job=job: output(daemon, job) or ask(daemon, "output", id=job, offset=0)["has_ended"])
        ask(daemon, "steer", agent="paused-ann", state="paused")
        eventually(lambda: is_frozen(daemon, "paused-ann") or calls_of(daemon, "paused-ann")[-1]["has_ended"])
        if (call := calls_of(daemon, "paused-ann")[-1])["state"] == "paused" and call["seconds"] < 1.5:
            break
        ask(daemon, "steer", agent="paused-ann", state="stopped")
        ask(daemon, "steer", agent="paused-ann", state="running")
    waiting = ann.start("Write", path="later", content="x")
    assert bob.ok("Exec", command="sh", args=["-c", "touch go; echo free"]) == "free\n"
    time.sleep(max(0, 9 - call["seconds"]))  # past its limit, and the time that the supervisor gives a worker
    assert is_frozen(daemon, "paused-ann") and not waiting.done() and not (root / "later").exists()
    assert "paused-ann is paused" in done(daemon, "status")
    done(daemon, "resume", "--agent", "paused-ann")
    assert waiting.result(PATIENCE).status == "ok" and ann.call("JobWait", job=job).status == "ok"


def test_one_job_is_paused_and_stopped_and_its_agent_is_told(daemon, connect, root):
    agent = connect(root, "--agent", "one-job", *SH)
    job = start(agent, f"trap 'echo saved >state; exit' TERM; {TICKING}")
    agent.call("JobWait", job=job, pattern="tick")
    done(daemon, "pause", "--job", job)
    eventually(lambda: is_frozen(daemon, "one-job"))
    assert "paused" in agent.call("JobOutput", job=job).remarks
    done(daemon, "stop", "--job", job, "--reason", "It is too loud.")
    assert "too loud" in agent.call("Ls").remarks and agent.call("JobWait", job=job).status == "cancelled"
    assert (root / "state").read_text() == "saved\n"
    assert "already ended" in daemon.cli("pause", "--job", job).stderr


def test_a_shell_on_a_terminal_does_not_take_a_pause_for_ctrl_z(daemon, connect, root):
    agent = connect(root, "--agent", "typist", "--allow-command", "bash")
    job = agent.call("Exec", command="bash", args=["--norc"], terminal=True).facts["job"]
    agent.call("JobInput", job=job, text="sh -c 'echo $((1+1))nd; read w; echo got$w'\n", pattern="2nd")
    for _ in range(3):
        ask(daemon, "steer", job=job, state="paused")
        eventually(lambda: is_frozen(daemon, "typist"))
        ask(daemon, "steer", job=job, state="running")
        eventually(lambda: not is_frozen(daemon, "typist"))
    assert agent.call("JobInput", job=job, text="it\n", pattern="gotit", timeout_s=50).facts["matched"]
    assert "Stopped" not in output(daemon, job)


def test_a_paused_commit_does_not_keep_another_agent_waiting(daemon, connect, root):
    make_repository(root, {"a": "1", "b": "1"})
    hook = "#!/bin/sh\ntouch began; until test -e go; do sleep 0.05; done\n"
    write_tree(root, {"a": "2", "b": "2", ".git/hooks/pre-commit": hook})
    (root / ".git/hooks/pre-commit").chmod(0o755)
    ann, bob = (connect(root, "--agent", name) for name in ("locker", "locked-out"))
    first = ann.start("GitCommit", message="Ann", paths=["a"])
    eventually((root / "began").exists)
    second = bob.start("GitCommit", message="Bob", paths=["b"])
    eventually(lambda: any(call["doing"] for call in calls_of(daemon, "locked-out")))
    done(daemon, "pause", "--agent", "locker")
    refused = second.result(PATIENCE)
    assert refused.status == "busy" and "locker" in refused.remarks and "stockade resume" in refused.remarks
    bob.ok("Write", path="go", content="")
    done(daemon, "resume", "--agent", "locker")
    assert first.result(PATIENCE).status == "ok"
    bob.ok("GitCommit", message="Bob", paths=["b"])
    assert git(root, "log", "--format=%s").split() == ["Bob", "Ann", "Start"]


def test_a_call_that_is_paused_while_it_waits_for_a_lock_gives_way(daemon, connect, root):
    make_repository(root, {"a": "1"})
    hook = "#!/bin/sh\ntouch began; until test -e go; do sleep 0.05; done\n"
    write_tree(root, {"a": "2", ".git/hooks/pre-commit": hook})
    (root / ".git/hooks/pre-commit").chmod(0o755)
    ann, bob = (connect(root, "--agent", name) for name in ("holder", "queuer"))
    first = ann.start("GitCommit", message="Ann", paths=["a"])
    eventually((root / "began").exists)
    queued = bob.start("GitAdd", paths=["began"])
    eventually(lambda: any(call["doing"] for call in calls_of(daemon, "queuer")))
    done(daemon, "pause", "--agent", "queuer")
    (root / "go").touch()
    assert first.result(PATIENCE).status == "ok"
    ann.ok("GitAdd", paths=["go"])
    assert git(root, "diff", "--cached", "--name-only") == "go\n"
    done(daemon, "resume", "--agent", "queuer")
    assert queued.result(PATIENCE).status in ("ok", "running")


def test_a_stopped_agent_stays_stopped_and_loses_nothing(own_daemon, root):
    ann, bob = (own_daemon.connect(root, "--agent", name, *SH) for name in ("ann", "bob"))
    running = ann.start("Exec", command="sh", args=["-c", "echo work >kept; echo begun; sleep 600"])
    eventually(lambda: any(call["output_bytes"] for call in calls_of(own_daemon, "ann")))
    for slip in (["--agent", ""], ["--agent", "an"], ["--job", ""], ["--reason", "x"]):
        assert own_daemon.cli("stop", *slip).returncode == 2
    assert not running.done()
    done(own_daemon, "stop", "--agent", "ann", "--reason", "Wrong branch.")
    ended = running.result(PATIENCE)
    assert (ended.status, ended.text) == ("cancelled", "begun\n") and "Wrong branch." in ended.remarks
    assert "+work" in done(own_daemon, "diff", "--agent", "ann", cwd=root) and bob.ok("Cat", path="kept")
    assert "is stopped" in own_daemon.cli("pause", "--agent", "ann").stderr
    done(own_daemon, "stop")
    for attachment in (ann, own_daemon.connect(root, "--agent", "ann")):
        refused = attachment.call("Ls")
        assert refused.status == "denied" and "Wrong branch." in refused.remarks
    done(own_daemon, "resume", "--agent", "ann")
    ann.ok("Undo")
    assert not (root / "kept").exists()


def test_a_paused_agent_is_told_before_its_client_gives_up(own_daemon, root):
    own_daemon.configure("[limits]\npromote_after_s = 0.2\n")
    agent = own_daemon.connect(root, env={"STOCKADE_CLIENT": "codex"})
    assert "codex#" in done(own_daemon, "pause", "--agent", "codex", "--reason", "Lunch.")
    told = agent.call("Write", path="a", content="x")
    assert told.status == "busy" and "Lunch." in told.remarks and not (root / "a").exists()
    own_daemon.connect(root, env={"STOCKADE_CLIENT": "codex"}).ok("Ls")
    assert "several" in own_daemon.cli("resume", "--agent", "codex").stderr
