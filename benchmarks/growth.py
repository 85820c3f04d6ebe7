"""Large and busy trees, through real daemons with checkpoints on."""

import contextlib
import difflib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.figure import Figure
from tests.growth import trees
from tests.harness import PATIENCE, Daemon, write_tree

ROUNDS = 3
BUILD = """
import itertools, os, sys, time
started = time.monotonic()
for number in itertools.count():
    os.makedirs(folder := f"src/a{number % 200}/b{number // 200 % 100}/out{os.getpid()}-{number}")
    with open(f"{folder}/unit.o", "w") as file:
        file.write("x" * 1000)
    time.sleep(max(0, started + number / int(sys.argv[1]) - time.monotonic()))
"""


@contextlib.contextmanager
def new_daemon():
    """A daemon, and a folder for its workspaces."""
    with tempfile.TemporaryDirectory(prefix="stockade-benchmark-") as name:
        daemon = Daemon(Path(name, "home"), f"[limits]\npromote_after_s = {PATIENCE}\n")
        try:
            yield daemon, Path(name)
        finally:
            daemon.close()


def milliseconds(agent, tool, **arguments):
    started = time.perf_counter()
    agent.ok(tool, **arguments)
    return (time.perf_counter() - started) * 1000


def calls_for(seconds, agent, tool, **arguments):
    """The milliseconds of calls made one after another."""
    end, times = time.monotonic() + seconds, []
    while time.monotonic() < end:
        times.append(milliseconds(agent, tool, **arguments))
    return times


@contextlib.contextmanager
def host_build(root, folders_per_second):
    with subprocess.Popen([sys.executable, "-c", BUILD, str(folders_per_second)], cwd=root) as build:
        try:
            time.sleep(0.2)
            yield
        finally:
            build.kill()


def cat_beside_a_build(folders=20_000, folders_per_second=1000):
    """The mean, in which a rare long wait counts too. The agent in the busy tree reads during both measurements."""
    with new_daemon() as (daemon, top):
        roots = [write_tree(top / name, {"file": "some text\n" * 400}) for name in ("busy", "other")]
        trees.folders(roots[0], folders)
        busy, other = agents = [daemon.connect(root) for root in roots]
        for agent in agents:
            agent.ok("Exec", command="true")  # it waits for the first checkpoint
            calls_for(0.3, agent, "Cat", path="file")

        def means():
            own, others = calls_for(1.5, busy, "Cat", path="file"), []
            for _ in range(15):
                reading = busy.start("Cat", path="file")
                others += calls_for(0.1, other, "Cat", path="file")
                assert reading.result().status == "ok"
            return statistics.mean(own), statistics.mean(others)

        rounds = []
        for _ in range(ROUNDS):
            idle = means()
            with host_build(roots[0], folders_per_second):
                rounds.append((*idle, *means()))
            busy.ok("Cat", path="file")
    own_idle, other_idle, own, others = map(statistics.median, zip(*rounds, strict=True))
    return [
        Figure(
            f"Cat beside a host build in {folders:,} folders (mean ms)", {"building": own, "idle": own_idle}, at_most=3
        ),
        Figure("The same, in another workspace (mean ms)", {"building": others, "idle": other_idle}, at_most=1.5),
    ]


def many_packages(sizes=(1000, 100)):
    """From attaching to a new workspace until the end of its first command, with the scan and the first checkpoint."""
    times, descriptors = {size: [] for size in sizes}, {}
    with new_daemon() as (daemon, top):
        daemon.connect(trees.packages(top / "warm", 1)).ok("Exec", command="true")
        process = psutil.Process(daemon.status()["pid"])
        for number in range(ROUNDS):
            for size in sizes:
                root, before = trees.packages(top / f"{size}-{number}", size), process.num_fds()
                os.sync()
                times[size].append(milliseconds(daemon.connect(root), "Exec", command="true"))
                descriptors.setdefault(f"{size:,} packages", process.num_fds() - before)
    figures = {f"{size:,} packages": statistics.median(times[size]) for size in sizes}
    return [
        Figure("The first Exec, each package with .env and .vscode (ms)", figures, at_most=12),
        Figure("Descriptors that it adds to the daemon", descriptors),
    ]


def patch_and_edit(sizes=(50_000, 5000)):
    """Each changes one line in fifty."""
    times = {tool: {} for tool in ("Patch", "Edit")}
    with new_daemon() as (daemon, top):
        agent = daemon.connect(write_tree(top / "workspace", {"file": ""}))
        for size in sizes:
            old = [f"value_{number} = compute({number});\n" for number in range(size)]
            new = [line.upper() if number % 50 == 0 else line for number, line in enumerate(old)]
            calls = {
                "Patch": {"patch": "".join(difflib.unified_diff(old, new, "a/file", "b/file"))},
                "Edit": {"path": "file", "edits": [{"old": line, "new": line.upper()} for line in old[::50]]},
            }
            for tool, arguments in calls.items():
                runs = []
                for _ in range(2 * ROUNDS):
                    agent.ok("Write", path="file", content="".join(old), mode="overwrite")
                    runs.append(milliseconds(agent, tool, **arguments))
                    assert (agent.root / "file").read_text() == "".join(new)
                times[tool][f"{size:,} lines"] = statistics.median(runs[1:])
    return [Figure(f"{tool} at ten times the size (ms)", figures, at_most=12) for tool, figures in times.items()]


def changing_env_file(seconds=2):
    """Every call must succeed. Only a file that is rewritten in place has a target: to start no worker."""
    changes = {"rewritten in place": trees.rewrite, "replaced": trees.replace, "made anew": trees.add}
    calls = {"Cat": {"path": "file"}, "Exec": {"command": "true"}}
    rows = []
    with new_daemon() as (daemon, top):
        for how, change in changes.items():
            root = write_tree(top / change.__name__, {"file": "some text\n" * 400, ".env.local": trees.SECRET})
            agent = daemon.connect(root, "--agent", change.__name__)

            def means(agent=agent):
                return {tool: statistics.mean(calls_for(seconds, agent, tool, **calls[tool])) for tool in calls}

            for tool, arguments in calls.items():
                agent.ok(tool, **arguments)
            idle, before = means(), {worker["pid"] for worker in daemon.workers(change.__name__)}
            with trees.repeated(change, root):
                busy = means()
            if change is trees.rewrite:
                seen = before | {worker["pid"] for worker in daemon.workers(change.__name__)}
                figures = {"in all": len(seen), "before": len(before)}
                rows.append(Figure(f"Workers, with a .env.local {how} 20 times a second", figures, at_most=1))
            for tool in calls:
                title = f"{tool}, with a .env.local {how} 20 times a second (mean ms)"
                rows.append(Figure(title, {"changing": busy[tool], "idle": idle[tool]}))
    return rows


ROWS = (cat_beside_a_build, many_packages, patch_and_edit, changing_env_file)
