"""Host rules: `example.com`, `*.example.com`, `*`, `10.0.0.5`, `[fd00::1]`, `10.0.0.0/8`, each with any `:PORT`."""

import re
from collections.abc import Iterable
from functools import lru_cache
from ipaddress import IPv4Network, IPv6Network, ip_network

from msgspec import Struct

from broker.egress.addresses import Address, AddressKind, Host, authority, is_localhost, kind_of, parse_host
from protocol.errors import SetupError
from protocol.text import quoted

_WITH_PORT = re.compile(r"(\[[^\]]*\]|[^:]*):([0-9]{1,5}|\*)")


class HostRule(Struct, frozen=True, kw_only=True):
    name: str = ""
    suffix: str | None = None
    """`.example.com` for a wildcard; empty for `*`, which matches addresses too."""
    network: IPv4Network | IPv6Network | None = None
    localhost: bool = False
    """`localhost`, `127.0.0.1` and `::1` stand for each other."""
    port: int | None = None

    def matches(self, host: Host, port: int) -> bool:
        if self.port not in (None, port):
            return False
        if self.suffix == "" or (self.localhost and is_localhost(host)):
            return True
        if isinstance(host, str):
            return host == self.name or (self.suffix is not None and host.endswith(self.suffix))
        return self.network is not None and host in self.network

    def opens(self, host: Host, address: Address, port: int) -> bool:
        """Whether the user, by writing this rule, named the guarded `address` that `host` led to.

        Whoever runs a name's DNS chooses its address. So a wildcard opens nothing, and an exact name opens
        a private network but not loopback or a metadata service.
        """
        if self.suffix is not None:
            return False
        if self.name:
            return kind_of(address) in (AddressKind.PRIVATE, AddressKind.PUBLIC) and self.matches(host, port)
        return self.matches(address, port)


def parse_rule(text: str) -> HostRule:
    """Raises ValueError."""
    port = None
    if match := _WITH_PORT.fullmatch(text):
        text, port = match[1], None if match[2] == "*" else int(match[2])
        if port is not None and not 0 < port < 65_536:
            raise ValueError("no such port")
    if text == "*":
        return HostRule(suffix="", port=port)
    if "/" in text:
        network = ip_network(text.removeprefix("[").removesuffix("]"))
        return HostRule(network=network, localhost=network.is_loopback and parse_host("127.1") in network, port=port)
    host = parse_host(text.removeprefix("*."))
    if text.startswith("*."):
        if not isinstance(host, str):
            raise ValueError("an address has no subdomains")
        return HostRule(suffix=f".{host}", port=port)
    if is_localhost(host):
        return HostRule(localhost=True, port=port)
    return HostRule(name=host, port=port) if isinstance(host, str) else HostRule(network=ip_network(host), port=port)


@lru_cache(maxsize=512)
def parse_rules(texts: tuple[str, ...]) -> tuple[HostRule, ...]:
    """A rule that cannot be read allows nothing. The user's were checked when they were loaded."""
    rules = []
    for text in texts:
        try:
            rules.append(parse_rule(text))
        except ValueError:
            continue
    return tuple(rules)


def check_rule(text: str) -> None:
    try:
        parse_rule(text)
    except ValueError:
        raise SetupError(
            f"{quoted(text)} is not a host rule. Write HOST or HOST:PORT without a scheme or a path, such as "
            "`example.com`, `*.example.com:443`, `127.0.0.1:8080`, `[fd00::1]:443` or `10.0.0.0/8`."
            + ("" if text.isascii() else " Try the name's `xn--` form.")
        ) from None


class Binding(Struct, frozen=True):
    """`NAME@HOST[:PORT]`: the secret of this name goes into requests to this host."""

    name: str
    host: str
    """A rule for one host."""


def parse_binding(text: str) -> Binding:
    name, at, host = text.partition("@")
    if not at or not re.fullmatch(r"[A-Za-z_][\w.-]*", name):  # not quoted back: it may be the value
        raise SetupError("Write the secret's name and its host, such as `STRIPE_KEY@api.stripe.com`, not its value.")
    if "/" in host or "*" in host.partition(":")[0]:
        raise SetupError(f"A secret goes to one host. Write {name}@HOST or {name}@HOST:PORT, without `*` or `/`.")
    check_rule(host)
    return Binding(name, host)


def allows(rules: Iterable[str], host: str, port: int) -> bool:
    """Whether a rule lists the host. The address that it leads to is checked when it is dialled."""
    try:
        parsed = parse_host(host)
    except ValueError:
        return False
    return any(rule.matches(parsed, port) for rule in parse_rules(tuple(rules)))


def rule_for(host: str, port: int) -> str:
    """The rule that allows just this host and port. A host that is not one, such as `*`, gives a rule for nothing."""
    try:
        return authority(parse_host(host), port)
    except ValueError:
        return ""


def rules_to_grant(host: str, port: int) -> tuple[str, ...]:
    """What a yes to this host opens. Most sites send http on to https."""
    return tuple(rule_for(host, opened) for opened in ((80, 443) if port == 80 else (port,)))


def usual_rule(host: Host, port: int) -> str:
    return host if isinstance(host, str) and port in (80, 443) else authority(host, port)


def how_to_list(rule: str) -> str:
    """For what no answer opens. The key needs no restart, and the flag does."""
    return f"The user can add it to `allow_host` in config.toml, which from the next call acts as --allow-host {rule}."


def can_be_granted(host: str) -> bool:
    """Whether a user's approval could open this host. Only the user opens loopback and private addresses."""
    try:
        parsed = parse_host(host)
    except ValueError:
        return False
    return not is_localhost(parsed) if isinstance(parsed, str) else kind_of(parsed) is AddressKind.PUBLIC
