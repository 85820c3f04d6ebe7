"""What a worker costs: the time to start one, and the memory of many."""

import asyncio
import statistics
import subprocess
import time

from benchmarks.compare import ROUNDS, agent_of, measure, show
from broker.load.driver import Driver
from broker.load.mix import Mix, MixEntry, read_mix
from broker.load.run import throwaway_target
from sandbox.bubblewrap.launcher import executable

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
        show("A `container` call, back to back (ms)", figures, at_most=4)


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
        for tool, mine in times.items():
            figures = {"Stockade": statistics.median(mine[1:]), "bare bubblewrap": statistics.median(bare)}
            show(f"An agent's first {tool} (median ms)", figures, at_most=5)
