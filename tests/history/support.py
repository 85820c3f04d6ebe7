"""Commands for the tests to run."""

import contextlib
import sqlite3

import zstandard

from broker.store.home import folder_name
from tests.harness import PATIENCE, eventually


def shell(script):
    """The arguments of a PythonRun that runs a shell script."""
    return {"code": "import os, sys; os.execv('/bin/sh', ['sh', '-ec', sys.argv[1]])", "args": [script]}


def run(agent, script, **options):
    result = agent.call("PythonRun", **shell(script), **options)
    assert result.status == "ok", result
    return result


def history_of(daemon, root):
    return daemon.home / "state/undo" / folder_name(str(root))


def stored_bytes(daemon, root):
    """Without SQLite's log and the reserve, which have a fixed size."""
    with contextlib.closing(sqlite3.connect(history_of(daemon, root) / "history.db")) as database:
        return database.execute("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size").fetchone()[0]


def stored_contents(daemon, root):
    with contextlib.closing(sqlite3.connect(history_of(daemon, root) / "history.db")) as database:
        return b"".join(zstandard.decompress(data) for (data,) in database.execute("SELECT data FROM chunks"))


class Paused:
    """A command that runs `first`, waits to be told, and runs `then`. Its signals lie where no checkpoint looks."""

    def __init__(self, agent, first=":", then=":", **options):
        (signals := agent.root / ".tox").mkdir(exist_ok=True)
        (signals / ".gitignore").write_text("*")
        self._signal = signals / str(len(list(signals.iterdir())))
        script = f"{first}; touch {self._signal}; while test ! -s {self._signal}; do sleep 0.02; done; {then}"
        self.call = agent.start("PythonRun", **shell(script), **options)
        eventually(self._signal.exists)

    def resume(self):
        self._signal.write_text("go")

    def finish(self):
        self.resume()
        return self.call.result(PATIENCE)
