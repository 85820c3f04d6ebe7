"""A lock that a stopped git leaves is removed if it is provably Stockade's, and never otherwise."""

import os
import signal
import subprocess

import pytest

from tests.git.support import script, system_git
from tests.harness import PATIENCE, eventually, is_gone, write_tree

WAITS = "touch started; sleep 600"


@system_git
def test_the_users_lock_outlasts_a_stopped_hook(repo, user, agent):
    script(repo / ".git/hooks/pre-commit", WAITS)
    write_tree(repo, {"a.txt": "changed\n"})
    committing = agent.start("GitCommit", message="Slow", all=True)
    eventually((repo / "started").exists)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(["git", "update-ref", "--stdin"], cwd=repo, env=user.env, **pipes) as theirs:
        print("start\ncreate refs/heads/theirs HEAD\nprepare", file=theirs.stdin, flush=True)
        eventually((repo / ".git/refs/heads/theirs.lock").exists)
        agent.cancel(committing)  # stops git as a timeout does, at a moment that the test chooses
        agent.ok("GitAdd", paths=["b.txt"])  # waits for its turn
        assert [path.name for path in repo.rglob("*.lock")] == ["theirs.lock"]
        assert "commit: ok" in theirs.communicate("commit\n", PATIENCE)[0]


@pytest.mark.parametrize("waiting_in", ["hook", "filter", "hook, and the user takes the lock"])
def test_a_lock_is_cleared_after_the_daemon_is_killed_if_it_is_ours(waiting_in, repo, user, own_daemon):
    agent = own_daemon.connect(repo, env=user.env)
    write_tree(repo, {"a.txt": "changed\n"})
    lock = repo / ".git/index.lock"
    if waiting_in == "filter":  # git has the lock open, and has written nothing to it
        user.git(repo, "config", "filter.slow.clean", f"test -e .git/index.lock && sleep 1 && {{ {WAITS}; }}; cat")
        blocker = write_tree(repo, {".gitattributes": "a.txt filter=slow\n"}) / ".gitattributes"
    else:
        blocker = script(repo / ".git/hooks/pre-commit", WAITS)
    agent.start("GitCommit", message="Slow", all=True)
    eventually((repo / "started").exists)
    status = own_daemon.status()
    os.kill(status["pid"], signal.SIGKILL)
    eventually(lambda: all(is_gone(worker["pid"]) for worker in status["workers"]))
    assert lock.exists()
    blocker.unlink()

    agent = own_daemon.connect(repo, env=user.env)
    if "user" in waiting_in:
        lock.unlink()
        lock.touch()
        assert agent.call("GitCommit", message="Quick", all=True).status == "failed" and lock.exists()
        lock.unlink()
    agent.ok("GitCommit", message="Quick", all=True)
    assert not [*repo.rglob("*.lock"), *repo.glob(".git/stockade*")]
