"""Which programs Exec runs, which it asks about, and what it says of an environment outside the sandbox."""

import json
import shutil
import subprocess
import venv
from pathlib import Path

import pytest

from tests.harness import TEST_PROGRAMS, git, make_repository, write_tree
from tests.policy.test_live_approval import ask

TOX = "[tox]\nskipsdist = true\n[testenv]\ncommands = python -c 'print(6 * 7)'\n"
WHERE = "import sys; print(sys.prefix)"


def write_program(path, text):
    write_tree(path.parent, {path.name: text})
    path.chmod(0o755)


def make_venv(folder):
    """Returns its site-packages."""
    venv.create(folder, symlinks=True)
    return next(folder.glob("lib/python*/site-packages"))


def test_the_projects_own_programs_run_by_name(connect, root):
    installed = Path(TEST_PROGRAMS).resolve().with_name("tox")
    shutil.copytree(installed, root / ".venv", symlinks=True)
    write_program(
        root / ".venv/bin/tox", (installed / "bin/tox").read_text().replace(f"{installed}/", f"{root}/.venv/")
    )
    write_program(root / "web/node_modules/greet/cli.js", "#!/usr/bin/env node\nconsole.log('hello')\n")
    (root / "web/node_modules/.bin").mkdir()
    (root / "web/node_modules/.bin/greet").symlink_to("../greet/cli.js")
    write_tree(root, {"tox.ini": TOX})
    agent = connect(root, approve="local")
    assert "\n42\n" in agent.ok("Exec", command="tox", args=["-e", "py"])
    for level in ("dir", "container"):
        assert agent.ok("Exec", command="greet", cwd="web", sandbox=level) == "hello\n"
    assert agent.call("Exec", command="greet").status == "denied"


def test_hands_free_runs_any_program_in_the_same_sandbox(connect, root, outside):
    write_tree(outside, {"secret": "theirs"})
    script = 'for n in 1 2; do echo "line $n"; done | tail -1\n'
    make_repository(root, {"a.c": '#include <stdio.h>\nint main() { puts("built"); }\n', "script.sh": script})
    write_tree(root, {".env": "KEY=hidden"})
    agent = connect(root, "--hands-free", approve=None, env={"SERVICE_TOKEN": "withheld"})
    agent.ok("Exec", command="gcc", args=["a.c"])
    assert agent.ok("Exec", command="./a.out") == "built\n"
    assert agent.ok("Exec", command="sqlite3", args=["db", "create table t(n); select 6 * 7"]) == "42\n"
    for bash in ("bash", "/bin/bash"):
        assert agent.ok("Exec", command=bash, args=["script.sh"]) == "line 2\n"

    def shell(code):
        return agent.call("Exec", command="bash", args=["-c", code])

    assert shell("echo x >> a.c").status == "ok"
    for code in (f"cat {outside}/secret", "echo x >> .git/config", "grep =hidden .env", "printenv SERVICE_TOKEN"):
        assert shell(code).status == "failed", code
    assert "no shell" in agent.call("Exec", command="gcc a.c").remarks
    ask(agent, "GitPush")
    reviewer = connect(root, "--hands-free", "--levels", "readonly", approve=None)
    assert reviewer.call("Exec", command="bash", args=["-c", "echo x >> a.c"]).status == "failed"
    assert reviewer.ok("Exec", command="bash", args=["script.sh"]) == "line 2\n"


@pytest.mark.parametrize(("mode", "kept"), [("ask", "--tool"), ("local", "--workspace")])
def test_a_yes_opens_only_the_program_that_it_was_given_for(daemon, connect, root, outside, mode, kept):
    agent, gcc = connect(root, "--agent", "builder", approve=mode), {"command": "gcc", "args": ["--version"]}
    assert "--allow-command gcc, or every program with --hands-free" in agent.call("Exec", **gcc).remarks
    id = ask(agent, "Exec", **gcc)
    (shown,) = [each for each in json.loads(daemon.cli("approvals", "--json").stdout) if each["id"] == id]
    assert shown["programs"] == ["gcc"] and "`gcc` is not on the allow-list" in shown["message"]
    daemon.cli("approve", id)
    agent.ok("Exec", **gcc)

    daemon.cli("approve", kept, id := ask(agent, "Exec", **gcc))
    agent.ok("Exec", command="gcc", args=["-dumpversion"])
    write_program(outside / "gcc", "#!/bin/sh\n")
    ask(agent, "Exec", command=f"{outside}/gcc")
    ask(connect(outside, "--agent", "builder", approve=mode), "Exec", **gcc)
    steps = [{"tool": "Exec", "args": gcc}, {"tool": "Exec", "args": {"command": "sqlite3", "args": ["-version"]}}]
    ask(agent, "RunChain", steps=steps)
    daemon.cli("approve", kept, ask(agent, "Exec", command="sqlite3"))
    agent.ok("RunChain", steps=steps)
    assert "gcc" in daemon.cli("deny", id).stdout
    ask(agent, "Exec", **gcc)


def test_a_program_that_is_kept_for_the_workspace_serves_its_later_agents(daemon, connect, root, outside):
    gcc = {"command": "gcc", "args": ["-dumpversion"]}
    first = connect(root, "--agent", "first-to-build", approve="local")
    daemon.cli("approve", "--tool", ask(first, "Exec", command="sqlite3"))
    daemon.cli("approve", "--workspace", id := ask(first, "Exec", **gcc))
    first.close()
    later = connect(root, "--agent", "next-to-build", approve="local")
    later.ok("Exec", **gcc)
    assert f"{id}  gcc for every agent in {root}, until taken back" in daemon.cli("approvals").stdout
    ask(later, "Exec", command="sqlite3")
    ask(connect(outside, approve="local"), "Exec", **gcc)
    careful = connect(root, approve="ask").call("Exec", **gcc)
    assert careful.status == "approval_required" and "allow-list" not in careful.remarks
    daemon.cli("deny", id)
    ask(later, "Exec", **gcc)


def test_nobody_is_asked_under_approve_all_or_about_a_missing_program(connect, root):
    refused = connect(root).call("Exec", command="gcc")
    assert refused.status == "denied" and "--allow-command gcc" in refused.remarks
    assert connect(root, "--allow-command", "*").ok("Exec", command="gcc", args=["-dumpversion"])
    write_program(root / "deploy", "#!/bin/sh\n")
    missing = connect(root, approve="local").call("Exec", command="deploy")
    assert missing.status == "denied" and "`./deploy`" in missing.remarks


def test_the_agents_section_takes_hands_free_back_and_ends_its_jobs(own_daemon, root):
    own_daemon.configure("[defaults]\nhands_free = true\n")
    agent = own_daemon.connect(root, "--agent", "free", approve=None)
    jobs = [
        agent.call("Exec", command=command, args=args, background=True).facts["job"]
        for command, args in (("bash", ["-c", "sleep 600"]), ("sleep", ["600"]))
    ]
    own_daemon.configure("[defaults]\nhands_free = true\n[agents.free]\nhands_free = false\n")
    assert "changed this agent's policy" in agent.call("JobWait", job=jobs[0]).all
    assert agent.call("JobOutput", job=jobs[1]).status == "running"
    ask(agent, "Exec", command="true")


def test_the_flag_reaches_call_connect_and_agent_add(own_daemon, root):
    bash = json.dumps({"command": "bash", "args": ["-c", "echo hi"]})
    assert own_daemon.cli("call", "Exec", bash, cwd=root).returncode == 1
    assert own_daemon.cli("call", "--hands-free", "Exec", bash, cwd=root).stdout == "hi\n"
    entry = json.loads(own_daemon.cli("connect", "cursor", "--hands-free", "--forward", 1, cwd=root).stdout)
    assert entry["mcpServers"]["stockade"]["args"][:4] == ["stdio", "--hands-free", "--forward", "1"]
    own_daemon.cli("agent", "add", "ci", "--hands-free", cwd=root)
    assert json.loads(own_daemon.cli("agent", "list", "--json").stdout)[0]["approve"] == "local"


def test_a_plain_git_or_gh_that_lacks_rights_names_the_tool(connect, root):
    make_repository(root, {"a": "1"})
    write_tree(root, {"a": "2"})
    agent = connect(root, "--hands-free", "--permissions", "file:read,file:write,system:exec,git:write")
    assert agent.ok("Exec", command="git", args=["status", "--short"]) == " M a\n"
    assert "Use GitCommit" in agent.call("Exec", command="git", args=["-C", ".", "commit", "-am", "add"]).remarks
    assert "Use GitSwitch" in agent.call("Exec", command="git", args=["checkout", "-b", "x"]).remarks
    assert "The Git tools have" in agent.call("Exec", command="bash", args=["-c", "git add a"]).remarks
    assert "Use GhPrList" in agent.call("Exec", command="gh", args=["pr", "list"]).remarks
    assert "Use GitStash" in agent.call("Exec", command="git", args=["stash"]).remarks
    assert "The Git tools have" in agent.call("PythonRun", code="import os; exit(os.system('git add a') > 0)").remarks
    assert "tools have" not in agent.call("Exec", command="git", args=["show", "absent"]).remarks
    own_failure = ["-c", "echo HTTP 401 Unauthorized: Authentication failed; false"]
    assert "tools have" not in agent.call("Exec", command="bash", args=own_failure).remarks
    agent.ok("GitCommit", message="Change", all=True)
    assert git(root, "status", "--short") == ""

    git(root, "worktree", "add", "--quiet", linked := root.with_name("linked"))
    remarks = connect(linked, "--hands-free").call("Exec", command="git", args=["tag", "v1"]).remarks
    assert "Use GitTag" in remarks and "--write-root" not in remarks


def test_what_no_setting_gives_a_command_is_named(connect, root, outside):
    agent = connect(root, "--hands-free")
    for code, said in {
        "kill 30000": "JobStop",
        "strace -p 30000": "start it under the debugger",
        "unshare --user true": "cannot make namespaces",
        f"docker --host unix://{outside}/absent.sock ps": "The Docker tools",
        "ls /sys/kernel": "Of /sys",
    }.items():
        assert said in agent.call("Exec", command="bash", args=["-c", code]).remarks, code
    assert "Of /sys" not in agent.call("Exec", command="ls", args=["/sys/absent"]).remarks


def test_a_python_that_is_not_the_projects_is_named(connect, root):
    agent = connect(root)
    assert not agent.call("PythonRun", code=WHERE).remarks
    make_venv(root / "env")
    assert "Exec `env/bin/python`" in agent.call("PythonRun", code=WHERE).remarks
    activated = connect(root, env={"VIRTUAL_ENV": root / "env"}).call("PythonRun", code=WHERE)
    assert (activated.text, activated.remarks) == (f"{root}/env\n", "")


def test_an_environment_linked_to_another_checkout(connect, root, outside):
    make_venv(outside / ".venv")
    write_program(outside / ".venv/bin/own", "#!/bin/sh\necho own\n")
    write_tree(outside, {"node_modules/dep/index.js": "console.log('dep')"})
    for name in (".venv", "node_modules"):
        (root / name).symlink_to(outside / name)
    python, node = ("PythonRun", {"code": WHERE}), ("NodeRun", {"code": "require('dep')"})
    own, plain = ("Exec", {"command": "own"}), ("Exec", {"command": "python3", "args": ["-c", WHERE]})
    script = ("Exec", {"command": "bash", "args": ["-c", f"python3 -c '{WHERE}'"]})

    agent = connect(root, "--hands-free")
    for (tool, arguments), name in ((python, ".venv"), (own, ".venv"), (node, "node_modules")):
        result = agent.call(tool, **arguments)
        assert result.status != "ok" and f"`{outside}/{name}`" in result.remarks and "--read-root" in result.remarks
    assert f"links to `{outside}/.venv`" in connect(root).call(own[0], **own[1]).remarks
    for tool, arguments in (plain, script):
        assert "`.venv` was not used" in agent.call(tool, **arguments).remarks

    shown = connect(root, "--hands-free", "--read-root", outside)
    for (tool, arguments), printed in ((python, ".venv"), (own, "own"), (plain, ".venv"), (node, "dep")):
        result = shown.call(tool, **arguments)
        assert result.text.endswith(f"{printed}\n") and "--read-root" not in result.remarks, result


def test_an_editable_install_or_a_linked_package_of_a_sibling_folder(connect, root, outside):
    packages = make_venv(root / ".venv")
    setup = "from setuptools import setup\nsetup(name='sibling', py_modules=['sibling'])"
    write_tree(outside, {"setup.py": setup, "sibling.py": "print('py')", "index.js": "console.log('js')"})
    write_tree(outside, {"package.json": '{"name": "@my/sibling", "version": "1.0.0"}'})
    write_tree(root, {"package.json": "{}"})
    # Debian's own setuptools builds it, so no index is needed.
    install = ["-m", "pip", "install", "--no-index", "--no-build-isolation", "--use-pep517", "--editable", outside]
    subprocess.run(["/usr/bin/python3", *install, "--target", packages], check=True, capture_output=True)
    subprocess.run(["npm", "install", "--offline", "--no-audit", outside], cwd=root, check=True, capture_output=True)
    agent, shown = connect(root), connect(root, "--read-root", outside)
    for tool, code, printed in (("PythonRun", "import sibling", "py\n"), ("NodeRun", "require('@my/sibling')", "js\n")):
        result = agent.call(tool, code=code)
        assert result.status == "failed" and f"`{outside}`, which is outside" in result.remarks, result
        assert shown.ok(tool, code=code) == printed
    assert "--read-root" not in agent.call("PythonRun", code="1 / 0").remarks
