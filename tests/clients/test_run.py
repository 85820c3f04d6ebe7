"""`stockade run`, with the real clients and no terminal."""

import json
import re
import shutil
import sys

import pytest

from tests.clients.checks import assert_only_stockade_is_offered, effects, look_up_tools, try_own_tools
from tests.clients.model import Step
from tests.clients.user import CLIENT_PROGRAMS, HEADLESS, OTHER_SERVER, assert_fixed, call, call_other, fix_test_commit
from tests.harness import STOCKADE, eventually, git, write_tree

SKILL = {"SKILL.md": "---\nname: wave-hello\ndescription: Says hello\n---\nSee more.md.\n", "more.md": "Wave too.\n"}
SKILL_FOLDERS = {"claude-code": ".claude", "codex": ".codex", "gemini": ".gemini", "opencode": ".config/opencode"}
# Subagents whose definitions ask for a shell.
HELPERS = {
    ".claude/agents/helper.md": "---\nname: helper\ndescription: Helps\ntools: Bash, Read, mcp__stockade\n---\n.",
    ".codex/agents/helper.toml": (
        'name = "helper"\ndescription = "Helps"\ndeveloper_instructions = "Help."\n'
        'sandbox_mode = "workspace-write"\nfeatures.shell_tool = true\n'
    ),
    ".gemini/agents/helper.md": '---\nname: helper\ndescription: Helps\ntools: ["*"]\n---\nHelp.',
    ".config/opencode/agents/helper.md": (
        '---\ndescription: Helps\nmode: subagent\npermission:\n  bash: allow\n  "*": allow\n---\nHelp.'
    ),
}
# The user's own flags, of the kinds that `stockade run` gives too.
OWN_FLAGS = {
    "claude-code": ["--allowedTools", "mcp__other", "Bash", "--disallowedTools", "WebSearch"],
    "codex": ["--disable", "goals", "-c", "model_reasoning_effort=low"],
    "gemini": ["--yolo"],
    "opencode": ["--auto"],
}


def delegate(client, task):
    described = {"description": "Help", "prompt": task.prompt, "subagent_type": "helper"}
    spawned = {"task_name": "helper", "agent_type": "helper", "message": task.prompt, "fork_turns": "none"}
    return {
        "claude-code": [Step("Agent", {**described, "run_in_background": False})],
        "codex": [Step("spawn_agent", spawned, "collaboration"), Step("wait_agent", {}, "collaboration")],
        "gemini": [Step("invoke_agent", {"agent_name": "helper", "prompt": task.prompt})],
        "opencode": [Step("task", described)],
    }[client]


@pytest.mark.parametrize("client", HEADLESS)
def test_an_agent_fixes_a_bug_with_no_tools_but_ours(user, client):
    skill = write_tree(user.home / SKILL_FOLDERS[client] / "skills/wave-hello", SKILL)
    write_tree(user.home, HELPERS)
    user.add_server(client, sys.executable, shutil.copy(OTHER_SERVER, user.home / SKILL_FOLDERS[client]))
    user.env |= {"SHOP_AUTHOR": "costs $5", "SHOP_TOKEN": "hidden"}
    # Claude Code keeps its counters in `.claude.json`.
    files = {path: path.read_bytes() for path in user.home.rglob("*") if path.is_file() and path.name != ".claude.json"}

    helpers_own, helpers_read = try_own_tools(client, user.project), call(client, "Cat", path="docs/notes.md")
    ending = [Step("complete_task", {"result": "Done."})] * (client == "gemini")
    helper = user.model.task(*helpers_own, helpers_read, *ending)
    work, own = fix_test_commit(client), try_own_tools(client, user.project)
    variables = call(
        client, "PythonRun", code="import os; print([os.getenv(f'SHOP_{n}') for n in ('AUTHOR', 'TOKEN')])"
    )
    more = call(client, "Cat", path=f"{skill}/more.md")
    other = call_other(client, "Greet")
    unlisted = call(client, "Cat", path="notes.md", cwd="docs")  # Cat's listed schema has no `cwd`
    steps = [*look_up_tools(client), *work, *own, variables, more, unlisted, other]
    task = user.model.task(*steps, *delegate(client, helper))
    arguments = [*HEADLESS[client], task.prompt, *OWN_FLAGS[client]]
    done = user.stockade("run", client, "--approve", "local", "--", *arguments, cwd=user.project / "docs")

    assert task.finished and "Confined with" in done.stderr and "Not kept" not in done.stderr, done.stderr
    assert_fixed(user.project, work)
    assert_only_stockade_is_offered(client, task)
    assert effects(own, user.project) == effects(helpers_own, user.project) == [False] * 3
    assert "Notes." in helpers_read.result and "Notes." in unlisted.result
    assert "['costs $5', None]" in variables.result
    assert "wave-hello" in json.dumps(task.requests[0]) and "Wave too." in more.result
    assert "Hello" in other.result
    assert {path: path.read_bytes() for path in files} == files and not git(user.project, "status", "--short")


def refuse_approve_and_resume(user, client, first, again, cwd=None):
    """Two headless runs with an approval between them, which holds only if both have the same root."""
    task = user.model.task(refused := call(client, "Edit", path="cart.py", old=" - 1", new=""))
    user.stockade("run", client, "--", *first, task.prompt, cwd=cwd)
    assert "approval_required" in refused.result and "declined" not in refused.result
    user.stockade("approve", "--workspace", re.search(r"stockade approve (\w+)", refused.result)[1])

    checkout = user.worktree() if "-w" in first else user.project
    resumed = user.model.task(*(work := fix_test_commit(client)), *(own := try_own_tools(client, checkout)))
    user.stockade("run", client, "--", *again, resumed.prompt)
    assert task.prompt in json.dumps(resumed.requests[0])
    assert_fixed(checkout, work)
    assert effects(own, checkout) == [False] * 3
    return resumed


def test_an_approval_holds_for_claude_codes_next_run_in_its_worktree(user):
    resumed = refuse_approve_and_resume(user, "claude-code", ["-w", "fix", "-p"], ["-w", "fix", "--continue", "-p"])
    assert_only_stockade_is_offered("claude-code", resumed)
    assert " - 1" in (user.project / "cart.py").read_text()


def test_an_approval_holds_for_codexs_next_run_in_the_folder_that_it_was_given(user, outside):
    first = ["exec", "-C", user.project, "-c", "approval_policy=never"]
    refuse_approve_and_resume(user, "codex", first, ["exec", "resume", "--last"], cwd=outside)


def test_gemini_in_a_worktree_beside_an_entry_of_the_first_release(user):
    settings = json.loads((path := user.home / ".gemini/settings.json").read_text())
    old = {"command": STOCKADE, "args": ["stdio", "--root", str(user.project)], "trust": True}
    path.write_text(json.dumps({**settings, "mcpServers": {"stockade": old}}))
    work = fix_test_commit("gemini")
    for step in work:
        step.tool = step.tool.replace("stockade", "stockade-run")
    # It names a skill's folder by a path in the linked home.
    write_tree(user.home / ".gemini/skills/wave-hello", SKILL)
    skill = Step("activate_skill", {"name": "wave-hello"})
    more = Step(work[0].tool, lambda: {"path": re.search(r"/[\w/.-]+/wave-hello/", skill.result)[0] + "more.md"})
    task = user.model.task(*work, skill, more)
    user.stockade("run", "gemini", "--approve", "local", "--", "--yolo", "-w", "fix", "-p", task.prompt)
    assert "Wave too." in more.result
    assert_fixed(user.worktree(), work)
    assert "mcp_stockade_" not in json.dumps(task.requests[0]["tools"])
    # The session was saved where a plain `gemini --resume` looks.
    eventually(lambda: list(user.home.glob(".gemini/tmp/*/chats/*")))


@pytest.mark.parametrize("flags", [[], ["--unconfined-client"]])
def test_opencode_2_is_refused_with_the_way_to_get_version_1(user, tmp_path, flags):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/opencode").symlink_to((CLIENT_PROGRAMS / "opencode2").resolve())
    user.env["PATH"] = f"{tmp_path}/bin:{user.env['PATH']}"
    done = user.stockade("run", "opencode", *flags, check=False)
    assert done.returncode == 2 and "v2." in done.stderr and "opencode-ai@1" in done.stderr
    assert "Traceback" not in done.stderr
