"""The names that programs outside the sandbox obey, so that nothing inside may write them unasked."""

import fnmatch
import re
from collections.abc import Iterable

TEAM_FILE = "stockade.toml"

PROTECTED_PATTERNS = (
    ".git",
    TEAM_FILE,
    # Agents: hooks, plugins and MCP servers.
    *(".mcp.json", ".claude", ".codex", ".cursor", ".gemini", ".windsurf", ".devin", ".roo", ".amp", ".qwen"),
    *(".opencode", "opencode.json", "opencode.jsonc", "tui.json", "tui.jsonc"),
    *(".github/hooks", ".github/copilot", ".github/agents", ".github/mcp.json", ".github/lsp.json"),
    *(".agents/hooks.json", ".agents/mcp_config.json", ".agents/plugins"),
    *(".kiro/hooks", ".kiro/settings", ".kiro/agents"),  # `.kiro/specs` holds the plans that agents write
    *(".factory", ".kilocode", ".amazonq", ".continue", ".clinerules/hooks"),
    # Editors: tasks, and settings that name programs.
    *(".vscode", "*.code-workspace", ".idea", ".zed", ".devcontainer", ".devcontainer.json"),
    # Shells, on entering a folder.
    *(".envrc", "mise.toml", "mise.*.toml", ".mise", ".mise.toml", ".mise.*.toml", ".miserc.toml", ".rtx*.toml"),
    *(".config/mise", "mise/config*.toml", "mise/conf.d"),
)
"""Each is a name, or a folder's name and one in it. They count at any depth, in any case, and with all beneath them."""


def _any_of(patterns: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, patterns)))


_NAMES = _any_of(pattern for pattern in PROTECTED_PATTERNS if "/" not in pattern)
_PAIRS = _any_of(pattern for pattern in PROTECTED_PATTERNS if "/" in pattern)
_LEADING = frozenset(pattern.partition("/")[0] for pattern in PROTECTED_PATTERNS if "/" in pattern)


def has_protected_name(path: str) -> bool:
    """Whether a pattern matches the end of `path`. Under Docker Desktop, folders that ignore case are the rule."""
    above, _, name = path.casefold().rpartition("/")
    folder = above.rpartition("/")[2]
    return bool(_NAMES.match(name) or (folder in _LEADING and _PAIRS.match(f"{folder}/{name}")))


def may_hold_protected(path: str) -> bool:
    """Whether it is named like `.github`. As a link, that would give any folder's entries a protected name."""
    return path.rpartition("/")[2].casefold() in _LEADING
