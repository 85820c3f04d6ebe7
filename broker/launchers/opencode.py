"""Starting opencode."""

import json
import os
from typing import Any

from broker.connect import own_tools
from broker.connect.clients import CLIENTS, user_path
from broker.connect.entry import stdio_entry
from broker.connect.jsonc import JsoncEditor
from broker.launchers.plan import SERVER, Launch, Request, tools_with
from protocol.levels import Access

PROGRAM = "opencode"
PACKAGE = "opencode-ai"

_VARIABLE = "OPENCODE_CONFIG_CONTENT"
# The last rule that matches wins, and a merge leaves a key where the user's file has it. Written with a wildcard, as
# `bas?`, ours are new keys, and so come after a rule of the user's such as "*": "allow".
_DENIED = {f"{tool[:-1]}?": "deny" for tool in own_tools.OPENCODE}


def skill_folders() -> list[str]:
    own = os.path.dirname(user_path(CLIENTS["opencode"]))
    return [f"{own}/skills", f"{own}/skill", *map(os.path.expanduser, ("~/.claude/skills", "~/.agents/skills"))]


def plan(request: Request) -> Launch:
    attaching = request.given("--attach") or ("attach" if list(request.arguments[:1]) == ["attach"] else None)
    request.refuse(attaching, "uses a server that was started without Stockade")
    headless = "run" in request.arguments and not request.given("-i", "--interactive")
    client_asks = request.may_hand_over_asking and not headless and not request.given("--auto")
    asking = {f"{SERVER}_?*": "ask" if client_asks else "allow"}
    if client_asks:
        asking |= {f"{SERVER}_{tool}": "allow" for tool in (*tools_with(Access.READ), *tools_with(Access.REMOTE))}
    config = JsoncEditor(f"${_VARIABLE}", os.environ.get(_VARIABLE, ""))
    entry = stdio_entry(request.client, request.server(client_asks=client_asks))
    config.update(("mcp", SERVER), {**entry, "enabled": True})
    config.update(("permission",), _DENIED | asking)

    # An agent's own rules come after the general ones, so each that the user has defined needs ours too.
    resolved = _resolved(request, config.text())
    for name, agent in resolved.get("agent", {}).items():
        allows_all = agent.get("permission", {}).get("*") == "allow"
        config.update(("agent", name, "permission"), _DENIED | (asking if allows_all else {}))
    return Launch(
        arguments=list(request.arguments),
        env={_VARIABLE: json.dumps(config.data)},
        client_asks=client_asks,
        remains="web search, your plugins, custom tools and other MCP servers, and what you type after ! or @",
    )


def _resolved(request: Request, config: str) -> Any:
    """The configuration that opencode arrives at, from all its files and ours."""
    folders = [*request.values("--dir"), *request.arguments[:1]]
    project = next((folder for folder in folders if folder != "run" and os.path.isdir(folder)), None)
    try:
        resolved = json.loads(request.ask_client("debug", "config", env={_VARIABLE: config}, cwd=project))
    except ValueError:
        raise request.unconfined("`opencode debug config` prints no JSON") from None
    rules = list(resolved.get("permission", {}))
    if not _DENIED.keys() <= set(rules):
        raise request.unconfined(f"it does not take permissions from {_VARIABLE}")
    if later := [rule for rule in rules[rules.index(next(iter(_DENIED))) :] if rule in ("*", *own_tools.OPENCODE)]:
        raise request.unconfined(f"its rule for `{later[0]}`, as from OPENCODE_PERMISSION, overrules Stockade's")
    return resolved
