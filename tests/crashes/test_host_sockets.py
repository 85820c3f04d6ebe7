"""Which of the host's Unix sockets a command reaches."""

import contextlib
import socket

CONNECT = "import os, socket; os.chdir({!r}); socket.socket(socket.AF_UNIX).connect('s')"


def test_only_a_socket_that_is_inside_a_root_and_allowed_is_reached(connect, root, outside):
    code = CONNECT.format(str(outside))
    with socket.socket(socket.AF_UNIX) as server, contextlib.chdir(outside):
        server.bind("s")
        server.listen()
        assert "FileNotFoundError" in connect(root, "--levels", "readonly").call("PythonRun", code=code).all
        flags = ("--levels", "readonly", "--read-root", outside)
        assert "ConnectionRefusedError" in connect(root, *flags).call("PythonRun", code=code).all
        connect(root, *flags, "--allow-socket", outside / "s").ok("PythonRun", code=code)
