"""What masking costs: in a read, and in output of any size."""

import random
import statistics
import string
import time

from benchmarks.compare import CAT, agent_of, cpu_ns, measure
from benchmarks.figure import Figure
from broker.load.run import throwaway_target
from broker.store.masking import MaskedStream, Masker
from protocol.limits import KIB

_ROUNDS = 21
_CALLS = 500
_RANDOM = random.Random(0)
SECRETS = {
    f"SERVICE_{number}_KEY": "".join(_RANDOM.choices(string.ascii_letters + string.digits, k=40))
    for number in range(50)
}


async def masked_read():
    """By the CPU time of the daemon, the worker and the client, in pairs of rounds."""
    async with throwaway_target(CAT) as masked, throwaway_target(CAT) as plain:
        targets = {"50 secrets": masked, "none": plain}
        (masked.root / ".env").write_text("".join(f"{name}={value}\n" for name, value in SECRETS.items()))
        (plain.root / ".env").write_text("DEBUG=true\n")
        plain.env = {name: plain.env[name] for name in ("PATH", "STOCKADE_HOME")}
        masked.env = {name: masked.env[name] for name in plain.env}
        drivers = {name: await agent_of(target, CAT) for name, target in targets.items()}
        for driver in drivers.values():
            await measure(driver, 16, calls=3000)
        workers = {name: [worker["pid"] for worker in it.status()["workers"]] for name, it in targets.items()}

        async def microseconds(name, concurrency):
            before = sum(cpu_ns(targets[name].process.pid, workers[name]).values())
            await measure(drivers[name], concurrency, calls=_CALLS)
            return (sum(cpu_ns(targets[name].process.pid, workers[name]).values()) - before) / _CALLS / 1000

        figures = []
        for concurrency, pace in ((1, "one at a time"), (16, "16 in flight")):
            rounds = [{name: await microseconds(name, concurrency) for name in targets} for _ in range(_ROUNDS)]
            values = {name: statistics.median(one[name] for one in rounds) for name in targets}
            figures.append(Figure(f"CPU time for a 4 KB Cat, {pace} (µs)", values, at_most=1.1))
        return figures


def masked_output():
    """In chunks, as a command's output comes."""
    masker, values = Masker(frozenset(SECRETS.items())), list(SECRETS.values())
    lines = [f"{_RANDOM.getrandbits(128):x} GET /orders/{number} 200 in {number % 97} ms\n" for number in range(20_000)]
    texts = {
        "without secrets": "".join(lines),
        "with a secret in each line": "".join(f"{values[at % 50]} {line}" for at, line in enumerate(lines)),
        "of one line, in which a secret keeps starting": "".join(values[at % 50][:11] for at in range(100_000)),
    }
    figures = []
    for title, text in texts.items():
        seconds = {f"{size} MB": _seconds(masker, text.encode(), size * 10**6) for size in (100, 10)}
        figures.append(Figure(f"Masking output {title} (CPU s)", seconds, at_most=12))
    return figures


def _seconds(masker, data, size):
    stream, chunk, twice = MaskedStream(), 256 * KIB, data * 2
    started = time.process_time()
    for at in range(0, size, chunk):
        start = at % len(data)
        assert SECRETS["SERVICE_0_KEY"].encode() not in stream.feed(
            twice[start : start + min(chunk, size - at)], masker
        )
    return time.process_time() - started


ROWS = (masked_read, masked_output)
