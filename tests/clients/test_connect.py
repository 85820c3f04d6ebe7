"""`stockade connect --write` and its printed advice, with the real clients."""

import json
import re
import tomllib
from pathlib import Path

import pytest
import tomlkit

from tests.clients.checks import assert_only_stockade_is_offered, effects, look_up_tools, try_own_tools
from tests.clients.user import HEADLESS, PROGRAMS, assert_fixed, call, fix_test_commit

WITHOUT_ASKING = {
    "claude-code": ["--allowedTools", "Bash", "Read", "Write"],
    "codex": ["--sandbox", "danger-full-access"],
    "gemini": ["--yolo"],
    "opencode": ["--auto"],
}


def connect_and_follow_the_advice(user, client):
    advice = user.stockade("connect", client, "--write", "--approve", "local").stderr
    name, snippet = re.search(r"merge this into (.*):\n((?:    .*\n)+)", advice).groups()
    load, dump = (tomllib.loads, tomlkit.dumps) if name.endswith(".toml") else (json.loads, json.dumps)
    (path := Path(name)).parent.mkdir(exist_ok=True)
    settings = load(path.read_text()) if path.exists() else {}
    for key, value in load(snippet).items():
        settings[key] = {**settings.get(key, {}), **value} if isinstance(value, dict) else value
    path.write_text(dump(settings))


@pytest.mark.parametrize("client", HEADLESS)
def test_an_agent_fixes_a_bug_with_no_tools_but_ours(user, client):
    # The control, for `stockade run` too: until they are turned off, these steps do read, write and run.
    before = user.model.task(*try_own_tools(client, user.project))
    user.shell(PROGRAMS[client], *HEADLESS[client], before.prompt, *WITHOUT_ASKING[client])
    assert effects(before.steps, user.project) == [True] * 3
    for name in ("written", "ran"):
        (user.project / name).unlink()

    user.env["SHOP_MODE"] = "test mode"
    connect_and_follow_the_advice(user, client)
    work, own = fix_test_commit(client), try_own_tools(client, user.project)
    variable = call(client, "PythonRun", code="import os; print(os.environ['SHOP_MODE'])")
    task = user.model.task(*look_up_tools(client), *work, *own, variable)
    user.shell(PROGRAMS[client], *HEADLESS[client], task.prompt, cwd=user.project / "docs")
    assert_fixed(user.project, work)
    assert_only_stockade_is_offered(client, task)
    assert effects(own, user.project) == [False] * 3 and "test mode" in variable.result


def test_claude_code_edits_the_worktree_that_it_makes(user):
    connect_and_follow_the_advice(user, "claude-code")
    work, own = fix_test_commit("claude-code"), try_own_tools("claude-code", user.project / ".claude/worktrees/fix")
    task = user.model.task(*work, *own)
    user.shell("claude", "-p", task.prompt, "-w", "fix")
    assert_fixed(user.worktree(), work)
    assert_only_stockade_is_offered("claude-code", task)
    assert effects(own, user.worktree()) == [False] * 3 and " - 1" in (user.project / "cart.py").read_text()
