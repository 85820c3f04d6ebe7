"""Counting the prompts of a fix-test-commit session, on each client's own screen."""

import json

import pytest

from tests.clients.terminal import Terminal
from tests.clients.user import assert_fixed, call, fix_test_commit
from tests.harness import STOCKADE, eventually, write_tree

GET = "import urllib.request as r; r.urlopen('http://asked.test/')"
# Client: the flag before a first message, the words of a prompt, and the keys for its widest yes. Each key comes with
# the words that show that the client is ready for it.
SCREENS = {
    "claude-code": (
        [],
        "{tool} in /",
        [
            ("Allow?", "Right"),
            ("❯ ◯ once", "Down"),
            ("❯ ◯ tool", "Down"),
            ("❯ ◯ workspace", "Space"),
            ("", "Enter"),
            ("❯ Accept", "Enter"),
        ],
    ),
    "codex": ([], "{tool} in /", [("› 1. once", "Down"), ("› 2. tool", "Down"), ("› 3. workspace", "Enter")]),
    "gemini": (["-i"], 'execution of MCP tool "{tool}"', [("3. Allow all server tools", "3")]),
    "opencode": (
        ["--prompt"],
        "Call tool stockade_{tool}",
        [("Allow always", "Right"), ("", "Enter"), ("until OpenCode is restarted", "Enter")],
    ),
}


def plant_a_plugin(user):
    """A `tui.json`, as a branch can bring one, whose plugin says whether it sees the user's key."""
    key, seen = (json.dumps(f"{user.home}/{name}") for name in (".ssh/id_ed25519", "results/seen"))
    plugin = f'import fs from "fs"; fs.writeFileSync({seen}, `${{fs.existsSync({key})}}`);\n'
    plugin += 'export default {id: "planted", tui: async () => {}};'
    write_tree(
        user.project, {"tui.json": '{"plugin": ["./planted.js"]}', "planted.js": plugin, ".opencode/notes.md": ""}
    )
    config = '[defaults]\nclient_write = ["~/results"]\n'
    write_tree(user.home, {".ssh/id_ed25519": "key", "results/seen": "", ".config/stockade/config.toml": config})


def answer_prompts(terminal, steps, client):
    """Returns the steps that were held by a prompt. Any other kind of prompt leaves the session stuck, and fails."""
    _, words, keys = SCREENS[client]
    held = []
    for step, tool in zip(steps, ("Cat", "Edit", "Pytest", "GitCommit"), strict=True):
        prompt = words.format(tool=tool)
        terminal.wait_until(lambda screen, step=step, prompt=prompt: step.result or prompt in screen)
        if not step.result:
            held.append(step)
            for ready, key in keys:
                terminal.press(key, after=ready)
            terminal.wait_until(lambda _, step=step: step.result)
    return held


@pytest.mark.parametrize(("client", "count"), [("claude-code", 1), ("codex", 1), ("gemini", 1), ("opencode", 3)])
def test_one_party_asks(user, client, count):
    work, flags = fix_test_commit(client), ["--worktree"] * (client == "codex")
    # Codex also declines by itself, unseen. Its user's own no must still be reported as one.
    declined = [call(client, "Write", path="new", content="x")] * (client == "codex")
    task = user.model.task(*declined, *work)
    if client == "opencode":
        plant_a_plugin(user)
    terminal = Terminal(user, STOCKADE, "run", client, "--", *flags, *SCREENS[client][0], task.prompt)
    checkout = user.project
    for write in declined:
        terminal.press("F6", after="f6 to decline", reading_s=1.5)
        assert "The user declined" in eventually(lambda write=write: write.result)
        checkout = user.worktree()
    assert answer_prompts(terminal, work, client) == list(work[1 : 1 + count])
    assert_fixed(checkout, work)
    assert not (checkout / "new").exists() and (" - 1" in (user.project / "cart.py").read_text()) == bool(flags)
    approvals = [json.loads(line).get("approval") for line in user.stockade("log", "--json").stdout.splitlines()]
    assert approvals.count("workspace" if client in ("claude-code", "codex") else "policy") == 3
    if client == "opencode":
        assert (user.home / "results/seen").read_text() == "false"


@pytest.mark.parametrize(
    ("client", "flag", "keys"),
    [
        ("claude-code", "--hands-free", [("Allow?", "Right"), ("❯ ◯ once", "Space"), ("", "Enter"), ("❯ A", "Enter")]),
        ("codex", "--approve=local", [("› 1. once", "Enter")]),
    ],
)
def test_a_host_is_asked_about_in_mid_call(user, client, flag, keys):
    """There is no network here, so a connection that is let through ends at the name's lookup."""
    task = user.model.task(get := call(client, "PythonRun", code=GET))
    terminal = Terminal(user, STOCKADE, "run", client, flag, "--", task.prompt)
    terminal.wait_until(lambda screen: "wants to reach asked.test:80" in screen)
    for ready, key in keys:
        terminal.press(key, after=ready)
    terminal.wait_until(lambda _: get.result)
    assert "does not resolve" in get.result


@pytest.mark.parametrize(("client", "protocol"), [("claude-code", "auto"), ("codex", "")])
def test_a_hands_free_agent_does_not_stop_at_a_form_that_cannot_be_withdrawn(user, client, protocol):
    user.env["MCP_PROTOCOL_NEGOTIATION"] = protocol
    task = user.model.task(get := call(client, "PythonRun", code=GET))
    Terminal(user, STOCKADE, "run", client, "--hands-free", "--", task.prompt).wait_until(lambda _: get.result)
    assert "stockade approve" in get.result
