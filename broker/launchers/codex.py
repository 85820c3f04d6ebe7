"""Starting Codex."""

import os
import re

from broker.connect import files, own_tools
from broker.connect.clients import CLIENTS, user_path
from broker.connect.entry import stdio_entry
from broker.launchers.confinement.own_files import OwnFiles, Saved
from broker.launchers.confinement.worktree import OwnWorktree
from broker.launchers.plan import SERVER, SPARE_SERVER, Launch, Request

PROGRAM = "codex"
PACKAGE = "@openai/codex"

_UNDO_THE_SANDBOX = ("--dangerously-bypass-approvals-and-sandbox", "--yolo", "--approve-for-me", "--full-auto")
_OUR_SETTINGS = re.compile(
    rf"\s*(sandbox_mode|default_permissions|features(\.({'|'.join(own_tools.CODEX['features'])}))?)\s*=.*", re.DOTALL
)
_HARMLESS_SETTINGS = (
    *("model", "*reasoning_effort", "personality", "service_tier", "notice", "tui"),
    *("projects.@.trust_level", "hooks.state"),
)
_FRESH = (
    *("tmp", ".tmp", "log", "cache", "*_cache.json", "version.json", "*.lock", "tui-*", ".system"),
    # What other sessions source, their sockets, and other projects.
    *("shell_snapshots", "app-server*", "worktrees"),
)


def skill_folders() -> list[str]:
    return [f"{_own_folder()}/skills", os.path.expanduser("~/.agents/skills")]


def own_files(request: Request) -> OwnFiles:
    own = _own_folder()
    shared = ("sessions/", "archived_sessions/", "thread-writer-locks/", "history.jsonl", "session_index.jsonl")
    return OwnFiles(
        folders=(own, f"{own}/skills"),
        saved=(
            *(Saved(f"{own}/{name}") for name in ("auth.json", ".credentials.json", "installation_id")),
            Saved(f"{own}/config.toml", _HARMLESS_SETTINGS),
        ),
        shared=tuple(f"{own}/{name}" for name in shared),
        outputs=tuple(map(os.path.abspath, request.values("-o", "--output-last-message"))),
        databases=(f"{own}/*.sqlite",),
        fresh=_FRESH,
        instructions=("AGENTS.md", "AGENTS.override.md"),
    )


def folder(request: Request) -> str | None:
    return next(iter(request.values("-C", "--cd")), None)


def own_worktree(request: Request, checkout: str) -> tuple[OwnWorktree | None, Request]:
    given, rest = request.without("--worktree", takes_value=False)
    if given is None:
        return None, request
    place = f"{_own_folder()}/worktrees/{os.urandom(4).hex()}/{os.path.basename(checkout)}"
    return OwnWorktree(folder=place, branch=None), rest.without("-C", "--cd", takes_value=True)[1]


def _own_folder() -> str:
    return os.path.abspath(os.path.dirname(user_path(CLIENTS["codex"])))


def plan(request: Request) -> Launch:
    _refuse_collisions(request)
    settings = {key: value for key, value in own_tools.CODEX.items() if key != "features"}
    settings |= {f"features.{name}": value for name, value in own_tools.CODEX["features"].items()}
    server = SERVER
    if "url" in files.entries(request.client, user_path(request.client)).get(SERVER, {}):
        server, settings[f"mcp_servers.{SERVER}.enabled"] = SPARE_SERVER, False
    settings[f"mcp_servers.{server}"] = {**stdio_entry(request.client, request.server()), "enabled": True}
    # Not --disable and --sandbox: the same flag after a subcommand replaces those, while settings add up.
    arguments = [word for key, value in settings.items() for word in ("-c", f"{key}={own_tools.toml_value(value)}")]
    # Its shared background server would run with the settings and the environment that it was started with.
    arguments += [] if request.given("--no-daemon") else ["--no-daemon"]

    # A Codex that has dropped a setting refuses it here. Without `shell_tool` it offers no shell of either kind.
    features = request.ask_client(*arguments, "features", "list")
    for name in ("shell_tool", "view_image"):
        if not re.search(rf"^{name}\s.*\sfalse$", features, re.MULTILINE):
            raise request.unconfined(f"its feature {name} does not turn off")
    return Launch(
        arguments=[*arguments, *request.arguments],
        remains=(
            "web search, your hooks, plugins and other MCP servers, and what you type after !. "
            "Its apply_patch stays: it writes nothing unless you allow that, but can test a guess at a file's line"
        ),
    )


def _refuse_collisions(request: Request) -> None:
    request.refuse(request.given("--cloud", "--remote"), "works where Stockade is not attached")
    undoing = [
        request.given(*_UNDO_THE_SANDBOX),
        *(f"--sandbox {mode}" for mode in request.values("-s", "--sandbox") if mode != "read-only"),
        *(f"--enable {name}" for name in request.values("--enable") if name in own_tools.CODEX["features"]),
        *(f"-c {setting}" for setting in request.values("-c", "--config") if _OUR_SETTINGS.fullmatch(setting)),
    ]
    request.refuse(
        next(filter(None, undoing), None),
        "gets its own tools back. To be asked less, give Stockade --approve local, before the --",
    )
