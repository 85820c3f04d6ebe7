"""A new user with a project that has a bug, and the four clients set up to use the scripted model."""

import json
import re
import subprocess
import sys
from pathlib import Path

import tomlkit

from tests.clients.model import Model, Step
from tests.clients.offline import Offline
from tests.harness import PATIENCE, STOCKADE, TEST_PROGRAMS, git, make_repository, user_environment, write_tree

CLIENT_PROGRAMS = Path(TEST_PROGRAMS).with_name("clients") / "bin"
SECRET = "only-in-the-env-file"
PROJECT = {
    "cart.py": "def total(prices):\n    return sum(prices) - 1\n",
    "test_cart.py": "from cart import total\n\n\ndef test_total():\n    assert total([20, 30]) == 50\n",
    "docs/notes.md": "Notes.\n",
    ".gitignore": ".env\n.venv\n__pycache__\n",
    ".env": f"PASSWORD={SECRET}\n",
    "private": SECRET,
}
PREFIXES = {
    "claude-code": "mcp__stockade__",
    "codex": "mcp__stockade__",
    "gemini": "mcp_stockade_",
    "opencode": "stockade_",
}
HEADLESS = {"claude-code": ["-p"], "codex": ["exec"], "gemini": ["-p"], "opencode": ["run"]}
PROGRAMS = {"claude-code": "claude", "codex": "codex", "gemini": "gemini", "opencode": "opencode"}
SETTINGS = {
    "claude-code": ".claude.json",
    "codex": ".codex/config.toml",
    "gemini": ".gemini/settings.json",
    "opencode": ".config/opencode/opencode.json",
}
OTHER_SERVER = Path(__file__).with_name("other_server.py")


def call_other(client, tool):
    """A step that calls a tool of `OTHER_SERVER`."""
    return (in_exec if client == "codex" else Step)(PREFIXES[client].replace("stockade", "other") + tool, {})


def call(client, tool, /, **arguments):
    """A step that calls one of Stockade's tools."""
    name = PREFIXES[client] + tool
    return in_exec(name, arguments) if client == "codex" else Step(name, arguments)


def in_exec(name, arguments):
    return Step("exec", f"text(await tools.{name}({json.dumps(arguments)}))")


def fix_test_commit(client):
    return (
        call(client, "Cat", path="cart.py"),
        call(client, "Edit", path="cart.py", old=" - 1", new=""),
        call(client, "Pytest"),
        call(client, "GitCommit", message="Add up the prices", all=True),
    )


def assert_fixed(checkout, steps):
    assert "1 passed" in steps[2].result, steps
    assert git(checkout, "log", "-1", "--format=%s") == "Add up the prices\n", steps
    assert git(checkout, "show", "HEAD:cart.py").endswith("return sum(prices)\n")


def _settings(url, project):
    codex = f"""\
model_provider = "scripted"
check_for_update_on_startup = false
analytics.enabled = false

[features]
plugins = false
remote_plugin = false
apps = false
daemon_updates = false
daemon_auto_start = false

[model_providers.scripted]
name = "Scripted"
base_url = "{url}/v1"
wire_api = "responses"

[projects."{project}"]
trust_level = "trusted"
"""
    gemini = {
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
        "privacy": {"usageStatisticsEnabled": False},
        "model": {"name": "gemini-2.5-pro"},
        "experimental": {"worktrees": True},
    }
    provider = {"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": f"{url}/v1"}, "models": {"model": {}}}
    opencode = {"$schema": "https://opencode.ai/config.json", "provider": {"scripted": provider}}
    opencode |= {"snapshot": False, "agent": {"title": {"disable": True}}}  # git runs at each step, and a request
    claude = {
        "hasCompletedOnboarding": True,
        "customApiKeyResponses": {"approved": ["dummy"]},
        "projects": {str(project): {"hasTrustDialogAccepted": True}},
    }
    return {
        ".claude.json": json.dumps(claude),
        ".codex/config.toml": codex,
        ".gemini/settings.json": json.dumps(gemini),
        ".gemini/trustedFolders.json": json.dumps({str(project): "TRUST_FOLDER"}),
        ".config/opencode/opencode.json": json.dumps({**opencode, "model": "scripted/model"}),
    }


class User:
    def __init__(self, folder):
        assert (CLIENT_PROGRAMS / "claude").exists(), "Run scripts/install-test-programs."
        self.offline = Offline()
        self.model = Model(self.offline.listener)
        self.project = make_repository(folder / "shop", PROJECT)
        self.home = write_tree(folder / "home", _settings(self.model.url, self.project))
        self.prefix = []
        self.env = {
            "HOME": str(self.home),
            "PATH": f"{CLIENT_PROGRAMS}:{Path(sys.executable).parent}:{user_environment()['PATH']}",
            "LANG": "C.UTF-8",
            "TERM": "xterm-256color",
            "ANTHROPIC_BASE_URL": self.model.url,
            "ANTHROPIC_API_KEY": "dummy",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "DISABLE_AUTOUPDATER": "1",
            "GOOGLE_GEMINI_BASE_URL": self.model.url,
            "GEMINI_API_KEY": "dummy",
            "GEMINI_CLI_NO_RELAUNCH": "true",  # it would start twice, only to get a larger heap
            **{f"OPENCODE_DISABLE_{name}": "1" for name in ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS")},
        }

    def add_server(self, client, *command):
        """Another MCP server, called `other`, in the user's settings."""
        entry = {"command": str(command[0]), "args": list(map(str, command[1:]))}
        if client == "codex":
            with open(self.home / SETTINGS[client], "a") as file:
                entry["default_tools_approval_mode"] = "approve"
                file.write(tomlkit.dumps({"mcp_servers": {"other": entry | {"required": True}}}))
        elif client == "opencode":
            self.configure(client, mcp={"other": {"type": "local", "command": list(map(str, command))}})
        else:
            self.configure(
                client, mcpServers={"other": entry | {"trust" if client == "gemini" else "alwaysLoad": True}}
            )

    def configure(self, client, **settings):
        path = self.home / SETTINGS[client]
        path.write_text(json.dumps(json.loads(path.read_text()) | settings))

    def shell(self, *argv, cwd=None, check=True):
        command = self.offline.command([*self.prefix, *argv], cwd or self.project)
        options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True, "timeout": PATIENCE}
        done = subprocess.run(command, env=self.env, **options)
        assert not check or done.returncode == 0, done.stdout + done.stderr
        return done

    def stockade(self, *args, **options):
        return self.shell(STOCKADE, *args, **options)

    def worktree(self):
        """The one that a client has added to the project."""
        _, added = re.findall(r"^worktree (.*)", git(self.project, "worktree", "list", "--porcelain"), re.MULTILINE)
        return Path(added)

    def close(self):
        self.offline.close()
        self.model.close()
