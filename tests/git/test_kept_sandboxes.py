"""A sandbox outlasts changes to the index, but not one to what its plan rests on."""

import pytest

from sandbox.git.index import fingerprint, tracked_starting_with
from sandbox.git.layout import RepositoryPaths
from tests.git.support import system_git
from tests.harness import write_tree


@pytest.mark.parametrize(
    "form", [["--index-version=2"], ["--skip-worktree", ".vscode/a"], ["--index-version=4"], ["--split-index"]]
)
def test_the_fingerprint_changes_with_the_tracked_names(user, repo, form):
    gitdir, seen = f"{repo}/.git", []
    user.commit(repo, {".vscode/a": "", "sub/.vscode/b": ""})
    user.git(repo, "update-index", *form)
    for command in (["status"], ["mv", "sub/.vscode/b", ".vscode/b"], ["rm", "-r", "--cached", "--sparse", ".vscode"]):
        user.git(repo, *command)
        seen.append(fingerprint(gitdir, (".vscode",)))
        tracked = tracked_starting_with(RepositoryPaths(str(repo), gitdir, gitdir), (f"{repo}/.vscode",))
        assert {*tracked} >= {f"{repo}/{name}" for name in user.git(repo, "ls-files", ".vscode").split()}
    assert len(set(seen)) == 3


@system_git
def test_the_sandbox_that_commits_is_kept_until_a_protected_path_changes(own_daemon, user, repo):
    user.commit(repo, {".vscode/settings.json": "{}"})
    agent = own_daemon.connect(repo, "--agent", "committer", env=user.env)

    def commit(text):
        write_tree(repo, {"a.txt": text})
        agent.ok("GitAdd", paths=["a.txt"])
        agent.ok("GitCommit", message=text)
        return {it["pid"] for it in own_daemon.workers("committer") if it["state"] == "idle" and it["lane"] == "run"}

    first = commit("1")
    assert len(first) == 1
    assert commit("2") == first
    write_tree(repo, {".vscode/mine.json": "{}"})
    assert (second := commit("3")).isdisjoint(first)
    user.git(repo, "rm", "--cached", ".vscode/settings.json")
    assert commit("4").isdisjoint(second)


def test_a_setting_made_between_two_calls_holds_for_the_second(agent, user, repo):
    assert "excludesFile" not in agent.call("GitAdd", paths=["a.txt"]).all
    (user.home / "ignored").touch()
    user.git(repo, "config", "core.excludesFile", "~/ignored")
    assert "excludesFile" in agent.call("GitAdd", paths=["a.txt"]).remarks
