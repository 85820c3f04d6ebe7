"""Starting opencode."""

import contextlib
import fnmatch
import itertools
import json
import os
from pathlib import Path
from typing import Any

import msgspec

from broker.connect import own_tools
from broker.connect.clients import CLIENTS, user_path
from broker.connect.entry import stdio_entry
from broker.connect.jsonc import JsoncEditor
from broker.launchers.confinement.own_files import OwnFiles, Saved
from broker.launchers.confinement.worktree import OwnWorktree
from broker.launchers.plan import SERVER, Launch, Request, tools_with
from protocol.errors import SetupError
from protocol.levels import Access
from protocol.text import quoted

PROGRAM = "opencode"
PACKAGE = "opencode-ai"

_VARIABLE = "OPENCODE_CONFIG_CONTENT"
# The last rule that matches wins, and a merge leaves a key where the user's file has it. Written with a wildcard, as
# `bas?`, ours are new keys, and so come after a rule of the user's such as "*": "allow".
_DENIED = {f"{tool[:-1]}?": "deny" for tool in own_tools.OPENCODE}
_NEVER_ASKING = ("--auto", "--yolo", "--dangerously-skip-permissions")
_PLUGIN = Path(__file__).with_name("opencode_plugin.js").as_uri()

_Settings = dict[tuple[str, ...], dict[str, Any]]


class _Rules(msgspec.Struct):
    permission: dict[str, Any] = {}


class _Resolved(_Rules):
    agent: dict[str, _Rules] = {}


def skill_folders() -> list[str]:
    own = os.path.dirname(user_path(CLIENTS["opencode"]))
    return [f"{own}/skills", f"{own}/skill", *map(os.path.expanduser, ("~/.claude/skills", "~/.agents/skills"))]


def own_files(request: Request) -> OwnFiles:
    """Also makes what opencode would make at its start, and cannot in its sandbox."""
    config = os.path.abspath(os.path.dirname(user_path(CLIENTS["opencode"])))
    os.makedirs(config, exist_ok=True)
    start = Path(folder(request) or ".").resolve()
    places = [place / ".opencode" for place in (start, *start.parents, Path.home())]
    # It writes this into each folder of settings that has none, and ends if it cannot.
    for place in filter(None, (config, os.environ.get("OPENCODE_CONFIG_DIR"), *places)):
        with contextlib.suppress(OSError), open(f"{place}/.gitignore", "x") as file:
            file.write("node_modules\npackage.json\npackage-lock.json\nbun.lock\n.gitignore")
    data, state = (
        os.path.abspath(os.path.expanduser(f"{os.environ.get(variable) or usual}/opencode"))
        for variable, usual in (("XDG_DATA_HOME", "~/.local/share"), ("XDG_STATE_HOME", "~/.local/state"))
    )
    return OwnFiles(
        folders=(config, data, state),
        sealed=(config,),  # else each start would wait for packages to be installed there
        saved=(
            # A login under a URL makes it fetch settings from there.
            Saved(f"{data}/auth.json", ("*",), never="*:*"),
            Saved(f"{data}/mcp-auth.json"),
            *(Saved(f"{state}/{name}") for name in ("model.json", "kv.json", "prompt-history.jsonl", "frecency.jsonl")),
        ),
        shared=(f"{data}/storage/",),
        databases=(f"{data}/opencode.db", f"{data}/opencode-*.db"),
        fresh=("log", "locks", "tool-output", "snapshot", "worktree", "repos"),
        reads=(
            "~/.opencode",
            "~/.claude/CLAUDE.md",
            "$OPENCODE_CONFIG",
            "$OPENCODE_CONFIG_DIR",
            "$OPENCODE_TUI_CONFIG",
        ),
        instructions=("AGENTS.md", "CLAUDE.md", "CONTEXT.md"),
    )


def folder(request: Request) -> str | None:
    folders = [*request.values("--dir"), *request.arguments[:1]]
    return next((path for path in folders if path != "run" and os.path.isdir(path)), None)


def own_worktree(request: Request, _checkout: str) -> tuple[OwnWorktree | None, Request]:
    return None, request


def plan(request: Request) -> Launch:
    # Before any other check, since version 2 would start a service for it that stays.
    if not (version := request.ask_client("--version").strip()).startswith("1."):
        raise SetupError(
            f"{request.program} is {quoted(version, 40)}, which Stockade cannot confine. "
            f"Install version 1 with `npm install --global {PACKAGE}@1`."
        )
    attaching = request.given("--attach") or ("attach" if list(request.arguments[:1]) == ["attach"] else None)
    request.refuse(attaching, "uses a server that was started without Stockade")
    headless = "run" in request.arguments and not request.given("-i", "--interactive")
    client_asks = request.may_hand_over_asking and not headless and not request.given(*_NEVER_ASKING)
    asking = {f"{SERVER}_?*": "ask" if client_asks else "allow"}
    if client_asks:
        asking |= {f"{SERVER}_{tool}": "allow" for tool in (*tools_with(Access.READ), *tools_with(Access.REMOTE))}
    entry = stdio_entry(request.client, request.server(client_asks=client_asks))
    entry["environment"][_VARIABLE] = ""  # a provider's key in it would reach commands
    ours: _Settings = {("mcp", SERVER): {**entry, "enabled": True}, ("permission",): _DENIED | asking}
    users = os.environ.get(_VARIABLE, "")
    if request.sandbox:
        request.refuse(
            request.given("--pure") or ("OPENCODE_PURE" if "OPENCODE_PURE" in os.environ else None),
            "skips the plugin that guards its login",
        )
        plugins = JsoncEditor(f"${_VARIABLE}", users).data.get("plugin", ())
        # It could restore no snapshot, and would take the first one anew at each start.
        ours[()] = {"snapshot": False, "plugin": [*plugins, _PLUGIN]}

    resolved = _resolved(request, _merged(users, ours), folder(request))
    rules = resolved.permission
    if not _DENIED.keys() <= rules.keys():
        raise request.unconfined(f"it does not take permissions from {_VARIABLE}")
    acting = [f"{SERVER}_{tool}" for access in (Access.RUN, Access.WRITE) for tool in tools_with(access)]
    guarded = [*own_tools.OPENCODE, *(acting if client_asks else ())]
    for pattern in itertools.dropwhile(lambda pattern: pattern not in _DENIED, rules):
        if pattern not in asking and rules[pattern] != "deny" and fnmatch.filter(guarded, pattern):
            raise request.unconfined(f"its rule for `{pattern}`, as from OPENCODE_PERMISSION, overrules Stockade's")
    # An agent's own rules come after the general ones, so each that the user has defined needs ours too.
    for name, agent in resolved.agent.items():
        allowed = [pattern for pattern, action in agent.permission.items() if "allow" in str(action)]
        allows_ours = any(fnmatch.filter(acting, pattern) for pattern in allowed if "*" in pattern)
        ours["agent", name, "permission"] = _DENIED | (asking if allows_ours else {})
    return Launch(
        arguments=list(request.arguments),
        env={_VARIABLE: _merged(users, ours)},
        shown_env={_VARIABLE: _merged("", ours)} if users else {},
        client_asks=client_asks,
        remains="web search, your plugins, custom tools and other MCP servers, and what you type after ! or @",
    )


def _merged(users: str, ours: _Settings) -> str:
    config = JsoncEditor(f"${_VARIABLE}", users)
    for path, values in ours.items():
        config.update(path, values)
    return json.dumps(config.data)


def _resolved(request: Request, config: str, folder: str | None) -> _Resolved:
    """The configuration that opencode arrives at, from all its files and ours."""
    try:
        printed = request.ask_client("debug", "config", env={_VARIABLE: config}, cwd=folder)
        return msgspec.json.decode(printed, type=_Resolved)
    except msgspec.DecodeError as error:
        raise request.unconfined(f"`opencode debug config` prints something unknown ({error})") from None
