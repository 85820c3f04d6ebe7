"""Starting the program of `stockade shell`, whose input and output go straight to the user and not into a log."""

import contextlib
import fcntl
import os
import signal
import socket
import subprocess
import termios
import time
from collections.abc import Mapping

from protocol import wire
from workers.call import RunningCall

_UNATTENDED = {("EDITOR", "false"), ("VISUAL", "false")}
_IUTF8 = 0o40000  # Backspace erases a character, not a byte
_TICK_S = 0.005


def start_for_user(ctx: RunningCall, streams: wire.Streams, argv: list[str], env: Mapping[str, str]) -> int:
    """The sandbox makes the terminal and the pipes, and so never holds one of the user's. Returns the program's pid."""
    with contextlib.ExitStack() as stack:
        (stdin, to_stdin), (from_stdout, stdout), (from_stderr, stderr) = pairs = [os.pipe() for _ in range(3)]
        if streams.size:
            pairs.append(os.openpty())
            to_stdin, stdin = from_stdout, stdout = pairs[-1]
            stderr = stdout if streams.errors_on_terminal else stderr
            termios.tcsetwinsize(stdin, streams.size)
            settings = termios.tcgetattr(stdin)
            termios.tcsetattr(stdin, termios.TCSANOW, [settings[0] | _IUTF8, *settings[1:]])
            env = {name: value for name, value in env.items() if (name, value) not in _UNATTENDED}
        for pair in pairs:
            for descriptor in pair:
                stack.callback(os.close, descriptor)
        socket.send_fds(ctx.link.side, [wire.STREAMS], [to_stdin, from_stdout, from_stderr])
        while not ctx.link.inputs:  # or the call's end could overtake them, since that goes another way
            time.sleep(_TICK_S)
            ctx.link.poll()
            ctx.check()
        ctx.link.inputs.clear()

        def prepare() -> None:
            if streams.size:
                fcntl.ioctl(0, termios.TIOCSCTTY, 0)
            for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):  # the daemon may have started with nohup
                signal.signal(number, signal.SIG_DFL)

        process = subprocess.Popen(
            argv, env=env, stdin=stdin, stdout=stdout, stderr=stderr, start_new_session=True, preexec_fn=prepare
        )
    process.returncode = 0  # the worker reaps its children itself
    return process.pid
