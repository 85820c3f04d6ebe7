"""The context of one call: `catalog.context.Context`, for real."""

import signal
import time
from collections.abc import Callable, Mapping

from catalog import programs
from catalog.confinement import Confinement
from catalog.context import Finished
from catalog.spec import Argv, ReadyCommand, Spec
from protocol import wire
from protocol.errors import Cancelled, Failed, TimedOut
from protocol.limits import KIB, MIB
from protocol.text import is_unicode, one_line, quoted
from workers.link import Link

_FLUSH_BYTES = 256 * KIB
_NOTHING_KNOWN: Mapping[str, str] = {}


class CallContext:
    def __init__(self, link: Link, setup: wire.Setup, confinement: Confinement, call: wire.Call) -> None:
        self.link = link
        self.call = call
        self.tool: Spec | ReadyCommand | None = None
        self.agent = setup.agent
        self.workspace = setup.workspace
        self.confinement = confinement
        self.level = setup.level
        self.limits = setup.limits
        self.cwd = call.cwd
        self.budget = call.budget
        self.input_unused = call.stdin is not None
        self.piped = call.piped
        self.known = call.known or _NOTHING_KNOWN
        self.seen: dict[str, str] | None = None
        self.notes: tuple[str, ...] = ()
        self.shielded = False
        self.private_folders = setup.private_folders
        self._setup = setup
        self._deadline = time.monotonic() + call.timeout_s if call.timeout_s else float("inf")
        self._env: dict[str, str] | None = None
        self._log = bytearray()

    @property
    def stdin(self) -> bytes | None:
        self.input_unused = False
        return self.call.stdin

    @property
    def env(self) -> Mapping[str, str]:
        if self._env is None:
            inherited = {} if self.call.isolated_env else self._setup.inherited
            self._env = env = {**inherited, **self._setup.env, **(self.call.envs or {}), "PWD": self.cwd}
            if self.tool and self.tool.project_programs:
                env["PATH"] = ":".join([*programs.project_path(self.cwd, self.workspace.root), env.get("PATH", "")])
        return self._env

    def saw(self, path: str, stamp: str) -> None:
        if not is_unicode(path):
            return  # a name that is not Unicode cannot be sent, nor named in a later call
        if self.seen is None:
            self.seen = {}
        self.seen[path] = stamp

    def emit(self, data: bytes) -> None:
        for start in range(0, len(data), MIB):
            self._log += data[start : start + MIB]
            if len(self._log) >= _FLUSH_BYTES:
                self.flush()

    def post_log(self) -> None:
        if self._log:
            data, self._log = self._log, bytearray()
            self.link.outbox.append(wire.Chunk(self.call.id, bytes(data)))

    def flush(self) -> None:
        self.post_log()
        self.link.flush()

    def progress(self, message: str) -> None:
        self.link.outbox.append(wire.Progress(self.call.id, one_line(message[:200])))

    def check(self) -> None:
        if self.call.id in self.link.cancelled:
            raise Cancelled("The call was cancelled.")
        if time.monotonic() > self._deadline:
            advice = "Give a larger timeout_s, or use background." if self._setup.runs_commands else "Ask for less."
            raise TimedOut(f"Stopped at its time limit of {self.call.timeout_s:.4g} s. {advice}")

    def shield(self) -> None:
        self.shielded = True

    def which(self, *names: str) -> str | None:
        return programs.find(names, self.env.get("PATH", "").split(":"))

    def run(
        self,
        argv: Argv,
        *,
        program: str | None = None,
        env: Mapping[str, str] | None = None,
        stdin: bytes | None = None,
        capture: bool = False,
        consume: Callable[[bytes], bool] | None = None,
    ) -> Finished:
        if not self._setup.runs_commands:
            raise RuntimeError("a native tool cannot start a program")
        from workers.process import Process

        merged = {**self.env, **env} if env else self.env
        process = Process(self, capture=capture or consume is not None, consume=consume)
        finished = process.run([self._resolve(program, merged), *argv], merged, stdin)
        if finished.exit_code < 0 and finished.complete:
            self.notes += (f"The program was ended by a signal: {signal.strsignal(-finished.exit_code)}.",)
        return finished

    def _resolve(self, program: str | None, env: Mapping[str, str]) -> str:
        if program and "/" in program:
            return program
        names = (program,) if program else self.tool.programs if self.tool else ()
        if found := programs.find(names, env.get("PATH", "").split(":")):
            return found
        if self.tool and not program:
            raise programs.missing(self.call.tool, self.tool)
        raise Failed(f"{quoted(program or '')} is not on PATH in the `{self.level}` sandbox. Install it first.")
