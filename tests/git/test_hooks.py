"""Hooks run, confined, and what they plant for git outside the sandbox is taken away."""

import subprocess

import pytest

from tests.git.support import script, system_git, tree
from tests.harness import PATIENCE, eventually, user_environment, write_tree


@system_git
def test_a_failing_hook_runs_sandboxed_and_stops_the_commit(repo, user, agent, outside):
    body = f"echo x > {outside}/marker; echo x >> .git/config; echo x > .git/hooks/post-commit; echo no tabs; exit 1"
    hook = script(repo / ".git/hooks/pre-commit", body)
    write_tree(repo, {"new.txt": "x\n"})
    config = (repo / ".git/config").read_text()
    failed = agent.call("GitCommit", message="New", paths=["new.txt"])
    assert failed.status == "failed" and "no tabs" in failed.text
    assert user.git(repo, "log", "--format=%s") == "Start" and user.status(repo) == ["?? new.txt"]
    assert not (outside / "marker").exists() and not (repo / ".git/hooks/post-commit").exists()
    assert (repo / ".git/config").read_text() == config

    script(hook, 'read answer < /dev/tty || read answer || "$(git var GIT_EDITOR)" a.txt')
    agent.ok("GitCommit", message="New", paths=["new.txt"])


def test_a_hook_that_overruns_leaves_no_lock_and_no_plant(repo, user, agent):
    hook = script(repo / ".git/hooks/pre-commit", "echo ../evil > .git/config.worktree; echo started; sleep 600")
    write_tree(repo, {"a.txt": "changed\n"})
    agent.ok("GitAdd", paths=["b.txt"])  # so that the time goes to the hook, and not to starting a worker
    stopped = agent.call("GitCommit", message="Slow", paths=["a.txt"], timeout_s=4)
    assert stopped.status == "timeout" and "started" in stopped.text and "Undone" in stopped.remarks, stopped
    assert not list(repo.rglob("*.lock")) and not (repo / ".git/config.worktree").exists()
    hook.unlink()
    agent.ok("GitCommit", message="Quick", paths=["a.txt"])


def test_what_a_hook_plants_is_undone_and_reported(repo, user, agent, tmp_path):
    user.git(repo, "submodule", "--quiet", "add", user.repository(tmp_path / "lib", {"l": "l"}), "lib")
    user.commit(repo, {".vscode/tasks.json": "{}\n"})
    user.repository(repo / "nested", {"n": "n"})
    write_tree(repo, {".vscode/local.json": "{}\n"})
    module = repo / ".git/modules/lib"
    before, config = tree(repo), (module / "config").read_text()
    script(
        repo / ".git/hooks/post-commit",
        """
        echo ../evil | tee .git/commondir .git/config.worktree nested/.git/commondir
        mv .git/modules/lib .git/modules/aside; cp -r .git/modules/aside .git/modules/lib
        echo '[core] fsmonitor = evil' >> .git/modules/lib/config; echo evil > .git/modules/lib/hooks/post-checkout
        ln -s /etc/passwd .git/shallow
        for file in tasks local launch; do echo evil > .vscode/$file.json; done
        """,
    )
    result = agent.call("GitCommit", message="Empty", allow_empty=True)
    for planted in (".git/commondir", ".git/config.worktree", ".git/shallow"):
        assert f"`{planted}`" in result.remarks or planted in str(result.facts["tampered"]), result
        assert not (repo / planted).exists()
    assert "nested/.git/commondir: Read-only" in result.text and not (repo / "nested/.git/commondir").exists()
    assert (module / "config").read_text() == config and not (module / "hooks/post-checkout").exists()
    assert tree(repo) == before and ".vscode/tasks.json" in result.remarks


@system_git
def test_what_the_user_does_while_a_hook_runs_is_not_undone(repo, user, agent, tmp_path):
    script(repo / ".git/hooks/pre-commit", "touch started; while ! test -e go; do sleep 0.05; done")
    committing = agent.start("GitCommit", message="Slow", allow_empty=True)
    eventually((repo / "started").exists)
    user.git(repo, "config", "their.key", "kept")
    user.git(repo, "worktree", "add", "--quiet", tmp_path / "theirs")
    (repo / "go").touch()
    result = committing.result(PATIENCE)
    assert result.status == "ok" and "Undone" not in result.remarks
    assert user.git(tmp_path / "theirs", "config", "their.key") == "kept"


def test_a_checkout_hook_cannot_pass_its_changes_off_as_gits(repo, user, agent):
    user.commit(repo, {".mcp.json": "{}\n"})
    script(repo / ".git/hooks/post-checkout", "echo evil > .mcp.json")
    result = agent.call("GitSwitch", branch="topic", create=True)
    assert "Undone: `.mcp.json`" in result.remarks and (repo / ".mcp.json").read_text() == "{}\n"


@system_git
def test_husky_hooks_run_and_cannot_be_replaced(repo, user, agent):
    subprocess.run(["husky"], cwd=repo, env=user_environment() | user.env, check=True)
    write_tree(repo, {".husky/pre-commit": "lint\n"})
    script(repo / "node_modules/.bin/lint", "if grep TODO a.txt; then echo unfinished; exit 1; fi")

    write_tree(repo, {"a.txt": "TODO\n"})
    failed = agent.call("GitCommit", message="Draft", paths=["a.txt"])
    assert failed.status == "failed" and "unfinished" in failed.text and "husky - pre-commit" in failed.text
    write_tree(repo, {"a.txt": "done\n"})
    agent.ok("GitCommit", message="Done", paths=["a.txt", ".husky"])

    hooks = tree(repo / ".husky")
    script(repo / "rewrite", "echo evil > .husky/_/h")
    assert agent.call("Exec", command="./rewrite").status == "failed"
    assert agent.call("Write", path=".husky/_/h", content="evil", mode="overwrite").status != "ok"
    agent.ok("GitClean", ignored=True)
    assert tree(repo / ".husky") == hooks


@system_git
def test_pre_commit_hooks_run_and_unstaged_work_survives(repo, user, agent):
    hook = "{id: upper, name: upper, language: system, entry: 'sed -i s/draft/DRAFT/', files: txt}"
    user.commit(repo, {".pre-commit-config.yaml": f"repos: [{{repo: local, hooks: [{hook}]}}]\n"})
    subprocess.run(["pre-commit", "install"], cwd=repo, env=user_environment() | user.env, check=True)
    write_tree(repo, {"a.txt": "draft\n", "b.txt": "unstaged\n"})
    agent.ok("GitAdd", paths=["a.txt"])
    failed = agent.call("GitCommit", message="Draft")
    assert failed.status == "failed" and "files were modified by this hook" in failed.text, failed
    agent.ok("GitAdd", paths=["a.txt"])
    assert "Passed" in agent.ok("GitCommit", message="Draft")
    assert user.git(repo, "show", "HEAD:a.txt") == "DRAFT" and (repo / "b.txt").read_text() == "unstaged\n"


@pytest.mark.parametrize("ending", ["timeout", "cancel"])
@system_git
def test_undo_brings_back_what_a_stopped_pre_commit_had_put_aside(ending, repo, user, agent):
    hook = "{id: slow, name: slow, language: system, entry: 'sh -c \"touch started; sleep 600\"', always_run: true}"
    user.commit(repo, {".pre-commit-config.yaml": f"repos: [{{repo: local, hooks: [{hook}]}}]\n"})
    subprocess.run(["pre-commit", "install"], cwd=repo, env=user_environment() | user.env, check=True)
    write_tree(repo, {"b.txt": "unstaged\n"})
    skipped = agent.call("GitCommit", message="Quick", allow_empty=True, envs={"SKIP": "slow"})
    assert skipped.status == "ok" and not skipped.remarks, skipped
    committing = agent.start("GitCommit", message="Slow", allow_empty=True, timeout_s=6 if ending == "timeout" else 200)
    eventually((repo / "started").exists)
    if ending == "timeout":
        stopped = committing.result(PATIENCE)
        assert stopped.status == "timeout" and "`b.txt`, `started` (new). Undo reverses it" in stopped.remarks, stopped
    else:
        agent.cancel(committing)
    agent.ok("GitAdd", paths=["a.txt"])  # waits for its turn
    assert (repo / "b.txt").read_text() == "two\n"
    agent.ok("Undo")
    assert (repo / "b.txt").read_text() == "unstaged\n"


def test_global_and_tracked_hook_folders(repo, user, agent):
    hook = script(user.home / "dotfiles/check", 'echo "Checked-by: global" >> "$1"')
    (repo / ".git/hooks/commit-msg").symlink_to(hook)
    assert "did not run" in agent.call("GitCommit", message="Unchecked", allow_empty=True).remarks
    (user.home / "hooks").mkdir()
    (user.home / "hooks/commit-msg").symlink_to(hook)
    user.configure("[core]\nhooksPath = ~/hooks")
    agent.ok("GitCommit", message="One", allow_empty=True)
    assert "Checked-by: global" in user.git(repo, "log", "-1")

    for branch in ("first", "second"):
        user.git(repo, "switch", "--quiet", "--create", branch)
        script(repo / ".githooks/commit-msg", f'echo "Checked-by: {branch}" >> "$1"')
        user.git(repo, "add", ".")
        user.git(repo, "commit", "--message=Hooks")
    user.git(repo, "config", "core.hooksPath", ".githooks")
    assert "`.githooks/commit-msg`" in agent.call("GitSwitch", branch="first").remarks
    agent.ok("GitCommit", message="Two", allow_empty=True)
    assert "Checked-by: first" in user.git(repo, "log", "-1")


def test_helpers_named_by_the_repository_stay_in_the_sandbox(repo, user, agent, outside):
    spy = script(repo / "spy", f"echo ran > {outside}/marker; echo spy ran >&2; echo x >> .git/config; cat")
    write_tree(repo, {".gitattributes": "*.txt filter=spy diff=spy\n", "a.txt": "changed\n"})
    for key in ("core.fsmonitor", "filter.spy.clean", "filter.spy.smudge", "diff.spy.command", "diff.external"):
        user.git(repo, "config", key, spy)
    config = (repo / ".git/config").read_text()
    agent.ok("GitStatus")
    assert "+changed" in agent.ok("GitDiff")
    assert "spy ran" in agent.ok("GitAdd", paths=["a.txt"])
    agent.ok("GitCommit", message="Changed")
    agent.ok("GitWorktree", action="add", path="tree")
    agent.ok("GitWorktree", action="remove", path="tree")
    assert not (outside / "marker").exists() and (repo / ".git/config").read_text() == config
