"""Who is calling. An Agent is an identity in one workspace; a Caller is one attachment of it, with its policy."""

import asyncio
import hashlib
import os
from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING

from broker.policy.model import Policy
from broker.pool.pool import Lane, Pool
from broker.pool.watch import SharedWatch
from broker.store.output import Outputs
from catalog.confinement import Confinement
from protocol.grants import Grants
from protocol.levels import Level
from protocol.text import is_unicode
from protocol.workspace import Workspace
from sandbox.plan.environment import is_secret
from sandbox.plan.model import ProtectedPaths

if TYPE_CHECKING:
    from broker.calls.call import Call

_MOST_REMEMBERED = 20_000
_MOST_FOLDERS = 16  # beyond this, sending all costs less than picking
# These differ from one shell prompt to the next, and would give each `stockade call` workers of its own.
_VOLATILE = frozenset({"_", "PWD", "OLDPWD", "SHLVL"})


def folder_name(*parts: str) -> str:
    return hashlib.sha256(os.fsencode("\0".join(parts))).hexdigest()[:20]


class Agent:
    def __init__(self, name: str, root: str, scratch: str) -> None:
        self.name = name
        self.root = root
        self.scratch = scratch
        self.callers: set[Caller] = set()
        self.watches: set[SharedWatch] = set()
        """Its pools rely on these for as long as it stays, attached or not."""
        self.running: set[Call] = set()
        """Its calls that can outlast a moment, jobs included."""
        self.jobs: dict[str, Call] = {}
        self.outputs = Outputs()
        self.pending: Counter[Lane] = Counter()
        self.departure: asyncio.TimerHandle | None = None
        self.stays_until = 0.0
        self._seen: dict[str, str] = {}

    def remember(self, seen: Mapping[str, str]) -> None:
        for path, stamp in seen.items():
            self._seen.pop(path, None)
            if stamp:
                self._seen[path] = stamp
        while len(self._seen) > _MOST_REMEMBERED:
            del self._seen[next(iter(self._seen))]

    def known_beneath(self, paths: list[str]) -> dict[str, str]:
        known = {path: self._seen[path] for path in paths if path in self._seen}
        unseen = [path for path in paths if path not in known]
        folders = tuple({os.path.realpath(path) + "/" for path in unseen if os.path.isdir(path)})
        # A tool may take a missing name for one that only looks alike.
        missing = not all(map(os.path.lexists, unseen))
        if len(folders) > _MOST_FOLDERS:
            return dict(self._seen)
        if folders or missing:
            for path, stamp in self._seen.items():
                if path.startswith(folders) or (missing and not path.isascii()):
                    known[path] = stamp
        return known


class Caller:
    agent: Agent
    policy: Policy
    workspace: Workspace
    watch: SharedWatch

    def __init__(
        self, name: str, *, section: str | None, flags: Mapping[str, object], cwd: str, grace_s: float | None
    ) -> None:
        self.name = name
        self.section = section
        """The name of its `[agents.NAME]` section, if it has a name of the operator's choosing."""
        self.root = ""
        self.flags = flags
        self.cwd = cwd
        self.grace_s = grace_s
        """How long its agent outlasts it. None for an HTTP agent, which lasts as long as its token."""
        self.env: dict[str, str] = {}
        self.secrets: tuple[str, ...] = ()
        self.refusal: str | None = None
        """Why it may make no call at all."""
        self.pools: dict[tuple[Lane, Level, Grants, tuple[str, ...], bool, bool], Pool] = {}
        self._guards: ProtectedPaths | None = None

    def set_environment(self, env: Mapping[str, str]) -> bool:
        """Returns whether that changed it."""
        kept = {name: value for name, value in env.items() if name not in _VOLATILE and is_unicode(name + value)}
        changed, self.env = kept != self.env, kept
        self.secrets = tuple(value for name, value in kept.items() if value and is_secret(name, value))
        return changed

    def assign(self, agent: Agent, policy: Policy, workspace: Workspace, watch: SharedWatch) -> None:
        self.agent, self.policy, self.workspace, self.watch = agent, policy, workspace, watch
        self.root = policy.root
        self.pools.clear()
        self._guards = None

    @property
    def confinement(self) -> Confinement:
        guards = self.watch.guards
        if guards is not self._guards:
            self._guards = guards
            self._confinement = Confinement(
                self.workspace, protected=guards.protected, hidden=guards.hidden, tracked=guards.tracked
            )
        return self._confinement
