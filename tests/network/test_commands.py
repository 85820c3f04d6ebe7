"""The network as commands see it: their own loopback, allowed hosts, forwarded and published ports."""

import io
import json
import socket
import sys
import tarfile
import urllib.request
import zipfile

import pytest

from tests.harness import eventually, git, make_repository, write_tree
from tests.network.servers import Site, free_port

OFFLINE = "--permissions=file:read,file:write,system:exec"
FETCH = "import sys, urllib.request as u; print(u.urlopen(sys.argv[1]).read().decode())"
VIA_PROXY = f"import os; os.environ['no_proxy'] = ''; {FETCH}"
DIRECT = f"import os; os.environ['no_proxy'] = '*'; {FETCH}"
SERVER = """
import http.server, socket, sys

class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"served")

class Server(http.server.ThreadingHTTPServer):
    address_family = socket.AF_INET6 if ":" in sys.argv[1] else socket.AF_INET

server = Server((sys.argv[1], int(sys.argv[2])), Handler)
print("ready on", server.server_port, flush=True)
"""
CALLS_ITSELF = f"""{SERVER}
import threading, urllib.request
threading.Thread(target=server.serve_forever, daemon=True).start()
for host in ("127.0.0.1", "localhost"):
    print(urllib.request.urlopen(f"http://{{host}}:{{server.server_port}}").read().decode())
"""


@pytest.fixture
def project(root):
    return write_tree(root, {"pyproject.toml": "[project]\nname = 'a'\nversion = '1'\n"})


def python(agent, code, *args, **options):
    return agent.call("PythonRun", code=code, args=[str(arg) for arg in args], **options)


def serve(agent, port, address="127.0.0.1"):
    job = python(agent, f"{SERVER}server.serve_forever()", address, port, background=True, publish=[port]).facts["job"]
    waited = agent.call("JobWait", job=job, pattern="ready on", timeout_s=45)
    assert waited.status in ("ok", "running"), waited
    return job


def connections(daemon):
    return {(line["way"], line["port"], line["verdict"]) for line in daemon.audit() if line["kind"] == "connection"}


def from_the_host(port):
    return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://127.0.0.1:{port}").read()


def test_with_the_network_off_a_command_has_its_own_loopback_and_not_the_hosts(connect, root, site):
    agent = connect(root, "--allow-command=curl", "--allow-command=python3", f"--allow-host={site.host}", OFFLINE)
    result = agent.call("Exec", command="python3", args=["-c", CALLS_ITSELF, "127.0.0.1", str(site.port)])
    assert result.text.count("served\n") == 2, result
    assert agent.call("Exec", command="curl", args=["-s", site.url]).status == "failed"
    assert site.connections == 0


@pytest.mark.parametrize("rule", ["127.0.0.1:{port}", "localhost"])
def test_a_command_reaches_both_itself_and_an_allowed_host_server(connect, project, site, rule):
    agent = connect(project, "--allow-host", rule.format(port=site.port))
    assert python(agent, CALLS_ITSELF, "127.0.0.1", 0).text.count("served\n") == 2
    for level in ("readonly", "dir", "container"):
        assert python(agent, FETCH, site.url, sandbox=level).text == "hello\n"


def test_a_command_reaches_its_own_server_by_every_name_of_its_machine(connect, project, unlisted):
    """The first is where the server listens, and the second what it is called."""
    name = socket.gethostname()
    ways = [("::", "[::]"), ("0.0.0.0", "0.0.0.0"), ("0.0.0.0", "127.0.0.2"), ("127.8.9.1", "127.8.9.1"), (name, name)]
    code = CALLS_ITSELF.replace('("127.0.0.1", "localhost")', "sys.argv[3:]")
    agent = connect(project, approve="local")
    for address, host in ways:
        result = python(agent, code, address, 0, host)
        assert result.text.endswith("served\n") and "Blocked" not in result.remarks, (host, result)
        ours = python(agent, VIA_PROXY, f"http://{host}:{unlisted.port}")
        assert ours.status == "failed" and "nothing in the sandbox listens" in ours.remarks, (host, ours)
    assert unlisted.connections == 0


def test_a_blocked_host_is_named_with_its_flag(connect, project, site, unlisted):
    agent = connect(project, f"--allow-host={site.host}")
    assert python(agent, VIA_PROXY, site.url).text == "hello\n"
    result = python(agent, VIA_PROXY, unlisted.url)
    assert result.status != "ok"
    assert f"--allow-host {unlisted.host}" in result.remarks
    assert python(agent, FETCH, unlisted.url).status != "ok"
    assert unlisted.connections == 0


def test_a_tool_that_declares_no_network_opens_no_passage(connect, root, site):
    agent = connect(root, f"--allow-host={site.host}")
    shown = agent.ok("Jq", filter="$ENV", path=str(write_tree(root, {"a.json": "1"}) / "a.json"))
    assert "PATH" in shown and "_proxy" not in shown
    agent.ok("HttpRequest", url=site.url)


def test_the_upstream_proxys_password_stays_outside(connect, project, unlisted, daemon):
    upstream = f"http://me:hunter2-upstream@{unlisted.host}"
    agent = connect(project, env=dict.fromkeys(["HTTPS_PROXY", "all_proxy", "npm_config_proxy"], upstream))
    shown = python(agent, "import os; print(dict(os.environ))").text
    assert "'HTTPS_PROXY': 'http://127.0.0.1:" in shown
    assert "hunter2" not in shown and unlisted.host not in shown
    assert "hunter2-upstream" not in json.dumps(daemon.audit())


def test_git_pip_and_npm_reach_a_loopback_server(connect, project, site, tmp_path):
    origin = make_repository(tmp_path / "origin", {"a": "a"})
    git(origin, "update-server-info")
    site.routes["/r/info/refs"] = (origin / ".git/info/refs").read_bytes()
    site.routes["/r/HEAD"] = b"ref: refs/heads/main\n"

    with zipfile.ZipFile(wheel := io.BytesIO(), "w") as archive:
        archive.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n")
        archive.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
    site.routes["/tiny-1-py3-none-any.whl"] = wheel.getvalue()

    write_tree(tmp_path, {"package/package.json": '{"name": "tiny", "version": "1.0.0"}'})
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as archive:
        archive.add(tmp_path / "package", "package")
    site.routes["/tiny.tgz"] = packed.getvalue()

    write_tree(project, {"package.json": "{}"})
    agent = connect(
        project, f"--allow-host={site.host}", *(f"--allow-command={name}" for name in ("git", "pip", "npm"))
    )
    assert "refs/heads/main" in agent.ok("Exec", command="git", args=["ls-remote", f"{site.url}/r"])
    fetch = ["download", "--no-index", "--disable-pip-version-check", f"{site.url}/tiny-1-py3-none-any.whl"]
    agent.ok("Exec", command="pip", args=fetch)
    install = ["install", "--no-audit", "--no-update-notifier", f"--registry={site.url}", f"{site.url}/tiny.tgz"]
    agent.ok("Exec", command="npm", args=install)
    assert (project / "tiny-1-py3-none-any.whl").exists()
    assert (project / "node_modules/tiny/package.json").exists()


def test_a_command_trusts_the_users_authority_at_every_level(connect, root, certificate):
    with Site(certificate=certificate) as secure:
        agent = connect(root, f"--allow-host={secure.host}", env={"SSL_CERT_FILE": certificate})
        for level in ("readonly", "dir", "container"):
            assert python(agent, VIA_PROXY, secure.url, sandbox=level).text == "hello\n"
        assert "CERTIFICATE_VERIFY_FAILED" in python(agent, VIA_PROXY, secure.url, envs={"SSL_CERT_FILE": "/"}).text


def test_forward_brings_in_that_port_alone(connect, daemon, root, site, unlisted):
    dead = free_port()
    agent = connect(root, f"--forward={site.port}", f"--forward={dead}")
    for level in ("readonly", "dir", "dir", "container"):
        assert python(agent, FETCH, f"http://localhost:{site.port}", sandbox=level).text == "hello\n"
    assert python(agent, DIRECT, f"http://[::1]:{site.port}").text == "hello\n"
    assert python(agent, FETCH, unlisted.url).status == "failed"
    assert unlisted.connections == 0
    assert "nothing answers" in python(agent, FETCH, f"http://127.0.0.1:{dead}").remarks
    assert {("forward", site.port, "allowed"), ("forward", dead, "failed")} <= connections(daemon)


def test_what_a_command_sends_just_before_it_ends_arrives(connect, root):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(60)
        port = listener.getsockname()[1]
        code = f"import os, socket; socket.create_connection(('127.0.0.1', {port})).send(b'last'); os._exit(0)"
        assert python(connect(root, f"--forward={port}"), code).status == "ok"
        with listener.accept()[0] as connection:
            assert connection.recv(10) == b"last"


def test_the_development_loop(connect, daemon, project, outside):
    port = free_port()
    url = f"http://localhost:{port}"
    test = f"import urllib.request\ndef test_it():\n    assert urllib.request.urlopen({url!r}).read() == b'served'\n"
    write_tree(project, {"test_server.py": test})
    agent = connect(project, env={"PATH": f"{sys.prefix}/bin:/usr/bin:/bin"})
    job = serve(agent, port)

    assert from_the_host(port) == b"served"
    assert agent.ok("HttpRequest", url=url).endswith("served")
    assert "1 passed" in agent.ok("Pytest")
    assert ("publish", port, "allowed") in connections(daemon)

    stranger = connect(outside)
    assert stranger.call("HttpRequest", url=url).status == "denied"
    assert python(stranger, FETCH, url).status == "failed"
    assert python(stranger, "print(1)", publish=[port]).status == "conflict"

    agent.call("JobStop", job=job)
    socket.create_server(("127.0.0.1", port)).close()
    assert agent.call("HttpRequest", url=url).status == "denied"
    serve(agent, port)
    assert from_the_host(port) == b"served"


def test_a_server_on_ipv6_loopback_is_published_too(agent):
    serve(agent, port := free_port(), "::1")
    assert from_the_host(port) == b"served"


def test_a_published_port_that_the_job_does_not_listen_on_is_explained(agent):
    port = free_port()
    job = agent.call("Exec", command="sleep", args=["600"], background=True, publish=[port]).facts["job"]
    assert "may not be ready" in agent.call("HttpRequest", url=f"http://localhost:{port}").remarks
    assert "nothing in the sandbox was listening" in agent.call("JobOutput", job=job).remarks
    agent.call("JobStop", job=job)


def test_withdrawing_a_host_ends_the_job_that_had_it_and_frees_its_port(own_daemon, root, site):
    own_daemon.configure(f'[defaults]\nallow_host = "{site.host}"')
    agent = own_daemon.connect(root)
    job = serve(agent, port := free_port())
    agent.ok("HttpRequest", url=site.url)
    own_daemon.configure("version = 1")
    assert agent.call("HttpRequest", url=site.url).status == "denied"
    assert agent.call("JobWait", job=job).status == "denied"
    socket.create_server(("127.0.0.1", port)).close()
    assert site.connections == 1


def test_a_port_is_freed_when_its_job_dies_or_a_sibling_cannot_be_opened(agent, site):
    port = free_port()
    assert python(agent, "print(1)", publish=[port, site.port]).status == "conflict"
    assert python(agent, "print(1)", publish=[port, 1023]).status == "denied"
    job = python(agent, "raise SystemExit(3)", background=True, publish=[port]).facts["job"]
    agent.call("JobWait", job=job)
    assert eventually(lambda: python(agent, "print(1)", publish=[port]).status == "ok")
