"""What one call may reach, and the errors for a connection that is not made."""

import socket
from collections.abc import Awaitable, Callable, Hashable, Mapping
from typing import Protocol

from msgspec import Struct

from broker.egress.addresses import Host
from protocol.servers import Servers


class Credential(Struct, frozen=True):
    """A secret that goes in place of its placeholder, in requests to one host."""

    name: str
    host: str
    """A host rule."""
    placeholder: str
    value: str
    allows_http: bool = False
    downloads_only: bool = False

    def __repr__(self) -> str:
        return f"Credential({self.name} for {self.host})"


class Answers(Protocol):
    """What the user says to the public hosts that no rule lists."""

    async def require(self, host: Host, port: int, *, is_browser: bool) -> bool:
        """May wait for an answer. Returns whether the yes is for this call alone. Raises Blocked."""

    def notes(self) -> tuple[str, ...]: ...


class NetworkPolicy(Struct, frozen=True):
    """The hosts and ports that one call may use."""

    agent: str
    agent_key: Hashable
    call: str
    new_socket: Callable[..., Awaitable[socket.socket]]
    """A fresh, non-blocking TCP socket in the worker's network namespace: IPv4, unless given `AF_INET6`."""
    proxy: bool
    named: tuple[str, ...]
    """Host rules from the policy and from the package managers' settings."""
    granted: tuple[str, ...]
    """Host rules from tools and approvals. By themselves they reach public addresses only."""
    forwards: tuple[int, ...]
    publish: tuple[int, ...]
    env: Mapping[str, str]
    """The caller's whole environment, which may name an upstream proxy."""
    commands: bool = True
    """False for a native tool, which sends everything to the proxy and so needs no forwarded port."""
    loopback: str = ""
    """Calls with the same name here share one loopback."""
    pid: int = 0
    """The worker's. The call's processes are its descendants."""
    registries: tuple[str, ...] = ()
    """Those of `granted` that take no uploads, unless `named` lists them too."""
    credentials: tuple[Credential, ...] = ()
    servers: Servers = Servers()
    variables: Mapping[str, str] = {}
    """For its commands, beside the proxy's."""
    notes: tuple[str, ...] = ()
    answers: Answers | None = None

    def covers(self, other: "NetworkPolicy") -> bool:
        """Whether this call would gain nothing by using the other's proxy."""
        uploads = [{*policy.granted} - {*policy.registries} for policy in (self, other)]
        pairs = ((self.named, other.named), (self.granted, other.granted), (self.forwards, other.forwards), uploads)
        reaches = self.proxy and self.env == other.env and all({*a} >= {*b} for a, b in pairs)
        reaches &= bool(self.answers) >= bool(other.answers)
        return not other.proxy or (reaches and self.has_secrets_of(other))

    def has_secrets_of(self, other: "NetworkPolicy") -> bool:
        return {*self.credentials, *self.servers.logins} >= {*other.credentials, *other.servers.logins}


class NotConnected(Exception):
    """A connection that was not made. The message is for the call's result."""

    verdict = "failed"


class Blocked(NotConnected):
    verdict = "blocked"


class Unapproved(Blocked):
    """The user may yet answer, so the call's result takes its note from `Answers`."""


class BadRequest(NotConnected):
    verdict = "malformed"
