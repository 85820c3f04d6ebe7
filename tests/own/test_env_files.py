"""A `.env` that the agent wrote stays usable, and nobody else's ever counts as one."""

import json
import os
import shutil
from pathlib import Path

import pytest

from catalog.confinement import Confinement, digest_of
from protocol.workspace import Workspace
from sandbox.plan.model import STAND_IN_HEADER
from tests.harness import PATIENCE, eventually, git, make_repository, write_tree
from tests.own.support import WAIT

SECRET = "KEY=hunter2\n"


def seen_by_a_command(agent, path=".env"):
    return agent.ok(
        "PythonRun", code=f"import os; print(open({path!r}).read() if os.access({path!r}, 4) else '')"
    ).strip()


def assert_hidden(agent, path=".env"):
    assert agent.call("Cat", path=path).status == "denied"
    assert agent.call("Rm", paths=[path]).status == "denied"
    assert "hunter2" not in agent.call("Grep", pattern="KEY").all
    assert seen_by_a_command(agent, path).startswith(STAND_IN_HEADER)


def test_vite_reads_the_env_that_the_agent_wrote(connect, root):
    vite = Path(shutil.which("vitest")).resolve().parent.parent / "vite"
    write_tree(root, {"index.html": "<title>%VITE_TITLE%</title>"})
    agent = connect(root, "--read-root", vite.parent, "--allow-command", "node")
    assert not agent.call("Write", path=".env", content="VITE_TITLE=first\n").remarks
    for title in ("first", "second"):
        agent.ok("Exec", command="node", args=[f"{vite}/bin/vite.js", "build"])
        assert f"<title>{title}</title>" in (root / "dist/index.html").read_text()
        agent.ok("Edit", path=".env", old=title, new="second" if title == "first" else "third")
    agent.ok("Rm", paths=[".env"])
    assert not (root / ".env").exists()
    agent.ok("Undo")
    assert "VITE_TITLE=third" in agent.ok("Cat", path=".env")


def test_file_tools_keep_it_the_agents_and_commands_cannot_change_it(agent, root):
    write_tree(root, {"app/.env.example": "A=1\n"})
    agent.ok("Cp", source="app/.env.example", destination="app/.env")
    agent.ok("Touch", paths=["app/.env"])
    agent.ok("Chmod", paths=["app/.env"], mode="600")
    agent.ok("Mv", source="app", destination="web")
    assert "A=1" in agent.ok("Grep", pattern="A=", include=[".env"])
    refused = agent.call("PythonRun", code="open('web/.env', 'a')")
    assert refused.status == "failed" and "Change it with Edit" in refused.remarks, refused
    # A second name would show what the user adds later.
    assert agent.call("PythonRun", code="import os; os.link('web/.env', 'twin')").status == "failed"
    assert agent.call("Ln", target="web/.env", path="twin", hard=True).status == "denied"
    agent.ok("Rm", paths=["web"], recursive=True)


def test_a_commands_copy_of_an_example_is_the_agents_until_the_user_changes_it(connect, root):
    write_tree(root, {".env.example": "KEY=example\n", "web/a": "", "theirs/.env": SECRET})
    agent = connect(root, "--allow-command=sh")

    def sh(script):
        return agent.call("Exec", command="sh", args=["-c", script])

    assert "Hidden" not in sh("cp .env.example .env; cp .env.example web/.env; touch web/.env.local").remarks
    agent.ok("Edit", path=".env", old="example", new="mine")
    assert seen_by_a_command(agent) == "KEY=mine"
    agent.ok("Rm", paths=["web"], recursive=True)
    write_tree(root, {".env": SECRET})
    assert_hidden(agent)

    assert "Hidden from now on" in sh("cp .env.example .env.test; echo MORE=1 >> .env.test").remarks
    assert (
        sh(f"mv theirs moved; mkdir theirs; touch theirs/.env; printf '{SECRET}' > moved/.env.example").status == "ok"
    )
    assert agent.call("Cat", path="moved/.env").status == "denied"


def test_nothing_in_the_agents_tmp_is_the_users(agent):
    agent.ok("Write", path="/tmp/app/.env", content="A=1\n")
    agent.ok("PythonRun", code="import os; os.system('git init -q /tmp/app; echo B=2 >> /tmp/app/.env')")
    assert "B=2" in agent.ok("Cat", path="/tmp/app/.env")
    assert agent.call("Mv", source="/tmp/app", destination="app").status == "denied"
    agent.ok("Rm", paths=["/tmp/app"], recursive=True)
    agent.ok("Undo")
    assert "core" in agent.ok("Cat", path="/tmp/app/.git/config")


def in_place_with_the_same_size_and_time(path):
    before = path.stat()
    path.write_text(SECRET)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


CHANGES = {
    "written": lambda path: path.write_text(SECRET),
    "disguised": in_place_with_the_same_size_and_time,
    "moved over": lambda path: (path.parent / "../theirs").replace(path),
    "copied over": lambda path: shutil.copy2(path.parent / "../theirs", path),
    "hard link": lambda path: (path.unlink(), os.link(path.parent / "../theirs", path)),
    "second name": lambda path: os.link(path, path.parent / "../twin"),
    "symbolic link": lambda path: (path.unlink(), path.symlink_to(write_tree(path.parent, {"real": SECRET}) / "real")),
}


@pytest.mark.parametrize("change", CHANGES)
def test_it_is_hidden_again_once_the_user_changes_it(agent, root, change):
    write_tree(root.parent, {"theirs": SECRET})
    agent.ok("Write", path=".env", content="KEY=example\n")
    assert "example" in agent.ok("Cat", path=".env")
    CHANGES[change](root / ".env")
    if change == "symbolic link":
        assert agent.call("Cat", path=".env").status == "denied"
    assert_hidden(agent, "real" if change == "symbolic link" else ".env")


def test_the_users_copy_of_it_is_hidden_and_so_is_it_in_another_workspace(connect, agent, root, outside):
    agent.ok("Write", path=".env", content=SECRET)
    shutil.copy2(root / ".env", root / ".env.local")
    assert agent.call("Cat", path=".env.local").status == "denied"
    assert connect(outside, "--write-root", root).call("Cat", path=f"{root}/.env").status == "denied"
    agent.ok("Cat", path=".env")


@pytest.mark.parametrize("background", [False, True])
def test_one_that_the_user_makes_while_a_command_runs_is_not_the_agents(agent, root, background):
    running = agent.start("PythonRun", code=WAIT, background=background)
    eventually((root / "started").exists)
    write_tree(root, {".env": SECRET, "go": ""})
    result = running.result(PATIENCE)
    if result.status == "running":
        result = agent.call("JobWait", job=result.facts["job"])
    assert "Hidden from now on: `.env`" in result.remarks and "Write" in result.remarks, result
    assert_hidden(agent)


def test_a_running_command_does_not_see_what_the_user_adds(agent, root):
    agent.ok("Write", path=".env", content="A=1\n")
    running = agent.start("PythonRun", code=WAIT + "print(open('.env').read())")
    eventually((root / "started").exists)
    with open(root / ".env", "a") as file:
        file.write(SECRET)
    (root / "go").touch()
    seen = running.result(PATIENCE).text  # its own copy, or the stand-in if that was mounted in time
    assert "A=1" in seen and SECRET.strip().partition("=")[2] not in seen and "[masked" not in seen
    assert_hidden(agent)


def test_a_worker_checks_the_content_itself(root):
    path = str(write_tree(root, {".env": "A=1\n"}) / ".env")
    confinement = Confinement(Workspace(root=str(root)), hidden={path}, own_files={path: digest_of(path)})
    assert not confinement.is_hidden(path)
    write_tree(root, {".env": SECRET})
    assert confinement.is_hidden(path)


def test_git_never_stages_it_and_editing_a_tracked_one_does_not_claim_it(agent, root):
    make_repository(root, {".env": SECRET})
    agent.ok("Write", path=".env.local", content="A=1\n")
    agent.ok("Edit", path=".env", old="KEY", new="THE_KEY")
    agent.ok("GitAdd", paths=["."])
    assert git(root, "status", "--short").splitlines() == ["M  .env", "?? .env.local"]
    git(root, "rm", "--cached", "--force", ".env")
    assert_hidden(agent)


def test_the_record_outlasts_the_daemon(own_daemon, root):
    agent = own_daemon.connect(root)
    for name in (".env", ".env.local"):
        agent.ok("Write", path=name, content="A=1\n")
    agent.ok("GitInit", path="mine")
    own_daemon.close()
    write_tree(root, {".env.local": SECRET})
    agent = own_daemon.connect(root)
    assert seen_by_a_command(agent) == "A=1"
    assert_hidden(agent, ".env.local")
    agent.ok("Rm", paths=["mine"], recursive=True)
    own_daemon.close()

    (record,) = (own_daemon.home / "state/own").iterdir()
    stored = json.loads(record.read_text())
    assert (stored["version"], list(stored["files"])) == (1, [f"{root}/.env"])
    record.write_text('{"version": 2, "files": []}')
    assert "newer Stockade" in own_daemon.cli("call", "Ls", "--root", root).stderr
    record.write_text("{damaged")
    assert own_daemon.connect(root).call("Cat", path=".env").status == "denied"
