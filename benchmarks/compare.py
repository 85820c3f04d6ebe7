"""Stockade, with every check on, beside unsandboxed servers and beside a sandboxing command.

uv run python -m benchmarks.compare [--chart FILE] [NAME ...]
"""

import argparse
import asyncio
import statistics
import subprocess
import time
from pathlib import Path

import uvloop

from benchmarks import peers
from broker.load.chart import bar_chart
from broker.load.clients import HttpLoadClient
from broker.load.driver import Driver, Pace
from broker.load.mix import Mix, MixEntry, read_mix
from broker.load.report import total_of
from broker.load.run import throwaway_target
from broker.load.targets import memory_of, process_tree
from protocol.limits import MIB

ROUNDS = 7
CAT, GIT_STATUS = read_mix("cat"), read_mix("git-status")
PANELS = {}


def show(title, figures, *, at_least=None, at_most=None):
    """`figures` has Stockade's first; the target is for its ratio to the second."""
    (ours, mine), (theirs, other) = figures.items()
    ratio = mine / other
    met = ratio >= at_least if at_least else ratio <= at_most
    target = f"at least {at_least}" if at_least else f"at most {at_most}"
    verdict = "met" if met else "MISSED"
    print(f"{title}: {ours} {mine:,.3f}, {theirs} {other:,.3f}; ratio {ratio:.3g}, target {target}: {verdict}")
    PANELS[title] = figures


async def agent_of(target, mix):
    return Driver(await target.connect(1), mix, str(target.root))


async def measure(driver, concurrency, **length):
    tally = await driver.run(Pace(concurrency=concurrency, **length))
    assert not tally.examples, tally.examples  # any refusal is among them too
    return total_of(tally)


async def alternate(drivers, concurrency, figure):
    """The median of alternating rounds, so that a noisy moment falls on both sides."""
    rounds = {name: [] for name in drivers}
    for _ in range(ROUNDS):
        for name, driver in drivers.items():
            rounds[name].append(getattr(await measure(driver, concurrency, seconds=1), figure))
    return {name: statistics.median(values) for name, values in rounds.items()}


async def on_stdio(work, mix, peer, server, peer_mix, *, warm_up, rate, latency):
    async with throwaway_target(mix) as ours, throwaway_target(peer_mix, server=server) as theirs:
        drivers = {"Stockade": await agent_of(ours, mix), peer: await agent_of(theirs, peer_mix)}
        for driver in drivers.values():
            await measure(driver, 16, calls=warm_up)
        show(f"{work}, 16 in flight (calls/s)", await alternate(drivers, 16, "rate"), at_least=rate)
        show(f"{work}, one at a time (median ms)", await alternate(drivers, 1, "p50_ms"), at_most=latency)


async def cat():
    peer = ("server-filesystem", peers.FILESYSTEM, peers.READ_FILE)
    await on_stdio("4 KB Cat on stdio", CAT, *peer, warm_up=10_000, rate=2, latency=0.9)


async def git():
    await on_stdio(
        "GitStatus", GIT_STATUS, "mcp-server-git", peers.GIT, peers.GIT_STATUS, warm_up=500, rate=2.5, latency=0.8
    )


async def http():
    async with throwaway_target(CAT, http=True) as ours:
        with peers.plain_http_server(ours.root) as url:
            plain = HttpLoadClient(url, "none")
            drivers = {"Stockade": await agent_of(ours, CAT), "plain SDK server": Driver([plain], CAT, str(ours.root))}
            for driver in drivers.values():
                await measure(driver, 32, calls=3000)
            show("4 KB Cat on HTTP, 32 connections (calls/s)", await alternate(drivers, 32, "rate"), at_least=4)
            await plain.close()


async def sandboxed():
    async with throwaway_target(GIT_STATUS) as ours:
        driver = await agent_of(ours, GIT_STATUS)
        await measure(driver, 1, calls=100)
        mine, theirs = [], []
        for _ in range(ROUNDS + 1):
            mine.append((await measure(driver, 1, calls=100)).p50_ms)
            started = time.perf_counter()
            done = subprocess.run(
                [peers.SANDBOX_RUNTIME, "git", "status"], cwd=ours.root, capture_output=True, text=True
            )
            theirs.append((time.perf_counter() - started) * 1000)
            assert "changed.txt" in done.stdout, done.stderr
        figures = {"Stockade": statistics.median(mine[1:]), "sandbox-runtime": statistics.median(theirs[1:])}
        show("git status, sandboxed (median ms)", figures, at_most=1 / 50)


async def flood():
    """All the other agent's workers sleep, and its queue is long. Short sleeps add the cost of starting commands."""
    for seconds, in_flight in ((2, 48), (0.2, 200)):
        sleeps = Mix((MixEntry("Exec", {"command": "sleep", "args": [str(seconds)]}),))
        async with throwaway_target(CAT) as ours:
            reader, flooder = await agent_of(ours, CAT), await agent_of(ours, sleeps)
            await measure(reader, 1, calls=3000)
            idle, flooded = [], []
            for _ in range(ROUNDS):
                idle.append((await measure(reader, 1, seconds=2)).p99_ms)
                flooding = asyncio.create_task(measure(flooder, in_flight, seconds=2))
                flooded.append((await measure(reader, 1, seconds=2)).p99_ms)
                await flooding
            figures = {"flooded": statistics.median(flooded), "idle": statistics.median(idle)}
            show(f"Cat while another agent keeps {in_flight} `sleep {seconds}` in flight (p99 ms)", figures, at_most=3)


async def attach():
    """Each attachment is a new agent, so its first call starts a sandbox."""
    async with throwaway_target(CAT) as ours, throwaway_target(peers.READ_FILE, server=peers.FILESYSTEM) as theirs:
        times = {"Stockade": [], "server-filesystem": []}
        for _ in range(2 * ROUNDS + 1):
            for seconds, target, mix in zip(times.values(), (ours, theirs), (CAT, peers.READ_FILE), strict=True):
                started = time.perf_counter()
                await measure(await agent_of(target, mix), 1, calls=1)
                seconds.append((time.perf_counter() - started) * 1000)
                await asyncio.sleep(0.2)
        figures = {name: statistics.median(seconds[1:]) for name, seconds in times.items()}
        show("From start to the first result (median ms)", figures, at_most=1)


async def idle():
    """Each agent has read a file, and all have then been idle for ten seconds."""
    async with throwaway_target(CAT) as ours:
        await measure(Driver(await ours.connect(100), CAT, str(ours.root)), 1, calls=100)
        await asyncio.sleep(10)
        total = memory_of(process_tree(ours.process.pid)) / 1e6
        show("100 idle agents: daemon and workers (MB of PSS)", {"Stockade": total, "target": 200}, at_most=1)
        print(f"  and each `stockade stdio`: {memory_of(ours.stdio_processes()) / 100 / 1e6:.1f} MB")


async def growth():
    """Each agent has one call in flight."""
    for name in ("cat", "mixed"):
        mix = read_mix(name)
        for agents in (1, 10, 100):
            async with throwaway_target(mix) as ours:
                driver = Driver(await ours.connect(agents), mix, str(ours.root))
                await measure(driver, 1, seconds=2 + agents * len(mix.call) / 5)  # until every worker has started
                workers = len(ours.status()["workers"])
                it = await measure(driver, 1, seconds=8)
                print(
                    f"{name}, {agents} agents: {it.rate:,.0f} calls/s, p50 {it.p50_ms:.2f} ms, p99 {it.p99_ms:.2f} ms, "
                    f"{workers} workers, {ours.memory()[''] / MIB:,.0f} MiB"
                )


def main():
    benchmarks = {function.__name__: function for function in (cat, git, http, sandboxed, flood, attach, idle, growth)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of: {', '.join(benchmarks)}; all by default")
    parser.add_argument("--chart", type=Path, help="write a chart to this SVG file")
    options = parser.parse_args()
    if unknown := set(options.names) - benchmarks.keys():
        parser.error(f"no benchmark is called {', '.join(unknown)}")
    peers.install()
    for name in options.names or benchmarks:
        uvloop.run(benchmarks[name]())
    if options.chart:
        options.chart.write_text(bar_chart(PANELS))


if __name__ == "__main__":
    main()
