"""The agent flags for a server that a client will start, from whichever folder."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from broker.policy import config
from broker.policy.keys import check_name, read_flags
from broker.policy.merge import in_workspace, merge
from broker.policy.model import Policy
from broker.policy.roots import CHECKOUT, Roots, refuse_planted_link
from broker.policy.team_files import TeamFiles
from broker.store.home import Home


class ServerFlags:
    """The flags, checked here because a client shows only that its server failed, and with their paths absolute."""

    def __init__(self, name: str | None, flags: Mapping[str, Any]) -> None:
        home = Home.current()
        self._name, self._cwd = name, os.getcwd()
        self._config, self.roots = config.load(home), Roots(home)
        self.team = TeamFiles(home)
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

    def policy(self, **flags: object) -> Policy:
        """What the server would get if it were started in the current folder, perhaps with more flags."""
        return merge(self._config, self._name, read_flags(self.flags | flags), self._cwd, self.roots, self.team)

    def client_paths(self, reads: Sequence[str], writes: Sequence[str], policy: Policy) -> tuple[list[str], list[str]]:
        """What a confined client may read and write besides, by these flags and the files."""
        config = in_workspace(self._config, self._name, read_flags(self.flags), self._cwd, self.roots, self.team)[0]
        sections = (config.defaults, self.section)
        layers = [(section.client_read, section.client_write, policy.root) for section in sections]
        layers.append((tuple(reads), tuple(writes), self._cwd))
        reads = [self.roots.absolute(path, base) for paths, _, base in layers for path in paths]
        writes = [self.roots.absolute(path, base) for _, paths, base in layers for path in paths]
        writable = (policy.root, policy.named_root, *policy.write_roots, *map(os.path.realpath, writes))

        def checked(flag: str, path: str) -> str:
            refuse_planted_link(flag, path, writable)
            self.roots.checked(flag, path, or_file=True)
            return os.path.abspath(path)

        return [checked("--client-read", path) for path in reads], [checked("--client-write", path) for path in writes]
