"""`stockade diff` and `stockade undo` find the right history or say that they did not, and `clean` shows its size."""

import re
import shlex

import pytest

from broker.cli.chosen_history import exit_code
from tests.harness import make_repository, write_tree
from tests.lasting.support import start_job

COMMANDS = (("diff",), ("undo", "--list"), ("undo", "--dry-run"), ("undo",), ("undo", "--all"))


def edit(agent, path="src/a.txt", new="new"):
    agent.ok("Edit", path=path, old="old", new=new)
    return agent


@pytest.fixture
def project(root):
    return make_repository(root, {"src/a.txt": "old\n", "src/b.txt": "old\n", "src/deep/c.txt": "old\n"})


def refusals(daemon, *flags, cwd):
    """What each command says, given that none succeeds or shows anything."""
    for command in COMMANDS:
        done = daemon.cli(*command, *flags, cwd=cwd)
        assert (done.returncode, done.stdout) == (2, "") and "no net change" not in done.stderr, done
        yield done.stderr


def suggested(error):
    """The first flags that an error offers."""
    return shlex.split(re.search("`(--root .*?)`", error)[1])


def test_in_a_subfolder_they_use_the_workspaces_history(daemon, connect, project):
    edit(connect(project, "--agent", "ann"))
    assert daemon.cli("call", "Changes", cwd=project / "src").returncode == 0  # which leaves an empty history there
    at_the_top, here = daemon.cli("diff", cwd=project), project / "src/deep"
    shown = daemon.cli("diff", cwd=here)
    assert (shown.returncode, shown.stdout) == (0, at_the_top.stdout) and "+++ b/src/a.txt\n" in shown.stdout
    assert f"history of `{project}`" in shown.stderr and "Using" not in at_the_top.stderr
    assert "\tann\tEdit src/a.txt" in daemon.cli("undo", "--list", "--agent", "ann", cwd=here).stdout
    for error in refusals(daemon, "--root", ".", cwd=here):  # a root that is named is never widened
        assert f"--root {project}`" in error
    assert daemon.cli("undo", cwd=here).returncode == 0 and (project / "src/a.txt").read_text() == "old\n"


def test_the_nearest_history_with_that_agents_work_is_the_one(daemon, connect, project):
    edit(connect(project, "--agent", "ann"))
    edit(connect(project / "src", "--agent", "bob"), "b.txt")
    here = project / "src/deep"
    assert re.findall(r"\+\+\+ (.*)", daemon.cli("diff", cwd=here).stdout) == ["b/b.txt"]
    assert re.findall(r"\+\+\+ (.*)", daemon.cli("diff", "--agent", "ann", cwd=here).stdout) == ["b/src/a.txt"]
    assert suggested(daemon.cli("diff", cwd=project).stderr) == ["--root", f"{project}/src"]


def test_a_mistyped_agent_is_told_the_agents(daemon, connect, project):
    edit(connect(project, "--agent", "ann"))
    edit(connect(project, "--agent", "bob"), "src/b.txt")
    for error in refusals(daemon, "--agent", "anne", cwd=project):
        assert "`anne`" in error and "`bob`, `ann`" in error
    assert (project / "src/a.txt").read_text() == (project / "src/b.txt").read_text() == "new\n"
    assert daemon.cli("undo", "--agent", "ann", cwd=project).returncode == 0
    nothing_left = daemon.cli("diff", "--agent", "ann", cwd=project)
    assert (nothing_left.returncode, nothing_left.stdout) == (0, "") and "no net change" in nothing_left.stderr


def test_work_in_a_worktree_is_never_taken_for_no_work(daemon, connect, project):
    edit(connect(project, "--agent", "ann", "--worktree", "feature"), new="there")
    there = ["--root", str(project), "--worktree", "feature"]
    for flags in ((), ("--agent", "ann")):
        assert all(suggested(error) == there for error in refusals(daemon, *flags, cwd=project))
    assert "+there\n" in daemon.cli("diff", *there, cwd="/").stdout
    assert "+there\n" in daemon.cli("diff", "--worktree", "feature", cwd=project / "src/deep").stdout

    in_the_checkout = edit(connect(project, "--agent", "ann"))
    shown = daemon.cli("diff", "--agent", "ann", cwd=project)
    assert shown.returncode == 0 and "+new\n" in shown.stdout and suggested(shown.stderr) == there
    in_the_checkout.ok("Undo")
    empty = daemon.cli("diff", "--agent", "ann", cwd=project / "src")
    assert empty.returncode == 2 and "no net change" not in empty.stderr and suggested(empty.stderr) == there
    assert daemon.cli("diff", "--since", "2999-01-01", cwd=project).returncode == 0


def test_a_folder_without_a_history_is_told_the_histories_and_gets_none(own_daemon, tmp_path, outside):
    assert all("No other history" in error for error in refusals(own_daemon, cwd=outside))
    root = write_tree(tmp_path / "two words", {"src/a.txt": "old\n"})
    edit(own_daemon.connect(root))
    for error in refusals(own_daemon, cwd=outside):
        assert suggested(error) == ["--root", str(root)] and error.count("--root") == 1
    assert suggested(own_daemon.cli("diff", cwd="/").stderr) == suggested(error)  # which cannot be a root
    assert "+new\n" in own_daemon.cli("diff", *suggested(error), cwd=outside).stdout


def test_a_history_without_a_record_of_its_roots_is_found_in_its_workspace(own_daemon, project):
    edit(own_daemon.connect(project))
    own_daemon.close()
    [record] = own_daemon.home.glob("state/undo/*.roots")
    for folder in (project, project / "src"):
        record.unlink()
        assert "+new\n" in own_daemon.cli("diff", cwd=folder).stdout
        own_daemon.close()


@pytest.mark.parametrize(("facts", "code"), [({}, 0), ({"incomplete": False}, 0), ({"incomplete": True}, 1)])
def test_an_incomplete_result_exits_with_1(facts, code):
    assert exit_code({"isError": False, "_meta": {"stockade/run": facts}}) == code


def test_clean_shows_the_history_and_frees_it_only_when_told_and_idle(own_daemon, project):
    def clean(*flags):
        return own_daemon.cli("clean", *flags, cwd=project)

    def can_undo():
        return own_daemon.cli("undo", "--dry-run", cwd=project).returncode == 0

    assert "Nothing is kept" in clean().stdout
    edit(own_daemon.connect(project))
    own_daemon.close()
    for flags in ((), ("--all",)):
        heading, row = (re.split(r"\s\s+", line.strip()) for line in clean(*flags).stdout.splitlines()[:2])
        sizes = dict(zip(heading, row, strict=True))
        assert (sizes["home"], sizes["workspace"]) == ("0 B", str(project)) and sizes["history"].endswith("iB")
    assert can_undo()

    agent = own_daemon.connect(project, "--allow-command=sh")
    assert "is in use" in clean("--only", "history").stderr and can_undo()
    start_job(agent, "up", "Exec", command="sh", args=["-c", "echo up; sleep 600"], sandbox="container")
    own_daemon.close_agents()
    assert "is in use" in clean("--only", "history").stderr and can_undo()
    own_daemon.close()

    assert own_daemon.cli("call", "Exec", '{"command": "true"}', "--approve", "all", cwd=project).returncode == 0
    assert clean("--only", "history").returncode == 0 and not can_undo()
    assert not list(own_daemon.home.glob("state/undo/*"))
    agent = own_daemon.connect(project, "--allow-command=sh")  # the same daemon begins a new history
    agent.ok("Exec", command="sh", args=["-c", "rm -r src"])
    agent.ok("Undo")
    assert (project / "src/a.txt").read_text() == "new\n"
