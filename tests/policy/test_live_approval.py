"""Approval from a terminal, for clients that cannot be asked, and what the audit log says of it."""

import json
import subprocess
import venv

import pytest

from tests.harness import STOCKADE, eventually, write_tree


def ask(agent, tool, **arguments):
    result = agent.call(tool, **arguments)
    assert result.status == "approval_required", result
    assert f"stockade approve {result.facts['approval']}" in result.remarks
    return result.facts["approval"]


def test_approve_lets_the_same_call_of_the_same_agent_through_once(daemon, connect, root):
    agent, other = connect(root, "--agent", "asks-once", approve="ask"), connect(root, approve="ask")
    line = {"path": "log", "content": "one \x1b[2Jline\n", "mode": "append"}
    id = ask(agent, "Write", **line)
    shown = daemon.cli("approvals").stdout
    assert id in shown and "Sandbox: dir" in shown and "+one " in shown and "\x1b" not in shown
    assert daemon.cli("approve", id).returncode == 0
    assert not (root / "log").exists()

    ask(other, "Write", **line)
    ask(agent, "Write", **{**line, "content": "another"})
    ask(agent, "Write", **line, sandbox="container")
    together = [agent.start("Write", **line) for _ in range(4)]
    assert sorted(call.result().status for call in together) == [*["approval_required"] * 3, "ok"]
    assert (root / "log").read_text() == line["content"]
    assert daemon.cli("approve", id).returncode == 2

    assert daemon.cli("deny", ask(agent, "Write", **line)).returncode == 0
    assert agent.call("Write", **line).status == "denied"
    logged = [(each["status"], each["approval"]) for each in daemon.audit() if each.get("agent") == "asks-once"]
    assert [pair for pair in logged if pair != ("approval_required", "pending")] == [
        ("ok", "once"),
        ("denied", "refused"),
    ]


def test_standing_approvals(daemon, connect, root):
    agent = connect(root, "--allow-host", "127.0.0.1:1", approve="ask")
    daemon.cli("approve", "--tool", ask(agent, "Write", path="a", content="a"))
    agent.ok("Write", path="b", content="b")
    daemon.cli("approve", "--workspace", id := ask(agent, "Exec", command="true"))
    agent.ok("Exec", command="echo")

    remote = ask(agent, "HttpRequest", url="http://127.0.0.1:1/", method="POST")
    assert "not offered" in daemon.cli("approve", "--workspace", remote).stderr
    ask(agent, "RunChain", steps=[{"tool": "HttpRequest", "args": {"url": "http://127.0.0.1:1/", "method": "POST"}}])

    assert f"{id}  all that stays inside the workspace" in daemon.cli("approvals").stdout
    assert "Revoked" in daemon.cli("deny", id).stdout
    ask(agent, "Exec", command="echo")


def test_no_tool_can_settle_an_approval(daemon, connect, root):
    asking, free = connect(root, approve="ask"), connect(root)
    id = ask(asking, "Write", path="a", content="a")
    # The script knows the id and the home, but no sandbox holds the socket.
    write_tree(root, {"settle": f'#!/bin/sh\nSTOCKADE_HOME="{daemon.home}" exec "{STOCKADE}" approve {id}\n'})
    (root / "settle").chmod(0o755)
    tried = free.call("Exec", command="./settle")
    assert tried.status == "failed" and "No daemon" in tried.text, tried
    assert id in [request["id"] for request in json.loads(daemon.cli("approvals", "--json").stdout)]
    assert subprocess.run([root / "settle"], capture_output=True).returncode == 0


def test_the_log_has_refusals_but_no_secret_and_no_agent_can_read_it(daemon, connect, root):
    secret = "plainlookingvalue"
    agent = connect(root, "--agent", "leaky", "--allow-command", "cat", env={"SERVICE_TOKEN": secret})
    agent.ok("Exec", command="echo", args=[secret], envs={"DB_PASSWORD": "another-one"})
    path = f"{daemon.home}/state/audit/audit.jsonl"
    assert agent.call("Cat", path=path).status == "denied"
    assert agent.call("Exec", command="cat", args=[path]).status == "failed"
    assert agent.call("Cat", path=f"../{secret}").status == "denied"
    assert agent.call("Cat", pth="a").status == "invalid"
    lines = [each for each in daemon.audit() if each.get("agent") == "leaky"]
    assert [each["status"] for each in lines] == ["ok", "denied", "failed", "denied", "invalid"]
    assert lines[0]["arguments"] == {"command": "echo", "args": ["[masked]"], "envs": {"DB_PASSWORD": "[masked]"}}
    with open(path) as file:
        assert secret not in file.read()


def test_an_answer_from_a_terminal_holds_for_the_clients_later_sessions(own_daemon, root):
    own_daemon.configure(config := "[limits]\nagent_grace_s = 0.1\n")

    def session(client):
        return own_daemon.connect(root, approve="ask", env={"STOCKADE_CLIENT": client})

    def end_sessions():
        own_daemon.close_agents()
        eventually(lambda: not own_daemon.status()["agents"])

    once = ask(session("codex"), "Write", path="a", content="a")
    end_sessions()
    own_daemon.cli("approve", once)
    ask(session("gemini"), "Write", path="a", content="a")
    (second := session("codex")).ok("Write", path="a", content="a")
    own_daemon.cli("approve", "--workspace", ask(second, "Write", path="b", content="b"))
    end_sessions()
    session("codex").ok("Write", path="c", content="c")
    end_sessions()
    own_daemon.configure(f"{config}[defaults]\nforward = [1]\n")
    ask(session("codex"), "Write", path="d", content="d")


@pytest.mark.parametrize("place", ["proj/env", "elsewhere"])
def test_the_prompt_names_the_python_of_an_activated_environment(daemon, connect, root, place):
    venv.create(environment := root.parent / place, symlinks=True)
    env = {"VIRTUAL_ENV": environment, "PATH": f"{environment}/bin:/usr/bin:/bin"}
    agent, code = connect(root, approve="ask", env=env), "import sys; print(sys.executable)"
    id = ask(agent, "PythonRun", code=code)
    (shown,) = [each["message"] for each in json.loads(daemon.cli("approvals", "--json").stdout) if each["id"] == id]
    daemon.cli("approve", id)
    ran = agent.ok("PythonRun", code=code).strip()
    assert ran.startswith(str(environment)) and f"| {ran} -c" in shown
