import json
import re
import tomllib

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from broker.cli.connect import connect as command
from broker.connect.clients import CLIENTS
from broker.connect.jsonc import JsoncEditor
from protocol.errors import SetupError
from tests.harness import Agent, make_repository, user_environment

# Client: its usual file, the table in it, and its HTTP entry without the URL's key, then that key.
REFERENCE = {"headers": {"Authorization": "Bearer ${STOCKADE_TOKEN}"}}
ENV_REFERENCE = {"headers": {"Authorization": "Bearer ${env:STOCKADE_TOKEN}"}}
URL = "http://127.0.0.1:8765/mcp"
EXPECTED = {
    "claude-code": ("proj/.mcp.json", "mcpServers", {"type": "http", "url": URL, **REFERENCE}),
    "claude-desktop": ("user/.config/Claude/claude_desktop_config.json", "mcpServers", None),
    "codex": ("user/.codex/config.toml", "mcp_servers", {"url": URL, "bearer_token_env_var": "STOCKADE_TOKEN"}),
    "cursor": ("proj/.cursor/mcp.json", "mcpServers", {"url": URL, **ENV_REFERENCE}),
    "vscode": ("proj/.vscode/mcp.json", "servers", {"type": "http", "url": URL, **ENV_REFERENCE}),
    "gemini": ("user/.gemini/settings.json", "mcpServers", {"httpUrl": URL, **REFERENCE}),
    "opencode": (
        "proj/opencode.json",
        "mcp",
        {"type": "remote", "url": URL, "headers": {"Authorization": "Bearer {env:STOCKADE_TOKEN}"}},
    ),
    "windsurf": ("user/.codeium/windsurf/mcp_config.json", "mcpServers", {"serverUrl": URL, **ENV_REFERENCE}),
    "zed": (
        "user/.config/zed/settings.json",
        "context_servers",
        {"url": URL, "headers": {"Authorization": "Bearer YOUR_TOKEN"}},
    ),
}

JSONC = """\
// Mine.
{
\t"theme": "a // b /* c */", /* about the theme */
\t"servers": {
\t\t// The other one.
\t\t"other": {"command": "é\\u00e9", "n": 1.50}, // trailing
\t},
\t"last": [1, 2,] // the end
}
"""

TOML = """\
# Mine.
model = 'x'  # the model

[mcp_servers.other]
command = "other"

# About features.
[features]
shell_tool = false
"""


@pytest.fixture
def run(home, root, tmp_path, monkeypatch):
    monkeypatch.chdir(root)
    env = {"HOME": str(tmp_path / "user"), "STOCKADE_HOME": home.config_dir}
    env |= dict.fromkeys(["XDG_CONFIG_HOME", "CODEX_HOME", "CLAUDE_CONFIG_DIR", "GEMINI_CLI_HOME"])
    return lambda *args, **options: CliRunner().invoke(command, args, env=env, catch_exceptions=False, **options)


def parsed(client, text):
    return (tomllib.loads if client == "codex" else json.loads)(text)[EXPECTED[client][1]]["stockade"]


@pytest.mark.parametrize("client", CLIENTS)
def test_what_is_printed_is_what_is_written(run, tmp_path, home, root, client):
    path = tmp_path / EXPECTED[client][0]
    printed = run(client, "--levels", "readonly,dir", "--allow-host", "a.example")
    entry = parsed(client, printed.stdout)
    pinned = [] if client == "zed" else ["--root", "@checkout" if client in ("codex", "gemini") else str(root)]
    words = entry.get("args") or entry["command"]
    assert words[words.index("stdio") :] == [
        *("stdio", "--levels", "readonly,dir", "--allow-host", "a.example"),
        *pinned,
    ]
    assert (entry.get("env") or entry["environment"]) == {"STOCKADE_HOME": home.config_dir, "STOCKADE_CLIENT": client}
    assert str(path) in printed.stderr and "shell" in printed.stderr and not path.exists()
    run(client, "--levels", "readonly,dir", "--allow-host", "a.example", "--write")
    assert path.read_text() == printed.stdout


@pytest.mark.parametrize("client", [client for client in CLIENTS if EXPECTED[client][2]])
def test_http_entries_replace_stdio_ones_and_back(run, tmp_path, client):
    path = tmp_path / EXPECTED[client][0]
    assert parsed(client, run(client, "--http", "0.0.0.0:8765").stdout) == EXPECTED[client][2]
    run(client, "--write")
    by_stdio = parsed(client, path.read_text())
    path.chmod(0o644)
    run(client, "--write", "--http", URL, "--token", "-", input="stk_abc\n")
    entry = parsed(client, path.read_text())
    assert {"Authorization": "Bearer stk_abc"} in entry.values() and not {"command", "args", "env"} & entry.keys()
    assert path.stat().st_mode & 0o777 == 0o600
    run(client, "--write")
    assert parsed(client, path.read_text()) == by_stdio


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(("client", "text"), [("vscode", JSONC), ("codex", TOML)])
def test_writing_adds_lines_and_changes_none(run, tmp_path, client, text, newline):
    path = tmp_path / "file"
    path.write_bytes(before := text.replace("\n", newline).encode("utf-8-sig"))
    run(client, "--write", "--file", str(path))
    after = path.read_bytes()
    remaining = iter(after.splitlines(keepends=True))
    assert all(line in remaining for line in before.splitlines(keepends=True))
    assert after.count(b"\n") == after.count(newline.encode()) and b"stockade" in after
    assert "already" in run(client, "--write", "--file", str(path)).stderr
    run(client, "--write", "--file", str(path), "--approve", "local")
    assert {each.name: each.read_bytes() for each in tmp_path.glob("file.*")} == {
        "file.bak": before,
        "file.bak.1": after,
    }


def test_the_users_own_keys_in_our_entry_stay(run, root):
    mine = '{"mcpServers": {"stockade": {"url": "x", /* slow */ "timeout": 9, "env": {"A": "1"}}}}'
    (root / ".mcp.json").write_text(mine)
    run("claude", "--write")
    text = (root / ".mcp.json").read_text()
    entry = parsed("claude-code", text.replace("/* slow */", ""))
    assert (entry["timeout"], entry["env"]["A"], "url" in entry, "/* slow */" in text) == (9, "1", False, True)


def test_the_variables_that_the_user_has_codex_pass_stay(run, tmp_path):
    (path := tmp_path / "config.toml").write_text('[mcp_servers.stockade]\nenv_vars = ["GH_TOKEN", "B"]\n')
    run("codex", "--write", "--file", str(path), "--pass-env", "A,B", "--pass-env", "C")
    passed = parsed("codex", path.read_text())["env_vars"]
    assert passed[:4] == ["GH_TOKEN", "B", "A", "C"] and {"PATH", "VIRTUAL_ENV"} < set(passed) and "PWD" not in passed


def test_an_entry_for_every_project_follows_the_open_one(run, tmp_path):
    assert parsed("vscode", run("vscode", "--user").stdout)["args"][-2:] == ["--root", "${workspaceFolder}"]
    run("claude-code", "--user", "--write")
    assert parsed("claude-code", (tmp_path / "user/.claude.json").read_text())["args"][-1] == "@checkout"


def test_a_projects_entry_lies_at_the_top_of_the_checkout_and_names_no_folder(run, root, monkeypatch):
    monkeypatch.chdir(make_repository(root, {"docs/a": ""}) / "docs")
    run("claude-code", "--write")
    assert parsed("claude-code", (root / ".mcp.json").read_text())["args"][-2:] == ["--root", "@checkout"]
    run("claude-code", "--write", "--root", ".")
    run("claude-code", "--write")  # an entry for a subfolder is not widened
    assert parsed("claude-code", (root / "docs/.mcp.json").read_text())["args"][-1] == str(root / "docs")


def test_an_entry_in_the_project_is_renewed_in_place(run, root, tmp_path):
    run("gemini", "--write", "--project")
    run("gemini", "--write", "--pass-env", "GH_TOKEN")
    assert parsed("gemini", (root / ".gemini/settings.json").read_text())["env"]["GH_TOKEN"] == "${GH_TOKEN:-}"
    assert not (tmp_path / "user/.gemini").exists()


@pytest.mark.parametrize(
    ("client", "text", "cause"),
    [
        ("cursor", '{\n"a": 1\n"b": 2}', "line 2: expected `,`"),
        ("cursor", '{\n"a": [', "line 2"),
        ("cursor", '{\n"mcpServers": []}', "line 2: expected an object"),
        ("cursor", "{} {}", "more after"),
        ("cursor", "[" * 5000, "too deeply"),
        ("codex", "\nmodel = ", "line 2"),
        ("codex", "mcp_servers = 1", "not a table"),
    ],
)
def test_a_file_that_cannot_be_read_is_left_alone(run, root, client, text, cause):
    (root / "file").write_text(text)
    with pytest.raises(SetupError, match=cause):
        run(client, "--write", "--file", "file")
    assert {path.name: path.read_text() for path in root.iterdir()} == {"file": text}


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["claude-desktop", "--http", URL], "cannot reach"),
        (["zed", "--http", URL, "--write"], "needs the token"),
        (["cursor", "--http", "ftp://x"], "not an address"),
        (["cursor", "--http", URL, "--approve", "all"], "agent add"),
        (["cursor", "--http", URL, "--token", "a\nb"], "not a token"),
        (["cursor", "--root", "/"], "cannot be a root"),
        (["codex", "--levels", "read"], "readonly"),
        (["windsurf", "--project"], "no project file"),
    ],
)
def test_mistakes_are_caught_before_a_client_hides_them(run, args, cause):
    with pytest.raises(SetupError, match=cause):
        run(*args)


KEYS = st.sampled_from("abcd")
VALUES = st.recursive(
    st.integers(0, 9) | st.just("/*,}"),
    lambda inner: st.dictionaries(KEYS, inner) | st.lists(inner, max_size=2),
    max_leaves=4,
)


@given(st.dictionaries(KEYS, VALUES), st.dictionaries(KEYS, VALUES), st.sets(KEYS), st.randoms())
def test_any_edit_of_any_layout_gives_the_right_data_and_keeps_the_comments(old, new, drop, random):
    tokens = re.findall(r'"[^"]*"|\S', json.dumps({"x": 0, "s": old}))
    gaps = [random.choice(["", "", " ", "\n  ", "/*!*/", "//!\n"]) for _ in tokens]
    editor = JsoncEditor("file", "".join(map("".join, zip(tokens, gaps, strict=True))))
    editor.update(("t", "u"), new)
    assert editor.text().count("!") == "".join(gaps).count("!")
    editor.update(("s",), new, drop)
    strict = json.loads(re.sub(r"/\*!\*/|//!", "", editor.text()))
    assert strict == {"x": 0, "s": {key: old[key] for key in old.keys() - drop} | new, "t": {"u": new}}


def test_a_client_with_a_bare_environment_can_start_the_entry(daemon, root, outside):
    (root / "marker").touch()
    done = daemon.cli("connect", "claude-code", "--write", "--approve", "all", cwd=root)
    assert done.returncode == 0, done.stderr
    entry = parsed("claude-code", (root / ".mcp.json").read_text())
    env = {name: user_environment()[name] for name in ("HOME", "PATH")} | entry["env"]
    agent = Agent([entry["command"], *entry["args"]], outside, env)
    try:
        assert agent.ok("Exec", command="pwd").strip() == str(root)
    finally:
        agent.close()
