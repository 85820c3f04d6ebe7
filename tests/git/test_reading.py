"""The read tools, for an agent that has only the `readonly` level."""

import json

import pytest

from catalog.registry import load
from tests.git.support import GIT_BUILDS, User, path_with_git
from tests.harness import write_tree

ODD = "app/[id]/$slug (copy).tsx"


@pytest.fixture(scope="module", params=GIT_BUILDS)
def project(request, daemon, tmp_path_factory):
    base = tmp_path_factory.mktemp("reading")
    user = User(base / "home")
    user.env["PATH"] = path_with_git(request.param)
    user.configure("[core]\npager = sleep 600\neditor = sleep 600\n[color]\nui = always\n[diff]\nexternal = false")
    files = {"a.txt": "one\ntwo\n", ODD: "odd\n", "app/i/$slug (copy).tsx": "plain\n", ".gitignore": "*.log\n"}
    repo = user.repository(base / "proj", files | {"logo.png": b"\x89PNG\0\0", "größe.txt": b"caf\xe9\n"})
    user.git(repo, "tag", "-m", "Release", "v1.9")
    user.git(repo, "branch", "old")
    user.commit(repo, {"a.txt": "one\nneedle\n"}, "Add a needle")
    user.git(repo, "tag", "v1.10")
    user.git(repo, "remote", "add", "origin", "https://me:hunter2@example.invalid/r.git")
    user.git(repo, "worktree", "add", "--quiet", base / "elsewhere", "old")
    write_tree(repo, {"a.txt": "stashed\n"})
    user.git(repo, "stash", "push", "--message=Later")
    write_tree(repo, {ODD: "staged\n"})
    user.git(repo, "add", "app")
    write_tree(repo, {"größe.txt": b"\xff\n", "new.txt": "n\n", "x.log": "l\n", ".env": "KEY=value\n"})
    agent = daemon.connect(repo, "--levels", "readonly", env=user.env)
    yield user, repo, agent
    agent.close()


SAME_AS_GIT = [
    ("GitStatus", {}, "status --short --branch"),
    ("GitDiff", {"staged": True}, "diff --staged --no-ext-diff"),
    ("GitDiff", {"ref": "old..main", "context": 0}, "diff -U0 --no-ext-diff old..main"),
    ("GitShow", {"ref": "v1.10", "paths": ["a.txt"]}, "show v1.10 -- a.txt"),
    ("GitShow", {"ref": "old", "file": "a.txt"}, "show old:a.txt"),
    ("GitBlame", {"path": "a.txt", "offset": 2, "limit": 1}, "blame --date=short -L2,2 a.txt"),
    ("GitGrep", {"pattern": "TW.", "ref": "old", "ignore_case": True}, "grep -n two old"),
    ("GitLsFiles", {}, "ls-files"),
    ("GitLsFiles", {"kind": "untracked"}, "ls-files -o --exclude-standard"),
    ("GitLsFiles", {"ref": "old", "paths": ["app"]}, "ls-tree -r --name-only old app"),
    ("GitRevParse", {"ref": "HEAD@{1}"}, "rev-parse HEAD@{1}"),
    ("GitRevParse", {"show": "name"}, "branch --show-current"),
    ("GitRevParse", {"merge_base": "old"}, "rev-parse old"),
    ("GitReflog", {"limit": 2}, "reflog -2"),
    ("GitBranchList", {"contains": "main"}, "branch -vv --contains main"),
    ("GitTagList", {"pattern": "v1.*"}, "tag -n1 --sort=-v:refname"),
    ("GitStashList", {}, "stash list"),
    ("GitWorktreeList", {}, "worktree list"),
]


@pytest.mark.parametrize(("tool", "arguments", "command"), SAME_AS_GIT)
def test_it_says_what_plain_git_says(project, tool, arguments, command):
    user, repo, agent = project
    expected = user.git(repo, "-c", "color.ui=false", "-c", "core.quotePath=false", *command.split())
    result = agent.call(tool, **arguments)
    assert (result.status, result.facts["level"]) == ("ok", "readonly"), result
    assert expected and result.text.rstrip("\n") == expected


def test_the_log_is_one_line_a_commit_and_filters(project):
    _, _, agent = project
    assert [line.split(" ", 1)[1] for line in agent.ok("GitLog").splitlines()] == [
        "2024-01-02 Test User: (HEAD -> main, tag: v1.10) Add a needle",
        "2024-01-02 Test User: (tag: v1.9, old) Start",
    ]
    for only in ({"limit": 1}, {"grep": "a needle"}, {"changing": "needle"}, {"ref": "old.."}):
        assert agent.ok("GitLog", **only).endswith("needle\n")
    assert "Start" not in agent.ok("GitLog", author="--output=x")


def test_a_path_is_a_name_and_not_a_pattern(project):
    _, _, agent = project
    assert agent.ok("GitLsFiles", paths=[ODD]) == f"{ODD}\n"
    assert agent.ok("GitShow", file="$slug (copy).tsx", cwd="app/i") == "plain\n"


def test_output_is_valid_text_without_passwords_or_binaries(project):
    _, _, agent = project
    assert "+\\xff" in agent.ok("GitDiff") and "größe.txt" in agent.ok("GitDiff", stat=True)
    assert agent.ok("GitShow", file="logo.png").startswith("Binary content")
    assert "origin\thttps://***@example.invalid/r.git (fetch)" in agent.ok("GitRemoteList")
    assert agent.call("GitGrep", pattern="--no-such-text").status == "ok"


def test_a_mistake_gets_gits_own_message(project):
    failed = project[2].call("GitLog", ref="nowhere")
    assert failed.status == "failed" and "nowhere" in failed.text


WRITES = {
    "GitInit": {"path": "fresh"},
    "GitAdd": {"paths": ["."]},
    "GitCommit": {"message": "No"},
    "GitRestore": {"paths": ["."]},
    "GitReset": {"mode": "hard"},
    "GitRm": {"paths": ["a.txt"]},
    "GitMv": {"source": "a.txt", "destination": "z.txt"},
    "GitClean": {},
    "GitBranch": {"name": "fresh"},
    "GitSwitch": {"branch": "fresh", "create": True},
    "GitTag": {"name": "fresh"},
    "GitStash": {},
    "GitMerge": {"ref": "old"},
    "GitRebase": {"ref": "old"},
    "GitCherryPick": {"refs": ["old"]},
    "GitRevert": {"refs": ["HEAD"]},
    "GitApply": {"path": "new.txt"},
    "GitBisect": {"action": "start"},
    "GitWorktree": {"action": "add", "path": "tree"},
    "GitRemote": {"action": "remove", "name": "origin"},
    "GitSubmodule": {"action": "update"},
    "GitClone": {"url": ".", "path": "copy"},
    "GitFetch": {},
    "GitPull": {},
    "GitPush": {},
    "GitInstallHooks": {"manager": "husky"},
}
READS = {tool: arguments for tool, arguments, _ in SAME_AS_GIT} | {"GitLog": {}, "GitRemoteList": {}}


def test_every_tool_is_covered_here():
    assert {name for name, tool in load().items() if tool.spec.toolset == "git"} == READS.keys() | WRITES.keys()


@pytest.mark.parametrize("tool", WRITES)
def test_a_reviewer_cannot_write(project, tool):
    user, repo, agent = project
    before = user.git(repo, "status", "--short", "--branch")
    assert agent.call(tool, **WRITES[tool]).status == "denied"
    assert user.git(repo, "status", "--short", "--branch") == before


def test_a_reviewer_can_ask_what_a_write_would_do(project):
    _, repo, agent = project
    assert agent.ok("GitClean", dry_run=True) == "Would remove new.txt\n" and (repo / "new.txt").exists()


@pytest.mark.parametrize("tool", READS)
def test_no_tool_reads_a_repository_outside(project, tool):
    assert project[2].call(tool, cwd="../elsewhere", **READS[tool]).status == "denied"


def test_each_write_shows_what_it_would_do_and_waits(project, connect, daemon):
    user, repo, _ = project
    agent = connect(repo, env=user.env, approve="ask")
    for tool, arguments in WRITES.items():
        assert agent.call(tool, **arguments).status == "approval_required", tool
    waiting = json.loads(daemon.cli("approvals", "--json").stdout)
    shown = "\n".join(each["message"] for each in waiting if each["root"] == str(repo))
    for expected in ("Would remove new.txt", "DISCARD all uncommitted changes", "?? new.txt", "Add a needle"):
        assert expected in shown
    assert '{"' not in shown.partition("GitInit")[2].partition("GitPush")[0] and "hunter2" not in shown
