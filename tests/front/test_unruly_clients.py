"""Each gets a bounded answer or is dropped, while another agent is served."""

import collections
import contextlib
import itertools
import json
import socket
import subprocess
import threading

import psutil
import pytest

from tests.front.wire import LEGACY, MODERN, Http, Serve, Speaker, Stdio, encoded, messages_in
from tests.harness import PATIENCE, Result, eventually

MIB = 2**20


@contextlib.contextmanager
def bystander(daemon, root):
    """Reads throughout, and watches the daemon's memory."""
    (root / "small").write_text("small")
    agent = daemon.connect(root)
    process = psutil.Process(daemon.status()["pid"])
    done, results, memory = threading.Event(), [], [process.memory_info().rss]

    def work():
        while not done.wait(0.05) or not results:
            results.append(agent.call("Cat", path="small").status)
            memory.append(process.memory_info().rss)

    thread = threading.Thread(target=work)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
    assert set(results) == {"ok"}
    assert max(memory) - memory[0] < 200 * MIB


def test_a_client_that_never_reads_is_dropped(web, root):
    (root / "big").write_text("0123456789abcdef\n" * 1500)
    client = Stdio(web.daemon, root, LEGACY).greet()
    client.reading.clear()
    with bystander(web.daemon, root), pytest.raises(BrokenPipeError):
        for _ in range(200_000):
            client.send(client.call_message("Cat", path="big"))
    assert client.process.wait(PATIENCE) == 2 and b"read none of its replies" in client.process.stderr.read()


def test_an_endless_line_is_answered_and_dropped(web, root):
    client = Stdio(web.daemon, root, LEGACY).greet()
    with bystander(web.daemon, root), pytest.raises(BrokenPipeError):
        client.process.stdin.write(b'{"jsonrpc":"2.0","id":77,"params":"')
        for _ in range(200):
            client.process.stdin.write(b"x" * MIB)
    assert "16 MiB" in client.reply_to({"id": 77})["error"]["message"]
    assert client.process.wait(PATIENCE) == 2 and b"line feed" in client.process.stderr.read()


def test_ten_times_the_queue_is_answered_once_each(web, root):
    client = Stdio(web.daemon, root, LEGACY).greet()
    requests = [client.call_message("Exec", command="true") for _ in range(2560)]
    with bystander(web.daemon, root):
        client.send(*requests)
        replies = [client.take(lambda message: "id" in message) for _ in requests]
    assert sorted(reply["id"] for reply in replies) == [request["id"] for request in requests]
    assert collections.Counter(Result(reply["result"]).status for reply in replies).keys() == {"ok", "busy"}
    assert client.call("Exec", command="true").status == "ok"


def http_request(client, message):
    body = encoded(message)
    headers = {
        **client.headers,
        "Host": client.address,
        "MCP-Protocol-Version": MODERN,
        "Mcp-Method": "tools/call",
        "Mcp-Name": message["params"]["name"],
        "Content-Length": len(body),
    }
    return "POST /mcp HTTP/1.1\r\n{}\r\n".format("".join(f"{k}: {v}\r\n" for k, v in headers.items())).encode() + body


def test_an_http_client_that_never_reads_is_dropped(web, root):
    (root / "big").write_text("0123456789abcdef\n" * 1500)
    client = Http(web.url, web.token(root), MODERN)
    request = http_request(client, client.call_message("Cat", path="big"))
    host, port = client.address.split(":")
    with (
        bystander(web.daemon, root),
        socket.create_connection((host, int(port)), PATIENCE) as connection,
        pytest.raises(ConnectionError),
    ):
        for _ in range(1000):
            connection.sendall(request * 1000)

    with socket.create_connection((host, int(port)), PATIENCE) as connection, connection.makefile("rb") as replies:
        connection.sendall(request * 20)
        assert len(list(itertools.islice((line for line in replies if b'"status":"ok"' in line), 20))) == 20


def test_ten_times_the_queue_on_http(own_daemon, root):
    own_daemon.configure("[limits]\nqueue = 4\n")
    serve = Serve(own_daemon)
    client = Http(serve.url, serve.token(root), MODERN)
    wait = "import os, time\nwhile not os.path.exists('go'): time.sleep(0.1)"
    with bystander(own_daemon, root), contextlib.ExitStack() as stack:
        requests = [client.call_message("PythonRun", code=wait) for _ in range(40)]
        connections = [stack.enter_context(contextlib.closing(client.open(request))) for request in requests]
        eventually(lambda: sum(line.get("status") == "busy" for line in own_daemon.audit()) == 36)
        (root / "go").touch()
        replies = [list(messages_in(connection.getresponse()))[-1] for connection in connections]
    assert collections.Counter(Result(reply["result"]).status for reply in replies) == {"ok": 4, "busy": 36}


def test_a_bad_line_costs_only_itself(web, root):
    client = Stdio(web.daemon, root, LEGACY).greet()
    large = client.call_message("Write", path="big", content="x" * 17 * MIB)
    id_last = {"method": "tools/call", "params": large["params"], "jsonrpc": "2.0", "id": "last"}
    for request in (large, id_last):
        assert "16 MiB" in client.exchange(request)["error"]["message"]
    client.send(b'{"id":"deep","jsonrpc":"2.0","method":"tools/call","params":' + b"[" * 100_000)
    assert "64 levels" in client.reply_to({"id": "deep"})["error"]["message"]

    answered = {
        b"hello": -32700,
        b"\xff\x00\xfe": -32700,
        b'{"id":"cut","method":': -32700,
        b'[{"jsonrpc":"2.0","id":1,"method":"ping"}]': -32600,
        b'{"id":"old","method":"ping"}': -32600,
        b'{"jsonrpc":"2.0","id":true,"method":"ping"}': -32600,
        b'{"jsonrpc":"2.0","id":"x","method":"tools/call","params":{"name":"\\ud800"}}': -32700,
        b'{"jsonrpc":"2.0","id":"y","method":"no/such"}': -32601,
    }
    for line, code in answered.items():
        client.send(line)
        assert client.take(lambda message: "error" in message)["error"]["code"] == code, line
    client.send(b"", b"\r", b'{"jsonrpc":"2.0","id":5,"result":{}}', b'{"jsonrpc":"2.0","id":"q","result":1e999}')
    client.send(encoded(request := client.call_message("Write", path="ok", content="y" * 9 * MIB)) + b"\r")
    assert Result(client.reply_to(request)["result"]).status == "ok"
    assert (root / "ok").stat().st_size == 9 * MIB and not (root / "big").exists()


def test_a_call_before_the_handshake_is_refused(web, root):
    client = Stdio(web.daemon, root, LEGACY)
    assert "error" in client.exchange(client.call_message("Write", path="early", content="x"))
    assert client.greet().call("Ls").status == "ok" and not (root / "early").exists()


def test_stdin_and_stdout_may_be_files(web, root, tmp_path):
    (root / "a").write_text("from a file")
    (tmp_path / "in").write_bytes(encoded(Speaker(MODERN).call_message("Cat", path="a")))
    with open(tmp_path / "in") as source, open(tmp_path / "out", "a") as sink:
        done = web.daemon.cli(
            "stdio", cwd=root, stdin=source, stdout=sink, stderr=subprocess.PIPE, capture_output=False
        )
    assert (done.returncode, done.stderr) == (0, "")
    assert "from a file" in Result(json.loads((tmp_path / "out").read_text())["result"]).text
