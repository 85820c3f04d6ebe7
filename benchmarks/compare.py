"""Stockade, with every check on, beside unsandboxed servers and beside a sandboxing command."""

import asyncio
import statistics
import subprocess
import time
from collections import Counter
from pathlib import Path

from benchmarks import peers
from benchmarks.figure import Figure
from broker.load.clients import HttpLoadClient
from broker.load.driver import Driver, Pace
from broker.load.mix import Mix, MixEntry, read_mix
from broker.load.report import total_of
from broker.load.run import throwaway_target
from broker.load.targets import memory_of, process_tree

ROUNDS = 7
CAT, GIT_STATUS = read_mix("cat"), read_mix("git-status")


async def agent_of(target, mix):
    return Driver(await target.connect(1), mix, str(target.root))


async def measure(driver, concurrency, **length):
    tally = await driver.run(Pace(concurrency=concurrency, **length))
    assert not tally.examples, tally.examples  # any refusal is among them too
    return total_of(tally)


async def alternate(drivers, concurrency, figure):
    """The median of alternating rounds, so that a noisy moment falls on both sides."""
    rounds = []
    for _ in range(ROUNDS):
        rounds.append(
            {name: getattr(await measure(it, concurrency, seconds=0.5), figure) for name, it in drivers.items()}
        )
    return medians(rounds)


def medians(rounds):
    return {name: statistics.median(values[name] for values in rounds) for name in rounds[0]}


async def cpu():
    """The CPU time of each thread that a Cat passes through."""
    calls, figures = 1000, []
    async with throwaway_target(CAT) as ours:
        driver = await agent_of(ours, CAT)
        await measure(driver, 16, calls=3000)
        for concurrency, pace in ((1, "one at a time"), (16, "16 in flight")):
            workers, rounds = [worker["pid"] for worker in ours.status()["workers"]], []
            for _ in range(ROUNDS):
                before = cpu_ns(ours.process.pid, workers)
                await measure(driver, concurrency, calls=calls)
                after = cpu_ns(ours.process.pid, workers)
                rounds.append({part: round((after[part] - before[part]) / calls / 1000) for part in after})
            figures.append(Figure(f"CPU time for one Cat, {pace} (µs)", medians(rounds)))
    return figures


def cpu_ns(daemon, workers):
    used = Counter()
    for part, pid in (("daemon", daemon), *(("worker", pid) for pid in workers)):
        for thread in Path(f"/proc/{pid}/task").iterdir():
            is_zeromq = (thread / "comm").read_text().startswith("ZMQ")
            used["ZeroMQ's threads" if is_zeromq else part] += int((thread / "schedstat").read_text().split()[0])
    return {**used, "client": time.thread_time_ns()}


async def git():
    peers.install_git()
    async with throwaway_target(GIT_STATUS) as ours, throwaway_target(peers.GIT_STATUS, server=peers.GIT) as theirs:
        drivers = {"Stockade": await agent_of(ours, GIT_STATUS)}
        drivers["mcp-server-git"] = await agent_of(theirs, peers.GIT_STATUS)
        for driver in drivers.values():
            await measure(driver, 16, calls=500)
        return [
            Figure("GitStatus, 16 in flight (calls/s)", await alternate(drivers, 16, "rate"), at_least=2.5),
            Figure("GitStatus, one at a time (ms)", await alternate(drivers, 1, "p50_ms"), at_most=0.8),
        ]


async def http():
    async with throwaway_target(CAT, http=True) as ours:
        with peers.plain_http_server(ours.root) as url:
            plain = HttpLoadClient(url, "none")
            drivers = {"Stockade": await agent_of(ours, CAT), "plain SDK server": Driver([plain], CAT, str(ours.root))}
            for driver in drivers.values():
                await measure(driver, 32, calls=3000)
            rates = await alternate(drivers, 32, "rate")
            await plain.close()
    return [Figure("4 KB Cat on HTTP, 32 connections (calls/s)", rates, at_least=4)]


async def sandboxed():
    peers.install_from_npm("socat")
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
    values = {"Stockade": statistics.median(mine[1:]), "sandbox-runtime": statistics.median(theirs[1:])}
    return [Figure("git status, sandboxed (median ms)", values, at_most=1 / 50)]


async def flood():
    """All the other agent's workers sleep, and its queue is long. Short sleeps add the cost of starting commands."""
    figures = []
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
        title = f"Cat while another agent keeps {in_flight} `sleep {seconds}` in flight (p99 ms)"
        values = {"flooded": statistics.median(flooded), "idle": statistics.median(idle)}
        figures.append(Figure(title, values, at_most=3))
    return figures


async def attach():
    """Each attachment is a new agent, so its first call starts a sandbox."""
    peers.install_from_npm()
    async with throwaway_target(CAT) as ours, throwaway_target(peers.READ_FILE, server=peers.FILESYSTEM) as theirs:
        times = {"Stockade": [], "server-filesystem": []}
        for _ in range(2 * ROUNDS + 1):
            for seconds, target, mix in zip(times.values(), (ours, theirs), (CAT, peers.READ_FILE), strict=True):
                started = time.perf_counter()
                await measure(await agent_of(target, mix), 1, calls=1)
                seconds.append((time.perf_counter() - started) * 1000)
                await asyncio.sleep(0.2)
    values = {name: statistics.median(seconds[1:]) for name, seconds in times.items()}
    return [Figure("From start to the first result (median ms)", values, at_most=1)]


async def idle():
    """Each agent has read a file, and all have then been idle for ten seconds."""
    async with throwaway_target(CAT) as ours:
        await measure(Driver(await ours.connect(100), CAT, str(ours.root)), 1, calls=100)
        await asyncio.sleep(10)
        total = memory_of(process_tree(ours.process.pid)) / 1e6
        each = memory_of(ours.stdio_processes()) / 100 / 1e6
    return [
        Figure("100 idle agents: daemon and workers (MB of PSS)", {"": total}, at_most=200),
        Figure("100 idle agents (MB of PSS)", {"each `stockade stdio`": each}),
    ]


ROWS = (cpu, git, http, sandboxed, flood, attach, idle)
