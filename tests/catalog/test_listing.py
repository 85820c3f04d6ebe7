import json
import re

import jsonschema
import msgspec
import pytest

from catalog import registry
from tests.harness import PATIENCE, RpcError, make_repository, write_tree

TOOLS = registry.load()
PYTHON_PROJECT = {"pyproject.toml": "[project]\nname = 'a'\nversion = '1'\n", "a.py": ""}


def lint(schema):
    assert schema["type"] in ("object", "array", "string", "integer", "number", "boolean")
    assert not {"$ref", "$defs", "anyOf", "oneOf", "allOf", "x-mcp-header"} & schema.keys()
    assert None not in schema.get("enum", ()) and schema.get("default", "") is not None
    assert set(schema.get("required", ())) <= schema.get("properties", {}).keys()
    if schema["type"] == "array":
        lint(schema["items"])
    if isinstance(schema.get("additionalProperties"), dict):
        lint(schema["additionalProperties"])
    for name, inner in schema.get("properties", {}).items():
        assert re.fullmatch(r"[a-z][a-z0-9_]*", name)
        lint(inner)


@pytest.mark.parametrize("short", [False, True])
@pytest.mark.parametrize("name", TOOLS)
def test_real_clients_accept_the_schema(name, short):
    described = TOOLS[name].describe(short=short)
    schema = described["inputSchema"]
    jsonschema.Draft202012Validator.check_schema(schema)
    lint(schema)
    assert schema["type"] == "object" and "properties" in schema
    assert re.fullmatch("[A-Za-z0-9]+", name) and len(f"mcp__stockade__{name}") < 60
    assert len(described["description"].encode()) <= 2048
    assert len(json.dumps(schema)) <= 5000


def test_auto_is_small_for_a_python_project_under_git(root, connect):
    make_repository(root, PYTHON_PROJECT)
    write_tree(root, {".venv/bin/ruff": "", ".venv/bin/uv": ""})
    for program in (root / ".venv/bin").iterdir():
        program.chmod(0o755)
    agent = connect(root)
    listed = agent.tools()
    reply = {"jsonrpc": "2.0", "id": 2, "result": agent.request("tools/list", {}).result(PATIENCE)}
    assert len(listed) <= 50 and {"RuffCheck", "UvRun"} <= listed.keys()
    assert len(msgspec.json.encode(reply)) <= 20_000
    assert {
        "Cat",
        "Edit",
        "Grep",
        "Outline",
        "Symbol",
        "Sed",
        "GitStatus",
        "GitCommit",
        "Pytest",
        "Exec",
        "RunChain",
        "ToolSearch",
    } <= listed.keys()
    assert "NpmRun" not in listed


def test_the_listed_schema_lacks_only_common_arguments():
    for name, tool in TOOLS.items():
        whole, short = tool.describe()["inputSchema"], tool.describe(short=True)["inputSchema"]
        assert whole["properties"].keys() - short["properties"].keys() <= {*tool.options, "no_undo"}, name
        assert short.get("required") == whole.get("required") and "additionalProperties" not in short


def test_an_argument_that_is_not_listed_is_valid_and_tool_search_shows_it(root, agent):
    write_tree(root, {"sub/a.txt": "inner\n"})
    call = {"path": "a.txt", "cwd": "sub", "sandbox": "readonly"}
    schema = agent.tools()["Cat"]["inputSchema"]
    assert "cwd" not in schema["properties"]
    jsonschema.validate(call, schema)
    assert "inner" in agent.ok("Cat", **call)
    assert "inner" in agent.ok("RunChain", steps=[{"tool": "Cat", "args": call}])
    shown = json.loads(agent.ok("ToolSearch", query="Rm"))["inputSchema"]["properties"]
    assert {"cwd", "sandbox", "no_undo"} <= shown.keys()


def test_auto_follows_the_workspace(root, agent):
    assert not {"GitStatus", "NpmRun"} & agent.tools().keys()
    write_tree(root, {"web/package.json": "{}"})
    assert "NpmRun" in agent.tools()
    write_tree(root, {"Makefile": ""})
    assert {"Make", "CmakeBuild", "Maven"} & agent.tools().keys() == {"Make"}
    write_tree(root, {"CMakeLists.txt": ""})
    assert {"Make", "CmakeBuild", "Maven"} & agent.tools().keys() == {"Make", "CmakeBuild"}


def test_named_toolsets_and_all(root, connect):
    assert {TOOLS[name].spec.toolset for name in connect(root, "--toolsets", "git,search").tools()} == {"git", "search"}
    everything = connect(root, "--toolsets", "all").tools()
    assert "GitBisect" in everything and "DockerPs" not in everything


def test_a_reviewer_is_shown_nothing_that_writes(root, connect):
    listed = connect(root, "--levels", "readonly", "--toolsets", "all").tools()
    assert {"Cat", "Pytest", "GitDiff"} <= listed.keys()
    assert not {"Write", "Edit", "GitCommit", "GitPush"} & listed.keys()


def test_a_tool_without_its_program_is_not_listed_and_says_what_to_install(root, tmp_path, connect):
    (tmp_path / "bin").mkdir()
    bare = connect(root, "--toolsets", "all", env={"PATH": tmp_path / "bin"})
    assert "Grep" not in bare.tools() and "Cat" in bare.tools()
    result = bare.call("Grep", pattern="x")
    assert result.status == "failed" and "ripgrep" in result.remarks
    assert connect(root).call("Grep", pattern="x").status == "ok"


def test_tool_search_finds_what_is_not_listed_and_run_chain_calls_it(root, agent):
    write_tree(root, {"a.txt": "abc"})
    assert "Checksum" not in agent.tools()
    found = json.loads(agent.ok("ToolSearch", query="checksum"))
    assert found["inputSchema"] == TOOLS["Checksum"].describe()["inputSchema"]
    argument = found["inputSchema"]["required"][0] if "required" in found["inputSchema"] else "paths"
    assert "ba7816bf" in agent.ok("RunChain", steps=[{"tool": "Checksum", "args": {argument: "a.txt"}}])
    assert '"name":"GitStash"' in agent.ok("ToolSearch", query="stash changes in git")
    names = agent.ok("ToolSearch")
    assert "GitBisect" in names and "DockerPs" not in names


def test_an_unknown_tool_is_a_protocol_error(agent):
    with pytest.raises(RpcError) as raised:
        agent.call("Bash", command="ls")
    assert raised.value.code == -32602


def test_info_tells_roots_toolchains_and_limits(root, outside, connect):
    agent = connect(root, "--read-root", outside, "--allow-command", "wc")
    text = agent.ok("Info")
    assert f"root: {root}\n" in text and str(outside) in text and "/git" in text and "4 GiB of memory" in text
    scratch = re.search(r"^scratch.*: (.*)$", text, re.MULTILINE)[1]
    agent.ok("Write", path=f"{scratch}/note", content="kept\n")
    assert agent.ok("Exec", command="wc", args=["-c", f"{scratch}/note"]).startswith("5 ")
    assert connect(root).call("Cat", path=f"{scratch}/note").status == "denied"
