"""What a forge tool knows of the user's sign-in: the hosts, and a config with placeholders for their tokens."""

import os
from typing import Any

import msgspec

from catalog.tools.forge.forges import GITHUB, Forge

VARIABLE = "STOCKADE_FORGE"
"""Holds an Account as JSON. The daemon sets it for each call."""


class Account(msgspec.Struct, frozen=True):
    sections: dict[str, dict[str, Any]]
    """The config of each host that may be asked. The default host comes first."""
    has_token: bool

    @property
    def hosts(self) -> tuple[str, ...]:
        return tuple(self.sections)

    def write_config(self, forge: Forge, folder: str, host: str) -> None:
        """For one host. Both programs write to their config folder, and stop if they cannot."""
        import yaml

        # Some versions look a host up without its port. Each gets a copy, since neither program reads aliases.
        section = msgspec.json.encode(self.sections[host])
        sections = {name: msgspec.json.decode(section) for name in (host, host.partition(":")[0])}
        # Without a version, gh migrates its config first, which asks the server about each account.
        for_gh = {"hosts.yml": sections, "config.yml": {"version": "1"}}
        for name, content in (for_gh if forge is GITHUB else {"config.yml": {"hosts": sections}}).items():
            with open(f"{folder}/{name}", "w", opener=_private) as file:
                yaml.safe_dump(content, file)


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
