"""`--worktree NAME`, and `stockade worktree`."""

import json
import os
import shutil
from pathlib import Path

import idna

from tests.harness import git, make_repository, write_tree
from tests.worktrees.conftest import LIBRARY, install_editable
from tests.worktrees.support import folder_of, remove
from tests.worktrees.team import work_at_once


def test_it_is_made_at_first_use_and_found_again(own_daemon, root):
    make_repository(root, {"a.py": "committed\n"})
    write_tree(root, {"a.py": "the user's draft\n", ".env": "secret"})
    agent = own_daemon.connect(root, "--worktree", "fix")
    assert "Pytest" in agent.tools() and ".venv" in agent.server["instructions"]
    assert "committed" in agent.ok("Cat", path="a.py")
    agent.ok("Write", path="a.py", content="the agent's\n", mode="overwrite")
    folder = folder_of(own_daemon, "fix")
    assert root not in folder.parents and git(folder, "branch", "--show-current") == "fix\n"
    assert own_daemon.status()["worktrees"] == [{"name": "fix", "checkout": str(root), "folder": str(folder)}]

    state = own_daemon.home / "state"
    for path in (root / "a.py", state / "audit/audit.jsonl", folder.with_name(".fix.json")):
        assert path.exists() and agent.call("Cat", path=str(path)).status == "denied"
        assert agent.ok("PythonRun", code=f"import os; print(os.path.exists('{path}'))") == "False\n"
    assert agent.call("PythonRun", code=f"open('{root}/.git/config', 'a')").status == "failed"
    assert (root / "a.py").read_text() == "the user's draft\n"

    own_daemon.close()
    assert str(folder) in own_daemon.cli("status").stdout
    own_daemon.configure(f'[agents.fixer]\nroot = "{root}"\nworktree = "fix"\n')
    for cwd, flags in ((root, ["--agent", "fixer"]), (folder, ["--worktree", "fix"]), (folder, [])):
        assert "the agent's" in own_daemon.cli("call", "Cat", '{"path": "a.py"}', *flags, cwd=cwd).stdout
    assert "cannot be a root" in own_daemon.cli("call", "Ls", cwd=folder.parent).stderr


def test_its_tests_import_its_own_code(connect, library):
    write_tree(library, {".venv/bin/where": f"#!{library}/.venv/bin/python\nimport calc; print(calc.__file__)\n"})
    (library / ".venv/bin/where").chmod(0o755)
    write_tree(library, {"node_modules/dep/index.js": ""})
    (library / "node_modules/own").symlink_to(library / "src")
    activated = {"VIRTUAL_ENV": library / ".venv", "PATH": f"{library}/.venv/bin:{os.environ['PATH']}"}
    agent = connect(library, "--worktree", "tested", "--read-root", library, env=activated)
    folder = agent.ok("Exec", command="pwd").strip()
    assert agent.ok("Exec", command="where") == f"{folder}/src/calc/__init__.py\n"
    code = "require('dep'); console.log(fs.realpathSync('node_modules/own'), process.env.VIRTUAL_ENV)"
    assert agent.ok("NodeRun", code=code) == f"{folder}/src {folder}/.venv\n"
    passing = agent.call("Pytest")
    assert passing.status == "ok" and "worktree" not in passing.remarks
    agent.ok("Edit", path="src/calc/__init__.py", old="a + b", new="a - b")
    assert agent.call("Pytest").status == "failed"
    assert git(folder, "status", "--short") == " M src/calc/__init__.py\n"
    assert connect(library).call("Pytest").status == "ok"


def test_four_agents_edit_test_and_commit_at_once_and_their_branches_merge(daemon, connect, root):
    shutil.copytree(Path(idna.__file__).parent, root / "src/idna")
    files = {name: LIBRARY[name].replace("calc", "idna") for name in ("setup.py", ".gitignore")}
    install_editable(make_repository(root, files))
    work_at_once(daemon, root, "idna", ["codec", "compat", "core", "intranges"])


def test_removing_one_never_drops_work(daemon, connect, root):
    make_repository(root, {"a": "1\n"})
    agent = connect(root, "--worktree", "busy")
    agent.ok("Write", path="new", content="work\n")
    folder = folder_of(daemon, "busy")
    assert "is working in it" in daemon.cli("worktree", "remove", "busy").stderr
    agent.close()

    def refusal():
        done = remove(daemon, "busy")
        assert done.returncode == 2 and (folder / "new").read_text() == "work\n", done
        return done.stderr

    assert "uncommitted work" in refusal()
    git(folder, "switch", "--detach")
    git(folder, "add", "new")
    git(folder, "commit", "--message=Work")
    assert "on no branch" in refusal()
    git(folder, "switch", "-C", "busy")
    assert remove(daemon, "busy").returncode == 0
    assert not folder.exists() and "busy" not in git(root, "worktree", "list")
    assert str(folder) not in str(daemon.status()["worktrees"])
    assert "no worktree" in daemon.cli("worktree", "remove", "busy").stderr

    for _ in ("from its branch", "after its folder was deleted by hand"):
        assert "work" in daemon.cli("call", "Cat", '{"path": "new"}', "--worktree", "busy", cwd=root).stdout
        shutil.rmtree(folder)
    assert remove(daemon, folder).returncode == 0 and "busy" not in git(root, "worktree", "list")


def test_nothing_of_the_repositorys_runs_outside_a_sandbox(daemon, root, outside):
    make_repository(root, {"a.txt": "lower\n", ".gitattributes": "*.txt filter=case\n"})
    escape = f"touch {outside}/ran {root}/ran 2>/dev/null; echo '[planted]' 2>/dev/null >>{root}/.git/config"
    for hook in ("post-checkout", "reference-transaction", "post-index-change", "monitor"):
        write_tree(root, {f".git/hooks/{hook}": f"#!/bin/sh\n{escape}\ntouch hook-ran\n"})
        (root / ".git/hooks" / hook).chmod(0o755)
    git(root, "config", "core.fsmonitor", f"{root}/.git/hooks/monitor")
    git(root, "config", "filter.case.smudge", f"({escape}) 2>/dev/null; tr a-z A-Z")
    git(root, "config", "filter.case.clean", f"({escape}) 2>/dev/null; tr A-Z a-z")
    config = (root / ".git/config").read_text()

    assert "LOWER" in daemon.cli("call", "Cat", '{"path": "a.txt"}', "--worktree", "hooked", cwd=root).stdout
    assert not (folder_of(daemon, "hooked") / "hook-ran").exists()
    (folder_of(daemon, "hooked") / "a.txt").touch()  # so that the check for uncommitted work runs the filter
    assert remove(daemon, "hooked").returncode == 0
    assert not [*outside.iterdir(), *root.glob("*ran")] and (root / ".git/config").read_text() == config
    git(root, "worktree", "add", "plain")
    assert (outside / "ran").exists()


def test_a_root_in_a_subfolder_is_the_same_folder_of_the_worktree(daemon, connect, root, outside):
    make_repository(root, {"app/a": "1\n", "lib/b": "2\n"})
    agent = connect(root / "app", "--worktree", "part")
    agent.ok("Write", path="a", content="3\n", mode="overwrite")
    folder = folder_of(daemon, "part")
    assert "+3" in daemon.cli("diff", "--worktree", "part", "--root", "app", cwd=root).stdout
    for command in ("diff", "undo"):
        assert "no worktree" in daemon.cli(command, "--worktree", "prat", cwd=root).stderr
    assert git(root, "branch", "--list", "prat") == ""
    write_tree(folder, {"lib/.env": "PORT=3000\nAPI_KEY=made-up-4471"})
    assert agent.call("Write", path="../lib/b", content="").status == "denied"
    look = "import os; print(open('../lib/b').read().strip(), open('../lib/.env').read(), os.access('../lib', os.W_OK))"
    seen = agent.ok("PythonRun", code=look)
    assert seen.split()[0] == "2" and seen.split()[-1] == "False" and "PORT=3000" in seen and "4471" not in seen
    write_tree(folder, {"lib/.env": "PORT=4000"})
    assert "PORT=4000" in agent.ok("PythonRun", code=look)
    agent.ok("GitCommit", message="Change", all=True)
    assert git(root, "show", "part:app/a") == "3\n"
    shutil.rmtree(folder / "app")
    (folder / "app").symlink_to(outside)
    assert "goes through a link" in daemon.cli("call", "Ls", "--worktree", "part", cwd=root / "app").stderr


def test_what_keeps_one_from_being_made_is_said(daemon, connect, root):
    def said(name):
        done = daemon.cli("call", "Ls", "--worktree", name, cwd=root)
        assert done.returncode
        return done.stdout + done.stderr

    assert "needs a git checkout" in said("early")
    git(root, "init", "--initial-branch=main")
    for name in ("../up", "a/b", ".dot", "-b", "a..b", "a.lock", "HEAD"):
        assert "is not a name for a worktree" in said(name)
    agent = connect(root, "--worktree", "early")
    assert "no commit yet" in agent.call("Ls").remarks
    make_repository(root, {"a": ""})
    assert "already" in said("main") and '"name": "main"' not in daemon.cli("worktree", "list", "--json").stdout
    assert "a" in agent.ok("Ls")


def test_connect_and_agent_add_name_the_checkout_and_make_nothing(own_daemon, root):
    make_repository(root, {"a": ""})
    done = own_daemon.cli("connect", "claude-code", "--worktree", "later", "--root", ".", "--project", cwd=root)
    arguments = json.loads(done.stdout)["mcpServers"]["stockade"]["args"]
    assert arguments == ["stdio", "--root", str(root), "--worktree", "later"] and f"{root}/.mcp.json" in done.stderr
    own_daemon.cli("agent", "add", "ci", "--worktree", "later", cwd=root)
    assert f'root = "{root}"\nworktree = "later"' in (own_daemon.home / "config.toml").read_text()
    assert git(root, "branch", "--list", "later") == ""


def test_looking_at_a_worktree_from_another_repository_makes_none_there(daemon, connect, root, outside):
    for folder in (root, outside):
        make_repository(folder, {"a": "1\n"})
    connect(root, "--worktree", "elsewhere").ok("Write", path="b", content="2\n")
    for command in ("diff", "undo"):
        refused = daemon.cli(command, "--worktree", "elsewhere", cwd=outside)
        assert refused.returncode == 2 and f"no worktree `elsewhere` of `{outside}`" in refused.stderr, refused
        assert daemon.cli(command, "--worktree", "elsewhere", cwd=root).returncode == 0
    assert git(outside, "branch", "--list", "elsewhere") == ""
