"""The engine that the user's own `docker` talks to: DOCKER_HOST, else DOCKER_CONTEXT, else the current context."""

import hashlib
import json
import os
from typing import Any

from protocol.errors import SetupError
from protocol.text import quoted
from protocol.workspace import is_within
from sandbox.files import read_regular
from sandbox.plan.layout import trace
from sandbox.plan.model import Additions, Request
from sandbox.plan.templates import home_of


def additions(request: Request) -> Additions:
    """For a sandbox that is granted the engine, the variables that name it. Raises SetupError."""
    if "$DOCKER_HOST" not in request.grants.secret_paths:
        return Additions()
    env = dict(request.env)
    folder = os.path.join(request.workspace.root, env.get("DOCKER_CONFIG") or f"{home_of(env)}/.docker")
    found, config = {"DOCKER_CONFIG": folder}, f"{folder}/config.json"
    name = env.get("DOCKER_CONTEXT") or _setting(config, "currentContext")
    if env.get("DOCKER_HOST") or name in ("", "default"):
        return Additions(env=tuple(found.items()), watched=(config,))
    record = f"{folder}/contexts/meta/{hashlib.sha256(name.encode(errors='replace')).hexdigest()}/meta.json"
    for links, real in map(trace, (config, record)):
        steps = (real, *(link.path for link in links))
        if any(is_within(path, root) for path in steps for root in request.workspace.writable_roots):
            raise SetupError(f"The agent can write {quoted(folder)}, so its contexts are not used. Set DOCKER_HOST.")
    found["DOCKER_HOST"] = _setting(record, "Endpoints", "docker", "Host")
    if not found["DOCKER_HOST"]:
        raise SetupError(f"Docker's context {quoted(name)} does not exist. Choose one with `docker context use`.")
    return Additions(env=tuple(found.items()), watched=(config, record))


def _setting(path: str, *keys: str) -> str:
    try:
        value: Any = json.loads(read_regular(path))
        for key in keys:
            value = value[key]
    except (ValueError, LookupError, TypeError):
        return ""
    return value if isinstance(value, str) else ""
