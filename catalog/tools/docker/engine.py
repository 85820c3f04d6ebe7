"""Reaching the engine: its API for the checks, and the client programs for the work."""

import json
import os
import socket
import stat
import tempfile
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from catalog.context import Context, Finished
from catalog.spec import Argv
from catalog.tools.docker import PLUGINS, SOCKETS
from protocol.errors import Failed
from protocol.text import decode, quoted

Document = dict[str, Any]
_PATIENCE_S = 20


class Engine:
    """The engine, for the length of one call."""

    def __init__(self, ctx: Context) -> None:
        self.ctx = ctx
        self._socket = _find_socket(ctx.env)
        self._env = {
            **client_environment(ctx, _registry_logins(ctx.env)),
            "DOCKER_HOST": f"unix://{self._socket}",
            # The client has no network, so the engine must fetch registry tokens itself.
            "BUILDKIT_NO_CLIENT_TOKEN": "true",
        }

    def run(self, argv: Argv, *, stdin: bytes | None = None) -> Finished:
        return self.ctx.run(argv, env=self._env, stdin=stdin)

    def compose(self, argv: Argv, *, stdin: bytes | None = None, capture: bool = False) -> Finished:
        program, prefix = compose_program(self.ctx, self._env)
        argv = [*prefix, "--ansi=never", "--env-file=/dev/null", *argv]
        return self.ctx.run(argv, program=program, env=self._env, stdin=stdin, capture=capture)

    def find(self, kind: str, name: str) -> Document | None:
        """What the engine knows of one of its `containers`, `images`, `volumes` or `networks`."""
        suffix = "/json" if kind in ("containers", "images") else ""
        found: Document | None = self.request("GET", f"/{kind}/{quote(name, safe=':@')}{suffix}")
        return found

    def request(self, method: str, path: str, body: Document | None = None) -> Any:
        """The decoded answer, or None for an object that does not exist."""
        import http.client

        connection = http.client.HTTPConnection("docker")
        try:
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.settimeout(_PATIENCE_S)
            connection.sock.connect(self._socket)
            connection.request(method, path, json.dumps(body) if body else None, {"Content-Type": "application/json"})
            response = connection.getresponse()
            data = response.read()
        except (OSError, http.client.HTTPException) as error:
            raise Failed(
                f"The Docker engine does not answer ({error}). Ask the user to start it, "
                "and to check that their account may use its socket."
            ) from None
        finally:
            connection.close()
        if response.status == 404:
            return None
        if response.status >= 300:
            raise Failed(f"The Docker engine refused the request: {quoted(decode(data).strip(), 500)}")
        return json.loads(data) if data else {}


def client_environment(ctx: Context, logins: Document) -> dict[str, str]:
    """A config of the call's own: the user's may name other engines, credential helpers and proxies' passwords."""
    folder = tempfile.mkdtemp(prefix="docker-", dir="/tmp")
    with open(f"{folder}/config.json", "w") as file:
        json.dump({"auths": logins, "cliPluginsExtraDirs": [_expand(PLUGINS, ctx.env)]}, file)
    return {"DOCKER_CONFIG": folder, "DOCKER_CONTEXT": "", "DOCKER_TLS_VERIFY": "", "DOCKER_CLI_HINTS": "false"}


def compose_program(ctx: Context, env: Mapping[str, str]) -> tuple[str, list[str]]:
    """Compose as the client's plugin, or else as a program of its own."""
    if ctx.which("docker") and ctx.run(["compose", "version"], env=env, capture=True).exit_code == 0:
        return "docker", ["compose"]
    program = ctx.which("docker-compose")
    if program and not ctx.run(["version", "--short"], program=program, env=env, capture=True).text.startswith("1."):
        return program, []
    raise Failed("Docker Compose 2 or later is not installed. Install the `docker-compose-plugin` package.")


def _expand(template: str, env: Mapping[str, str]) -> str:
    runtime = env.get("XDG_RUNTIME_DIR", f"/run/user/{os.getuid()}")
    return template.replace("~", env.get("HOME", "")).replace("$XDG_RUNTIME_DIR", runtime)


def _find_socket(env: Mapping[str, str]) -> str:
    named = env.get("DOCKER_HOST")
    if named and not named.startswith("unix://"):
        raise Failed(
            "DOCKER_HOST or Docker's context names an engine on the network. Only a local one works: "
            "ask the user to set DOCKER_HOST to `unix://PATH`."
        )
    for path in [named.removeprefix("unix://")] if named else [_expand(template, env) for template in SOCKETS]:
        if os.path.exists(path) and stat.S_ISSOCK(os.stat(path).st_mode):
            return path
    where = "where DOCKER_HOST or Docker's context points" if named else f"at {', '.join(SOCKETS)}"
    raise Failed(f"No Docker engine has a socket {where}. Ask the user to start one, or to set DOCKER_HOST.")


def _registry_logins(env: Mapping[str, str]) -> Document:
    try:
        with open(f"{env['DOCKER_CONFIG']}/config.json", "rb") as file:
            return dict(json.load(file)["auths"])
    except (OSError, ValueError, KeyError, TypeError):
        return {}
