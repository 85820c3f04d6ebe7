import json
import os
import select
import subprocess
import termios

import psutil

from broker.client.requests import control
from broker.store.home import Home
from tests.harness import PATIENCE, eventually

HOSTILE = "\x1b]0;x\x07\x1b[2J\x9b2J\u202egnp.exe\rover"
TICKING = "while :; do echo tick; sleep 0.05; done"


def home_of(daemon):
    return Home(str(daemon.home), f"{daemon.home}/state", f"{daemon.home}/cache")


def ask(daemon, op, **params):
    return control(home_of(daemon), op, **params)


def done(daemon, *args, **options):
    """A command that must succeed. Returns what it printed."""
    finished = daemon.cli(*args, **options)
    assert finished.returncode == 0, finished
    return finished.stdout


def start(agent, script, **options):
    result = agent.call("Exec", command="sh", args=["-c", script], background=True, **options)
    assert result.status == "running", result
    return result.facts["job"]


def calls_of(daemon, name):
    return [call for call in json.loads(done(daemon, "jobs", "--json")) if call["agent"] == name]


def output(daemon, job):
    return ask(daemon, "output", id=job, offset=0)["text"]


def is_frozen(daemon, name):
    """Whether the agent's commands have processes, and none of them can run."""
    workers = [it["pid"] for it in ask(daemon, "status")["workers"] if (it["agent"], it["lane"]) == (name, "run")]
    try:
        states = {child.status() for pid in workers for child in psutil.Process(pid).children(recursive=True)}
    except psutil.NoSuchProcess:
        return False
    return psutil.STATUS_STOPPED in states and not states & {psutil.STATUS_RUNNING, psutil.STATUS_SLEEPING}


def is_plain(text):
    return all(line.isprintable() for line in text.split("\n"))


class OnTerminal:
    """A `stockade` command on a pseudo-terminal that is its controlling one."""

    def __init__(self, daemon, *args, cwd):
        self.master, self.slave = os.openpty()
        termios.tcsetwinsize(self.master, (30, 100))
        self.settings, self.shown = termios.tcgetattr(self.slave), ""
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), self.slave)
        argv = ["setsid", "--ctty", daemon.command, *args]
        self.process = subprocess.Popen(argv, cwd=cwd, env={**daemon.env, "TERM": "xterm"}, **streams)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait(PATIENCE)
        os.close(self.master)
        os.close(self.slave)

    def type(self, text):
        os.write(self.master, text.encode())

    def shows(self, wanted):
        while select.select([self.master], [], [], 0)[0]:
            self.shown += os.read(self.master, 65536).decode(errors="replace")
        return wanted in self.shown

    def expect(self, wanted):
        """Forgets all up to it."""
        eventually(lambda: self.shows(wanted))
        self.shown = self.shown.partition(wanted)[2]
