"""A pseudo-terminal for one program: starting the program on it, typing, and telling the daemon what it shows."""

import fcntl
import os
import select
import signal
import subprocess
import termios
import time
from collections.abc import Callable, Mapping

from protocol import wire
from protocol.terminal import COLUMNS, ROWS, key_sequence
from workers.call import RunningCall
from workers.feed import Feed
from workers.terminal.parser import Parser
from workers.terminal.screen import Screen

# Since 3.13, Python's own REPL indents each line for you, on top of the indentation that is typed.
_VARIABLES = {"TERM": "xterm", "COLUMNS": str(COLUMNS), "LINES": str(ROWS), "PYTHON_BASIC_REPL": "1"}
# The sandbox sets these because nobody is there to type. On a terminal, a program may open its usual editor.
_NO_EDITOR = {("EDITOR", "false"), ("VISUAL", "false")}
_IUTF8 = 0o40000  # Backspace erases a character, not a byte
_PAUSE_S = 0.02
_LATEST_S = 0.1
_REWRITE_S = 1.0


class Terminal:
    """The caller reads `output`, hands what it gets to `take`, and closes it and `keyboard`."""

    def __init__(self, ctx: RunningCall, poller: "select.poll", write_log: Callable[[bytes], None]) -> None:
        # The program's end stays open here too, so that it can close and reopen /dev/tty.
        self.output, self._programs_end = os.openpty()
        self.keyboard = Feed(os.dup(self.output), poller)
        termios.tcsetwinsize(self._programs_end, (ROWS, COLUMNS))
        settings = termios.tcgetattr(self._programs_end)
        settings[0] |= _IUTF8
        termios.tcsetattr(self._programs_end, termios.TCSANOW, settings)
        self._ctx = ctx
        self._screen = Screen(lambda text: write_log(text.encode()), self._answer)
        self._parser = Parser(self._screen)
        self._shown: wire.Picture | None = None
        self._changed_since: float | None = None
        self._output_at = self._typed_at = self._rewritten_at = 0.0

    def start(self, argv: list[str], env: Mapping[str, str], stdin: int | None) -> int:
        """Start a program in a session of its own, with this as its controlling terminal. Returns its pid."""
        env = {name: value for name, value in env.items() if (name, value) not in _NO_EDITOR}
        # Not posix_spawn, whose `setsid` a Python that was built for an old libc lacks.
        process = subprocess.Popen(
            argv,
            env={**env, **_VARIABLES, **(self._ctx.call.envs or {})},
            stdin=self._programs_end if stdin is None else stdin,
            stdout=self._programs_end,
            stderr=self._programs_end,
            close_fds=False,  # none of the worker's is inherited
            start_new_session=True,
            preexec_fn=_take_terminal,
        )
        process.returncode = 0  # the worker reaps its children itself
        return process.pid

    def type(self, message: wire.Input) -> None:
        mode = self._screen.application_keys
        keys = "".join(key_sequence(key, application_mode=mode) or "" for key in message.keys)
        # Enter sends a carriage return, and programs that read keys wait for just that.
        self.keyboard.add(message.data.replace(b"\r\n", b"\r").replace(b"\n", b"\r") + keys.encode())
        self._typed_at = time.monotonic()

    def take(self, data: bytes) -> None:
        self._parser.feed(data)
        self._output_at = time.monotonic()
        self._changed_since = self._changed_since or self._output_at

    def publish(self) -> None:
        """Send what has changed. That waits for a pause in the output, so as not to show a half-drawn screen."""
        now, screen = time.monotonic(), self._screen
        if not self._changed_since or (now < self._output_at + _PAUSE_S and now < self._changed_since + _LATEST_S):
            return
        if not screen.is_full_screen and now > self._typed_at + _REWRITE_S and screen.was_rewritten():
            if now < self._rewritten_at + _REWRITE_S:  # or a spinner would fill the log
                self._changed_since = now
                return
            self._rewritten_at = now
        self._changed_since = None
        screen.log_lines()
        row, column = screen.cursor.y + 1, min(screen.cursor.x + 1, COLUMNS)
        self._show(wire.Picture(screen.picture(), row, column) if screen.is_full_screen else None)

    def finish(self) -> None:
        os.close(self._programs_end)
        self._screen.log_the_rest()
        self._show(None)

    def _show(self, picture: wire.Picture | None) -> None:
        self._ctx.queue_log()
        if picture != self._shown:
            self._shown = picture
            self._ctx.link.outbox.append(wire.Screen(self._ctx.call.id, picture))
        self._ctx.flush()

    def _answer(self, report: str) -> None:
        """For a question such as where the cursor is. Answers must not pile up for a program that reads none."""
        if not self.keyboard.is_behind:
            self.keyboard.add(report.encode())


def _take_terminal() -> None:
    fcntl.ioctl(1, termios.TIOCSCTTY, 0)
    for number in (signal.SIGHUP, signal.SIGQUIT):  # ignored, if the daemon was started with nohup or `&`
        signal.signal(number, signal.SIG_DFL)
