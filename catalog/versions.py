"""Asking a program for its version, from a worker."""

import os

from catalog.context import Context
from protocol.errors import Denied
from protocol.versions import Version, parse_version, version_problem

_ASKED: dict[tuple[str, int, int], Version] = {}


def require_version(ctx: Context, name: str) -> Version:
    """Refuse the call if the program is too old. A worker asks once, and again after an upgrade."""
    if not (path := ctx.which(name)):
        return ()  # starting it says how to install it
    file = os.stat(path)
    key = (path, file.st_ino, file.st_ctime_ns)
    version = _ASKED.get(key) or parse_version(ctx.run(["--version"], program=path, capture=True).text)
    if problem := version_problem(name, path, version):
        raise Denied(problem)
    _ASKED[key] = version
    return version
