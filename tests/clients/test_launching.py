"""What `stockade run` does before a client starts, with small scripts in the clients' place."""

import json
import os
import pty
import shlex
import subprocess
import sys

import pytest

from broker.agents.instructions import LEAD
from broker.connect.own_tools import OPENCODE
from tests.harness import STOCKADE, eventually, git, make_repository, write_tree

OPENCODE_RULES = {f"{tool[:-1]}?": "deny" for tool in OPENCODE}
FLAGS = "--mcp-config --allowedTools --disallowedTools --tools --admin-policy"


@pytest.fixture
def run(own_daemon, root, tmp_path):
    """`run(*args, helps=...)`, where the client answers any check with `helps`. A terminal's output is not kept."""

    def start(*args, helps=FLAGS, on_terminal=False, **variables):
        answer = f"echo {shlex.quote(helps)}"
        script = f'#!/bin/sh\ncase "$*" in --version) echo 1.0.0;; *help|*list|debug*) {answer};; '
        script += "*) echo started; pwd >&2; exit 7; esac"
        for program in ("claude", "codex", "gemini", "opencode"):
            (write_tree(tmp_path / "bin", {program: script}) / program).chmod(0o755)
        env = {"HOME": str(tmp_path / "user"), "PATH": f"{tmp_path}/bin:/usr/bin:/bin"}
        env |= {"STOCKADE_HOME": str(own_daemon.home), **variables}
        if not on_terminal:
            return own_daemon.cli("run", *args, cwd=root, env=env)
        screen, terminal = pty.openpty()
        with open(screen, "rb"), open(terminal, "wb"):
            streams = {"stdin": terminal, "stdout": terminal, "stderr": subprocess.PIPE}
            return subprocess.run([STOCKADE, "run", *args], cwd=root, env=env, text=True, check=True, **streams)

    return start


def test_print_starts_nothing_and_a_run_ends_as_the_client_does(run, own_daemon):
    printed = run("claude", "--print", "--unconfined-client", "--allow-host", "a.example", "--", "-p", "it's $HOME")
    words = shlex.split(printed.stdout)
    entry = json.loads(words[3].removeprefix("--mcp-config="))["mcpServers"]["stockade"]
    assert "MCP_PROTOCOL_NEGOTIATION=legacy" in words[:2]
    assert entry["args"] == ["stdio", "--allow-host", "a.example", "--root", "@checkout"]
    assert words[-2:] == ["-p", "it's $HOME"] and own_daemon.cli("status").returncode != 0
    confined = run("claude", "--print", "--allow-host", "a.example").stdout.splitlines()
    assert "stdio --allow-host a.example --root /" in confined[0] and "a.example" not in confined[1]
    assert own_daemon.cli("status").returncode != 0
    for flags in ([], ["--unconfined-client"]):
        started = run("claude", *flags)
        assert (started.returncode, started.stdout) == (7, "started\n") and own_daemon.status()


def test_with_a_worktree_the_client_starts_in_it(run, own_daemon, root):
    make_repository(root, {"a": ""})
    assert f"--worktree w --root {root}" in run("claude", "--print", "--worktree", "w").stdout
    assert git(root, "branch", "--list", "w") == ""
    started = run("claude", "--worktree", "w")
    assert started.stderr.splitlines()[-1] == own_daemon.status()["worktrees"][0]["folder"]
    assert "could not be made" in (taken := run("claude", "--worktree", "main")).stderr and not taken.stdout


def test_a_missing_client_is_named(own_daemon, root):
    done = own_daemon.cli("run", "codex", cwd=root, env={**own_daemon.env, "PATH": str(root)})
    assert done.returncode == 2 and "npm install --global @openai/codex" in done.stderr


@pytest.mark.parametrize(
    ("client", "helps", "cause"),
    [
        ("claude-code", FLAGS.replace("--disallowedTools", "--disallowedToolsets"), "does not take --disallowedTools"),
        ("gemini", "--policy", "does not take --admin-policy"),
        ("codex", "shell_tool stable true\nview_image stable false", "shell_tool does not turn off"),
        ("opencode", "{}", "does not take permissions"),
        ("opencode", "[]", "debug config"),
        ("opencode", '{"agent": {"a": 1}}', "debug config"),
        ("opencode", json.dumps({"permission": OPENCODE_RULES | {"b*": "allow"}}), "rule for `b*`"),
    ],
)
def test_a_client_that_cannot_be_confined_is_not_started(run, client, helps, cause):
    done = run(client, helps=helps)
    assert (done.returncode, done.stdout) == (2, "") and cause in done.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("codex -- exec -sworkspace-write", "--sandbox workspace-write"),
        ("codex -- --enable=shell_tool", "--enable shell_tool"),
        ("codex -- resume -c features.shell_tool=true", "own tools back"),
        ("codex -- --yolo", "--approve local"),
        ("claude -- attach 1", "started without Stockade"),
        ("opencode -- run --attach http://127.0.0.1:1", "started without Stockade"),
        ("gemini -- --sandbox", "container"),
        ("claude -p hello", "go after --"),
        ("claude --root /", "cannot be a root"),
    ],
)
def test_arguments_that_would_undo_the_confinement_are_refused(run, arguments, cause):
    done = run("--print", *arguments.split())
    assert done.returncode == 2 and cause in done.stderr


def test_harmless_forms_of_those_arguments_pass(run):
    helps = "shell_tool stable false\nview_image stable false"
    assert run("codex", "--print", "--", "exec", "-s", "read-only", "--", "--yolo", helps=helps).returncode == 0


@pytest.mark.parametrize(
    ("arguments", "files", "who"),
    [
        ("gemini -- -d", {"policies/a.toml": '[[rule]]\ntoolName = "*"\ndecision = "ask_user"'}, "Gemini CLI"),
        ("gemini", {"policies/a.toml": '[[rule]]\ntoolName = "*"\ndecision = "allow"'}, "Stockade"),
        ("gemini", {"settings.json": '{"mcp": {"allowed": ["stockade"]}}'}, "Stockade"),
        ("gemini -- --allowedMcpServerNames other", {}, "Stockade"),
        ("gemini -- -dy", {}, "Stockade"),
        ("opencode", {}, "opencode"),
        ("opencode -- --yolo", {}, "Stockade"),
    ],
)
def test_asking_is_left_only_to_a_client_that_will_ask(run, tmp_path, arguments, files, who):
    write_tree(tmp_path / "user/.gemini", files)
    helps = FLAGS if "gemini" in arguments else json.dumps({"permission": OPENCODE_RULES})
    assert f"{who} asks before a write" in run("--print", *arguments.split(), helps=helps, on_terminal=True).stderr


def test_gemini_is_not_started_when_it_would_leave_stockade_out(run, tmp_path):
    write_tree(tmp_path / "user/.gemini", {"settings.json": '{"mcp": {"allowed": ["other"]}}'})
    done = run("gemini", "--print")
    assert done.returncode == 2 and 'Add "stockade" to mcp.allowed' in done.stderr


def test_print_names_the_clients_folder_and_none_of_the_users_settings(run, outside):
    users = json.dumps({"provider": {"mine": {"options": {"apiKey": "hunter2"}}}})
    helps = json.dumps({"permission": OPENCODE_RULES})
    done = run("opencode", "--print", "--", str(outside), helps=helps, OPENCODE_CONFIG_CONTENT=users)
    assert f"--root {outside}" in done.stdout and "hunter2" not in done.stdout + done.stderr
    assert f"works in {outside}." in done.stderr


def test_the_root_is_the_top_of_the_checkout_or_else_the_folder(connect, root, outside, tmp_path):
    def root_from(folder, **env):
        agent = connect(folder, "--root", "@checkout", env=env)
        assert agent.server["instructions"].startswith(LEAD) and len(LEAD) <= 250
        assert len(agent.server["instructions"]) < 1200
        return agent.ok("Exec", command="pwd").strip()

    make_repository(root, {"docs/a": ""})
    git(root, "worktree", "add", "--quiet", tmp_path / "linked")
    assert root_from(root / "docs") == str(root)
    assert root_from(tmp_path / "linked/docs") == str(tmp_path / "linked")
    assert root_from(outside) == str(outside)
    assert root_from(root / "docs", HOME=root) == str(root / "docs")  # a home folder that is kept in git


@pytest.mark.parametrize("logs_out", [False, True])
def test_what_a_client_saves_in_its_linked_home_reaches_the_users(tmp_path, logs_out):
    files = {".gemini/oauth_creds.json": "old", ".gemini/extensions/mine/a": "mine", "dotfiles/settings": "old"}
    real, stand_in = write_tree(tmp_path / "real", files), tmp_path / "stand-in"
    (real / ".gemini/settings.json").symlink_to("../dotfiles/settings")
    session = f"""
        test "$(cat extensions/mine/a extensions/ours/a)" = mineours
        for name in oauth_creds.json settings.json; do printf new > saved; mv saved $name; done
        mkdir chats; printf new > chats/first
        {"rm oauth_creds.json" * logs_out}
    """
    launcher = f"""
import os
from broker.launchers.linked_home import lend
lend({str(real)!r}, {str(stand_in)!r}, {{".gemini/extensions/ours/a": "ours"}}, [".gemini/oauth_creds.json"])
os.chdir({f"{stand_in}/.gemini"!r})
os.execvp("sh", ["sh", "-ec", {session!r}])
"""
    subprocess.run([sys.executable, "-c", launcher], check=True)
    eventually(lambda: not stand_in.exists())
    found = {os.path.relpath(path, real): path.read_text() for path in real.rglob("*") if path.is_file()}
    assert found.pop(".gemini/oauth_creds.json", None) == (None if logs_out else "new")
    assert found.pop(".gemini/extensions/mine/a") == "mine" and (real / ".gemini/settings.json").is_symlink()
    assert found == dict.fromkeys([".gemini/settings.json", "dotfiles/settings", ".gemini/chats/first"], "new")
