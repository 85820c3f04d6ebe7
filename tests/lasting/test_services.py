"""One loopback for an agent's jobs and calls, and who is kept from it."""

import subprocess
import sys

import pytest

from tests.harness import eventually, write_tree
from tests.lasting.support import GET, postgres_programs, says, sh, start_job
from tests.network.servers import Site, free_port

REDIS_TEST = """
import socket
def test_it():
    with socket.create_connection(("localhost", {port})) as redis:
        redis.sendall(b"GET owner\\r\\n")
        assert b"first" in redis.recv(100)
"""
PINGING_TOOL = """
name = "{name}"
description = "Ping."
program = "redis-cli"
argv = ["ping"]
access = "{access}"
"""


def start_redis(agent, *options, **more):
    args = ["--save", "", *options]
    return start_job(agent, "Ready to accept", "Exec", command="redis-server", args=args, **more)


def test_two_agents_each_have_a_redis_on_its_usual_port(attach, root):
    write_tree(root, {"pyproject.toml": "", "test_redis.py": REDIS_TEST.format(port=6379)})
    first, second = (attach("--agent", name, PATH=f"{sys.prefix}/bin:/usr/bin:/bin") for name in ("first", "second"))
    job = start_redis(first)
    says(first, "redis-cli set owner first")
    assert "1 passed" in first.ok("Pytest")
    refused = second.call("Pytest")
    assert refused.status == "failed" and "with `background`" in refused.remarks, refused

    start_redis(second)
    assert says(second, "redis-cli get owner") == "" and says(first, "redis-cli get owner") == "first"
    first.call("JobStop", job=job)
    assert sh(first, "redis-cli ping").status == "failed" and says(second, "redis-cli ping") == "PONG"


def test_only_project_code_at_dir_joins_the_loopback(own_daemon, root, env):
    tools = {
        "tools/run.toml": PINGING_TOOL.format(name="Runs", access="run"),
        "tools/read.toml": PINGING_TOOL.format(name="Reads", access="read"),
        "tools/secret.toml": PINGING_TOOL.format(name="Holds", access="write") + '[grants]\nsecret_variables = ["KEY"]',
    }
    write_tree(own_daemon.home, tools)
    agent = own_daemon.connect(root, "--allow-command=redis-server", env=env | {"KEY": "a-secret"})
    start_redis(agent)
    assert agent.ok("Runs") == "PONG\n"
    for tool, level in (("Runs", "readonly"), ("Runs", "container"), ("Reads", "dir"), ("Holds", "dir")):
        assert "Connection refused" in agent.call(tool, sandbox=level).text, (tool, level)
    assert agent.call("HttpRequest", url="http://localhost:6379").status == "denied"


def test_a_host_port_needs_forward_and_the_result_says_so(attach, host_redis):
    ping = f"redis-cli -p {host_redis} ping"
    refused = sh(attach(), ping)
    assert refused.status == "failed" and f"--forward {host_redis}" in refused.remarks, refused

    agent = attach(f"--forward={host_redis}")
    job = start_job(agent, "PONG", "Exec", command="sh", args=["-c", f"{ping}; read go; {ping}"])
    beside = sh(agent, ping)
    assert (beside.text, beside.remarks) == ("PONG\n", "")
    later = start_job(agent, "PONG", "Exec", command="sh", args=["-c", f"{ping}; read go; {ping}"])
    for each in (job, later):  # the port outlasts the call that opened it
        agent.call("JobInput", job=each, text="go\n")
        assert agent.call("JobWait", job=each).status == "ok"


@pytest.fixture
def host_redis(tmp_path):
    argv = ["redis-server", "--bind", "127.0.0.1", "--port", str(port := free_port()), "--save", ""]
    with subprocess.Popen(argv, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as server:
        assert any("Ready to accept" in line for line in server.stdout)
        yield port
        server.kill()


def test_a_server_that_detaches_is_said_to_have_been_ended(attach):
    agent = attach()
    result = agent.call("Exec", command="redis-server", args=["--daemonize", "yes", "--save", ""])
    assert result.status == "ok" and "`redis-server`" in result.remarks and "background" in result.remarks, result
    assert sh(agent, "redis-cli ping").status == "failed"
    assert not sh(agent, "sleep 0.01 & wait; echo done").remarks


def test_published_ports_and_the_shared_loopback(attach):
    agent, (shared, apart) = attach(), (free_port(), free_port())
    start_redis(agent, "--port", str(shared), publish=[shared])
    job = start_redis(agent, "--port", str(apart), publish=[apart], sandbox="container")
    start_job(agent, "up", "Exec", command="sh", args=["-c", "echo up; sleep 600"])
    for level in ("dir", "container"):
        result = sh(agent, f"redis-cli -p {shared} ping; redis-cli -p {apart} ping", sandbox=level)
        assert (result.text, result.remarks) == ("PONG\nPONG\n", "")
    agent.call("JobStop", job=job)
    start_redis(agent, "--port", str(apart))


def test_a_call_cannot_borrow_what_another_may_reach(daemon, attach, root):
    with Site() as site:
        write_tree(root, {"Get.java": GET})
        wide, narrow = attach("--agent=both", f"--allow-host={site.host}"), attach("--agent=both")
        by_proxy = "curl -s --noproxy '' --proxy $(cat proxy)"
        own_use = f"{by_proxy} {site.url}/proxy; java Get.java {site.url}/java; curl -s {site.url}/port"
        script = f"echo $http_proxy > proxy; echo up; read go; {own_use}"
        job = start_job(wide, "up", "Exec", command="sh", args=["-c", script])
        borrowed = sh(narrow, f"{by_proxy} {site.url}/borrowed; curl -s {site.url}/borrowed")
        assert "another call" in borrowed.text and "hello" not in borrowed.text, borrowed
        wide.call("JobInput", job=job, text="go\n")
        assert eventually(lambda: wide.call("JobWait", job=job).status == "ok")
        assert [seen.target for seen in site.seen] == ["/proxy", "/java", "/port"]
    blocked = [line for line in daemon.audit() if line.get("verdict") == "blocked" and line["port"] == site.port]
    assert {line["way"] for line in blocked} == {"proxy", "forward"}


@pytest.mark.parametrize("script", ["{server}; echo ended", "{server} & read go"], ids=["stopped", "left behind"])
def test_a_server_behind_a_shell_saves_its_data_before_it_ends(attach, script):
    agent = attach()
    server = "redis-server --dir /tmp --rdb-key-save-delay 200000"  # saving takes longer than the shell's end
    job = start_job(agent, "Ready to accept", "Exec", command="sh", args=["-c", script.format(server=server)])
    says(agent, "redis-cli set kept yes")
    if "read" in script:
        agent.ok("JobInput", job=job, text="go\n")
        ended = agent.call("JobWait", job=job)
    else:
        ended = agent.call("JobStop", job=job)
    assert ended.status == "ok" and "DB saved on disk" in ended.text and "killed" not in ended.remarks, ended
    start_redis(agent, "--dir", "/tmp")
    assert says(agent, "redis-cli get kept") == "yes"


def test_a_server_that_had_to_be_killed_is_named(attach):
    agent = attach()
    job = start_job(agent, "ready", "Exec", command="sh", args=["-c", "trap '' TERM; echo ready; exec sleep 600"])
    assert "after SIGTERM, and so killed: `sleep`" in agent.call("JobStop", job=job).remarks


def test_a_server_that_wants_its_socket_in_run_is_sent_to_tmp(attach, env):
    agent = attach("--allow-command=initdb,postgres", PATH=f"{postgres_programs()}:{env['PATH']}")
    agent.ok("Exec", command="initdb", args=["--no-sync", "/tmp/db"])
    refused = agent.call("Exec", command="postgres", args=["-D", "/tmp/db"])
    for result in (refused, sh(agent, "echo 1 > /run/own.pid"), sh(agent, "cat /run/own.pid")):
        assert "socket and pid file in /tmp" in result.remarks and "-root" not in result.remarks, result
    start_job(agent, "ready to accept", "Exec", command="postgres", args=["-D", "/tmp/db", "-k", "/tmp"])
