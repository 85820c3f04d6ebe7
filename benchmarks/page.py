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

CALLS, FILES, READING_S, SETTLING_MS = 100_000, 2000, 5, 500
CAT = read_mix("cat")


def processor_s(*tops):
    """Of these processes and all beneath them."""
    total = 0
    for process in (each for top in tops for each in (top, *top.children(recursive=True))):
        with contextlib.suppress(psutil.Error):
            total += sum(process.cpu_times()[:4])
    return total


def opening(page, start, address):
    """From another view: the seconds that pass, and the processor's, in the daemon, the server and the browser."""
    page.goto(start)
    used, started = processor_s(*psutil.Process().children()), time.perf_counter()
    assert page.goto(address).ok
    return time.perf_counter() - started, processor_s(*psutil.Process().children()) - used


def reads_a_second(reader):
    started, calls = time.perf_counter(), 0
    while time.perf_counter() - started < READING_S:
        reader.rate(1000, 16)
        calls += 1000
    return calls / (time.perf_counter() - started)


def slowing(page, address, reader, watchers):
    """The rate of reads with the page open over that with it closed, and how much of a core the page takes."""
    page.goto("about:blank")
    page.wait_for_timeout(SETTLING_MS)
    closed = reads_a_second(reader)
    page.goto(address)
    page.wait_for_timeout(SETTLING_MS)
    used, started = processor_s(*watchers), time.perf_counter()
    return reads_a_second(reader) / closed, (processor_s(*watchers) - used) / (time.perf_counter() - started)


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
        start = f"{served.address}questions"
        opened = {name: [opening(page, start, served.address + it) for _ in range(4)] for name, it in views.items()}
        # Playwright's driver is the parent of the browser.
        watchers = [served.server, *(it for it in psutil.Process().children() if "run-driver" in it.cmdline())]
        page.goto(served.address + views["Diff"])
        assert f"{FILES:,} files" in page.inner_text(".bar")
        print(
            "| View | First opening (processor) | Later (processor) | Reads while open | Server and browser meanwhile |"
        )
        print("|---|---|---|---|---|")
        for name, path in views.items():
            times = [f"{wall:.2f} s ({used:.2f} s)" for wall, used in (opened[name][0], medians(opened[name][1:]))]
            rate, share = medians([slowing(page, served.address + path, reader, watchers) for _ in range(rounds)])
            print(f"| {name} | {' | '.join(times)} | {rate - 1:+.0%} | {share:.0%} of a core |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
