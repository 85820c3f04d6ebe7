"""Reads of 500 different 4 KB files on stdio, beside server-filesystem, which has no sandbox."""

import contextlib

from benchmarks import peers
from benchmarks.blocking_client import BlockingClient
from benchmarks.compare import ROUNDS, agent_of, alternate, measure, medians
from benchmarks.figure import Figure
from broker.load.mix import Mix, MixEntry
from broker.load.run import throwaway_target

PEER = "server-filesystem"
WARM_UP = 10_000
TOGETHER = 10
PATHS = [f"src/part{number % 25}/file{number}.txt" for number in range(500)]
FILES = {path: "".join(f"{f'line {line} of {path}':.<63}\n" for line in range(64)) for path in PATHS}


def mix_of(tool, prefix, together):
    calls = []
    for first in range(0, len(PATHS), together):
        paths = PATHS[first : first + together]
        arguments = {"paths": [prefix + path for path in paths]} if together > 1 else {"path": prefix + paths[0]}
        calls.append(MixEntry(tool, arguments, expect=tuple(f"line 63 of {path}" for path in paths)))
    return Mix(tuple(calls), FILES)


@contextlib.asynccontextmanager
async def sides(tool, peers_tool, together=1):
    """Each side's target and mix, by its name."""
    peers.install_from_npm()
    mine, other = mix_of(tool, "", together), mix_of(peers_tool, "{root}/", together)
    async with throwaway_target(mine) as ours, throwaway_target(other, server=peers.FILESYSTEM) as theirs:
        yield {"Stockade": (ours, mine), PEER: (theirs, other)}


async def rate_and_latency(work, tool, peers_tool, together):
    async with sides(tool, peers_tool, together) as both:
        drivers = {name: await agent_of(*side) for name, side in both.items()}
        for driver in drivers.values():
            await measure(driver, 16, calls=WARM_UP // together)
        return [
            Figure(f"{work}, 16 in flight (calls/s)", await alternate(drivers, 16, "rate"), at_least=1.5),
            Figure(f"{work}, one at a time (ms)", await alternate(drivers, 1, "p50_ms"), at_most=0.9),
        ]


async def cat():
    return await rate_and_latency("Cat of 500 files", "Cat", "read_text_file", 1)


async def read_many():
    return await rate_and_latency(f"ReadMany of {TOGETHER} of them", "ReadMany", "read_multiple_files", TOGETHER)


async def cat_blocking():
    async with sides("Cat", "read_text_file") as both:
        with contextlib.ExitStack() as stack:
            clients = {name: stack.enter_context(BlockingClient(*side)) for name, side in both.items()}
            for client in clients.values():
                client.rate(WARM_UP, 16)
            rates = [{name: it.rate(1500, 16) for name, it in clients.items()} for _ in range(ROUNDS)]
            times = [{name: 1000 / it.rate(500, 1) for name, it in clients.items()} for _ in range(ROUNDS)]
    return [
        Figure("Cat of 500 files, blocking client, 16 in flight (calls/s)", medians(rates), at_least=1.5),
        Figure("Cat of 500 files, blocking client, one at a time (mean ms)", medians(times), at_most=0.9),
    ]


ROWS = (cat, cat_blocking, read_many)
