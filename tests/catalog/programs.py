"""A folder for the front of PATH, whose programs report how they were started.

Programs that work on any small repository then run for real. Those that need a project, a registry, a forge or an
engine are stood in for, and have real runs in their toolsets' own tests.
"""

import contextlib
import fcntl
import os
import shutil
from typing import NamedTuple

from catalog import registry
from tests.harness import user_environment

REAL = {"git", "rg", "date", "du", "gawk", "bat", "batcat", "diff", "jq", "sort", "uniq"}
_END = b"\0end of report\0"

# A named pipe, since most sandboxes can write no file that the test could read.
_REPORT = """#!/bin/sh
{read_input}
printf '%s\\0' "$input" "${{0##*/}}" "$@" 'end of report' > '{pipe}'
"""
_READ_INPUT = "input=$(cat - /proc/$$/environ | tr '\\0' ' ')"
_STAND_IN = """
for word; do case "$word" in *huge.txt|*huge.bin) head -c 300000 "${word#*=}" ;; esac; done
case "${0##*/} $*" in
python*" -m venv "*) mkdir -p "$word" ;;
gh*|glab*) echo '{"default_branch": "main"}' ;;
docker*" config"*) echo '{"name": "proj", "services": {"web": {"image": "busybox"}}}' ;;
esac
"""


class Start(NamedTuple):
    program: str
    argv: list[str]
    other_input: str
    """A stand-in's stdin and variables."""


class ReportingPrograms:
    def __init__(self, folder):
        self.folder = folder
        pipe = folder / "reports"
        os.mkfifo(pipe)
        self._pipe = os.open(pipe, os.O_RDWR | os.O_NONBLOCK)
        fcntl.fcntl(self._pipe, fcntl.F_SETPIPE_SZ, 2**20)
        self.stand_in = _REPORT.format(read_input=_READ_INPUT, pipe=pipe) + _STAND_IN
        for name in {name for tool in registry.load().values() for name in tool.spec.programs}:
            if name not in REAL:
                (folder / name).write_text(self.stand_in)
            elif real := shutil.which(name, path=user_environment()["PATH"]):
                (folder / name).write_text(_REPORT.format(read_input="", pipe=pipe) + f"exec '{real}' \"$@\"\n")
            else:
                continue
            (folder / name).chmod(0o755)

    def take(self):
        """The starts since the last time."""
        data = b""
        with contextlib.suppress(BlockingIOError):
            while True:
                data += os.read(self._pipe, 2**20)
        reports = [report.decode(errors="replace").split("\0") for report in data.split(_END)[:-1]]
        return [Start(program, argv, other_input) for other_input, program, *argv in reports]

    def close(self):
        os.close(self._pipe)
