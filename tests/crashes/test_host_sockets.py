"""Which of the host's Unix sockets a command reaches, and that the manual says so."""

import contextlib
import socket
from pathlib import Path

CONNECT = "import os, socket; os.chdir({!r}); socket.socket(socket.AF_UNIX).connect('s')"


def test_only_a_socket_inside_a_root_is_reached_and_the_manual_says_so(connect, root, outside):
    code = CONNECT.format(str(outside))
    with socket.socket(socket.AF_UNIX) as server, contextlib.chdir(outside):
        server.bind("s")
        server.listen()
        assert "FileNotFoundError" in connect(root, "--levels", "readonly").call("PythonRun", code=code).all
        connect(root, "--levels", "readonly", "--read-root", outside).ok("PythonRun", code=code)
    manual = (Path(__file__).parents[2] / "docs/security.md").read_text()
    assert "A Unix socket" in manual.partition("## What is not promised")[2]
