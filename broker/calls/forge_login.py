"""The user's sign-in to GitHub or GitLab. The daemon reads it, and the proxy takes each token to its own host."""

import contextlib
import os
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from broker.egress.policy import Credential, NetworkPolicy
from catalog.tools.forge.account import VARIABLE, Account
from catalog.tools.forge.forges import FORGES, GITHUB, Forge
from protocol.errors import Failed
from protocol.text import quoted
from sandbox.discovery.system import DEFAULT_PATH
from sandbox.discovery.toolchains import search_path
from sandbox.files import read_regular, read_text
from sandbox.git.layout import within_any
from sandbox.plan.templates import expand
from sandbox.secrets.placeholders import placeholder

_SECRET_KEYS = ("oauth_token", "token", "job_token", "value")
_KEPT_KEYS = (*_SECRET_KEYS, "user", "api_host", "api_protocol", "subfolder", "is_oauth2", "oauth2_expiry_date")
_FOR_KEYRING = ("HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS")
_KEYRING_S = 20


def signed_in(policy: NetworkPolicy, program: str, writable: Sequence[str]) -> NetworkPolicy:
    """Blocking. `policy`, with the user's hosts and tokens for this program. Raises Failed."""
    forge, env = FORGES[program], policy.env
    config = _read_config(forge, env, writable)
    listed = _table(config if forge is GITHUB else config.get("hosts"))
    own = {host.lower(): _table(section) for host, section in listed.items() if isinstance(section, dict)}
    named = [*map(env.get, forge.host_variables), config.get("host")]
    urls = [url.rstrip("/").lower() for url in named if url and isinstance(url, str)]
    chosen = [url.rpartition("://")[2] for url in urls]
    hosts = list(dict.fromkeys([*chosen, *(own if len(own) == 1 else ()), forge.public_host, *own]))

    credentials: list[Credential] = []
    sections, apis, unverified, authorities = {}, [], [], ""
    for host in hosts:
        given = own.get(host, {})
        section = {key: given[key] for key in (*_KEPT_KEYS, "custom_headers") if given.get(key)}
        name, token = _variable_for(host, hosts[0], forge, env)
        if token:
            section = {key: value for key, value in section.items() if "oauth2" not in key} | {forge.token_key: token}
        elif host in own and not (section.get(forge.token_key) or section.get("job_token")):
            section[forge.token_key] = _from_keyring(forge, host, env, writable)
        if forge is not GITHUB:
            section = {"api_host": host, **section} | ({"api_protocol": "http"} if f"http://{host}" in urls else {})
        is_plain = section.get("api_protocol") == "http"
        api = f"api.{host}" if forge.is_cloud(host) else str(section.get("api_host", host)).partition("/")[0]
        apis.append(rule := api if ":" in api.rpartition("]")[2] else f"{api}:{80 if is_plain else 443}")
        values: dict[str, str] = {}
        sections[host] = _with_placeholders(section, host, values)
        name = name or f"{program}'s login"
        credentials += [Credential(name, rule, shown, value, allows_http=is_plain) for shown, value in values.items()]
        unverified += [rule] * (str(given.get("skip_tls_verify", config.get("skip_tls_verify"))).lower() == "true")
        ca_cert = str(given.get("ca_cert") or config.get("ca_cert") or "")
        authorities += f"{read_text(ca_cert)}\n" if os.path.isabs(ca_cert) and _is_the_users(ca_cert, writable) else ""

    servers = policy.servers
    return replace(
        policy,
        named=(*policy.named, *(rule for rule in apis if rule not in policy.granted)),
        credentials=(*policy.credentials, *credentials),
        servers=replace(servers, authorities=servers.authorities + authorities, unverified=tuple(unverified)),
        variables={VARIABLE: msgspec.json.encode(Account(sections, bool(credentials))).decode()},
    )


def _variable_for(host: str, default: str, forge: Forge, env: Mapping[str, str]) -> tuple[str, str]:
    """The variable that has this host's token, and its value. Beside a host variable, it is that host's alone."""
    is_cloud = forge.is_cloud(host)
    if host != default and is_cloud == forge.is_cloud(default) and any(map(env.get, forge.host_variables)):
        return "", ""
    names = forge.cloud_variables if is_cloud else forge.server_variables
    return next(((name, env[name].strip()) for name in names if env.get(name, "").strip()), ("", ""))


def _from_keyring(forge: Forge, host: str, env: Mapping[str, str], writable: Sequence[str]) -> str:
    """Both programs keep a login in the desktop's keyring. No file of the agent's has a say in this run."""
    path = ":".join(search_path(env, DEFAULT_PATH, writable))
    if (program := shutil.which(forge.program, path=path)) and _is_the_users(program, writable):
        own = {name: env[name] for name in (*_FOR_KEYRING, forge.folder_variable) if name in env}
        own |= dict(forge.quiet) | {"PATH": path}
        argv = [program, *forge.token_command[:-1], f"{forge.token_command[-1]}={host}"]
        with contextlib.suppress(OSError, subprocess.SubprocessError):
            done = subprocess.run(
                argv, env=own, cwd="/", input=b"", capture_output=True, timeout=_KEYRING_S, check=True
            )
            return os.fsdecode(done.stdout).strip()
    return ""


def _with_placeholders(node: Any, place: str, values: dict[str, str], key: str = "") -> Any:
    """A copy of some config. `values` gets each placeholder's secret."""
    if isinstance(node, dict):
        return {name: _with_placeholders(child, place, values, name) for name, child in _table(node).items()}
    if isinstance(node, list):
        return [_with_placeholders(child, place, values, key) for child in node]
    if key not in _SECRET_KEYS or not node:
        return node
    values[shown := placeholder(place, str(len(values)), str(node))] = str(node)
    return shown


def _read_config(forge: Forge, env: Mapping[str, str], writable: Sequence[str]) -> dict[str, Any]:
    import yaml

    for path in filter(None, (expand(template, env) for template in forge.config_templates)):
        if os.path.isfile(path) and _is_the_users(path, writable):
            try:
                return _table(yaml.safe_load(read_regular(path)))
            except (yaml.YAMLError, ValueError):  # its message would quote the line, token and all
                raise Failed(f"{quoted(path)} is not valid YAML. Ask the user to repair it.") from None
    return {}


def _is_the_users(path: str, writable: Sequence[str]) -> bool:
    """A file that the agent can write must have no say in where a token goes."""
    return not any(within_any(each, writable) for each in (path, os.path.realpath(path)))


def _table(value: object) -> dict[str, Any]:
    return {str(key): item for key, item in value.items()} if isinstance(value, dict) else {}
