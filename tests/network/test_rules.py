"""Host and address rules, with a stub resolver. Nothing here connects or looks anything up."""

import asyncio
import socket
from ipaddress import IPv4Address

import pytest
from hypothesis import given
from hypothesis import strategies as st

from broker.egress import routing
from broker.egress.addresses import parse_host
from broker.egress.policy import Blocked, NetworkPolicy, NotConnected
from broker.egress.routing import find_route, system_resolver
from broker.egress.rules import allows, can_be_granted, check_rule, rule_for
from protocol.errors import SetupError

PUBLIC, PUBLIC_6 = "203.0.113.7", "2001:db8::7"
NOT_PUBLIC = """
    127.0.0.1 127.8.9.1 0.0.0.0 10.0.0.1 172.16.0.1 172.31.255.255 192.168.1.1 100.64.0.1 198.18.0.1 169.254.169.254
    100.100.100.200 168.63.129.16 192.0.0.192 224.0.0.1 255.255.255.255 :: ::1 fe80::1 fc00::1 fd00:ec2::254 ff02::1
    ::ffff:127.0.0.1 ::ffff:a00:1 ::10.0.0.1 ::ffff:0:a00:1 64:ff9b::a9fe:a9fe 64:ff9b:1::1 2002:7f00:1:: 2001::1
""".split()  # noqa: SIM905


def route(host, port=443, *, named=(), granted=(), answers=(PUBLIC,), env=None, asked=None, own_ports=()):
    async def resolver(name):
        if asked is not None:
            asked.append(name)
        if not answers:
            raise socket.gaierror
        return answers

    passage = NetworkPolicy("agent", 1, "call", None, True, tuple(named), tuple(granted), (), (), env or {})
    found = find_route(passage, parse_host(host), port, tunnel=port != 80, resolver=resolver, own_ports=own_ports)
    return asyncio.run(found)


def addresses(host, port=443, **options):
    return [str(address) for address in route(host, port, **options).addresses]


@pytest.mark.parametrize(
    ("rule", "allowed", "refused"),
    [
        ("a.test", "a.test:443 A.Test.:22", "b.a.test:443 ba.test:443 a.test.b.test:443"),
        ("a.test:8443", "a.test:8443", "a.test:443"),
        ("*.a.test", "b.a.test:443 c.b.a.test:80", "a.test:443 ba.test:443"),
        ("*:443", "a.test:443 203.0.113.7:443", "a.test:80 *:443"),
        ("bücher.test", "xn--bcher-kva.test:443 BÜCHER.test:443", "bucher.test:443"),
        ("localhost:81", "127.0.0.1:81 [::1]:81 0x7f.1:81 app.localhost:81", "localhost:82 127.0.0.2:81"),
        ("10.0.0.0/8:22", "10.1.2.3:22 [::ffff:10.0.0.1]:22", "11.0.0.1:22 10.0.0.1:23 10.a.test:22"),
        ("[fd00::1]:22", "[fd00:0::1]:22", "[fd00::2]:22 [fd00::1%eth0]:22"),
        ("fd00::1", "[fd00::1]:1", "[fd00::]:1"),
    ],
)
def test_what_a_rule_lists(rule, allowed, refused):
    check_rule(rule)
    for target in (*allowed.split(), *refused.split()):
        host, _, port = target.rpartition(":")
        assert allows([rule], host, int(port)) == (target in allowed.split()), target


@pytest.mark.parametrize(
    "rule",
    ["", "https://a.test", "a.test/x", "a.test:0", "a.test:99999", "a*.test", "*.*", "a b", "a..b", "1.2.3.4.5"],
)
def test_a_bad_rule_is_explained_and_allows_nothing(rule):
    with pytest.raises(SetupError, match="HOST:PORT"):
        check_rule(rule)
    assert not allows([rule], "a.test", 443)


@given(st.text(alphabet="ab.*:/[]019x%é\n ", max_size=12))
def test_the_rule_for_an_approved_host_allows_no_other(host):
    rule = rule_for(host, 443)
    assert allows([rule], host, 443) == bool(rule)
    assert not allows([rule], "other.a.b", 443)
    assert not allows([rule], host, 444)


@given(st.integers(0, 2**32 - 1))
def test_every_spelling_of_an_address_is_that_address(number):
    address = IPv4Address(number)
    a, b, c, d = address.packed
    for spelling in (
        f"{number}",
        f"0X{number:X}",
        f"0{a:o}.0x{b:x}.{c}.{d}.",
        f"{a}.{number & 0xFFFFFF}",
        f"[::ffff:{address}]",
        str(address).translate(str.maketrans("0123456789.", "０１２３４５６７８９。")),
    ):
        assert parse_host(spelling) == address


@pytest.mark.parametrize("address", NOT_PUBLIC)
def test_an_address_that_is_not_public_must_be_named(address):
    for options in ({"named": ["*"]}, {"named": ["*.a.test"]}, {"granted": ["b.a.test", address]}):
        with pytest.raises(Blocked, match="--allow-host"):
            route("b.a.test", answers=[address], **options)
        with pytest.raises(Blocked, match="--allow-host"):
            route(address, **options)
    assert not can_be_granted(address)
    assert route("b.a.test", answers=[address], named=["*.a.test", address]).addresses == (parse_host(address),)


@pytest.mark.parametrize("address", [PUBLIC, PUBLIC_6, "172.32.0.1", "64:ff9b::cb00:7107"])
def test_a_public_address_needs_only_a_listed_name(address):
    assert addresses("a.test", granted=["a.test"], answers=[address]) == [address]
    assert can_be_granted(address)


def test_an_exact_name_opens_a_private_network_but_not_this_machine():
    assert addresses("git.test", named=["git.test"], answers=["10.1.1.1"]) == ["10.1.1.1"]
    for address in ("127.0.0.1", "169.254.169.254", "0.0.0.0", "fd00:ec2::254"):
        with pytest.raises(Blocked):
            route("git.test", named=["git.test"], answers=[address])


def test_this_machines_own_public_address_must_be_named(monkeypatch):
    assert parse_host("127.0.0.1") in routing.own_addresses()
    monkeypatch.setattr(routing, "own_addresses", lambda: {parse_host(PUBLIC)})
    for host, options in (
        (PUBLIC, {"named": ["*"]}),
        ("a.test", {"named": ["*"]}),
        ("a.test", {"granted": ["a.test"]}),
    ):
        with pytest.raises(Blocked, match=f"this machine's own.* --allow-host {host}:443"):
            route(host, **options)
        assert addresses(host, named=[f"{host}:443"]) == [PUBLIC]
    assert addresses("a.test", named=["*"], answers=[PUBLIC_6]) == [PUBLIC_6]


def test_a_name_with_two_ascii_forms_allows_neither():
    with pytest.raises(SetupError, match="xn--"):
        check_rule("straße.test")
    assert not allows([rule_for("straße.test", 443)], "strasse.test", 443)
    assert allows(["xn--strae-oqa.test"], "xn--strae-oqa.test", 443)


@pytest.mark.parametrize("answer", [PUBLIC, "10.0.0.1", "127.0.0.1", "fe80::1"])
def test_the_flags_that_refusals_name_let_the_connection_through(answer):
    named = []
    for _ in range(2):
        try:
            route("a.test", 8443, named=named, answers=[answer])
        except Blocked as error:
            named.append(str(error).rpartition("--allow-host ")[2].removesuffix("."))
    assert named[0] == "a.test:8443"
    assert addresses("a.test", 8443, named=named, answers=[answer]) == [answer]


def test_a_name_is_looked_up_once_and_only_if_listed():
    asked = []
    with pytest.raises(Blocked):
        route("secret.b.test", named=["a.test"], asked=asked)
    answers = [PUBLIC_6, "10.0.0.1", "2001:db8::8", PUBLIC]
    assert addresses("a.test", granted=["a.test"], answers=answers, asked=asked) == [PUBLIC_6, PUBLIC, "2001:db8::8"]
    assert asked == ["a.test"]
    with pytest.raises(NotConnected, match="does not resolve"):
        route("a.test", named=["a.test"], answers=[])


def test_an_agents_own_ports_open_only_loopback():
    assert addresses("localhost", 3000, own_ports=[3000]) == ["127.0.0.1", "::1"]
    assert addresses("0.0.0.0", 3000, own_ports=[3000]) == ["127.0.0.1", "::1"]
    for host, port in (("localhost", 3001), ("0.0.0.0", 3001), ("10.0.0.1", 3000), ("a.test", 3000)):
        with pytest.raises(Blocked):
            route(host, port, own_ports=[3000])


@pytest.mark.parametrize(
    ("no_proxy", "direct"),
    [("", False), ("*", True), ("a.test", True), ("x.test, .a.test", True), ("b.a.test:80", False), ("est", False)],
)
def test_no_proxy(no_proxy, direct):
    found = route("b.a.test", named=["*"], env={"HTTPS_PROXY": "proxy.test:3128", "NO_PROXY": no_proxy})
    assert (found.upstream is None) == direct


def test_which_upstream_is_used():
    env = {"https_proxy": "https://one.test", "HTTPS_PROXY": "http://two.test", "ALL_PROXY": "three.test:3128"}
    assert route("a.test", named=["*"], env=env).upstream.port == 443
    assert route("a.test", 80, named=["*"], env=env).upstream.host == "three.test"
    assert route("localhost", named=["localhost"], env=env).upstream is None


def test_an_upstream_proxy_does_not_lift_the_rules():
    env = {"HTTPS_PROXY": "http://proxy.test"}
    assert route("a.test", granted=["a.test"], answers=[], env=env).upstream
    for host, answers in (("b.test", []), ("a.test", [PUBLIC, "10.0.0.1"]), ("10.0.0.1", [])):
        with pytest.raises(Blocked):
            route(host, granted=["a.test", "10.0.0.1"], answers=answers, env=env)


@pytest.mark.parametrize(
    "value",
    [
        "socks5://me:hunter2@proxy.test",
        "http://me:hunter2@proxy.test:x",
        "http://[",
        "http://me:hunter2@proxy..test",
        "http://me:12/hunter2@proxy.test",
    ],
)
def test_an_unusable_upstream_is_neither_bypassed_nor_quoted(value):
    with pytest.raises(NotConnected, match="HTTPS_PROXY") as caught:
        route("a.test", named=["*"], env={"HTTPS_PROXY": value})
    assert "hunter2" not in str(caught.value)


def test_connections_share_a_lookup_but_not_a_failure(monkeypatch):
    asked = []

    async def getaddrinfo(name, *_, **__):
        asked.append(name)
        if len(asked) == 1:
            raise socket.gaierror
        return [(0, 0, 0, "", (PUBLIC, 0))]

    async def scenario():
        monkeypatch.setattr(asyncio.get_running_loop(), "getaddrinfo", getaddrinfo)
        with pytest.raises(socket.gaierror):
            await system_resolver("a.example")
        while routing._lookups:
            await asyncio.sleep(0)
        return await asyncio.gather(*(system_resolver("a.example") for _ in range(50)))

    monkeypatch.setattr(routing, "_lookups", {})
    assert asyncio.run(scenario()) == [[PUBLIC]] * 50 and len(asked) == 2
