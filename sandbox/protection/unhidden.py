"""Secrets in files that stay readable, which only masking protects: a tracked `.env`, and git's config."""

import base64
import contextlib
import os
import re
from collections.abc import Iterable, Iterator

from protocol.workspace import Workspace, is_settings_name
from sandbox.git import configfile
from sandbox.git.layout import repositories
from sandbox.plan.model import ProtectedPaths
from sandbox.protection.scan import Stamp, stamp
from sandbox.secrets.known import KnownSecrets
from sandbox.secrets.placeholders import Secret

_URL_LOGIN = re.compile(r"://(?:[^/\s:@]*:([^/\s]+)|([^/\s:@]{20,}))@")  # a password, or a token in a name's place


class UnhiddenSecrets:
    """For one thread at a time. Those of a tracked file may well be committed, which is for the masking to find out."""

    def __init__(self, workspace: Workspace) -> None:
        self.secrets: tuple[Secret, ...] = ()
        """It stays the same object until one of them changes."""
        self._workspace = workspace
        self._tracked = KnownSecrets()

    def update(self, guards: ProtectedPaths) -> dict[str, Stamp]:
        """Blocking. Returns the config to check at each call, since no event tells of its changes: the root's own."""
        names = {path: os.path.basename(path) for path in guards.tracked}
        self._tracked.update({path: (name, stamp(path)) for path, name in names.items() if is_settings_name(name)})
        found = repositories(self._workspace, guards.protected, os.path.expanduser("~"))
        configs = list(dict.fromkeys(f"{repository.common}/config" for repository in found))
        stamps = {path: stamp(path) for path in configs[:1]}
        if (secrets := (*self._tracked.secrets, *git_logins(configs))) != self.secrets:
            self.secrets = secrets
        return stamps


def git_logins(configs: Iterable[str]) -> Iterator[Secret]:
    for path in configs:
        for setting in configfile.load(path):
            found = [
                password or token for password, token in _URL_LOGIN.findall(f"{setting.subsection} {setting.value}")
            ]
            if setting.name == "extraheader" and (words := (setting.value or "").partition(":")[2].split()):
                found.append(words[-1])
                if words[0].lower() == "basic":
                    with contextlib.suppress(ValueError):
                        found.append(base64.b64decode(words[-1]).decode().partition(":")[2])
            yield from (Secret("git-login", value, "", path) for value in found)
