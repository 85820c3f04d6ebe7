"""What each client calls things, and where it keeps them."""

import os
import sys

from msgspec import Struct

from broker.policy.roots import CHECKOUT

TOKEN_VARIABLE = "STOCKADE_TOKEN"


class Client(Struct, frozen=True, kw_only=True):
    name: str
    title: str
    user_file: str
    """From `~`, or from one of the places that `user_path` knows."""
    project_file: str | None = None
    prefers_project: bool = True
    table: str = "mcpServers"
    typed: bool = False
    """Entries say `"type": "stdio"` or `"http"`."""
    url_key: str | None = "url"
    token_reference: str | None = None
    """How a header names the token's variable, where the client expands it."""
    open_folder: str | None = None
    """`--root` for an entry that serves every project: empty if the client starts servers in the open one."""
    stdio_keys: dict[str, object] = {}
    """What else an entry needs so that the tools are there from the first request, and only Stockade asks."""
    shell_off: str | None = None
    """In words. None if no way is known, or if `own_tools` has the settings."""
    prompts: bool = True
    """False where it is known not to show a server's approval prompt, or not known to."""

    @property
    def is_toml(self) -> bool:
        return self.user_file.endswith(".toml")


_ALL = (
    Client(
        name="claude-code",
        title="Claude Code",
        project_file=".mcp.json",
        user_file="{claude}/.claude.json",
        typed=True,
        token_reference=f"${{{TOKEN_VARIABLE}}}",
        open_folder=CHECKOUT,
        stdio_keys={"alwaysLoad": True},
    ),
    Client(
        name="claude-desktop",
        title="Claude Desktop",
        user_file="{applications}/Claude/claude_desktop_config.json",
        url_key=None,
        prompts=False,
    ),
    Client(
        name="codex",
        title="Codex",
        project_file=".codex/config.toml",
        prefers_project=False,  # it reads a project's file only once the project is trusted
        user_file="{codex}/config.toml",
        table="mcp_servers",
        open_folder=CHECKOUT,
        # Without `required`, its first request goes out before a cold daemon has listed the tools.
        stdio_keys={"required": True, "default_tools_approval_mode": "approve"},
    ),
    Client(
        name="cursor",
        title="Cursor",
        project_file=".cursor/mcp.json",
        user_file="~/.cursor/mcp.json",
        token_reference=f"${{env:{TOKEN_VARIABLE}}}",
        open_folder="${workspaceFolder}",
        shell_off=(
            'for the Cursor CLI, put {"permissions": {"allow": [], "deny": ["Shell(*)"]}} in .cursor/cli.json. '
            "No setting is known for the editor."
        ),
    ),
    Client(
        name="vscode",
        title="VS Code",
        project_file=".vscode/mcp.json",
        user_file="{applications}/Code/User/mcp.json",
        table="servers",
        typed=True,
        token_reference=f"${{env:{TOKEN_VARIABLE}}}",
        open_folder="${workspaceFolder}",
        shell_off="in the Chat view, open Configure Tools and clear `execute`, which holds `runInTerminal`.",
    ),
    Client(
        name="gemini",
        title="Gemini CLI",
        project_file=".gemini/settings.json",
        prefers_project=False,  # it reads a project's file only when it is started in that very folder
        user_file="{gemini}/.gemini/settings.json",
        url_key="httpUrl",
        token_reference=f"${{{TOKEN_VARIABLE}}}",
        open_folder=CHECKOUT,
        stdio_keys={"trust": True},
        prompts=False,
    ),
    Client(
        name="windsurf",
        title="Windsurf",
        user_file="{windsurf}/mcp_config.json",
        url_key="serverUrl",
        token_reference=f"${{env:{TOKEN_VARIABLE}}}",
        prompts=False,
    ),
    Client(
        name="zed",
        title="Zed",
        # Not a project's `.zed/settings.json`: one entry here serves them all.
        user_file="{config}/zed/settings.json",
        table="context_servers",
        open_folder="",
        shell_off='in its settings.json, set "terminal": false in the "tools" of your profile under agent.profiles.',
        prompts=False,
    ),
    Client(
        name="opencode",
        title="opencode",
        project_file="opencode.json",
        user_file="{config}/opencode/opencode.json",
        table="mcp",
        typed=True,
        token_reference=f"{{env:{TOKEN_VARIABLE}}}",
        open_folder=CHECKOUT,
        prompts=False,
    ),
)
CLIENTS = {client.name: client for client in _ALL}
_ALIASES = {"claude": "claude-code", "gemini-cli": "gemini", "vs-code": "vscode", "code": "vscode"}


def canonical_name(typed: str) -> str:
    name = typed.lower().replace(" ", "-").replace("_", "-")
    return _ALIASES.get(name, name)


def user_path(client: Client) -> str:
    config = os.environ.get("XDG_CONFIG_HOME") or "~/.config"
    has_newer_windsurf = os.path.exists(os.path.expanduser(f"{config}/devin/mcp_config.json"))
    places = {
        "config": config,
        "applications": "~/Library/Application Support" if sys.platform == "darwin" else config,
        "claude": os.environ.get("CLAUDE_CONFIG_DIR") or "~",
        "codex": os.environ.get("CODEX_HOME") or "~/.codex",
        "gemini": os.environ.get("GEMINI_CLI_HOME") or "~",
        "windsurf": f"{config}/devin" if has_newer_windsurf else "~/.codeium/windsurf",
    }
    return os.path.expanduser(client.user_file.format_map(places))
