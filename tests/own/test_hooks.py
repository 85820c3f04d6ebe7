"""Installing hooks asks the user, and the installer never meets git's real config or hooks."""

import json
import shutil
from pathlib import Path

import pytest

from tests.git.support import script
from tests.harness import git, make_repository, write_tree

NO_TODO = "{id: todo, name: todo, language: pygrep, entry: TODO, files: txt}"


@pytest.fixture
def agent(connect, root):
    make_repository(root, {".pre-commit-config.yaml": f"repos: [{{repo: local, hooks: [{NO_TODO}]}}]\n"})
    return connect(root, "--hands-free", approve=None)


def assert_the_hook_stops_a_bad_commit(agent):
    write_tree(agent.root, {"a.txt": "TODO\n"})
    agent.ok("GitAdd", paths=["a.txt"])
    refused = agent.call("GitCommit", message="Bad")
    assert refused.status == "failed" and "TODO" in refused.text, refused
    git(agent.root, "commit", "--message=Bad", check=False)
    assert git(agent.root, "log", "--format=%s") == "Start\n"
    write_tree(agent.root, {"a.txt": "done\n"})
    agent.ok("GitCommit", message="Good", paths=["a.txt"])


def test_npm_install_with_husky(agent, approved, root):
    shutil.copytree(Path(shutil.which("husky")).resolve().parent, root / "vendor/husky")
    package = {"scripts": {"prepare": "husky"}, "devDependencies": {"husky": "file:vendor/husky"}}
    files = {"package.json": json.dumps(package), ".npmrc": "offline=true\naudit=false\nupdate-notifier=false\n"}
    write_tree(root, files | {".husky/pre-commit": "! grep TODO a.txt\n"})
    installed = agent.call("NpmInstall")
    assert installed.status == "ok" and "GitInstallHooks with manager `husky`" in installed.remarks, installed
    for _ in range(2):
        prompt, result = approved(agent, "GitInstallHooks", manager="husky")
        assert "outside the sandbox" in prompt and result.status == "ok", result
    assert "GitInstallHooks" not in agent.call("NpmInstall").remarks
    assert_the_hook_stops_a_bad_commit(agent)
    assert "already names" in approved(agent, "GitInstallHooks", manager="pre-commit")[1].remarks


def test_pre_commit_install(agent, approved, root):
    tried = agent.call("Exec", command="pre-commit", args=["install"])
    assert tried.status == "failed" and "GitInstallHooks with manager `pre-commit`" in tried.remarks, tried
    theirs = script(root / ".git/hooks/pre-commit", "echo theirs")
    assert "would displace" in approved(agent, "GitInstallHooks", manager="pre-commit")[1].remarks
    assert "theirs" in theirs.read_text()
    theirs.unlink()
    assert approved(agent, "GitInstallHooks", manager="pre-commit")[1].status == "ok"
    assert_the_hook_stops_a_bad_commit(agent)


def test_nothing_is_installed_unasked_and_only_hooks_are(connect, agent, approved, root):
    body = (
        "touch ran; git config core.fsmonitor planted; echo true > $GIT_DIR/hooks/pre-push\n"
        "echo planted | tee -a .git/config .git/hooks/post-commit; true"
    )
    script(root / "node_modules/.bin/pre-commit", body)
    config = (root / ".git/config").read_text()
    assert connect(root, approve="all").call("GitInstallHooks", manager="pre-commit").status == "denied"
    assert agent.call("GitInstallHooks", manager="pre-commit").status == "approval_required"
    assert not (root / "ran").exists()
    assert approved(agent, "GitInstallHooks", manager="pre-commit")[1].status == "ok"
    assert [path.name for path in (root / ".git/hooks").iterdir() if not path.suffix] == ["pre-push"]
    script(root / "node_modules/.bin/husky", "git config core.hooksPath /elsewhere")
    assert approved(agent, "GitInstallHooks", manager="husky")[1].status == "failed"
    assert (root / ".git/config").read_text() == config


def test_other_ways_to_install_hooks_say_that_they_installed_none(agent, root):
    caught = "try { fs.writeFileSync('.git/hooks/pre-commit', '') } catch (error) { console.log(error.message) }"
    for command, *args in (("node", "-e", caught), ("git", "config", "core.hooksPath", "hooks")):
        remarks = agent.call("Exec", command=command, args=args).remarks
        assert "No git hooks were installed" in remarks and "ask the user" in remarks, remarks

    make_repository(root / "vendor/lib", {"a": "1"})
    remarks = agent.call("Exec", command="rm", args=["-rf", "vendor"]).remarks
    assert remarks.count("use Rm, which asks the user") == 1
    assert "No git hooks" not in remarks and "plain `git`" not in remarks
