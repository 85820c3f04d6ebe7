"""`python -I -S foreground_program.py CONTROL_FD SOCKET`: pid 1 of a sandbox that shares the user's terminal.

It is sent the three streams, sends back a listener at SOCKET, and reads a command and its variables, marshalled. Each
later byte is a signal for that command. It starts with the signals that end a process blocked.
"""

import ctypes
import marshal
import os
import signal
import socket
import struct
import sys
import threading
from typing import BinaryIO

_CREATE_RULESET, _RESTRICT_SELF, _SCOPE_ABSTRACT_UNIX_SOCKET = 444, 446, 1


def _close_abstract_sockets() -> None:
    """They come with the host's network, and a display listens on one. Landlock can do this since Linux 6.12."""
    syscall = ctypes.CDLL(None).syscall
    rules = struct.pack("3Q", 0, 0, _SCOPE_ABSTRACT_UNIX_SOCKET)
    if (ruleset := syscall(_CREATE_RULESET, rules, ctypes.c_size_t(len(rules)), 0)) >= 0:
        if syscall(_RESTRICT_SELF, ruleset, 0):
            sys.exit("Landlock refused its rules.")
        os.close(ruleset)


def _become(argv: list[bytes], env: dict[bytes, bytes], streams: list[int]) -> None:
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
    os.closerange(3, max(streams) + 1)
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    try:
        os.execve(argv[0], argv, env)
    except OSError as error:
        print(f"stockade: {error.strerror}: {os.fsdecode(argv[0])} cannot start in its sandbox.", file=sys.stderr)
        print("stockade: Give the folder of its installation as --client-read.", file=sys.stderr, flush=True)
        os._exit(2)


def _pass_on_signals(orders: BinaryIO, child: int) -> None:
    while number := orders.read(1):
        # One that has come here too went to the whole process group, as Ctrl-C does.
        if not signal.sigtimedwait(number, 0):
            os.kill(child, number[0])


def main() -> None:
    _close_abstract_sockets()
    control = socket.socket(fileno=int(sys.argv[1]))
    control.set_inheritable(False)
    streams = socket.recv_fds(control, 1, 3)[1]
    with socket.create_server(sys.argv[2], family=socket.AF_UNIX) as listener:
        socket.send_fds(control, [b"."], [listener.fileno()])
    orders = control.makefile("rb")
    argv, env = marshal.load(orders)
    if not (child := os.fork()):
        _become(argv, env, streams)
    threading.Thread(target=_pass_on_signals, args=(orders, child), daemon=True).start()
    while True:
        pid, status = os.waitpid(-1, os.WUNTRACED)
        if pid == child and os.WIFSTOPPED(status):  # the user's shell waits for a process outside
            os.kill(0, signal.SIGTSTP)
        elif pid == child:
            os._exit(code if (code := os.waitstatus_to_exitcode(status)) >= 0 else 128 - code)


if __name__ == "__main__":
    main()
