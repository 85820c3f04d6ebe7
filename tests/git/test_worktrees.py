"""A worktree is only removed if nothing goes with it."""

import shutil

import pytest

from tests.git.support import newest_git, system_git
from tests.harness import write_tree


@pytest.fixture
def linked(repo, user):
    user.git(repo, "worktree", "add", "--quiet", "-b", "topic", "trees/one")
    return repo / "trees/one"


def test_uncommitted_unfinished_and_unreachable_work_keeps_a_worktree(repo, user, agent, linked):
    def refusal():
        result = agent.call("GitWorktree", action="remove", path="trees/one")
        assert result.status == "failed" and linked.exists(), result
        return result.remarks

    write_tree(linked, {"draft": "x\n"})
    assert "uncommitted work" in refusal()
    user.commit(linked, {"draft": "x\n"})
    user.git(linked, "rebase", "--exec=false", "main", check=False)
    assert "GitRebase's work is still in progress" in refusal()
    user.git(linked, "rebase", "--abort")
    user.git(linked, "switch", "--quiet", "--detach")
    user.commit(linked, {"draft": "y\n"})
    assert "on no branch" in refusal()
    agent.ok("GitBranch", name="kept", cwd="trees/one")
    agent.ok("GitWorktree", action="remove", path="trees/one")
    assert not linked.exists()


@system_git
def test_a_worktree_with_a_submodule_stays(repo, user, agent, linked, tmp_path):
    user.git(linked, "submodule", "--quiet", "add", user.repository(tmp_path / "lib", {"l": "l"}), "lib")
    user.git(linked, "commit", "--quiet", "--message=Library")
    assert "submodules' commits" in agent.call("GitWorktree", action="remove", path="trees/one").remarks
    user.git(linked, "reset", "--quiet", "--hard", "main")
    shutil.rmtree(linked / "lib")
    agent.ok("GitWorktree", action="remove", path="trees/one")


def test_the_record_of_a_deleted_worktree_is_removed_by_its_own_path_only(repo, user, agent, linked):
    write_tree(linked, {"draft": "x\n"})
    # Git also knows a worktree by the end of its path.
    assert agent.call("GitWorktree", action="remove", path="one").status == "failed" and (linked / "draft").exists()
    shutil.rmtree(linked)
    agent.ok("GitWorktree", action="remove", path="trees/one")
    agent.ok("GitSwitch", branch="topic")


@newest_git
def test_an_unfinished_pick_keeps_a_worktree_whose_refs_are_not_files(root, user, connect):
    user.configure("[init]\ndefaultRefFormat = reftable")
    user.repository(root, {"a.txt": "one\n"})
    user.commit(root, {"a.txt": "two\n"})
    agent = connect(root, env=user.env)
    agent.ok("GitWorktree", action="add", path="tree")
    assert agent.call("GitCherryPick", refs=["main"], cwd="tree").status == "failed"  # it is empty
    refused = agent.call("GitWorktree", action="remove", path="tree")
    assert "GitCherryPick's work is still in progress" in refused.remarks and (root / ".git/reftable").is_dir()
    agent.ok("GitCherryPick", action="abort", cwd="tree")
    agent.ok("GitWorktree", action="remove", path="tree")
