"""`paths` holds names, and for the tools that read also patterns, which mean what they do in Grep."""

import pytest

from tests.git.support import system_git
from tests.harness import write_tree

FILES = ["top.py", "src/a.py", "src/b.c", "src/deep/c.py", "src/deep/.d.h", "app/[id]/page.tsx", "app/i/page.tsx"]


@pytest.fixture
def project(repo, user):
    user.commit(repo, dict.fromkeys(FILES, "needle\n"), "Files")
    return repo


def test_a_pattern_selects_files_in_every_tool_that_reads(project, user, agent):
    user.commit(project, {"b.txt": "other\n"}, "Other")
    write_tree(project, dict.fromkeys(FILES, "needle changed\n"))
    for tool, arguments in (
        ("GitDiff", {"stat": True}),
        ("GitStatus", {}),
        ("GitShow", {"ref": "HEAD~1", "stat": True}),
        ("GitLog", {"stat": True}),
        ("GitGrep", {"pattern": "needle"}),
        ("GitLsFiles", {}),
        ("GitLsFiles", {"ref": "HEAD"}),
    ):
        shown = agent.ok(tool, paths=["*.py"], **arguments)
        assert [name for name in FILES if name in shown] == ["top.py", "src/a.py", "src/deep/c.py"], (tool, shown)
    assert agent.ok("GitLsFiles", paths=["*.py"], ref="HEAD", cwd="src").split() == ["a.py", "deep/c.py"]


def test_a_pattern_means_what_it_does_in_grep(project, agent):
    alone = ["*.{py,c}", "./*.py", "src/*.py", "src/**/*.py", "*.[ch]", "[[:lower:]].*", "d*/", "!*.py", "?.py"]
    alone += ["app/[id]/page.tsx", "app/[id]/*.tsx", "app/[ij]/*", "**/deep/*", "src/**"]
    for patterns in (*([pattern] for pattern in alone), ["*.py", "!deep"], ["*.c", "app/*/page.tsx", "!app/[id]"]):
        by_git = agent.ok("GitGrep", pattern="needle", paths=patterns, names_only=True).split()
        searched = agent.ok("Grep", pattern="needle", include=patterns)
        assert by_git and by_git == sorted(name for name in FILES if name in searched), (patterns, searched)


@system_git
def test_a_name_that_a_file_has_or_had_is_no_pattern(project, user, agent):
    user.commit(project, {"app/i/page.tsx": "other\n"}, "Other")
    write_tree(project, {"*.py": "needle\n"})
    user.git(project, "add", ".")
    user.git(project, "rm", "--quiet", ":(literal)app/[id]/page.tsx")
    user.git(project, "commit", "--message=Removed")
    assert agent.ok("GitLsFiles", paths=["*.py"]) == "*.py\n"
    log = agent.ok("GitLog", paths=["app/[id]/page.tsx"])
    assert "Removed" in log and "Files" in log and "Other" not in log


@system_git
def test_a_tool_that_changes_things_says_that_it_takes_no_pattern(project, user, agent):
    write_tree(project, {"top.py": "changed\n", "new.py": "new\n"})
    user.git(project, "add", "top.py")
    for tool in ("GitClean", "GitReset", "GitAdd"):
        refused = agent.call(tool, paths=["*.py"])
        assert refused.status == "invalid" and "takes no pattern" in refused.remarks, refused
    agent.ok("GitReset", paths=["top.py"])
    agent.ok("GitClean", paths=["new.py"])
    assert user.status(project) == [" M top.py"]


@system_git
def test_null_is_a_files_name(repo, user, agent):
    write_tree(repo, {"null": "x\n", "a.txt": "staged\n"})
    user.git(repo, "add", "a.txt")
    agent.ok("GitCommit", message="Null", paths="null")
    assert user.git(repo, "show", "--name-only", "--format=") == "null" and user.status(repo) == ["M  a.txt"]
