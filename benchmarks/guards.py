"""How long a guarded file is within a running command's reach after the user saves it."""

import os
import select
import statistics
import time

from benchmarks.figure import Figure
from benchmarks.growth import new_daemon
from sandbox.mount_table import escaped, table_of
from tests.growth import trees
from tests.harness import write_tree

SAVES = 100
COMMANDS = 100


def _until_covered(pid, path):
    """Save it by rename. The milliseconds from just before that until this process has seen the new mount."""
    path.with_name("saving").write_text(trees.SECRET)
    with open(f"/proc/{pid}/mountinfo") as table:
        changes = select.poll()
        changes.register(table, select.POLLPRI)
        started = time.perf_counter()
        os.replace(path.with_name("saving"), path)
        while escaped(str(path)) not in table_of(pid):
            assert changes.poll(10_000), f"{path} was not covered"
        return (time.perf_counter() - started) * 1000


def uncovered_file():
    with new_daemon() as (daemon, top):
        root = write_tree(top / "project", {".env": trees.SECRET})
        agent = daemon.connect(root, "--agent=saver", "--allow-command=sleep", "--allow-command=sh")
        job = agent.call("Exec", command="sleep", args=["600"], background=True).facts["job"]
        (pid,) = (worker["pid"] for worker in daemon.workers("saver") if worker["state"] == "busy")
        rows = []
        for how, name in (("replaced", ".env"), ("new", ".env.{}")):
            times = []
            for number in range(SAVES):
                time.sleep(0.1)
                times.append(_until_covered(pid, root / name.format(number)))
                if how == "new":
                    (root / name.format(number)).unlink()
            figures = {"median": statistics.median(times), "95th percentile": statistics.quantiles(times, n=20)[-1]}
            rows.append(Figure(f"A {how} .env is uncovered in a job for (ms)", figures))
        agent.call("JobStop", job=job)
        with trees.repeated(trees.replace, root):
            for _ in range(COMMANDS):
                agent.ok("Exec", command="sh", args=["-c", "sleep 0.06; grep KEY= .env.local >> seen"])
        figures = {"read the real file": (root / "seen").read_text().count(trees.SECRET), "of": COMMANDS}
        return [*rows, Figure("Commands, with .env.local replaced 20 times a second", figures)]


ROWS = (uncovered_file,)
