"""The agent flags for a server that a client will start, from whichever folder."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from broker.policy import config
from broker.policy.keys import check_name, read_flags
from broker.policy.merge import merge
from broker.policy.model import Policy
from broker.policy.roots import CHECKOUT, Roots, refuse_planted_link
from broker.store.home import Home


class ServerFlags:
    """The flags, checked here because a client shows only that its server failed, and with their paths absolute."""

    def __init__(self, name: str | None, flags: Mapping[str, Any]) -> None:
        home = Home.current()
        self._name, self._cwd = name, os.getcwd()
        self._config, self.roots = config.load(home), Roots(home)
        self.given = read_flags(flags)
        if name:
            check_name(name)
        self.section = self._config.section(name)
        self.flags = dict(flags)
        for key in flags.keys() & {"read_root", "write_root"}:
            self.flags[key] = [os.path.abspath(self.roots.absolute(path, self._cwd)) for path in flags[key]]
        if self.given.root not in (None, CHECKOUT):
            self.flags["root"] = self.policy().named_root

    @property
    def names_a_root(self) -> bool:
        return bool(self.given.root or self.section.root or self._config.defaults.root)

    def policy(self) -> Policy:
        """What the server would get if it were started in the current folder."""
        return merge(self._config, self._name, read_flags(self.flags), self._cwd, self.roots)

    def client_paths(self, key: str, given: Sequence[str], policy: Policy) -> tuple[str, ...]:
        """What `client_read` or `client_write` names, with its links resolved. Only `stockade run` needs these."""
        flag, root = f"--{key.replace('_', '-')}", policy.root
        paths = [
            self.roots.absolute(path, root)
            for layer in (self._config.defaults, self.section)
            for path in getattr(layer, key)
        ]
        paths += [self.roots.absolute(path, self._cwd) for path in given]
        for path in paths:
            refuse_planted_link(flag, path, (root, policy.named_root, *policy.write_roots))
        return tuple(self.roots.checked(flag, path, or_file=True) for path in paths)
