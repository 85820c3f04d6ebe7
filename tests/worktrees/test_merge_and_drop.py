"""`stockade worktree list`, `merge` and `drop`."""

import itertools
import shlex
import time

import pytest

from tests.git.support import script, tree
from tests.harness import git, make_repository, write_tree
from tests.worktrees.support import folder_of, once_unused, summary_of

NUMBERS = itertools.count()


class Work:
    """A checkout, and an agent that is attached to a worktree of it."""

    def __init__(self, daemon, connect, root):
        self.daemon, self.root, self.name = daemon, root, f"work{next(NUMBERS)}"
        make_repository(root, {"a": "1\n", "b": "1\n", ".gitignore": "*.db\n.env\nnode_modules\n"})
        write_tree(root, {".env": "API_KEY=made-up-4471\n", "node_modules/m/index.js": "module"})
        self.agent = connect(root, "--worktree", self.name, "--agent", "worker")
        self.agent.ok("Ls")
        self.folder = folder_of(daemon, self.name)

    def commit(self, files, folder=None):
        write_tree(folder := folder or self.folder, files)
        git(folder, "add", "--force", *files)
        git(folder, "commit", "--quiet", "--message=Work")

    def run(self, action, *options):
        return self.daemon.cli("worktree", action, self.name, *options)

    def picture(self, folder):
        return tree(folder), *(git(folder, *argv) for argv in (["status"], ["for-each-ref"], ["diff", "--staged"]))

    def refusal(self):
        before, done = self.picture(self.root), self.run("merge")
        assert done.returncode == 2 and self.picture(self.root) == before, done
        return done.stdout + done.stderr

    def undo(self, done):
        undone = self.daemon.cli(*shlex.split(done.stdout.rpartition(": stockade ")[2]))
        assert undone.returncode == 0, (done, undone)


@pytest.fixture
def work(daemon, connect, root):
    return Work(daemon, connect, root)


def test_work_is_listed_and_merged_whole_and_the_merge_can_be_undone(daemon, work, root):
    started = time.time() - 2
    work.commit({"a": "2\n"})
    work.commit({"theirs": "1\n"}, root)
    write_tree(work.folder, {"new/file": "draft\n", "local.db": ""})
    write_tree(root, {"b": "the user's draft\n"})
    found = summary_of(daemon, work.name)
    assert (found["ahead"], found["uncommitted"], found["into"], found["agents"]) == (1, 1, "main", ["worker"])
    assert started < found["last_activity"] <= time.time()

    assert "`new/file`" in work.refusal() and "is working in it" in work.run("merge", "--commit").stderr
    work.agent.close()
    before, merged = tree(root), once_unused(daemon, "merge", work.name, "--commit")
    assert merged.returncode == 0 and tree(root) == before | {"a": (b"2\n", False), "new/file": (b"draft\n", False)}
    assert git(root, "status", "--short") == " M b\n" and summary_of(daemon, work.name)["ahead"] == 0
    assert "already has" in work.run("merge").stdout
    work.undo(merged)
    assert tree(root) == before and summary_of(daemon, work.name)["ahead"] == 2


def test_a_merge_that_would_conflict_or_overwrite_changes_nothing(work, root):
    git(root, "config", "merge.autoStash", "true")
    work.commit({"a": "2\n", "local.db": "the agent's"})
    write_tree(root, {"a": "draft\n", "local.db": "the user's"})
    assert "overwrite your uncommitted `a`, `local.db`" in work.refusal()
    (root / "local.db").unlink()
    work.commit({"a": "3\n"}, root)
    assert "conflicts in `a`" in work.refusal()
    git(work.folder, "merge", "--quiet", "--strategy=ours", "--no-edit", "main")
    assert work.run("merge").returncode == 0 and (root / "a").read_text() == "2\n"
    assert "2" in work.agent.ok("Cat", path="a")


def test_hooks_run_in_a_sandbox_and_one_that_refuses_leaves_no_merge(work, root, outside):
    work.commit({"hooks/README": ""}, root)
    git(root, "config", "core.hooksPath", "hooks")
    script(work.folder / "hooks/pre-merge-commit", "exit 1")
    work.commit({"hooks/pre-merge-commit": f"#!/bin/sh\ntouch {outside}/ran\necho hook says no\ntest -e agreed\n"})
    work.commit({"a": "2\n"})
    write_tree(root, {"b": "draft\n"})
    assert "hook says no" in work.refusal()
    write_tree(root, {"agreed": ""})
    assert work.run("merge").returncode == 0 and not (outside / "ran").exists()
    merged = tree(root)
    work.commit({"a": "3\n"})
    work.undo(work.run("merge"))  # a change of its own
    assert tree(root) == merged


def test_a_change_to_a_protected_file_is_merged_only_after_a_yes(work, root):
    work.commit({".vscode/tasks.json": "run this\n"})
    assert "+run this" in work.refusal()
    assert work.run("merge", "--yes").returncode == 0 and (root / ".vscode/tasks.json").read_text() == "run this\n"


def test_a_dropped_one_comes_back_as_it_was(daemon, work, root):
    work.commit({"a": "2\n"})
    write_tree(work.folder, {"b": "staged\n"})
    git(work.folder, "add", "b")
    write_tree(work.folder, {"b": "changed\n", "new": "", "local.db": "rows", ".env": "PORT=1\n", ".mcp.json": "{}"})
    before = work.picture(work.folder)
    assert "`worker` is working in it" in work.run("drop").stderr
    work.agent.close()
    for undo in (work.undo, lambda _: daemon.cli("undo", cwd=root, check=True)):
        dropped = once_unused(daemon, "drop", work.name)
        assert dropped.returncode == 0 and not work.folder.exists(), dropped
        assert work.name not in git(root, "for-each-ref") + git(root, "worktree", "list")
        assert work.name not in daemon.cli("worktree", "list").stdout
        undo(dropped)
        assert work.picture(work.folder) == before


def test_a_drop_that_cannot_delete_the_branch_keeps_all_and_the_name_starts_afresh_after_one(daemon, work, root):
    work.agent.close()
    git(work.folder, "switch", "--quiet", "--create", "other")
    git(root, "switch", "--quiet", work.name)
    write_tree(work.folder, {"draft": ""})
    before = work.picture(work.folder)
    assert once_unused(daemon, "drop", work.name).returncode == 2 and work.picture(work.folder) == before
    git(root, "switch", "--quiet", "main")
    assert "`other`, which stays" in work.run("drop").stdout and git(root, "branch", "--list", "other")
    for _ in ("from HEAD", "from its branch"):
        assert "draft" not in daemon.cli("call", "Ls", "--worktree", work.name, cwd=root, check=True).stdout
        assert once_unused(daemon, "remove", work.name).returncode == 0
