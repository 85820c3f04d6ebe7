"""Parsing host names and addresses into one spelling, and classing addresses as public, private or local."""

import re
import socket
from enum import StrEnum
from ipaddress import IPv4Address, IPv6Address, ip_network

Address = IPv4Address | IPv6Address
Host = str | Address

_NAME = re.compile(r"(?:[a-z0-9_][a-z0-9_-]{0,62}\.)*[a-z0-9_][a-z0-9_-]{0,62}")
_ENDS_IN_NUMBER = re.compile(r"(?:.*\.)?(?:[0-9]+|0x[0-9a-f]*)")
# Python's IDNA folds these away and newer clients keep them, so such a name is two different hosts.
_AMBIGUOUS_LETTERS = re.compile("[\u00df\u1e9e\u03c2\u200c\u200d]")
_NAT64 = ip_network("64:ff9b::/96")


class AddressKind(StrEnum):
    PUBLIC = "public"
    PRIVATE = "private"
    LOOPBACK = "loopback"
    LINK_LOCAL = "link-local"  # with the clouds' metadata services, wherever they are
    RESERVED = "reserved"


# The first match counts. `is_global` would not do: its answers differ between Python's patch releases.
_RANGES = tuple(
    (ip_network(network), kind)
    for kind, networks in (
        (AddressKind.LOOPBACK, "127.0.0.0/8 ::1/128"),
        (
            AddressKind.LINK_LOCAL,
            "169.254.0.0/16 fe80::/10 100.100.100.200/32 168.63.129.16/32 fd00:ec2::/32 fd20:ce::/32",
        ),
        (AddressKind.PRIVATE, "10.0.0.0/8 172.16.0.0/12 192.168.0.0/16 100.64.0.0/10 198.18.0.0/15 fc00::/7 fec0::/10"),
        (AddressKind.RESERVED, "0.0.0.0/8 192.0.0.0/24 224.0.0.0/3 2001::/32"),
        (AddressKind.PUBLIC, "0.0.0.0/0 2000::/3"),
    )
    for network in networks.split()
)


def parse_host(text: str) -> Host:
    """A lower-case ASCII name or an address. Raises ValueError.

    Resolvers read `0x7f.1` and `2130706433` as 127.0.0.1, so rules must too.
    """
    if ":" in text:
        if "%" in text:
            raise ValueError("an address cannot have a zone")
        address = IPv6Address(text[1:-1] if text.startswith("[") and text.endswith("]") else text)
        return address.ipv4_mapped or address
    name = (text if text.isascii() else text.encode("idna").decode()).lower().removesuffix(".")
    if len(name) > 253 or not _NAME.fullmatch(name) or _AMBIGUOUS_LETTERS.search(text):
        raise ValueError("not a host name")
    if not _ENDS_IN_NUMBER.fullmatch(name):
        return name
    try:
        return IPv4Address(socket.inet_aton(name))
    except OSError:
        raise ValueError("not an IPv4 address") from None


def kind_of(address: Address) -> AddressKind:
    if isinstance(address, IPv6Address):
        carried = IPv4Address(int(address) & 0xFFFFFFFF) if address in _NAT64 else address.sixtofour
        address = address.ipv4_mapped or carried or address
    return next((kind for network, kind in _RANGES if address in network), AddressKind.RESERVED)


def is_localhost(host: Host) -> bool:
    """Whether this is a usual way to say "this machine". Such a name is never looked up."""
    if isinstance(host, str):
        return host == "localhost" or host.endswith(".localhost")
    return str(host) in ("127.0.0.1", "::1")


def authority(host: Host, port: int) -> str:
    return f"[{host}]:{port}" if isinstance(host, IPv6Address) else f"{host}:{port}"
