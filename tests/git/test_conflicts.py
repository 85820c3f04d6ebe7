"""Work that git leaves half done is reported, with the way on."""

import pytest

from tests.git.support import script, system_git, tree
from tests.harness import write_tree


@pytest.fixture(autouse=True)
def other(repo, user):
    user.git(repo, "switch", "--quiet", "--create", "other")
    user.commit(repo, {"a.txt": "theirs\n"}, "Theirs")
    user.git(repo, "switch", "--quiet", "main")


def test_a_merge_is_continued_with_a_message_and_markers_are_remarked_on(repo, user, agent):
    user.commit(repo, {"a.txt": "mine\n"})
    assert "No merge is in progress" in agent.call("GitMerge", action="continue", message="Both").remarks
    assert agent.call("GitMerge", ref="other").facts["conflicts"] == ["a.txt"]
    assert agent.call("GitMerge", action="continue", message="Both").status == "failed"
    marked = agent.call("GitAdd", paths=["."])
    assert marked.status == "ok" and "conflict markers still in it: `a.txt`" in marked.remarks
    write_tree(repo, {"a.txt": "both\n"})
    assert not agent.call("GitAdd", paths=["."]).remarks
    agent.ok("GitMerge", action="continue", message="Both\n\n#12 is settled.")
    assert user.git(repo, "log", "-1", "--format=%B") == "Both\n\n#12 is settled."
    assert user.git(repo, "log", "-1", "--format=%s", "HEAD^2") == "Theirs"


@pytest.mark.parametrize("tool", ["GitRebase", "GitMerge"])
def test_a_conflict_with_the_autostash_is_a_failure(tool, repo, user, agent):
    user.configure("[merge]\nautoStash = true\n[rebase]\nautoStash = true")
    write_tree(repo, {"a.txt": "uncommitted\n"})
    result = agent.call(tool, ref="other")
    assert result.status == "failed" and "The branch is updated" in result.remarks, result
    assert result.facts["conflicts"] == ["a.txt"] and user.git(repo, "log", "-1", "--format=%s") == "Theirs"
    write_tree(repo, {"a.txt": "both\n"})
    agent.ok("GitAdd", paths=["a.txt"])
    agent.ok("GitStash", action="drop")


@system_git
def test_an_autostash_that_could_only_be_half_made_is_not_begun(repo, user, connect):
    user.commit(repo, {"app/main.py": "one\n"})
    user.git(repo, "switch", "--quiet", "--create", "ahead")
    user.commit(repo, {"app/new.py": "new\n"})
    user.git(repo, "switch", "--quiet", "main")
    write_tree(repo, {"app/main.py": "changed\n", "b.txt": "outside the root\n"})
    before = tree(repo)
    agent = connect(repo / "app", env=user.env)
    assert agent.call("GitRebase", ref="ahead", autostash=True).status == "denied" and tree(repo) == before
    user.git(repo, "restore", "b.txt")
    agent.ok("GitRebase", ref="ahead", autostash=True)
    assert user.status(repo) == [" M app/main.py"] and (repo / "app/new.py").exists()


def test_work_that_stops_without_a_conflict_says_how_to_end_it(repo, user, agent):
    user.commit(repo, {"a.txt": "theirs\n"}, "The same")
    empty = agent.call("GitCherryPick", refs=["other"])
    assert empty.status == "failed" and "GitCherryPick's work is still in progress" in empty.remarks
    agent.ok("GitCherryPick", action="skip")

    script(repo / ".git/hooks/pre-merge-commit", "exit 1")
    assert "`continue` or `abort`" in agent.call("GitMerge", ref="other").remarks
    agent.ok("GitMerge", action="continue")


@system_git
def test_a_conflict_in_a_protected_file_is_only_changed_with_a_yes(repo, user, asking, approved):
    user.git(repo, "switch", "--quiet", "other")
    user.commit(repo, {".vscode/settings.json": "theirs\n"})
    user.git(repo, "switch", "--quiet", "main")
    user.commit(repo, {".vscode/settings.json": "mine\n"})
    before = tree(repo)
    _, result = approved(asking, "GitMerge", ref="other")
    assert "An edit of the protected ones asks the user: `.vscode/settings.json`" in result.remarks, result
    assert "<<<<<<<" in (repo / ".vscode/settings.json").read_text()
    assert approved(asking, "GitMerge", action="abort")[1].status == "ok"
    assert tree(repo) == before


def test_a_lock_a_missing_identity_and_a_missing_repository_are_explained(repo, user, agent, connect, outside):
    (repo / ".git/index.lock").touch()
    assert "ask the user to remove it" in agent.call("GitAdd", paths=["."]).remarks
    (repo / ".git/index.lock").unlink()
    agent.ok("GitCommit", message="Known", allow_empty=True)
    write_tree(user.home, {".gitconfig": "[user]\nuseConfigOnly = true\n"})
    assert "Git has no identity" in agent.call("GitCommit", message="Unknown", allow_empty=True).remarks

    agent.ok("GitDiff")
    lost = connect(outside, env=user.env).call("GitDiff")
    assert lost.status == "failed" and "not in a git repository" in lost.all and "--patch" not in lost.all, lost
