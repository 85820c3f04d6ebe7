"""Stockade's entry in a client's list of servers."""

import os
import re
import sys
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from broker.connect.clients import TOKEN_VARIABLE, Client
from broker.policy.keys import read_flags
from broker.store.home import Home
from protocol.errors import SetupError
from protocol.text import is_unicode, quoted

Entry = dict[str, Any]

TOKEN_PLACEHOLDER = "YOUR_TOKEN"
_STDIO_KEYS = frozenset({"command", "args", "env", "env_vars", "cwd"})
_HTTP_KEYS = frozenset({"url", "httpUrl", "serverUrl", "headers", "http_headers", "bearer_token_env_var"})
_FOLDER_VARIABLES = ("XDG_CONFIG_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME")


def stdio_entry(client: Client, name: str | None, flags: Mapping[str, Any]) -> Entry:
    command, *args = *_own_command(), "stdio"
    for key, value in {"agent": name, **flags}.items():
        values = value if isinstance(value, list) else [value] if value else []
        if key in ("levels", "permissions", "toolsets"):
            values = [",".join(values)]
        args += [word for each in values for word in (f"--{key.replace('_', '-')}", str(each))]
    if not is_unicode(word := " ".join([command, *args])):
        raise SetupError(
            f"A client's file cannot hold {quoted(word, 1000)}, which is not valid Unicode. Rename the folder."
        )
    entry: Entry = {**({"type": "stdio"} if client.typed else {}), "command": command, "args": args}
    # Clients strip the environment, and without these the server would look for another daemon.
    if os.environ.get("STOCKADE_HOME"):
        entry["env"] = {"STOCKADE_HOME": Home.current().config_dir}
    elif env := {key: os.environ[key] for key in _FOLDER_VARIABLES if os.environ.get(key)}:
        entry["env"] = env
    if client.is_toml and flags.get("pass_env"):
        entry["env_vars"] = list(read_flags({"pass_env": flags["pass_env"]}).pass_env)
    return entry


def http_entry(client: Client, address: str, token: str | None) -> Entry:
    if client.url_key is None:
        raise SetupError(f"{client.title} cannot reach a server on this machine over HTTP. Leave out --http.")
    if token is not None and not re.fullmatch(r"[\w.~+/=-]+", token, re.ASCII):
        raise SetupError("That is not a token. `stockade agent add NAME` prints one.")
    entry: Entry = {**({"type": "http"} if client.typed else {}), client.url_key: _url(address)}
    if client.is_toml and not token:
        return {**entry, "bearer_token_env_var": TOKEN_VARIABLE}
    header = {"Authorization": f"Bearer {token or client.token_reference or TOKEN_PLACEHOLDER}"}
    return {**entry, "http_headers" if client.is_toml else "headers": header}


def superseded(entry: Entry) -> frozenset[str]:
    """The keys of an earlier entry that would contradict this one. Others, such as a timeout, are the user's."""
    if "command" in entry:
        return (_HTTP_KEYS | {"type"}).difference(entry)
    return (_STDIO_KEYS | _HTTP_KEYS).difference(entry)


def _own_command() -> list[str]:
    """By its full path, since desktop clients do not have the shell's PATH."""
    if os.path.basename(sys.argv[0]) == "stockade":
        return [os.path.abspath(sys.argv[0])]
    return [sys.executable, "-I", "-m", "broker"]


def _url(address: str) -> str:
    """Takes what `serve --http` takes, or a URL."""
    written = re.sub(r"^:?(?=[0-9]+$)", "127.0.0.1:", address)
    try:
        parts = urlsplit(written if "://" in written else f"http://{written}")
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or not address.isprintable() or " " in address:
        raise SetupError(f"--http: {quoted(address)} is not an address. Write HOST:PORT, or the server's URL.")
    # An address that means "every interface" to a server means nothing to a client.
    host = re.sub(r"^(0\.0\.0\.0|\[::\])(?=:|$)", "127.0.0.1", parts.netloc)
    return parts._replace(netloc=host, path=parts.path.rstrip("/") or "/mcp").geturl()
