"""The protocol's own conformance suite, and the official TypeScript clients."""

import contextlib
import fcntl
import json
import re
import socket
import socketserver
import subprocess
import threading
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from tests.front.wire import ERAS, LEGACY, MODERN
from tests.harness import PATIENCE, Result

NPM = Path(__file__).with_name("npm")
NODE = ("node", "--import", NPM / "older-node.js")
SCENARIOS = [
    *(
        (era, name)
        for era in ERAS
        for name in ("tools-list", "dns-rebinding-protection", "server-sse-multiple-streams")
    ),
    *((LEGACY, name) for name in ("server-initialize", "ping", "server-session-lifecycle")),
    *((MODERN, name) for name in ("http-header-validation", "caching", "server-stateless")),
]


@pytest.fixture(scope="module", autouse=True)
def packages():
    with open(NPM / "package-lock.json") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        wanted, stamp = lock.read(), NPM / "node_modules/.installed"
        if not stamp.exists() or stamp.read_text() != wanted:
            subprocess.run(["npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund"], cwd=NPM, check=True)
            stamp.write_text(wanted)


@pytest.fixture(scope="module")
def token_proxy(web, tmp_path_factory):
    """The suite cannot send a token. This adds one after each request line and changes nothing else."""
    header = f"Authorization: Bearer {web.token(tmp_path_factory.mktemp('proj'), '--levels', 'readonly')}\r\n".encode()
    target = urlsplit(web.url)

    def copy(source, sink, edit):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(edit(data))
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection((target.hostname, target.port)) as upstream:
                back = threading.Thread(target=copy, args=(upstream, self.request, bytes))
                back.start()
                copy(self.request, upstream, lambda data: data.replace(b" HTTP/1.1\r\n", b" HTTP/1.1\r\n" + header))
                back.join()

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as proxy:
        threading.Thread(target=proxy.serve_forever).start()
        yield f"http://127.0.0.1:{proxy.server_address[1]}/mcp"
        proxy.shutdown()


@pytest.mark.parametrize(("era", "scenario"), SCENARIOS)
def test_conformance(token_proxy, tmp_path, era, scenario):
    suite = [*NODE, NPM / "node_modules/.bin/conformance", "server"]
    choice = ["--scenario", scenario, "--spec-version", era, "--expected-failures", NPM / "baseline.yml"]
    done = subprocess.run(
        [*suite, "--url", token_proxy, *choice], cwd=tmp_path, capture_output=True, text=True, timeout=PATIENCE
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.search(r"Passed: [1-9]", done.stdout), done.stdout


@pytest.mark.parametrize(("major", "mode"), [("1", "legacy"), ("2", "legacy"), ("2", "auto")])
@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_the_typescript_client_completes_an_approved_write(web, root, transport, major, mode):
    target = [web.url, web.token(root, "--approve", "ask")] if transport == "http" else [web.daemon.command, "stdio"]
    command = [*NODE, NPM / "approved-write.js", major, mode, *target]
    done = subprocess.run(command, cwd=root, env=web.daemon.env, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)

    assert report["errors"] == [] and "Write" in report["tools"]
    assert major == "1" or report["version"] == (MODERN if mode == "auto" else LEGACY)
    assert len(report["questions"]) == 1 and "note.txt" in report["questions"][0]
    assert Result(report["written"]).status == "ok" and "approved" in Result(report["read"]).text
    assert (root / "note.txt").read_text() == "approved\n"
