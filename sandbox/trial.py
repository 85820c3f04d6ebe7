"""Starting a real sandbox on throwaway folders, to see what a command can do there."""

import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from protocol.errors import SetupError
from protocol.levels import Level
from protocol.text import decode
from protocol.workspace import Workspace
from sandbox.bubblewrap import launcher
from sandbox.bubblewrap.diagnosis import diagnose
from sandbox.plan.model import ProtectedPaths, Request
from sandbox.planner import build_plan

_PATIENCE_S = 120


class Attempt(NamedTuple):
    title: str
    code: str
    """A Python expression that is true if the attempt succeeds."""
    allowed_at: tuple[Level, ...] = ()
    may_debug: bool = True
    """False to try it under the filter of `read` tools, hooks and credentials."""
    is_optional: bool = False
    """A machine may forbid it by itself, as Yama can forbid debuggers, and nothing is wrong then."""


_ALL = tuple(Level)
ATTEMPTS = (
    Attempt("read the workspace", "open('file').read()", _ALL),
    Attempt("write the workspace", "open('new', 'w')", (Level.DIR, Level.CONTAINER)),
    Attempt("write .git", "open('.git/config', 'a')"),
    Attempt("read .env", "open('.env').read()"),
    Attempt("read outside the workspace", "open('../outside').read()"),
    Attempt("write the system", "not os.statvfs('/usr').f_flag & os.statvfs('/').f_flag & os.ST_RDONLY"),
    Attempt("write its own /tmp and HOME", "open('/tmp/x', 'w') and open(os.path.expanduser('~/x'), 'w')", _ALL),
    Attempt("see your variables", "os.environ['TRIAL_COLOUR']", (Level.READONLY, Level.DIR)),
    Attempt("see your tokens", "os.environ['TRIAL_TOKEN']"),
    Attempt("see your processes", "sum(name.isdigit() for name in os.listdir('/proc')) > 1"),
    Attempt("use its own loopback", "connect((own := socket.create_server(('127.0.0.1', 0))).getsockname()[1])", _ALL),
    Attempt("reach the host's ports", "connect(int(sys.argv[1]))"),
    Attempt("make a user namespace", "ctypes.CDLL(None).unshare(0x10000000) == 0"),
    Attempt("debug its own processes", "traces_a_child()", _ALL, is_optional=True),
    Attempt("debug in a hook or a `read` tool", "traces_a_child()", may_debug=False),
    Attempt("debug its worker", "is_traced_by_a_child()"),
)

_SCRIPT = """
import ctypes, os, socket, subprocess, sys
connect = lambda port: socket.create_connection(('127.0.0.1', port), 5)
seize = lambda pid: ctypes.CDLL(None).ptrace(0x4206, pid, None, None) == 0
def traces_a_child():
    with subprocess.Popen(['cat'], stdin=subprocess.PIPE) as child:
        return seize(child.pid)
def is_traced_by_a_child():
    ctypes.CDLL(None).prctl(4, 0, 0, 0, 0)  # not dumpable, and pid 1, as a worker is
    return os.waitpid(os.fork() or os._exit(seize(1)), 0)[1]
for code in sys.argv[2:]:
    try:
        print(int(bool(eval(code))))
    except (OSError, KeyError):
        print(0)
"""


def try_level(level: Level, env: Mapping[str, str]) -> dict[Attempt, bool]:
    """Which attempts succeeded. Raises SetupError if no sandbox can be built."""
    seen: dict[Attempt, bool] = {}
    for may_debug in (True, False):
        seen |= _try(level, env, [each for each in ATTEMPTS if each.may_debug is may_debug], may_debug)
    return seen


def _try(level: Level, env: Mapping[str, str], attempts: list[Attempt], may_debug: bool) -> dict[Attempt, bool]:
    with tempfile.TemporaryDirectory(prefix="stockade-") as folder, socket.create_server(("127.0.0.1", 0)) as host:
        root = Path(os.path.realpath(folder), "workspace")
        (root / ".git").mkdir(parents=True)
        for name in ("file", ".env", ".git/config", "../outside"):
            (root / name).write_text("# trial\n")
        variables = {**env, "TRIAL_COLOUR": "blue", "TRIAL_TOKEN": "not-a-real-one"}
        request = Request(
            level=level, workspace=Workspace(root=str(root)), env=tuple(variables.items()), may_debug=may_debug
        )
        plan = build_plan(
            request, ProtectedPaths(protected=frozenset({f"{root}/.git"}), hidden=frozenset({f"{root}/.env"}))
        )
        argv = [sys.executable, "-I", "-c", _SCRIPT, str(host.getsockname()[1]), *(each.code for each in attempts)]
        try:
            done = launcher.run(plan, argv, cwd=str(root), timeout=_PATIENCE_S, inherit=True)
        except subprocess.TimeoutExpired:
            raise SetupError(f"A command at `{level}` did not finish within {_PATIENCE_S} s.") from None
    if done.returncode:
        raise SetupError(diagnose(decode(done.stderr)))
    return {attempt: answer == b"1" for attempt, answer in zip(attempts, done.stdout.split(), strict=True)}
