"""What a worker costs: the time to start one, and the memory of many."""

import asyncio
import statistics
import subprocess
import time

from benchmarks.compare import ROUNDS, agent_of, measure
from benchmarks.figure import Figure
from broker.load.driver import Driver
from broker.load.mix import Mix, MixEntry, read_mix
from broker.load.run import throwaway_target
from protocol.limits import MIB
from sandbox.bubblewrap.spawn import executable

MOST_MIB = {("mixed", 10): 320, ("mixed", 100): 2560}
TRUE = {"command": "true"}
BARE = ("--unshare-all", "--die-with-parent", "--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev", "true")


def bare_bubblewrap_ms(runs):
    times = []
    for _ in range(runs):
        started = time.perf_counter()
        subprocess.run([executable(), *BARE], check=True)
        times.append((time.perf_counter() - started) * 1000)
    return statistics.median(times)


async def container():
    """The mean, since a spare worker makes some calls quick at the cost of the next."""
    mix = Mix((MixEntry("Exec", {**TRUE, "sandbox": "container"}),))
    async with throwaway_target(mix) as ours:
        driver = await agent_of(ours, mix)
        await measure(driver, 1, calls=20)
        mine, bare = [], []
        for _ in range(ROUNDS):
            mine.append(1000 / (await measure(driver, 1, calls=50)).rate)
            await asyncio.sleep(0.2)
            bare.append(bare_bubblewrap_ms(50))
        figures = {"Stockade": statistics.median(mine), "bare bubblewrap": statistics.median(bare)}
        return [Figure("A `container` call, back to back (ms)", figures, at_most=4)]


async def first_calls():
    """Each round attaches a new agent to a running daemon, waits as a model would, and times its first calls."""
    mixes = {"Cat": read_mix("cat"), "Exec": Mix((MixEntry("Exec", TRUE),))}
    async with throwaway_target(mixes["Cat"]) as ours:
        times, bare = {tool: [] for tool in mixes}, []
        for _ in range(2 * ROUNDS + 1):
            client = await ours.connect(1)
            for tool, mix in mixes.items():
                await asyncio.sleep(0.2)
                times[tool].append((await measure(Driver(client, mix, str(ours.root)), 1, calls=1)).p50_ms)
            bare.append(bare_bubblewrap_ms(10))
    beside = {"bare bubblewrap": statistics.median(bare)}
    return [
        Figure(f"An agent's first {tool} (median ms)", {"Stockade": statistics.median(mine[1:]), **beside}, at_most=5)
        for tool, mine in times.items()
    ]


async def agents():
    """Each has one call in flight."""
    figures = []
    for name in ("cat", "mixed"):
        mix = read_mix(name)
        for count in (1, 10, 100):
            async with throwaway_target(mix) as ours:
                driver = Driver(await ours.connect(count), mix, str(ours.root))
                await measure(driver, 1, calls=1000 + count * 100)  # until every worker has started
                it = await measure(driver, 1, seconds=8)
                workers, memory = len(ours.status()["workers"]), round(ours.memory()[""] / MIB)
            values = {"calls/s": it.rate, "p50 ms": it.p50_ms, "p99 ms": it.p99_ms, "workers": workers, "MiB": memory}
            figures.append(Figure(f"{name}, {count} agents", values))
            if most := MOST_MIB.get((name, count)):
                figures.append(Figure("  their memory (MiB of PSS)", {"Stockade": memory, "target": most}, at_most=1))
    return figures


ROWS = (container, first_calls, agents)
