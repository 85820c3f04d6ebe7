"""Several agents in one workspace, with or without worktrees beneath its root."""

import shutil

import pytest

from tests.harness import git, make_repository, write_tree
from tests.worktrees.conftest import install_editable


def test_tests_in_a_worktree_beneath_the_root_run_its_own_code(agent, library):
    agent.ok("GitWorktree", action="add", path="wt")
    passing = agent.call("Pytest", cwd="wt")
    assert passing.status == "ok" and f"commands find `{library}/.venv`" in passing.remarks, passing
    agent.ok("Edit", path="wt/src/calc/__init__.py", old="a + b", new="a - b")
    broken = agent.call("Pytest", cwd="wt")
    assert broken.status == "failed" and "`src` went first on PYTHONPATH" in broken.remarks, broken
    parent = agent.call("Pytest", paths=["tests"])
    assert parent.status == "ok" and "worktree" not in parent.remarks


def test_an_install_by_setuptools_finder_is_redirected_too(agent, root):
    setup = "from setuptools import setup\nsetup(name='calc', packages=['calc'], package_dir={'calc': 'lib/calc'})"
    install_editable(make_repository(root, {"setup.py": setup, "lib/calc/__init__.py": ""}))
    assert list(root.glob(".venv/lib/*/site-packages/__editable__*finder.py"))
    git(root, "worktree", "add", "wt")
    for cwd in (root, root / "wt"):
        printed = agent.ok("PythonRun", code="import calc; print(calc.__file__)", cwd=str(cwd))
        assert printed == f"{cwd}/lib/calc/__init__.py\n"


def test_searches_skip_a_worktree_unless_it_is_named(agent, root):
    make_repository(root, {"a.txt": "old\n", ".gitignore": "*.log\n"})
    git(root, "worktree", "add", "trees/wt")
    make_repository(root / "vendor/other", {"b.txt": "old\n"})
    write_tree(root, {"trees/wt/run.log": "old\n"})
    for found in (agent.ok("Grep", pattern="old"), agent.ok("Glob", pattern="**/*.txt")):
        assert "a.txt" in found and "vendor/other/b.txt" in found and "wt" not in found
    for named in ({"path": "trees/wt"}, {"include": "trees/wt/**"}):
        found = agent.ok("Grep", pattern="old", **named)
        assert "trees/wt/a.txt" in found and "run.log" not in found
    agent.ok("Sed", pattern="old", replacement="new", paths=["."])
    assert [(root / name).read_text() for name in ("a.txt", "trees/wt/a.txt")] == ["new\n", "old\n"]
    agent.ok("Sed", pattern="old", replacement="own", paths=["trees/wt"])
    assert (root / "trees/wt/a.txt").read_text() == "own\n"


def test_worktrees_beside_a_bare_repository_are_searched(agent, root, outside):
    git(root, "clone", "--bare", make_repository(outside, {"a.txt": "text\n"}), ".git")
    git(root, "worktree", "add", "main")
    assert "main/a.txt" in agent.ok("Grep", pattern="text")


@pytest.mark.parametrize("settings_are_tracked", [False, True])
def test_a_worktree_in_an_agents_protected_folder_is_an_ordinary_checkout(connect, root, settings_are_tracked):
    settings = {".claude/settings.json": "{}"}
    make_repository(root, {"a.txt": "old\n", ".envrc": "kept", **(settings if settings_are_tracked else {})})
    git(root, "worktree", "add", tree := ".claude/worktrees/w")
    write_tree(write_tree(root, settings) / tree, settings)
    agent = connect(root, "--hands-free")

    def command_writes(path, **options):
        return agent.call("Exec", command="bash", args=["-c", f"echo x >> {path}"], **options).status == "ok"

    agent.ok("Edit", path=f"{tree}/a.txt", old="old", new="new")
    assert command_writes(f"{tree}/a.txt") and not command_writes(f"{tree}/a.txt", sandbox="readonly")
    assert command_writes(f"{tree}/a.txt")
    agent.ok("Undo")
    agent.ok("GitCommit", message="Work", all=True, cwd=tree)
    assert git(root, "show", "w:a.txt") == "new\nx\n"
    inner = [f"{tree}/{name}" for name in (".git", ".envrc", ".claude/settings.json")]
    for path in (*inner, ".claude/settings.json", ".claude/worktrees/beside"):
        assert agent.call("Write", path=path, content="x", mode="append").status == "denied", path
        assert not command_writes(path), path
    shutil.move(root / tree / ".git", root / "pointer")
    assert not command_writes(f"{tree}/a.txt")


def test_a_commit_names_the_files_that_other_agents_changed(connect, root):
    make_repository(root, dict.fromkeys(("mine", "theirs", "both", "undone", "discarded"), "0\n"))
    agent, other = connect(root, "--agent", "committer"), connect(root, "--agent", "colleague")

    def append(who, *paths):
        for path in paths:
            who.ok("Write", path=path, content="more\n", mode="append")

    append(other, "theirs", "both", "discarded", "undone")
    other.ok("Undo")
    git(root, "checkout", "discarded")
    append(agent, "mine", "both", "undone", "discarded")
    assert "other agents" not in agent.call("GitCommit", message="Mine", paths=["mine"]).remarks
    made = agent.call("GitCommit", message="All", all=True)
    assert made.status == "ok" and "other agents' work: `colleague` changed `both`, `theirs`." in made.remarks, made
    append(agent, "theirs")
    again = agent.call("GitCommit", message="Again", all=True)
    assert again.status == "ok" and "other agents" not in again.remarks
