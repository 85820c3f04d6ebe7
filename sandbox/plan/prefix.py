"""The folder in the lasting HOME where the agent installs programs, and the variables that send installers there."""

import os
import shutil
from collections.abc import Mapping, Sequence

from protocol.workspace import PREFIX, is_within
from sandbox.plan.lasting import LastingFolders
from sandbox.plan.layout import resolve
from sandbox.plan.templates import expand

_PLACES = {
    "npm_config_prefix": "",
    "GEM_HOME": "",
    "CARGO_INSTALL_ROOT": "",
    "DENO_INSTALL_ROOT": "",
    "GOBIN": "/bin",
    "UV_TOOL_BIN_DIR": "/bin",
    "UV_TOOL_DIR": "/uv",
    "PIPX_BIN_DIR": "/bin",
    "PIPX_HOME": "/pipx",
    "PIPX_MAN_DIR": "/share/man",
    "BUN_INSTALL_BIN": "/bin",
}


def variables(home: str, caller: Mapping[str, str], path: str, roots: Sequence[str]) -> dict[str, str]:
    """They replace the user's own, which name read-only folders, unless those lie in a writable root."""
    found = {}
    for name, place in _PLACES.items():
        for spelling in {name, name.upper()}.intersection(caller) | {name}:
            if not any(is_within(caller.get(spelling, ""), root) for root in roots):
                found[spelling] = f"{home}/{PREFIX}{place}"
    if any(is_within(caller.get("GOPATH", ""), root) for root in roots):
        found.pop("GOBIN", None)
    if "GEM_HOME" in found and caller.get("GEM_HOME"):
        found["GEM_PATH"] = f"{caller['GEM_HOME']}:{caller.get('GEM_PATH', '')}"  # a last `:` adds Ruby's own
    # npm looks for the machine's settings under its prefix, which is otherwise the user's choice or Node's.
    if (node := shutil.which("node", path=path)) and "NPM_CONFIG_GLOBALCONFIG" not in map(str.upper, caller):
        theirs = expand("$npm_config_prefix", caller) or expand("$NPM_CONFIG_PREFIX", caller)
        settings = f"{theirs or os.path.dirname(os.path.dirname(resolve(node)))}/etc/npmrc"
        found |= {"npm_config_globalconfig": settings} if os.path.isfile(settings) else {}
    return found


def prepare(lasting: LastingFolders, home: str, caller: Mapping[str, str], path: str) -> None:
    """`home` has its links resolved."""
    for folder in ("bin", "lib"):  # npx fails without the second
        lasting.provide(f"{home}/{PREFIX}/{folder}")
    if shutil.which("go", path=path):  # many a Makefile looks here for what it has installed
        go = resolve(expand("$GOPATH", caller) or f"{home}/go")
        lasting.provide(f"{go}/bin", link_to=os.path.relpath(f"{home}/{PREFIX}/bin", go))
