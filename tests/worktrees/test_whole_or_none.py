"""A new worktree is usable, or nothing of it is left."""

import os
import shutil
import signal
import subprocess

import pytest

from broker.launchers.confinement import worktree as clients_own
from protocol.errors import SetupError
from tests.git.support import script
from tests.harness import eventually, git, make_repository, write_tree
from tests.worktrees.support import folder_of, remove

# `.env` comes before the filter's file, and counts as hidden unless the index has it.
FILES = {".env": "MODE=test\n", ".gitattributes": "z.txt filter=odd\n", "z.txt": "text\n"}


def traces(daemon, root):
    return (
        git(root, "worktree", "list", "--porcelain"),
        git(root, "for-each-ref"),
        sorted(path.name for path in (*root.iterdir(), *root.glob(".git/worktrees/*"))),
        sorted(daemon.home.glob("state/worktrees/*/*half*")),
    )


def filtered_by(root, smudge):
    git(root, "config", "filter.odd.smudge", smudge)
    git(root, "config", "filter.odd.clean", "cat")
    git(root, "config", "filter.odd.required", "true")


@pytest.mark.parametrize("own", [False, True])
def test_an_unlocked_git_crypt_repository_gives_a_usable_one(daemon, connect, root, own):
    make_repository(root, {"a": "1\n"})
    subprocess.run(["git-crypt", "init"], cwd=root, check=True, capture_output=True)
    make_repository(root, {".gitattributes": "*.sealed filter=git-crypt diff=git-crypt\n", "x.sealed": "plain\n"})
    agent, where = (connect(root, "--worktree", "sealed"), ".") if own else (connect(root), "sealed")
    if not own:
        agent.ok("GitWorktree", action="add", path=where)
    assert "plain" in agent.ok("Cat", path=f"{where}/x.sealed")
    agent.ok("Write", path=f"{where}/x.sealed", content="more\n", mode="append")
    made = agent.call("GitCommit", message="More", all=True, cwd=where)
    assert made.status == "ok" and "hook or filter" not in made.remarks, made
    assert git(root, "diff", "--name-status", "main", "sealed", "--") == "M\tx.sealed\n"
    assert git(root, "cat-file", "blob", "sealed:x.sealed").startswith("\0GITCRYPT")
    if own:
        agent.close()
        assert remove(daemon, "sealed").returncode == 0
    else:
        agent.ok("GitWorktree", action="remove", path=where)
    assert (root / ".git/git-crypt/keys/default").exists()


@pytest.mark.parametrize("ending", ["failed", "timeout", "cancelled"])
def test_git_worktree_leaves_nothing_of_one_that_it_cannot_finish(daemon, agent, root, ending):
    filtered_by(make_repository(root, FILES), "false" if ending == "failed" else "touch begun; sleep 600")
    before = traces(daemon, root)
    options = {"timeout_s": 3} if ending == "timeout" else {}
    adding = agent.start("GitWorktree", action="add", path="trees/half", **options)
    if ending == "cancelled":
        eventually((root / "trees/half/begun").exists)
        agent.cancel(adding)
        eventually(lambda: traces(daemon, root) == before)
    else:
        assert adding.result().status == ending, adding.result()
        assert traces(daemon, root) == before
    filtered_by(root, "cat")
    agent.ok("GitWorktree", action="add", path="trees/half")
    assert git(root / "trees/half", "status", "--short") == ""


def test_git_worktree_keeps_what_was_there_and_what_is_whole(daemon, agent, root):
    filtered_by(make_repository(root, FILES), "false")
    git(root, "branch", "old")
    write_tree(root, {"full/draft": "mine"})
    (root / "empty").mkdir()
    before = traces(daemon, root)
    for arguments in ({"path": "empty", "ref": "old"}, {"path": "full", "new_branch": "new"}):
        assert agent.call("GitWorktree", action="add", **arguments).status == "failed"
    assert traces(daemon, root) == before and (root / "full/draft").exists()
    filtered_by(root, "cat")
    script(root / ".git/hooks/post-checkout", "exit 1")
    made = agent.call("GitWorktree", action="add", path="empty", ref="old")
    assert made.status == "ok" and "hook failed" in made.remarks and git(root / "empty", "status", "--short") == ""


def test_an_agents_own_leaves_nothing_after_a_failure_or_a_stop(own_daemon, root):
    filtered_by(make_repository(root, FILES), "false")
    before = traces(own_daemon, root)
    agent = own_daemon.connect(root, "--worktree", "half")
    assert "could not be made" in agent.call("Ls").remarks and traces(own_daemon, root) == before

    filtered_by(root, "touch begun; sleep 600")
    agent.start("Ls")
    eventually(lambda: list(own_daemon.home.glob("state/worktrees/*/half/begun")))
    own_daemon.close()
    assert traces(own_daemon, root) == before

    filtered_by(root, "cat")
    assert "z.txt" in own_daemon.connect(root, "--worktree", "half").ok("Ls")
    assert git(folder_of(own_daemon, "half"), "status", "--short") == ""


def test_one_that_a_killed_daemon_left_takes_no_commit_and_can_be_removed(own_daemon, root, monkeypatch):
    filtered_by(make_repository(root, FILES), "touch begun; sleep 600")
    own_daemon.connect(root).start("GitWorktree", action="add", path="half")
    eventually((root / "half/begun").exists)
    os.kill(own_daemon.status()["pid"], signal.SIGKILL)
    own_daemon.close_agents()
    filtered_by(root, "cat")
    agent = own_daemon.connect(root)
    for tool, arguments in (("GitCommit", {"message": "All", "all": True}), ("GitAdd", {"paths": ["."]})):
        assert "half made" in agent.call(tool, cwd="half", **arguments).remarks
    monkeypatch.setenv("STOCKADE_HOME", str(own_daemon.home))
    with pytest.raises(SetupError, match="git worktree remove"):
        clients_own.make(clients_own.named(str(root), "half"), str(root), ())
    agent.ok("GitWorktree", action="remove", path="half")
    agent.ok("GitWorktree", action="add", path="half")
    agent.ok("GitCommit", message="None", all=True, allow_empty=True, cwd="half")
    assert git(root, "diff", "main", "half", "--") == "" and "locked" not in git(root, "worktree", "list")


def test_a_clients_own_leaves_nothing_either(daemon, root, monkeypatch):
    monkeypatch.setenv("STOCKADE_HOME", str(daemon.home))
    filtered_by(make_repository(root, FILES), "false")
    (root / "trees").mkdir()
    before, wanted = traces(daemon, root), clients_own.named(f"{root}/trees", "half")
    with pytest.raises(SetupError, match="could not be made"):
        clients_own.make(wanted, str(root), ())
    assert traces(daemon, root) == before and not (root / "trees/half").exists()
    filtered_by(root, "cat")
    for _ in ("anew", "after its folder was deleted by hand"):
        clients_own.make(wanted, str(root), ())
        assert (root / "trees/half/z.txt").exists()
        shutil.rmtree(root / "trees/half")
