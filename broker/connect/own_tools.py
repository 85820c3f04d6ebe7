"""The clients' own shell and file tools, and the settings that turn them off."""

import json
import os
from typing import Any

import tomlkit

from broker.connect.clients import Client, user_path

# The tools that fetch a URL are among them, since they would go round the allowed hosts.
CLAUDE_CODE = (
    *("Bash", "PowerShell", "Monitor", "Read", "Edit", "Write", "NotebookEdit", "Glob", "Grep", "LSP", "WebFetch"),
    # These move the session to a checkout that its server is not in.
    *("EnterWorktree", "Agent(isolation:worktree)", "Agent(isolation:remote)"),
)
# It waits 5 s for a server, which a cold daemon on a busy machine can miss, and then starts without the tools.
CLAUDE_CODE_PATIENCE = {"MCP_CONNECT_TIMEOUT_MS": "30000"}
GEMINI = (
    *("run_shell_command", "read_file", "read_many_files", "write_file", "replace"),
    *("glob", "grep_search", "list_directory", "web_fetch"),
)
OPENCODE = ("bash", "edit", "read", "grep", "glob", "list", "lsp", "webfetch")

# `apply_patch` has no switch. The sandbox mode stops it, and the approval policy keeps it from asking for a way out.
CODEX: dict[str, Any] = {
    "sandbox_mode": "read-only",
    "approval_policy": {"granular": {"sandbox_approval": False, "rules": False, "mcp_elicitations": True}},
    "features": {"shell_tool": False, "unified_exec": False, "view_image": False},
}

GEMINI_RULE = {"toolName": list(GEMINI), "decision": "deny", "priority": 999}


def settings_to_add(client: Client, server: str, project: str | None) -> tuple[str, str] | None:
    """A settings file of the client's, and the text to merge into it. `project` is None for a user's entry."""
    beside = os.path.dirname(user_path(client))
    match client.name:
        case "claude-code":
            settings: dict[str, Any] = {"permissions": {"allow": [f"mcp__{server}"], "deny": CLAUDE_CODE}}
            settings["env"] = CLAUDE_CODE_PATIENCE
            if project:
                # Unlike settings.json, this file holds in the checkout's subfolders and worktrees too.
                settings["enabledMcpjsonServers"] = [server]
                return f"{project}/.claude/settings.local.json", json.dumps(settings)
            return f"{claude_folder()}/settings.json", json.dumps(settings)
        case "codex":
            text = "".join(f"{key} = {toml_value(value)}\n" for key, value in CODEX.items() if key != "features")
            path = f"{project}/{client.project_file}" if project else user_path(client)
            return path, text + tomlkit.dumps({"features": CODEX["features"]})
        case "gemini":  # it reads no policy from a project
            return f"{beside}/policies/stockade.toml", tomlkit.dumps({"rule": [GEMINI_RULE]})
        case "opencode":
            # Its built-in subagent `explore` gets only the tools that are allowed by name.
            rules = {**dict.fromkeys(OPENCODE, "deny"), f"{server}_*": "allow"}
            return f"{project or beside}/opencode.json", json.dumps({"permission": rules})
    return None


def claude_folder() -> str:
    return os.path.expanduser(os.environ.get("CLAUDE_CONFIG_DIR") or "~/.claude")


def toml_value(value: Any) -> str:
    """A value as TOML on one line."""
    holder = tomlkit.array()
    holder.append(value)
    return holder.as_string()[1:-1]
