"""How soon each view of `stockade ui` opens, with 100,000 calls in the log and a diff of 2,000 files, and how much an
open page slows an agent's reads.

    .venv/bin/python -m benchmarks.page [ROUNDS]

It needs Debian's Chromium, which shares the machine with the daemon.
"""

import contextlib
import statistics
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import psutil

from benchmarks.blocking_client import BlockingClient
from broker.load.mix import make_workspace, read_mix
from tests.harness import write_tree
from tests.ui.scene import Desktop, Served

CALLS, FILES, READING_S = 100_000, 2000, 4
CAT = read_mix("cat")


def processor_s():
    """Of all that this program has started: the daemon, its workers, the page's server and the browser."""
    total = 0
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            total += sum(process.cpu_times()[:4])
    return total


def opening(page, address):
    """The seconds that pass, and the processor's."""
    page.goto("about:blank")
    used, started = processor_s(), time.perf_counter()
    assert page.goto(address).ok
    return time.perf_counter() - started, processor_s() - used


def reading(reader):
    """Reads a second, and microseconds of processor time for each."""
    used, started, calls = processor_s(), time.perf_counter(), 0
    while time.perf_counter() - started < READING_S:
        reader.rate(1000, 16)
        calls += 1000
    return calls / (time.perf_counter() - started), (processor_s() - used) / calls * 1e6


def slowing(page, address, reader):
    """Each of the two figures with the page open, over the same with it closed."""
    page.goto("about:blank")
    closed = reading(reader)
    page.goto(address)
    return [mine / other for mine, other in zip(reading(reader), closed, strict=True)]


def medians(rounds):
    return [statistics.median(column) for column in zip(*rounds, strict=True)]


def main(rounds=3):
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        desktop = stack.enter_context(contextlib.closing(Desktop(folder)))
        daemon = stack.enter_context(contextlib.closing(desktop.daemon(Path(folder, "home"))))
        make_workspace(root := Path(folder, "project"), CAT)
        module = "".join(f"def step_{number}(cart):\n    return cart.total * {number}\n\n\n" for number in range(20))
        write_tree(root, {f"shop/part{number // 50}/module{number}.py": module for number in range(FILES)})
        daemon.connect(root, "--agent", "apart", "--worktree", "apart").ok("Write", path="new.txt", content="new")
        daemon.connect(root, "--agent", "asker", approve=None).call("Write", path="new.txt", content="new")
        writer = daemon.connect(root, "--agent", "writer")
        writer.ok("Sed", pattern=r"\* 7$", replacement="* 70", paths=["shop"])
        writer.call("PythonRun", code="import time\nwhile not time.sleep(0.5): print(time.ctime())", background=True)
        command = [daemon.command, "stdio", "--root", root, "--agent", "reader"]
        reader = stack.enter_context(BlockingClient(SimpleNamespace(root=root, command=command, env=daemon.env), CAT))
        reader.rate(CALLS, 16)

        served, page = stack.enter_context(contextlib.closing(Served(daemon, "--no-open"))), desktop.page()
        views = {
            "Now": "",
            "Questions": "questions",
            "Timeline of the busiest agent": f"history?root={root}&agent=reader",
            "Timeline from before all those calls": f"history?root={root}&agent=writer",
            "Diff": f"diff?root={root}&agent=writer",
            "Changes": f"changes?root={root}&agent=writer",
            "Worktrees": "worktrees",
        }
        page.goto(f"{served.address}static/icon.svg")  # the browser's own start
        opened = {name: [opening(page, served.address + path) for _ in range(4)] for name, path in views.items()}
        page.goto(served.address + views["Diff"])
        assert f"{FILES:,} files" in page.inner_text(".bar")
        print("| View | First opening (processor) | Later (processor) | Reads while open | Processor for a read |")
        print("|---|---|---|---|---|")
        for name, path in views.items():
            times = [f"{wall:.2f} s ({used:.2f} s)" for wall, used in (opened[name][0], medians(opened[name][1:]))]
            rate, cost = medians([slowing(page, served.address + path, reader) for _ in range(rounds)])
            print(f"| {name} | {' | '.join(times)} | {rate - 1:+.0%} | {cost - 1:+.0%} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
