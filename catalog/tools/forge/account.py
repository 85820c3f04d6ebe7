"""The user's sign-in: which hosts may be sent a token, and which values must never be shown."""

import json
import os
from collections.abc import Iterator
from string import Template
from typing import Any

from catalog.context import Context
from catalog.tools.forge.forges import GITHUB, Forge
from protocol.errors import Failed
from protocol.text import quoted

_SECRET_KEYS = ("oauth_token", "token", "job_token", "value")
_SHORTEST_SECRET = 6  # masking a shorter one would garble ordinary output


class Account:
    def __init__(self, forge: Forge, ctx: Context) -> None:
        self.forge = forge
        self._config = _read_config(forge, ctx)
        sections = self._config if forge is GITHUB else self._config.get("hosts")
        self._sections = {host.lower(): part for host, part in _items(sections) if isinstance(part, dict)}

        named = [ctx.env.get(name) for name in forge.host_variables] + [self._config.get("host")]
        self._named = [host.rstrip("/").lower() for host in named if host and isinstance(host, str)]
        chosen = [host.rpartition("://")[2] for host in self._named]
        configured = list(self._sections)
        only = configured if len(configured) == 1 else []
        self.hosts = tuple(dict.fromkeys([*chosen, *only, forge.public_host, *configured]))
        """The default comes first. Both programs would hand a variable's token to any host that they are given."""
        # Beside GH_HOST=github.com, an enterprise token can only be meant for another server.
        has_own_variables = bool(forge.public_variables) and self.hosts[0] == forge.public_host
        self._pins_tokens = any(map(ctx.env.get, forge.host_variables)) and not has_own_variables

        found = [*(ctx.env.get(name, "") for name in forge.token_variables), *_secrets_in(self._config)]
        self._secrets = sorted({text.strip() for text in found if len(text.strip()) >= _SHORTEST_SECRET}, key=len)

    @property
    def has_token(self) -> bool:
        return bool(self._secrets)

    def withheld_from(self, host: str) -> tuple[str, ...]:
        """The variables whose token is another server's: that of the host variable that was set beside them."""
        return self.forge.roaming_variables if self._pins_tokens and host != self.hosts[0] else ()

    def mask(self, text: str) -> str:
        for secret in reversed(self._secrets):
            text = text.replace(secret, "***")
        return text

    def write_config(self, folder: str, host: str) -> None:
        """A copy for one host. Both programs write to their config folder, and stop if they cannot."""
        import yaml

        section = dict(self._sections.get(host, {}))
        # A refresh replaces this token on the server, and the new one would be lost with our copy.
        section.pop("oauth2_refresh_token", None)
        # Some versions look a host up without its port.
        sections = dict.fromkeys((host, host.partition(":")[0]), section)
        if self.forge is GITHUB:
            # Without a version, gh migrates its config first, which asks the server about each account.
            files: dict[str, object] = {"hosts.yml": sections, "config.yml": {"version": "1"}}
        else:
            section.setdefault("api_host", host)
            if f"http://{host}" in self._named:
                section["api_protocol"] = "http"
            files = {"config.yml": {**self._config, "hosts": sections}}
        for name, content in files.items():
            with open(f"{folder}/{name}", "w", opener=_private) as file:
                yaml.safe_dump(json.loads(json.dumps(content, default=str)), file)  # neither program reads aliases


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _read_config(forge: Forge, ctx: Context) -> dict[str, Any]:
    import yaml

    for template in forge.config_templates:
        try:
            path = Template(template.replace("~", "$HOME")).substitute(ctx.env)
            if ctx.confinement.contains(os.path.realpath(path)):
                continue  # a file that the agent can reach must not say where a token goes
            with open(path, "rb") as file:
                return dict(_items(yaml.safe_load(file)))
        except (KeyError, FileNotFoundError):
            continue
        except (yaml.YAMLError, ValueError):  # its message would quote the line, token and all
            raise Failed(f"{quoted(path)} is not valid YAML. Ask the user to repair it.") from None
    return {}


def _items(value: object) -> list[tuple[str, Any]]:
    return [(str(key), item) for key, item in value.items()] if isinstance(value, dict) else []


def _secrets_in(value: object) -> Iterator[str]:
    for key, item in _items(value):
        if key in _SECRET_KEYS and isinstance(item, str | int):
            yield str(item)
        for inner in item if isinstance(item, list) else [item]:
            yield from _secrets_in(inner)
