"""Starting Claude Code."""

import json
import os

from broker.connect import files, own_tools
from broker.connect.clients import CLIENTS, user_path
from broker.connect.entry import stdio_entry
from broker.launchers.confinement import worktree
from broker.launchers.confinement.own_files import OwnFiles, Saved
from broker.launchers.plan import SERVER, Launch, Request

PROGRAM = "claude"
PACKAGE = "@anthropic-ai/claude-code"

# Only in the older protocol can a server withdraw a form that nobody answers, so that the agent goes on.
_ENV = {**own_tools.CLAUDE_CODE_PATIENCE, "MCP_PROTOCOL_NEGOTIATION": "legacy"}
# Naming what stays keeps a tool that a later version adds from coming on by itself.
_KEPT = (
    *("Agent", "ListAgents", "SendMessage", "TaskStop", "Skill", "ToolSearch", "WebSearch", "AskUserQuestion"),
    *("TodoWrite", "TaskCreate", "TaskGet", "TaskList", "TaskUpdate", "EnterPlanMode", "ExitPlanMode"),
    *("CronCreate", "CronDelete", "CronList", "ScheduleWakeup", "ReportFindings"),
    *("ListMcpResourcesTool", "ReadMcpResourceTool"),
)
_HARMLESS_SETTINGS = (
    *("model", "effortLevel", "fastMode", "alwaysThinkingEnabled", "autoCompactEnabled"),
    *("theme", "tui", "editorMode", "language", "outputStyle", "verbose"),
)
_HARMLESS_STATE = (
    *_HARMLESS_SETTINGS,
    *("oauthAccount", "primaryApiKey", "customApiKeyResponses", "userID", "machineID", "migrationVersion"),
    *("has[A-Z]*", "last[A-Z]*", "seen[A-Z]*", "firstStart*", "*Count", "*Dismissed", "numStartups", "tipsHistory"),
    *(f"projects.@.{key}" for key in ("hasTrustDialogAccepted", "*Onboarding*", "last[A-Z]*", "disabledMcpServers")),
)
_FRESH = (
    # What other sessions source or restore, and the keys to them and to editors.
    *("shell-snapshots", "session-env", "file-history", "backups", "sessions", "teams", "jobs", "daemon*", "ide"),
    *("debug", "statsig", "telemetry", "cache", "*-cache", "*-cache.json", "*.lock"),
)


def skill_folders() -> list[str]:
    return [f"{own_tools.claude_folder()}/skills"]


def own_files(_request: Request) -> OwnFiles:
    own = os.path.abspath(own_tools.claude_folder())
    return OwnFiles(
        folders=(own,),
        saved=(
            Saved(f"{own}/.credentials.json"),
            Saved(f"{own}/settings.json", _HARMLESS_SETTINGS),
            Saved(os.path.abspath(user_path(CLIENTS["claude-code"])), _HARMLESS_STATE, reported="*mcpServers.*"),
        ),
        shared=tuple(f"{own}/{name}" for name in ("projects/", "plans/", "tasks/", "todos/", "history.jsonl")),
        fresh=_FRESH,
        instructions=(
            *("CLAUDE.md", "CLAUDE.local.md", "AGENTS.md", ".mcp.json"),
            *(
                f".claude/{name}"
                for name in ("CLAUDE.md", "rules", "skills", "agents", "commands", "settings.local.json")
            ),
        ),
    )


def folder(_request: Request) -> str | None:
    return None


def own_worktree(request: Request, checkout: str) -> tuple[worktree.OwnWorktree | None, Request]:
    name, rest = request.without("-w", "--worktree", takes_value=True)
    if name is None:
        return None, request
    request.refuse(request.given("--tmux"), "would run in a tmux server outside its sandbox")
    settings = [f"{checkout}/.claude/settings{part}.json" for part in (".local", "")]
    settings.append(f"{own_tools.claude_folder()}/settings.json")
    base = next(filter(None, (files.setting(request.client, path, "worktree", "baseRef") for path in settings)), None)
    starts = ("HEAD",) if base == "head" else ("origin/HEAD", "HEAD")
    return worktree.named(f"{checkout}/.claude/worktrees", name, starts), rest


def plan(request: Request) -> Launch:
    request.refuse(request.given("--cloud", "--environment", "--desktop"), "works where Stockade is not attached")
    request.refuse(request.given("--safe-mode"), "starts no MCP server")
    command = next((word for word in request.arguments[:1] if word in ("agents", "attach", "respawn")), None)
    request.refuse(command, "opens sessions that were started without Stockade")
    request.require_flags("--mcp-config", "--allowedTools", "--disallowedTools", "--tools")
    # Each of these takes any number of values, and without the `=` would swallow the user's prompt.
    arguments = [
        f"--mcp-config={json.dumps({'mcpServers': {SERVER: stdio_entry(request.client, request.server())}})}",
        f"--allowedTools=mcp__{SERVER}",
        f"--disallowedTools={','.join(own_tools.CLAUDE_CODE)}",
    ]
    if request.sandbox:
        # The sandbox hides this machine's other sessions. A second --settings would replace the first.
        arguments.append(
            "--disallowedTools=SendMessage"
            if request.given("--settings")
            else f"--settings={json.dumps({'isolatePeerMachines': True})}"
        )
    if not request.given("--tools"):  # the two lists would add up, where the user meant to narrow
        arguments.append(f"--tools={','.join(_KEPT)}")
    return Launch(
        arguments=[*arguments, *request.arguments],
        env={name: value for name, value in _ENV.items() if name not in os.environ},
        remains="web search, your hooks, plugins and other MCP servers, and what you type after ! or @",
    )
