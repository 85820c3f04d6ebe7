"""Starting Claude Code."""

import json
import os

from broker.connect import own_tools
from broker.connect.entry import stdio_entry
from broker.launchers.plan import SERVER, Launch, Request

PROGRAM = "claude"
PACKAGE = "@anthropic-ai/claude-code"

# Naming what stays keeps a tool that a later version adds from coming on by itself.
_KEPT = (
    *("Agent", "ListAgents", "SendMessage", "TaskStop", "Skill", "ToolSearch", "WebSearch", "AskUserQuestion"),
    *("TodoWrite", "TaskCreate", "TaskGet", "TaskList", "TaskUpdate", "EnterPlanMode", "ExitPlanMode"),
    *("CronCreate", "CronDelete", "CronList", "ScheduleWakeup", "ReportFindings"),
    *("ListMcpResourcesTool", "ReadMcpResourceTool"),
)


def skill_folders() -> list[str]:
    return [f"{own_tools.claude_folder()}/skills"]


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
    if not request.given("--tools"):  # the two lists would add up, where the user meant to narrow
        arguments.append(f"--tools={','.join(_KEPT)}")
    return Launch(
        arguments=[*arguments, *request.arguments],
        env={name: value for name, value in own_tools.CLAUDE_CODE_PATIENCE.items() if name not in os.environ},
        remains="web search, your hooks, plugins and other MCP servers, and what you type after ! or @",
    )
