"""A yes is for what the prompt showed."""

import json

import pytest

from tests.harness import eventually, write_tree


@pytest.fixture
def asker(connect, root):
    return connect(root, approve="ask")


def approve(daemon, result):
    """Says yes, and returns what was shown."""
    assert result.status == "approval_required", result
    pending = json.loads(daemon.cli("status", "--json").stdout)["approvals"]
    (shown,) = [request["message"] for request in pending if request["id"] == result.facts["approval"]]
    assert daemon.cli("approve", result.facts["approval"]).returncode == 0
    return shown


def test_a_change_of_effect_is_asked_about_again(daemon, asker, root):
    write_tree(root, {"tmp/a": ""})
    arguments = {"paths": "tmp", "recursive": True}
    approve(daemon, asker.call("Rm", **arguments))
    write_tree(root, {"tmp/work": "the user's"})
    approve(daemon, asker.call("Rm", **arguments))
    assert (root / "tmp/work").exists()
    asker.ok("Rm", **arguments)
    assert not (root / "tmp").exists()


def test_the_prompt_names_the_program_that_runs_and_shows_code_as_code(daemon, connect, root):
    write_tree(root, {".venv/bin/echo": "#!/bin/sh\n"})
    (root / ".venv/bin/echo").chmod(0o755)
    agent = connect(root, "--pass-env", "MY_TOKEN", approve="ask")
    shown = approve(daemon, agent.call("Exec", command="echo", args=["print('a')\nprint('b')"]))
    assert f"| {root}/.venv/bin/echo <text 1>" in shown and "|     print('b')" in shown and "MY_TOKEN" in shown


def test_a_chains_prompt_cuts_only_what_is_long_and_keeps_step_numbers(daemon, asker):
    steps = [
        {"tool": "DockerPs"},
        *[{"tool": "Ls"}] * 29,
        {"tool": "Exec", "args": {"command": "echo", "args": "x" * 900}},
    ]
    shown = approve(daemon, asker.call("RunChain", steps=steps, mode="continue"))
    assert "31. Exec" in shown and "x" * 900 in shown


def test_a_step_whose_path_was_redirected_does_not_run(daemon, asker, root):
    write_tree(root, {"a": "kept"})
    steps = [
        {"tool": "PythonRun", "args": {"code": "import os; os.symlink('a', 'b')"}},
        {"tool": "Write", "args": {"path": "b", "content": "new", "mode": "overwrite"}},
    ]
    approve(daemon, asker.call("RunChain", steps=steps))
    assert asker.call("RunChain", steps=steps).facts["steps"] == ["ok", "denied"]
    assert (root / "a").read_text() == "kept"


def test_a_running_chain_does_not_outlive_approve_all(own_daemon, root):
    own_daemon.configure('[defaults]\napprove = "all"\n')
    agent = own_daemon.connect(root, approve=None)
    wait = "import os, time\nopen('begun', 'w')\nwhile not os.path.exists('go'): time.sleep(0.02)"
    steps = [{"tool": "PythonRun", "args": {"code": wait}}, {"tool": "Write", "args": {"path": "x", "content": ""}}]
    chain = agent.start("RunChain", steps=steps)
    eventually((root / "begun").exists)
    own_daemon.configure('[defaults]\napprove = "ask"\n')
    agent.ok("Info")
    (root / "go").touch()
    assert chain.result(60).facts["steps"] == ["ok", "denied"]


def test_a_read_call_takes_no_variable_that_could_run_code(asker, root):
    write_tree(root, {"package.json": "{}"})
    assert asker.call("NpmList", envs={"NODE_OPTIONS": "--require ./hook.js"}).status == "denied"
    assert asker.call("NpmList", envs={"NO_COLOR": "1"}).status == "ok"
