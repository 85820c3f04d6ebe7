"""A host program's socket in a root is out of reach, and the agent's own servers are not."""

import contextlib
import os
import socket
import subprocess
import sys

import pytest

from tests.harness import eventually, make_repository

CONNECT = "import socket, sys; s = socket.socket(socket.AF_UNIX); s.connect(sys.argv[1]); s.sendall(b'hello')"
SERVE = """
import socket, sys
server = socket.create_server(sys.argv[1], family=socket.AF_UNIX)
while True:
    server.accept()[0].recv(9)
"""
WAIT_THEN_CONNECT = f"""
import os, stat, sys, time
open('started', 'w').close()
while not (os.path.exists(sys.argv[1]) and stat.S_ISCHR(os.stat(sys.argv[1]).st_mode)):
    time.sleep(0.02)
{CONNECT}
"""


@pytest.fixture
def listen():
    """A server of this process. Outside `.git`, the name that the kernel lists says nothing of where it is."""
    with contextlib.ExitStack() as stack:

        def start(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            stack.callback(os.close, folder := os.open(path.parent, os.O_PATH))
            name = str(path) if ".git" in path.parts else f"/proc/self/fd/{folder}/{path.name}"
            server = stack.enter_context(socket.create_server(name, family=socket.AF_UNIX))
            server.setblocking(False)
            return server

        yield start


def was_reached(server):
    with contextlib.suppress(BlockingIOError), server.accept()[0]:
        return True
    return False


def python(agent, code, path, **options):
    return agent.call("Exec", command="python3", args=["-c", code, str(path)], **options)


def attach(connect, root, *flags):
    return connect(root, "--allow-command", "python3", *flags)


@pytest.mark.parametrize("level", ["readonly", "dir", "container"])
def test_a_host_programs_socket_is_out_of_reach_unless_allowed(connect, root, outside, listen, level):
    make_repository(root, {"a.txt": "a"})
    paths = [root / "run/nvim.1234.0", outside / "tmux", root / ".git/ipc"]
    servers = list(map(listen, paths))
    reviewer = attach(connect, root, "--levels", level, "--read-root", outside)
    for path in paths:
        refused = python(reviewer, CONNECT, path, sandbox=level)
        assert refused.status == "failed" and "--allow-socket" in refused.remarks, refused
    assert not any(map(was_reached, servers))  # nor did Stockade's own look at them connect

    allowed = attach(connect, root, "--levels", level, "--read-root", outside, "--allow-socket", "run/nvim.1234.0")
    assert [python(allowed, CONNECT, path, sandbox=level).status for path in paths] == ["ok", "failed", "failed"]
    assert list(map(was_reached, servers)) == [True, False, False]


def test_a_socket_that_comes_later_moves_or_is_bound_again_is_out_of_reach_too(connect, root, listen):
    agent = attach(connect, root)
    job = python(agent, WAIT_THEN_CONNECT, "run/host.sock", background=True).facts["job"]
    eventually((root / "started").exists)
    server = listen(root / "run/host.sock")
    eventually(lambda: "ConnectionRefusedError" in agent.call("JobOutput", job=job).all)

    assert python(agent, f"import os; os.rename('run', 'moved'); {CONNECT}", "moved/host.sock").status == "failed"
    assert python(agent, CONNECT, "moved/host.sock").status == "failed"
    assert python(agent, f"import os; os.link('moved/host.sock', 'b'); {CONNECT}", "b").status == "failed"
    (root / "moved/host.sock").unlink()
    again = listen(root / "moved/host.sock")
    assert python(agent, CONNECT, "moved/host.sock").status == "failed"
    assert not was_reached(server) and not was_reached(again)


def test_the_agents_own_servers_are_reached_and_can_restart(connect, root, listen):
    agent, host = attach(connect, root), listen(root / "host/app.sock")
    for _ in range(2):
        job = python(agent, SERVE, "app.sock", background=True).facts["job"]
        eventually(lambda: python(agent, CONNECT, "app.sock").status == "ok", 20)
        for level in ("dir", "readonly"):
            assert python(agent, CONNECT, "app.sock", sandbox=level).status == "ok"
        assert python(agent, CONNECT, "host/app.sock").status == "failed" and not was_reached(host)
        assert agent.call("JobStop", job=job).status != "invalid"
        assert python(agent, "import os, sys; os.unlink(sys.argv[1])", "app.sock").status == "ok"


def test_a_socket_of_another_container_is_out_of_reach(connect, root):
    command = ["bwrap", "--unshare-user", "--unshare-net", "--die-with-parent", "--dev-bind", "/", "/", sys.executable]
    with subprocess.Popen([*command, "-c", SERVE, "db.sock"], cwd=root) as server:
        try:
            eventually((root / "db.sock").exists)
            assert python(attach(connect, root), CONNECT, "db.sock").status == "failed"
            assert python(attach(connect, root, "--allow-socket", "db.sock"), CONNECT, "db.sock").status == "ok"
        finally:
            server.kill()


def test_a_file_that_a_host_program_left_can_be_removed(connect, root, listen):
    listen(root / "old.sock").close()
    assert python(attach(connect, root), "import os, sys; os.unlink(sys.argv[1])", "old.sock").status == "ok"


def test_a_pipe_is_closed_wherever_commands_cannot_write(connect, root, outside):
    write = "import os, sys; os.write(os.open(sys.argv[1], os.O_WRONLY), b'x')"
    agent = attach(connect, root, "--read-root", outside)
    with contextlib.ExitStack() as stack:
        for path, level, is_open in ((root, "readonly", False), (outside, "dir", False), (root, "dir", True)):
            os.mkfifo(pipe := path / f"{level}.fifo")
            stack.callback(os.close, reader := os.open(pipe, os.O_RDONLY | os.O_NONBLOCK))
            assert (python(agent, write, pipe, sandbox=level).status == "ok") == is_open
            assert os.read(reader, 9) == b"x" * is_open
