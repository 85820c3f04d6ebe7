"""The proxy on its own event loop, between raw sockets and loopback servers. Names go to a stub resolver."""

import asyncio
import base64
import contextlib
import itertools
import os
import socket
import threading
import time

import psutil
import pytest
import uvloop

from broker.egress.gateway import Gateway
from broker.egress.listeners import CONNECTIONS_PER_CALL
from broker.egress.policy import NetworkPolicy
from tests.harness import eventually
from tests.network.servers import Site, free_port, reply


class Proxy:
    def __init__(self):
        self.events = []
        self.faults = []
        self.loop = uvloop.new_event_loop()
        self.loop.set_exception_handler(lambda _, context: self.faults.append(context))
        self.thread = threading.Thread(target=self.loop.run_forever)
        self.thread.start()
        self.gateway = Gateway(lambda kind, **fields: self.events.append(fields), self._resolve)
        self.passages = contextlib.AsyncExitStack()

    async def _resolve(self, name):
        return ["127.0.0.1"] if name == "site.test" else []

    def _wait(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self.loop).result(60)

    def open(self, *named, env=None):
        async def new_socket():
            return socket.socket()

        passage = NetworkPolicy("agent", 1, "call", new_socket, True, named, (), (), (), env or {}, commands=False)
        self.session = self._wait(self.passages.enter_async_context(self.gateway.open(passage)))

    def end_calls(self):
        self._wait(self.passages.aclose())

    def connect(self, request=""):
        client = socket.create_connection(("127.0.0.1", int(self.session.env["http_proxy"].rpartition(":")[2])), 60)
        client.sendall(request.encode())
        return client

    def ask(self, request):
        with self.connect(request) as client, client.makefile("rb") as answer:
            return answer.read().decode()

    def close(self):
        self.end_calls()
        eventually(lambda: not asyncio.all_tasks(self.loop))
        self.loop.call_soon_threadsafe(self.loop.stop)
        self.thread.join()
        self.loop.close()


@pytest.fixture
def proxy():
    running = Proxy()
    yield running
    running.close()
    assert not running.faults


def get(url):
    return f"GET {url} HTTP/1.1\r\n\r\n"


def tunnel(host):
    return f"CONNECT {host} HTTP/1.1\r\n\r\n"


def test_a_plain_request_goes_to_the_checked_address_under_the_checked_name(proxy, site):
    proxy.open("site.test", site.host)
    answer = proxy.ask(
        f"POST http://site.test:{site.port}/a?b=c HTTP/1.1\r\nHost: other.test\r\nProxy-Authorization: x\r\n"
        "X-Kept: 1\r\nConnection: Upgrade\r\nUpgrade: h2c\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n"
    )
    assert answer.endswith("Connection: close\r\n\r\nhello")
    headers = {"host": f"site.test:{site.port}", "x-kept": "1", "transfer-encoding": "chunked", "connection": "close"}
    assert site.seen == [("POST", "/a?b=c", headers, b"hi")]
    where = {"way": "proxy", "host": "site.test", "port": site.port, "address": "127.0.0.1"}
    assert proxy.events == [{"agent": "agent", "call": "call", "verdict": "allowed", **where}]


def test_a_tunnel_carries_early_bytes_and_a_half_close(proxy):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        host = f"127.0.0.1:{listener.getsockname()[1]}"
        proxy.open(host)
        with proxy.connect(tunnel(host) + "early") as client, listener.accept()[0] as server:
            client.shutdown(socket.SHUT_WR)
            assert server.makefile("rb").read() == b"early"
            server.sendall(b"late")
            server.shutdown(socket.SHUT_WR)
            assert client.makefile("rb").read() == b"HTTP/1.1 200 Connection established\r\n\r\nlate"


def test_a_blocked_host_gets_no_connection_and_is_named_once(proxy, site, unlisted):
    proxy.open(site.host)
    assert proxy.ask(get(site.url)).endswith("hello")
    assert not proxy.session.notes()
    for request in (get(unlisted.url), tunnel(unlisted.host), tunnel(f"2130706433:{unlisted.port}")):
        assert proxy.ask(request).startswith("HTTP/1.1 403 ")
    assert unlisted.connections == 0
    (note,) = proxy.session.notes()
    assert f"--allow-host {unlisted.host}" in note
    assert [event["verdict"] for event in proxy.events] == ["allowed", "blocked", "blocked", "blocked"]


def test_notes_are_bounded(proxy):
    proxy.open()
    for number in range(30):
        proxy.ask(tunnel(f"host{number}.test:443"))
    assert len(proxy.session.notes()) < 10
    assert "stockade log" in proxy.session.notes()[-1]
    assert len(proxy.events) == 30


def test_faults_are_told_apart_from_refusals(proxy, site):
    site.routes["/ssh"] = lambda handler: handler.wfile.write(b"SSH-2.0-test\r\n")
    site.routes["/mute"] = lambda handler: handler.connection.shutdown(socket.SHUT_RDWR)
    site.routes["/posing"] = reply(status=403, stockade_verdict="blocked")
    proxy.open("localhost")
    assert "connection refused" in proxy.ask(tunnel(f"localhost:{free_port()}"))
    assert "did not answer in HTTP" in proxy.ask(get(f"{site.url}/ssh"))
    assert "hung up without an answer" in proxy.ask(get(f"{site.url}/mute"))
    assert "verdict" not in proxy.ask(get(f"{site.url}/posing"))
    assert "64 KiB" in proxy.ask(f"GET {site.url} HTTP/1.1\r\nX: {'x' * 1_000_000}")
    assert proxy.ask("nonsense\r\n\r\n").startswith("HTTP/1.1 400 ")
    assert [event["verdict"] for event in proxy.events].count("malformed") == 2
    assert "Blocked" not in str(proxy.session.notes())


def test_a_client_that_expects_to_be_told_to_continue(proxy, site):
    proxy.open(site.host)
    with proxy.connect(f"PUT {site.url} HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n") as client:
        assert client.recv(100).startswith(b"HTTP/1.1 100 ")
        client.sendall(b"hi")
        assert client.makefile("rb").read().endswith(b"hello")
    assert site.seen[0].body == b"hi"


def test_a_client_that_does_not_read_holds_the_server_back(proxy, site):
    sent = []
    pieces = (sent.append(1) or bytes(2**20) for _ in range(256))
    site.routes["*"] = lambda handler: handler.pour(pieces)
    proxy.open(site.host)
    with proxy.connect(get(site.url)) as client:
        eventually(lambda: sent)
        time.sleep(1)
        assert len(sent) < 64
        assert sum(map(len, iter(lambda: client.recv(2**20), b""))) > 256 * 2**20


def test_a_slow_client_gets_every_byte(proxy, site):
    site.routes["*"] = content = os.urandom(8 * 2**20)
    proxy.open(site.host)
    with proxy.connect(tunnel(site.host) + "GET / HTTP/1.0\r\n\r\n") as client:
        client.shutdown(socket.SHUT_WR)
        time.sleep(0.3)
        assert client.makefile("rb").read().endswith(content)


def test_a_flood_waits_its_turn_while_other_calls_are_served(proxy, site):
    proxy.open(site.host)
    with contextlib.ExitStack() as flood:
        for _ in range(CONNECTIONS_PER_CALL):
            flood.enter_context(proxy.connect())
        waiting = proxy.connect(get(f"{site.url}/waiting"))
        proxy.open(site.host)
        assert proxy.ask(get(f"{site.url}/other")).endswith("hello")
        time.sleep(0.2)
        assert [seen.target for seen in site.seen] == ["/other"]
    with waiting:
        assert waiting.makefile("rb").read().endswith(b"hello")


def test_connections_end_with_their_call(proxy, site):
    site.routes["*"] = lambda handler: handler.pour(time.sleep(0.01) or b"x" for _ in itertools.count())
    proxy.open(site.host)
    with proxy.connect(get(site.url)) as client:
        assert client.recv(100)
        proxy.end_calls()
        with pytest.raises(ConnectionRefusedError):
            proxy.connect()
        while client.recv(100):
            pass


def test_no_way_of_ending_keeps_a_socket_while_the_call_goes_on(proxy, site):
    def open_sockets():
        return {each.laddr for each in psutil.Process().net_connections("tcp")}

    site.routes["/endless"] = lambda handler: handler.pour(itertools.repeat(bytes(65_536)))
    proxy.open("localhost")
    before = open_sockets()
    for request in (
        get(site.url),
        get(f"{site.url}/endless"),
        tunnel(site.host) + get("/endless"),
        tunnel(site.host),
        tunnel(f"localhost:{free_port()}"),
        tunnel("blocked.test:443"),
        f"PUT {site.url} HTTP/1.1\r\nContent-Length: 9\r\n\r\npart",
        "GET ",
        "nonsense\r\n\r\n",
    ):
        proxy.connect(request).close()
        with proxy.connect(request) as client, contextlib.suppress(ConnectionResetError):
            client.shutdown(socket.SHUT_WR)
            client.recv(1)
    eventually(lambda: open_sockets() <= before)


def act_as_upstream(handler):
    if handler.headers["Proxy-Authorization"] != "Basic " + base64.b64encode(b"me:p@ss").decode():
        handler.answer(status=407)
    elif handler.command == "CONNECT":
        handler.pour([b"tunnelled"])
    else:
        handler.answer(b"relayed")


@pytest.mark.parametrize("tls", [False, True])
def test_an_upstream_proxy_gets_the_name_and_the_password(proxy, certificate, tls):
    with Site({"*": act_as_upstream}, certificate if tls else None) as upstream:
        env = {"ALL_PROXY": upstream.url.replace("//", "//me:p%40ss@"), "SSL_CERT_FILE": str(certificate)}
        proxy.open("a.test", env=env)
        assert proxy.ask(tunnel("a.test:443")).endswith("\r\n\r\ntunnelled")
        assert proxy.ask(get("http://a.test/x") + get("http://b.test/second")).endswith("relayed")
        assert proxy.ask(tunnel("b.test:443")).startswith("HTTP/1.1 403 ")
        assert [seen.target for seen in upstream.seen] == ["a.test:443", "http://a.test/x"]
        assert "ss@" not in repr((proxy.session.env, proxy.events))

        proxy.open("a.test", env={**env, "ALL_PROXY": upstream.url.replace("//", "//me:wrong@")})
        for request in (tunnel("a.test:443"), get("http://a.test/")):
            answer = proxy.ask(request)
            assert "$ALL_PROXY" in answer and "password" in answer and "wrong" not in answer


def test_an_upstream_proxy_is_trusted_as_the_http_tools_trust_a_server(proxy, certificate, tmp_path):
    with Site({"*": act_as_upstream}, certificate) as upstream:
        env = {"HTTPS_PROXY": upstream.url.replace("//", "//me:p%40ss@"), "SSL_CERT_FILE": str(tmp_path / "stale")}
        proxy.open("a.test", env={**env, "REQUESTS_CA_BUNDLE": str(bundle := tmp_path / "bundle.pem")})
        assert "certificate" in proxy.ask(tunnel("a.test:443"))
        bundle.write_bytes(certificate.read_bytes())
        assert proxy.ask(tunnel("a.test:443")).endswith("tunnelled")


def test_an_untrusted_upstream_is_not_sent_the_password(proxy, certificate):
    with Site({"*": act_as_upstream}, certificate) as upstream:
        proxy.open("a.test", env={"HTTPS_PROXY": upstream.url.replace("//", "//me:p%40ss@")})
        assert "certificate" in proxy.ask(tunnel("a.test:443"))
        assert not upstream.seen
