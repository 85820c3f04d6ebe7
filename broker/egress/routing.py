"""Deciding where a connection may go. A name is looked up once, and only what was checked is dialled."""

import asyncio
import socket
from collections.abc import Awaitable, Callable, Collection, Sequence
from ipaddress import IPv4Address, IPv6Address
from itertools import chain, zip_longest
from typing import Any

import psutil
from msgspec import Struct

from broker.egress.addresses import Address, AddressKind, Host, authority, is_localhost, kind_of, parse_host
from broker.egress.policy import Blocked, NetworkPolicy, NotConnected
from broker.egress.rules import how_to_list, parse_rules, usual_rule
from broker.egress.upstream import Upstream, upstream_for

Resolver = Callable[[str], Awaitable[Sequence[str]]]

LOOPBACK = (IPv4Address("127.0.0.1"), IPv6Address("::1"))
_WILDCARD_ADDRESSES = ("0.0.0.0", "::")  # as in "Listening on http://0.0.0.0:8000"
_DEBIANS_OWN_NAME = IPv4Address("127.0.1.1")
_LOOKUP_S = 20
_LOOKUP_BEHIND_PROXY_S = 2  # such networks often leave outside names unanswered
_SHARED_S = 10
_lookups: dict[str, asyncio.Future[Any]] = {}


class Route(Struct, frozen=True):
    """Where a connection goes: to the first of some checked addresses that answers, or to an upstream proxy."""

    addresses: tuple[Address, ...] = ()
    upstream: Upstream | None = None


async def system_resolver(name: str) -> Sequence[str]:
    """Connections share a recent answer. pnpm opens one for each package, and name servers drop such floods."""
    loop = asyncio.get_running_loop()
    if (lookup := _lookups.get(name)) is None:
        lookup = _lookups[name] = asyncio.ensure_future(loop.getaddrinfo(name, None, type=socket.SOCK_STREAM))
        lookup.add_done_callback(
            lambda done: loop.call_later(0 if done.cancelled() or done.exception() else _SHARED_S, _lookups.pop, name)
        )
    return [str(entry[4][0]) for entry in await asyncio.shield(lookup)]


def own_addresses() -> set[Host]:
    """This machine's addresses. A connection to one reaches its services from inside its firewall."""
    return {
        parse_host(entry.address.partition("%")[0])
        for entries in psutil.net_if_addrs().values()
        for entry in entries
        if entry.family in (socket.AF_INET, socket.AF_INET6)
    }


def is_listed(policy: NetworkPolicy, host: Host, port: int) -> bool:
    return any(rule.matches(host, port) for rule in parse_rules(policy.named) + parse_rules(policy.granted))


def inside_addresses(host: Host) -> tuple[Address, ...]:
    """Where to look in the sandbox, for a host by which a program can mean the machine that it runs on."""
    if is_localhost(host) or str(host) in _WILDCARD_ADDRESSES:
        return LOOPBACK
    if host == socket.gethostname().lower():
        return (*LOOPBACK, _DEBIANS_OWN_NAME)
    return (host,) if not isinstance(host, str) and host.is_loopback else ()


async def find_route(
    policy: NetworkPolicy, host: Host, port: int, *, tunnel: bool, resolver: Resolver, own_ports: Collection[int] = ()
) -> Route:
    """The route that the policy allows to a host. Raises NotConnected.

    `own_ports` are the host's loopback ports that this agent was given, or has published.
    """
    named = parse_rules(policy.named)
    target = authority(host, port)
    if is_localhost(host) or (port in own_ports and str(host) in _WILDCARD_ADDRESSES):
        if port in own_ports or any(rule.opens(host, address, port) for rule in named for address in LOOPBACK):
            return Route(LOOPBACK[::-1] if host == LOOPBACK[1] else LOOPBACK)
        raise Blocked(
            f"Blocked {target}: it is on the host's loopback. For a server that you start, pass `publish`. "
            f"Another needs a rule. {how_to_list(target)}"
        )
    # Before any lookup: a query for a name of the agent's choosing would itself carry data out.
    if not is_listed(policy, host, port):
        raise Blocked(f"Blocked {target}: not an allowed host. {how_to_list(usual_rule(host, port))}")

    upstream = upstream_for(policy.env, host, port, tunnel=tunnel)
    found = await _look_up(host, resolver, _LOOKUP_BEHIND_PROXY_S if upstream else _LOOKUP_S)
    if not found and not upstream:
        raise NotConnected(f"Could not reach {target}: the name does not resolve. Check its spelling.")
    own = own_addresses()
    usable = [
        address
        for address in found
        if (kind_of(address) is AddressKind.PUBLIC and address not in own)
        or any(rule.opens(host, address, port) for rule in named)
    ]
    # An upstream proxy looks the name up again and may pick any answer, so there all must pass.
    if len(usable) < len(found) and (upstream or not usable):
        raise _not_public(host, next(address for address in found if address not in usable), port)
    if upstream and not any(kind_of(address) is AddressKind.LOOPBACK for address in usable):
        return Route(upstream=upstream)
    return Route(_alternating(usable))


async def _look_up(host: Host, resolver: Resolver, seconds: float) -> list[Address]:
    if not isinstance(host, str):
        return [host]
    try:
        async with asyncio.timeout(seconds):
            answers = [parse_host(answer.partition("%")[0]) for answer in await resolver(host)]
    except (OSError, ValueError):
        return []
    return [answer for answer in dict.fromkeys(answers) if not isinstance(answer, str)]


def _not_public(host: Host, address: Address, port: int) -> Blocked:
    kind = kind_of(address)
    described = "this machine's own address" if kind is AddressKind.PUBLIC else f"a {kind} address"
    what = f"it is {described}" if host == address else f"it resolves to {address}, {described}"
    flag = authority(host if kind in (AddressKind.PRIVATE, AddressKind.PUBLIC) else address, port)
    return Blocked(f"Blocked {authority(host, port)}: {what}, which only a rule opens. {how_to_list(flag)}")


def _alternating(addresses: list[Address]) -> tuple[Address, ...]:
    """The addresses with IPv4 and IPv6 in turn, so that a broken IPv6 route costs one attempt."""
    first = [address for address in addresses if address.version == addresses[0].version]
    other = [address for address in addresses if address.version != addresses[0].version]
    return tuple(address for address in chain.from_iterable(zip_longest(first, other)) if address is not None)
