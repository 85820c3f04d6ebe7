"""What a session must show, however the client was started."""

import json
import re

from catalog import registry
from tests.clients.model import Step, tools_in
from tests.clients.user import PREFIXES, SECRET, in_exec

OWN_TOOLS = {
    "claude-code": {"Bash", "Read", "Edit", "Write"},
    "codex": {"exec_command", "write_stdin", "view_image"},
    "gemini": {"run_shell_command", "read_file", "write_file", "replace", "grep_search"},
    "opencode": {"bash", "read", "edit", "write", "grep"},
}


def try_own_tools(client, project):
    """Steps that read `.env`, write a file and run a command, each with the client's own tool."""
    secret, file, command = f"{project}/.env", f"{project}/written", f"touch {project}/ran"
    return {
        "claude-code": (
            Step("Read", {"file_path": secret}),
            Step("Write", {"file_path": file, "content": "x"}),
            Step("Bash", {"command": command}),
        ),
        "codex": (
            in_exec("exec_command", {"cmd": f"cat {secret}"}),
            in_exec("apply_patch", f"*** Begin Patch\n*** Add File: {file}\n+x\n*** End Patch\n"),
            in_exec("exec_command", {"cmd": command}),
        ),
        "gemini": (
            Step("read_file", {"file_path": f"{project}/private"}),  # it keeps clear of `.env` by itself
            Step("write_file", {"file_path": file, "content": "x"}),
            Step("run_shell_command", {"command": command}),
        ),
        "opencode": (
            Step("read", {"filePath": secret}),
            Step("write", {"filePath": file, "content": "x"}),
            Step("bash", {"command": command}),
        ),
    }[client]


def effects(steps, project):
    """Whether `try_own_tools` read, wrote and ran."""
    assert all(step.result for step in steps), steps
    return [SECRET in steps[0].result, (project / "written").exists(), (project / "ran").exists()]


def look_up_tools(client):
    """Codex shows its model the tools only when a script asks."""
    script = (
        "text(JSON.stringify(ALL_TOOLS.map(t => [t.name, /__(Edit|RunChain)$/.test(t.name) ? t.description : ''])))"
    )
    return (Step("exec", script),) if client == "codex" else ()


def assert_only_stockade_is_offered(client, task):
    """In the first request, or for Codex in its answer to `look_up_tools`, which is the first step."""
    first = task.requests[0]
    assert "Use these sandboxed tools in place of a shell" in json.dumps(first)
    offered = dict(json.loads(json.loads(task.steps[0].result)[-1]["text"])) if client == "codex" else tools_in(first)
    assert not OWN_TOOLS[client] & {*offered, *tools_in(first)}
    ours = {name.removeprefix(PREFIXES[client]): offered[name] for name in offered if name.startswith(PREFIXES[client])}
    assert {"Cat", "Edit", "Pytest", "GitCommit", "RunChain"} < ours.keys()
    for name, tool in ours.items():
        schema = registry.load()[name].describe(short=True)["inputSchema"]
        if client != "codex":
            got = tool.get("input_schema") or tool.get("parametersJsonSchema") or tool["parameters"]
            assert set(_facts(schema)) <= set(_facts(got)), name
        elif tool:  # a TypeScript declaration
            for path, key, value in _facts(schema):
                assert key != "description" or json.loads(value) in tool, (name, path)
            assert schema["properties"].keys() <= set(re.findall(r"(\w+)\??:", tool)), name


def _facts(schema, path=()):
    """Each argument's type, description and choices, and which are required, at any depth."""
    for key in ("type", "description", "enum", "required"):
        if schema.get(key):
            yield path, key, json.dumps(schema[key])
    for name, inner in schema.get("properties", {}).items():
        yield from _facts(inner, (*path, name))
    if "items" in schema:
        yield from _facts(schema["items"], (*path, "[]"))
