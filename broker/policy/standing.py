"""Answers that cover later calls. They are stored, so that a restart does not bring the prompts back."""

import contextlib
import logging
import os
import time
from collections.abc import Callable, Collection, Iterable

import msgspec

from broker.policy.document import read_bytes
from broker.policy.rewrite import replace
from broker.store.home import Home
from protocol.errors import SetupError

EVERY_AGENT = ""
"""In the place of an agent's name, for the hosts and programs that are kept for a workspace."""
_NEVER = 2.0**37
_VERSION = 1
_MOST = 4096
_log = logging.getLogger(__name__)


class Standing(msgspec.Struct, frozen=True):
    id: str
    agent: str
    root: str
    tools: tuple[str, ...] | None
    """None for all that stays inside the workspace."""
    remote: bool
    """Given for a remote call. A yes to a tool's local use does not cover its remote use."""
    expires: float
    hosts: tuple[str, ...] = ()
    """The unlisted hosts that the prompt named. One yes must not turn the allow-list off."""
    from_terminal: bool = False
    """Given with `stockade approve`, often for a run that is yet to start. So it outlasts its agent."""
    programs: tuple[str, ...] = ()
    """The unlisted programs that the prompt named."""

    refused_hosts: tuple[str, ...] = ()
    """The user said no to these, so nobody asks again while this stands."""

    @classmethod
    def for_workspace(cls, id: str, root: str, hosts: tuple[str, ...], programs: tuple[str, ...]) -> "Standing":
        """It covers no call. It only keeps these hosts and programs from being a reason to ask."""
        return cls(id, EVERY_AGENT, root, (), False, _NEVER, hosts, programs=programs)

    @property
    def until(self) -> float | None:
        return None if self.expires == _NEVER else self.expires

    def describe(self) -> str:
        if self.refused_hosts:
            return f"no to {', '.join(self.refused_hosts)} for every agent"
        if self.agent == EVERY_AGENT:
            return f"{', '.join([*self.hosts, *self.programs])} for every agent"
        what = "all that stays inside the workspace" if self.tools is None else ", ".join(self.tools)
        included = ", ".join(["remote calls"] * self.remote + [*self.hosts, *self.programs])
        return f"{what}{f' ({included} included)' if included else ''} for {self.agent}"


def described(approvals: Iterable[Standing]) -> str:
    return "; ".join(each.describe() for each in approvals)


def kept_settings(home: Home, root: str) -> dict[str, list[str]]:
    """The yeses that are kept for a workspace, under their keys of `[defaults]`. No key is empty.

    As a setting, a host's name also opens the private address that it may lead to, which an answer does not.
    """
    kept = StandingApprovals(home, time.time).of_workspace(root)
    settings = {
        "allow_host": sorted({host for each in kept for host in each.hosts}),
        "allow_command": sorted({program for each in kept for program in each.programs}),
    }
    return {key: values for key, values in settings.items() if values}


class _Stored(msgspec.Struct):
    version: int
    standing: msgspec.Raw = msgspec.Raw(b"[]")


class StandingApprovals:
    def __init__(self, home: Home, clock: Callable[[], float]) -> None:
        self._path = f"{home.state_dir}/approvals.json"
        self._clock = clock
        self._by_agent: dict[tuple[str, str], list[Standing]] = {}
        self._index(self._load())

    def current(self) -> list[Standing]:
        now = self._clock()
        return [each for group in self._by_agent.values() for each in group if each.expires > now]

    def covering(
        self, names: Collection[str], root: str, tools: Collection[str], remote: bool, hosts: Collection[str]
    ) -> str | None:
        """`workspace` or `tool`, if such approvals for any of an agent's `names` cover every one of `tools`."""
        now = self._clock()
        covered: set[str] = set()
        for each in (each for name in names for each in self._by_agent.get((name, root), ())):
            if each.expires > now and (each.remote or not remote) and all(host in each.hosts for host in hosts):
                if each.tools is None:
                    return "workspace"
                covered.update(each.tools)
        return "tool" if tools and covered.issuperset(tools) else None

    def programs(self, names: Collection[str], root: str) -> set[str]:
        """The unlisted programs that stand approved for any of an agent's `names`."""
        now = self._clock()
        own = (each for name in names for each in self._by_agent.get((name, root), ()))
        return {program for each in own if each.expires > now for program in each.programs}

    def of_workspace(self, root: str) -> list[Standing]:
        now = self._clock()
        return [each for each in self._by_agent.get((EVERY_AGENT, root), ()) if each.expires > now]

    def add(self, approvals: Iterable[Standing]) -> None:
        self._save(sorted([*self.current(), *approvals], key=lambda each: each.expires)[-_MOST:])

    def revoke(self, id: str) -> str:
        """Describes what that answer had approved. Empty if nothing stands under this id."""
        if found := [each for each in self.current() if each.id == id]:
            self._save([each for each in self.current() if each.id != id])
        return described(found)

    def forget(self, unwanted: Callable[[Standing], bool]) -> None:
        """A workspace's hosts and programs stay, since they rest on no agent's policy."""
        current = self.current()
        if len(kept := [each for each in current if each.agent == EVERY_AGENT or not unwanted(each)]) < len(current):
            self._save(kept)

    def forget_workspace(self, root: str) -> None:
        if kept := self.of_workspace(root):
            self._save([each for each in self.current() if each not in kept])

    def forget_if_older_than(self, path: str) -> None:
        with contextlib.suppress(OSError):
            if os.stat(self._path).st_ctime_ns < os.stat(path).st_ctime_ns:
                self.forget(lambda _: True)

    def _index(self, approvals: list[Standing]) -> None:
        self._by_agent = {}
        for each in approvals:
            self._by_agent.setdefault((each.agent, each.root), []).append(each)

    def _load(self) -> list[Standing]:
        if not (data := read_bytes(self._path)):
            return []
        try:
            stored = msgspec.json.decode(data, type=_Stored)
            if stored.version > _VERSION:
                raise SetupError(f"{self._path} is from a newer Stockade. Upgrade, or remove it to be asked again.")
            return msgspec.json.decode(stored.standing, type=list[Standing])
        except ValueError as error:
            _log.warning("%s is damaged (%s), so its approvals will be asked for again.", self._path, error)
            return []

    def _save(self, approvals: list[Standing]) -> None:
        self._index(approvals)
        try:
            replace(self._path, msgspec.json.encode({"version": _VERSION, "standing": approvals}), private=True)
        except (SetupError, ValueError) as error:
            _log.warning("Standing approvals will not outlast this daemon: %s", error)
            # What is left there may have been revoked since. Removing a file works even on a full disk.
            with contextlib.suppress(OSError):
                os.unlink(self._path)
