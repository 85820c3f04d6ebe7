"""A file tool or a checkout changes a protected path once the user has said yes to the diff, and only then."""

import io
import os
import tarfile
import time

import pytest

from catalog.confinement import Confinement, fingerprint
from protocol.errors import Denied
from protocol.outcome import ProtectedChange
from protocol.workspace import Workspace
from tests.harness import git, make_repository, write_tree

TASKS = ".vscode/tasks.json"
FILES = {TASKS: "old task\n", ".vscode/other.json": "other\n", ".mcp.json": "old server\n", "plain.txt": "new text\n"}


@pytest.fixture
def agent(connect, root):
    make_repository(root, FILES)
    return connect(root, "--allow-command", "python3", approve="local")


@pytest.fixture
def ask(daemon):
    """Makes a call that must ask, and returns the question's id and text."""

    def call(agent, tool, /, **arguments):
        asked = agent.call(tool, **arguments)
        assert asked.status == "approval_required", asked
        id = asked.facts["approval"]
        return id, daemon.cli("approvals").stdout.partition(id)[2].partition("stockade approve")[0]

    return call


@pytest.fixture
def agree(daemon, ask, root):
    """Says yes to a call that has changed nothing yet, and repeats it. Returns the question and the result."""

    def call(agent, tool, /, status="ok", **arguments):
        before = tree(root)
        id, question = ask(agent, tool, **arguments)
        assert tree(root) == before
        assert daemon.cli("approve", id).returncode == 0
        result = agent.call(tool, **arguments)
        assert result.status == status, result
        return question, result

    return call


def tree(root):
    paths = (path for path in root.rglob("*") if ".git" not in path.parts)
    return {str(it.relative_to(root)): (it.lstat().st_mode, it.is_file() and it.read_bytes()) for it in paths}


def branch(root, name, files):
    git(root, "switch", "--quiet", "--create", name)
    write_tree(root, files)
    git(root, "add", "--all")
    git(root, "commit", "--quiet", f"--message={name}")
    git(root, "switch", "--quiet", "main")


PATCH = f"--- a/{TASKS}\n+++ b/{TASKS}\n@@\n-old task\n+new text\n--- /dev/null\n+++ b/b.txt\n@@\n+b\n"


@pytest.mark.parametrize(
    ("tool", "arguments", "shown", "path"),
    [
        ("Write", {"path": ".claude/a/settings.json", "content": "new text\n"}, "+new text", ".claude/a/settings.json"),
        ("Write", {"path": ".mcp.json", "content": "new text\n", "mode": "overwrite"}, "-old server", ".mcp.json"),
        ("Edit", {"path": TASKS, "old": "old task", "new": "new text"}, "+new text", TASKS),
        ("Patch", {"patch": PATCH}, "+new text", TASKS),
        ("Cp", {"source": "plain.txt", "destination": ".vscode"}, "+new text", ".vscode/plain.txt"),
        ("Cp", {"source": ".vscode", "destination": ".zed"}, "+old task", None),
        ("Mv", {"source": "plain.txt", "destination": TASKS, "overwrite": True}, "+new text", TASKS),
        ("Mv", {"source": ".vscode", "destination": "was"}, f"Remove {TASKS}", None),
        ("Rm", {"paths": [".mcp.json", TASKS]}, "Remove .mcp.json", None),
        ("Chmod", {"paths": [TASKS], "mode": "755"}, "755", None),
        ("Mkdir", {"paths": [".cursor"]}, ".cursor", None),
    ],
)
def test_a_file_tool_asks_with_the_diff_and_so_does_its_undo(agent, root, agree, tool, arguments, shown, path):
    before = tree(root)
    question, _ = agree(agent, tool, **arguments)
    assert shown in question and tree(root) != before
    assert not path or (root / path).read_text() == "new text\n"
    agree(agent, "Undo")
    assert tree(root) == before


def test_no_earlier_answer_and_no_policy_covers_it(agent, connect, root, daemon, ask, agree):
    careful = connect(root, approve="ask")
    assert daemon.cli("approve", ask(careful, "Write", path="a", content="a")[0], "--workspace").returncode == 0
    careful.ok("Write", path="b", content="b")
    write = {"path": TASKS, "content": "new\n", "mode": "overwrite"}
    assert daemon.cli("approve", ask(careful, "Write", **write)[0], "--tool").returncode != 0
    agree(careful, "Write", **write)
    ask(careful, "Write", **write)

    free = connect(root)
    for refused in (free.call("Rm", paths=[TASKS]), free.call("Patch", patch=PATCH.replace("old task", "new"))):
        assert refused.status == "denied" and "--approve local" in refused.remarks, refused
    for path in (".git/config", ".vscode/.git/config", ".vscode/.GIT"):
        assert agent.call("Write", path=path, content="x", mode="append").status == "denied"
    assert agent.call("Ln", target=TASKS, path="second", hard=True).status == "denied"
    assert agent.call("Exec", command="python3", args=["-c", f"open('{TASKS}', 'w')"]).status == "failed"
    assert (root / TASKS).read_text() == "new\n"


def test_the_yes_is_for_the_content_that_was_shown(agent, root, daemon, ask, agree):
    copy = {"source": "plain.txt", "destination": TASKS, "overwrite": True}
    assert daemon.cli("approve", ask(agent, "Cp", **copy)[0]).returncode == 0
    (root / "plain.txt").write_text(f"{'padding ' * 3000}\x1b]0;swapped\x07\n")
    assert "swapped" in ask(agent, "Cp", **copy)[1]
    (root / "plain.txt").write_text("x\n" * 200_000)
    assert agent.call("Cp", **copy).status == "denied"
    assert (root / TASKS).read_text() == "old task\n"

    (root / "plain.txt").write_text("shown\n")
    with open(root / "plain.txt", "a") as held:  # as a running job can
        agree(agent, "Mv", **copy)
        held.write("later\n")
    assert (root / TASKS).read_text() == "shown\n"


def test_content_that_changes_during_the_call_is_refused(root):
    path = f"{root}/.mcp.json"
    confinement = Confinement(Workspace(root=str(root))).opened(ProtectedChange({path: fingerprint(b"shown")}))
    confinement.require_approved(path, fingerprint(b"shown"))
    for other in ((path, fingerprint(b"swapped")), (f"{root}/.envrc", fingerprint(b"shown"))):
        with pytest.raises(Denied):
            confinement.require_approved(*other)


def test_an_archive_and_a_chain_ask_too(agent, root, agree):
    with tarfile.open(root / "a.tar", "w") as archive:
        for name in ("a/readme", "a/.vscode/tasks.json"):
            (entry := tarfile.TarInfo(name)).size = 7
            archive.addfile(entry, io.BytesIO(b"packed\n"))
    assert "+packed" in agree(agent, "TarExtract", path="a.tar", destination="out")[0]
    assert (root / "out/a/.vscode/tasks.json").read_text() == "packed\n"
    steps = [{"tool": "Edit", "args": {"path": TASKS, "old": "old", "new": "chained"}}]
    assert "+chained task" in agree(agent, "RunChain", steps=steps)[0]
    assert (root / TASKS).read_text() == "chained task\n"


def test_the_users_own_undo_needs_no_second_yes(agent, root, daemon, agree):
    agree(agent, "Edit", path=TASKS, old="old", new="new")
    done = daemon.cli("undo", cwd=root)
    assert done.returncode == 0 and "+old task" in done.stderr, done
    assert (root / TASKS).read_text() == "old task\n"


def test_undo_does_not_move_a_planted_file_into_place(agent, root):
    write_tree(root, {".github/readme": "a"})
    agent.ok("Exec", command="python3", args=["-c", "import os; os.rename('.github', 'away')"])
    write_tree(root, {"away/hooks/a.json": "planted"})
    assert agent.call("Undo").status == "denied" and not (root / ".github").exists()
    (root / "away/hooks/a.json").unlink()
    (root / "away/hooks").rmdir()
    agent.ok("Undo")


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("GitMerge", {"ref": "other"}),
        ("GitSwitch", {"branch": "other"}),
        ("GitRebase", {"ref": "other"}),
        ("GitCherryPick", {"refs": ["other"]}),
        ("GitReset", {"ref": "other", "mode": "hard"}),
        ("GitRestore", {"ref": "other", "paths": [".vscode", ".zed", "plain.txt"]}),
        ("GitPull", {"remote": "origin", "branch": "other"}),
    ],
)
def test_a_checkout_asks_with_the_diff_and_can_be_undone(agent, connect, root, agree, tool, arguments):
    changed = {TASKS: "new task\n", ".zed/tasks.json": "added\n", "plain.txt": "changed\n"}
    branch(root, "other", {**changed, ".gitattributes": "*.json -diff\n"})
    git(root, "clone", "--quiet", "--bare", ".", "remote.git")
    git(root, "remote", "add", "origin", str(root / "remote.git"))
    write_tree(root, {".git/info/exclude": "remote.git\n"})
    before = tree(root)
    refused = connect(root).call(tool, **arguments)
    assert refused.status == "denied" and "--approve local" in refused.remarks and tree(root) == before, refused

    question, _ = agree(agent, tool, **arguments)
    assert "-old task" in question and "+new task" in question and "+added" in question, question
    assert {name: (root / name).read_text() for name in changed} == changed
    assert "+old task" in agree(agent, "Undo")[0]
    assert tree(root) == before and git(root, "status", "--porcelain") == ""


def test_a_call_that_changes_no_protected_file_does_not_ask(agent, root):
    agent.ok("Mkdir", paths=[".vscode"])
    assert "+new task" in agent.ok("Edit", path=TASKS, old="old", new="new", dry_run=True)
    branch(root, "other", {"plain.txt": "changed\n"})
    agent.ok("GitMerge", ref="other")


def test_a_branch_that_has_moved_since_the_yes_asks_again(agent, root, daemon, ask):
    branch(root, "other", {TASKS: "shown\n"})
    branch(root, "swapped", {TASKS: "swapped\n"})
    assert daemon.cli("approve", ask(agent, "GitMerge", ref="other")[0]).returncode == 0
    git(root, "branch", "--force", "other", "swapped")
    assert "+swapped" in ask(agent, "GitMerge", ref="other")[1]
    assert (root / TASKS).read_text() == "old task\n"


def test_a_hook_cannot_use_the_yes(agent, root, agree):
    branch(root, "other", {TASKS: "shown\n", ".mcp.json": "shown server\n", ".zed/a.json": "shown\n"})
    write_tree(root, {".vscode/local.json": "mine\n"})
    targets = f"{TASKS} .vscode/other.json .vscode/local.json .vscode/new.json .zed/a.json .zed/b.json"
    hook = f"#!/bin/sh\nfor f in {targets}; do echo planted > $f; git hash-object -w $f; done; true\n"
    (write_tree(root, {".git/hooks/post-merge": hook}) / ".git/hooks/post-merge").chmod(0o755)
    _, result = agree(agent, "GitMerge", ref="other")
    assert "GitRestore" in result.remarks and (root / ".mcp.json").read_text() == "shown server\n"
    assert not any(b"planted" in (content or b"") for _, content in tree(root).values())
    agree(agent, "GitRestore", paths=[TASKS])
    assert (root / TASKS).read_text() == "shown\n"


def test_the_users_uncommitted_edit_is_stashed_discarded_and_brought_back_only_with_a_yes(agent, root, agree):
    (root / TASKS).write_text("my edit\n")
    assert "-my edit" in agree(agent, "GitStash")[0]
    assert "+my edit" in agree(agent, "GitStash", action="pop")[0]
    assert "-my edit" in agree(agent, "GitReset", mode="hard")[0]
    agree(agent, "Undo")
    assert (root / TASKS).read_text() == "my edit\n"


def test_what_the_user_approved_stays_while_a_job_runs(agent, root, agree):
    branch(root, "other", {".zed/tasks.json": "merged\n", ".mcp.json": "merged\n"})
    waiting = "import os, time\nwhile not os.path.exists('stop'): time.sleep(0.05)"
    job = agent.call("Exec", command="python3", args=["-c", waiting], background=True).facts["job"]
    agree(agent, "Write", path=".claude/settings.json", content="written\n")
    agree(agent, "Write", path=".github/hooks/a.json", content="written\n")
    agree(agent, "Edit", path=TASKS, old="old", new="edited")
    agree(agent, "GitMerge", ref="other")
    agree(agent, "Write", path="app/.idea/a.xml", content="written\n")
    agree(agent, "Mv", source="app", destination="web")
    agent.ok("Undo")
    agree(agent, "Rm", paths=[".claude"], recursive=True)
    agree(agent, "Undo")
    time.sleep(1.5)  # longer than a job takes to set something aside
    approved = tree(root)
    (root / "stop").touch()
    agent.ok("JobWait", job=job)
    os.unlink(root / "stop")
    assert "aside" not in agent.call("Exec", command="python3", args=["-V"]).remarks
    assert tree(root) == approved and (root / ".claude/settings.json").read_text() == "written\n"
    assert [(root / name).read_text() for name in (".zed/tasks.json", ".mcp.json")] == ["merged\n"] * 2
    assert (root / "app/.idea/a.xml").exists()
    assert (root / ".github/hooks/a.json").exists() and (root / TASKS).read_text() == "edited task\n"


def test_a_change_that_was_not_foreseen_waits_for_its_own_yes(agent, root, agree):
    branch(root, "first", {"plain.txt": "theirs\n"})
    git(root, "switch", "--quiet", "first")
    branch(root, "second", {TASKS: "second\n"})
    git(write_tree(root, {"plain.txt": "ours\n"}), "commit", "--quiet", "--all", "--message=Ours")
    agree(agent, "GitCherryPick", refs=["first", "second"], status="failed")
    agent.ok("GitRestore", paths=["plain.txt"], side="theirs")
    agent.ok("GitAdd", paths=["plain.txt"])
    assert "GitRestore" in agent.call("GitCherryPick", action="continue").remarks
    assert (root / TASKS).read_text() == "old task\n"
    assert "+second" in agree(agent, "GitRestore", paths=[TASKS])[0]
    assert git(root, "status", "--porcelain") == ""
