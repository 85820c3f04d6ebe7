"""The calls that share one loopback: the ports brought in for them, and whose a connection is.

Any of them can connect to another's proxy, or to a port that was forwarded for another. That is harmless between
calls that may reach the same things. Otherwise the connection is traced to the sandbox that made it.
"""

import asyncio
import contextlib
import os
import socket
import struct
from collections.abc import Collection
from functools import partial
from ipaddress import ip_address
from typing import Protocol

import psutil

from broker.egress.listeners import ConnectionBudget, ListeningSockets
from broker.egress.policy import NetworkPolicy
from broker.egress.streams import Stream


class Member(Protocol):
    """One call's network."""

    policy: NetworkPolicy
    given_ports: Collection[int]
    """The host's ports that its policy names."""
    is_contested: bool
    """A call that may reach less has been on the loopback, and a connection of its may still be waiting."""

    async def new_socket(self, *family: socket.AddressFamily) -> socket.socket: ...

    def inspects(self, port: int) -> bool: ...

    async def serve_forward(self, port: int, client: Stream) -> None: ...

    def refuse_forward(self, port: int) -> None: ...


class _Forward:
    """A host's port on the loopback, which is open while any call that was given it runs."""

    def __init__(self, listeners: ListeningSockets) -> None:
        self.listeners = listeners
        self.holders: list[Member] = []
        self.is_contested = False
        """A call that was not given it has been on the loopback."""


class Loopback:
    def __init__(self, budget: ConnectionBudget) -> None:
        self.members: dict[Member, Collection[int]] = {}
        """Each with the host's ports that it may reach."""
        self._budget = budget
        self._forwards: dict[int, _Forward] = {}
        self._opening = asyncio.Lock()
        self._secrets_differ = False

    def join(self, member: Member, ports: Collection[int]) -> None:
        for other in self.members:
            member.is_contested |= not other.policy.covers(member.policy)
            other.is_contested |= not member.policy.covers(other.policy)
            ours, theirs = member.policy, other.policy
            self._secrets_differ |= not (ours.has_secrets_of(theirs) and theirs.has_secrets_of(ours))
        for port, forward in self._forwards.items():
            forward.is_contested |= port not in ports
        self.members[member] = ports

    def leave(self, member: Member) -> None:
        self.members.pop(member, None)
        for port, forward in list(self._forwards.items()):
            if forward.holders == [member]:
                self.close_forward(port)
            elif member in forward.holders:
                forward.holders.remove(member)

    def publishes(self, port: int) -> bool:
        """Whether the host's port of this number leads here."""
        return any(port in member.policy.publish for member in self.members)

    def withdraw(self, port: int) -> None:
        """A job elsewhere no longer publishes this port, so commands here may listen on it again."""
        if not any(port in member.given_ports for member in self.members):
            self.close_forward(port)

    async def forward(self, port: int, member: Member) -> None:
        """Raises OSError."""
        async with self._opening:
            if port not in self._forwards:
                forward = _Forward(ListeningSockets(self._budget))
                handler = partial(self._serve, port, forward)
                fresh = await member.new_socket()
                forward.is_contested = any(port not in ports for ports in self.members.values())
                forward.listeners.listen(fresh, "127.0.0.1", port, handler)
                forward.holders.append(member)
                self._forwards[port] = forward
                # Node 18, for one, tries only ::1 for `localhost`; a kernel may lack IPv6.
                with contextlib.suppress(OSError):
                    fresh = await member.new_socket(socket.AF_INET6)
                    if self._forwards.get(port) is forward:
                        forward.listeners.listen(fresh, "::1", port, handler)
                    else:
                        fresh.close()
            else:
                self._forwards[port].holders.append(member)

    def close_forward(self, port: int) -> None:
        if forward := self._forwards.pop(port, None):
            forward.listeners.close()

    async def _serve(self, port: int, forward: _Forward, client: Stream) -> None:
        holders = forward.holders[::-1]
        is_contested = forward.is_contested or (self._secrets_differ and any(it.inspects(port) for it in holders))
        maker = await made_by(client, holders) if is_contested else holders[0]
        if maker:
            await maker.serve_forward(port, client)
        else:
            holders[0].refuse_forward(port)


async def made_by(client: Stream, members: Collection[Member]) -> Member | None:
    """The one whose sandbox holds the other end of this connection."""
    far, near = (client.writer.get_extra_info(name) for name in ("peername", "sockname"))
    for member in members if far and near else ():
        if await asyncio.to_thread(_holds_connection, member.policy.pid, far[:2], near[:2]):
            return member
    return None


def _holds_connection(worker: int, source: tuple[str, int], destination: tuple[str, int]) -> bool:
    with contextlib.suppress(OSError, psutil.Error):
        wanted = {f"socket:[{inode}]" for inode in _inodes(worker, source, destination)}
        for process in psutil.Process(worker).children(recursive=True) if wanted else ():
            with contextlib.suppress(OSError):
                for entry in os.scandir(f"/proc/{process.pid}/fd"):
                    with contextlib.suppress(OSError):
                        if os.readlink(entry.path) in wanted:
                            return True
    return False


def _inodes(worker: int, source: tuple[str, int], destination: tuple[str, int]) -> list[str]:
    """Java, for one, reaches an IPv4 address through an IPv6 socket, which the kernel lists apart."""
    for table, prefix in (("tcp", ""), ("tcp6", "" if ":" in source[0] else "::ffff:")):
        ends = [_as_listed(prefix + address, port) for address, port in (source, destination)]
        with open(f"/proc/{worker}/net/{table}") as rows:
            if found := [fields[9] for fields in map(str.split, rows) if fields[1:3] == ends]:
                return found
    return []


def _as_listed(address: str, port: int) -> str:
    words = struct.iter_unpack("=I", ip_address(address).packed)
    return "".join(f"{word:08X}" for (word,) in words) + f":{port:04X}"
