import contextlib
import http.client
import re
import shutil
import signal
import socket

import psutil
import pytest

from broker.front.http.address import AllowedNames
from tests.front.wire import ERAS, LEGACY, MODERN, Http, Serve, messages_in
from tests.harness import PATIENCE, Result, eventually, is_gone


def get(client, path, **headers):
    return client.post(None, {"Authorization": None, **headers}, method="GET", path=path)


@pytest.mark.parametrize("era", ERAS)
def test_token_host_and_origin_are_checked_before_either_path(web, root, era):
    token = web.token(root)
    client = Http(web.url, token, era).greet()
    refused = [
        *((401, {"Authorization": value}) for value in (None, "Bearer", "Bearer wrong", f"Basic {token}", "Bearer é")),
        *((421, {"Host": value}) for value in ("evil.test", "localhost.evil.test", "evil.test@localhost", "", "[")),
        *((403, {"Origin": value}) for value in ("http://evil.test", "null", "http://127.0.0.1.evil.test", "")),
        (400, {"authorization": f"Bearer {token}"}),
    ]
    allowed = [
        {"Authorization": f"bearer  {token}"},
        *({"Host": value} for value in ("localhost:1", "[::1]:80", "DevBox.test")),
        *({"Origin": value} for value in ("http://localhost:3000", "https://devbox.test")),
    ]
    for status, headers in [*refused, *((200, headers) for headers in allowed)]:
        for path_marker in ({}, {"forTheSdk": True}):
            request = {**client.call_message("Write", path="marker", content="x"), **path_marker}
            assert client.post(request, headers)[0] == status, headers
            assert (root / "marker").exists() == (status == 200)
            (root / "marker").unlink(missing_ok=True)


def test_beyond_loopback_an_address_may_be_the_host_but_not_an_origin():
    names = AllowedNames(loopback=False, extra=[])
    assert names.allows_host(b"192.0.2.7:8765") and not AllowedNames(loopback=True, extra=[]).allows_host(b"192.0.2.7")
    assert not names.allows_host(b"evil.test") and not names.allows_origin(b"http://192.0.2.7")


def test_a_session_belongs_to_its_agent_until_it_is_deleted(web, root):
    owner = Http(web.url, web.token(root), LEGACY).greet()
    other = Http(web.url, web.token(root), LEGACY)
    other.headers["Mcp-Session-Id"] = owner.headers["Mcp-Session-Id"]
    assert other.post(other.call_message("Ls"))[0] == 404
    assert other.post(None, method="DELETE")[0] == 404
    assert owner.call("Ls").status == "ok"
    assert owner.post(None, method="DELETE")[0] == 200
    assert owner.post(owner.call_message("Ls"))[0] == 404


def test_the_pages_beside_mcp(web, root):
    client = Http(web.url, web.token(root), MODERN)
    assert client.call("Ls").status == "ok"
    assert get(client, "/healthz") == get(client, "/readyz") == (200, ["ok\n"])
    status, (metrics,) = get(client, "/metrics")
    assert status == 200 and "stockade_" in metrics
    assert get(client, "/metrics", Host="evil.test")[0] == 421
    assert get(client, "/")[0] == 404 and client.post({}, path="/healthz")[0] == 405


def test_readiness_follows_whether_a_worker_can_start(own_daemon, tmp_path):
    (bwrap := tmp_path / "bwrap").symlink_to(shutil.which("bwrap"))
    own_daemon.env["STOCKADE_BWRAP"] = str(bwrap)
    client = Http(Serve(own_daemon).url, "none", MODERN)
    assert get(client, "/readyz")[0] == 200
    bwrap.rename(tmp_path / "away")
    eventually(lambda: get(client, "/readyz")[0] == 503)
    assert get(client, "/healthz")[0] == 200
    (tmp_path / "away").rename(bwrap)
    eventually(lambda: get(client, "/readyz")[0] == 200)


def test_size_and_depth_are_bounded(web, root):
    client = Http(web.url, web.token(root), MODERN)
    status, (reply,) = client.post(client.call_message("Write", path="big", content="x" * 17 * 2**20))
    assert status == 413 and "16 MiB" in reply["error"]["message"]
    assert client.call("Write", path="big", content="[{" * 3 * 2**20).status == "ok"
    nested = []
    for _ in range(70):
        nested = [nested]
    status, (reply,) = client.post(request := client.call_message("Ls", path=nested))
    assert (status, reply["id"]) == (400, request["id"]) and "64 levels" in reply["error"]["message"]


@pytest.mark.parametrize("part", ["headers", "body"])
def test_an_endless_request_is_cut_off(web, root, part):
    client = Http(web.url, web.token(root), MODERN)
    head = f"POST /mcp HTTP/1.1\r\nHost: localhost\r\nAuthorization: {client.headers['Authorization']}\r\n"
    head += "X-Long: " if part == "headers" else "Transfer-Encoding: chunked\r\n\r\nffffffff\r\n"
    host, port = client.address.split(":")
    with socket.create_connection((host, int(port)), PATIENCE) as connection, pytest.raises(ConnectionError):
        connection.sendall(head.encode())
        for _ in range(200):
            connection.sendall(b"x" * 2**20)
    assert client.call("Ls").status == "ok"


def test_serve_says_how_to_connect_and_ends_cleanly(own_daemon, root):
    serve = Serve(own_daemon, "--root", root)
    token = next(found[1] for line in serve.process.stdout if (found := re.search(r"Bearer (\S+)", line)))
    client = Http(serve.url, token, MODERN)
    assert client.call("Ls").status == "ok"
    assert own_daemon.status()["pid"] == serve.process.pid and own_daemon.status()["http"] == serve.url
    second = own_daemon.cli("serve", "--http", client.address)
    assert second.returncode == 2 and f"already serving {serve.url}" in second.stderr

    streaming = Http(serve.url, serve.token(root), LEGACY).greet()
    with contextlib.ExitStack() as stack:
        stack.callback(streaming.open(None, method="GET").close)
        connections = []
        for number, path_marker in enumerate([{}, {"forTheSdk": True}]):
            code = f"import time; open('running{number}', 'w'); time.sleep(600)"
            connections.append(streaming.open({**streaming.call_message("PythonRun", code=code), **path_marker}))
            stack.callback(connections[-1].close)
            eventually((root / f"running{number}").exists)
        family = psutil.Process(serve.process.pid).children(recursive=True)
        serve.process.send_signal(signal.SIGINT)
        for connection in connections:
            assert Result(list(messages_in(connection.getresponse()))[-1]["result"]).status == "worker_lost"
    assert serve.process.wait(PATIENCE) == 0
    eventually(lambda: all(is_gone(process.pid) for process in family))
    assert "Traceback" not in (own_daemon.home / "state/daemon.log").read_text()


def test_serve_joins_a_daemon_that_agents_started(own_daemon, root):
    agent = own_daemon.connect(root)
    job = agent.call("Exec", command="sleep", args=["600"], background=True).facts["job"]
    pid = own_daemon.status()["pid"]

    serve = Serve(own_daemon)
    client = Http(serve.url, token := serve.token(root), MODERN)
    assert client.call("Ls").status == "ok"
    serve.close()
    eventually(lambda: own_daemon.status()["http"] is None)
    with pytest.raises((ConnectionError, http.client.HTTPException)):
        client.call("Ls")
    assert own_daemon.status()["pid"] == pid and agent.call("JobOutput", job=job).status == "running"

    serve = Serve(own_daemon)
    psutil.Process(pid).kill()
    eventually(lambda: is_gone(pid))
    assert Http(serve.url, token, MODERN).call("Ls").status == "ok"
    assert agent.call("Ls").status == "ok"
    own_daemon.cli("stop")
    assert serve.process.wait(PATIENCE) == 0


def test_a_token_outlives_a_crash_and_a_session_does_not(own_daemon, root):
    serve = Serve(own_daemon)
    token = serve.token(root)
    modern, legacy = (Http(serve.url, token, era).greet() for era in (MODERN, LEGACY))
    serve.process.kill()
    serve.process.wait()
    Serve(own_daemon, address=modern.address)
    assert modern.call("Ls").status == "ok"
    assert legacy.post(legacy.call_message("Ls"))[0] == 404
    assert Http(serve.url, token, LEGACY).greet().call("Ls").status == "ok"


def test_a_bad_address_is_explained(own_daemon):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for address, cause in [(f"127.0.0.1:{taken.getsockname()[1]}", "in use"), ("localhost", "HOST:PORT")]:
            done = own_daemon.cli("serve", "--http", address)
            assert done.returncode == 2 and cause in done.stderr and "Traceback" not in done.stderr
