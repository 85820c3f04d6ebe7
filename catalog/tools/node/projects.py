"""Which package manager a project has chosen."""

import contextlib
import json
import os
from typing import Any

from catalog.context import Context
from catalog.tools.ecosystem import folders_up
from protocol.errors import Invalid
from protocol.limits import MIB
from protocol.text import quoted

_SIGNS = {
    "package-lock.json": "npm",
    "npm-shrinkwrap.json": "npm",
    "pnpm-lock.yaml": "pnpm",
    "pnpm-workspace.yaml": "pnpm",
    "yarn.lock": "yarn",
    "bun.lock": "bun",
    "bun.lockb": "bun",
}
_INSTEAD = {
    "npm": "Use NpmInstall or NpmUninstall.",
    **{
        name: f"Use {name.title()}Install, through RunChain if it is not listed. To remove a package, take it out of "
        "package.json first."
        for name in ("pnpm", "yarn")
    },
    "bun": "It has no tool: use Exec.",
}


def require_manager(manager: str, ctx: Context) -> None:
    """Another manager would ignore the locked versions, rebuild node_modules its own way and add a second lock file."""
    inside_a_package = False
    for folder in folders_up(ctx):
        manifest = _manifest(folder)
        signs = {name: owner for name, owner in _SIGNS.items() if os.path.exists(f"{folder}/{name}")}
        if (pinned := pinned_manager(folder).partition("@")[0]) in _INSTEAD:
            signs["package.json"] = pinned
        if signs and (not inside_a_package or "workspaces" in manifest or "pnpm-workspace.yaml" in signs):
            if manager in signs.values():
                return
            name, owner = next(iter(signs.items()))
            sign = quoted(os.path.relpath(f"{folder}/{name}", ctx.cwd))
            raise Invalid(f"This project uses {owner}, as {sign} shows, so {manager} was not run. {_INSTEAD[owner]}")
        inside_a_package = inside_a_package or os.path.exists(f"{folder}/package.json")


def pinned_manager(folder: str) -> str:
    """Such as `pnpm@10.1.0`, or empty."""
    return str(_manifest(folder).get("packageManager", ""))


def _manifest(folder: str) -> dict[str, Any]:
    path = f"{folder}/package.json"  # the daemon reads it too, and must not wait if it is a pipe
    # The manager will say what is wrong with a broken one.
    with contextlib.suppress(OSError, ValueError, RecursionError), open(os.open(path, os.O_NONBLOCK), "rb") as file:
        if isinstance(manifest := json.loads(file.read(MIB) or b""), dict):
            return manifest
    return {}
