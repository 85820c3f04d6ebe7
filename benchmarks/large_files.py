"""Memory on a 1 GB file, and Grep's time on 50,000 files beside bare ripgrep, through a real daemon.

    uv run python -m benchmarks.large_files

It needs 1.5 GB in the temporary folder, and exits 1 if a target is missed.
"""

import argparse
import contextlib
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from tests.harness import Daemon

MB = 1_000_000
MOST_MEMORY = 100 * MB
MOST_RATIO = 1.2
AGENT = "benchmark"
NEEDLE = "needle_in_the_haystack"


def source_lines(count, seed):
    chance = random.Random(seed)
    words = [f"{chance.choice(['get', 'set', 'read', 'item'])}_{number}" for number in range(2000)]
    return [
        f"    {chance.choice(words)} = {chance.choice(words)}({', '.join(chance.sample(words, 3))})\n"
        for _ in range(count)
    ]


def make_large_file(path, size):
    """Returns its number of lines. Only the last holds the needle."""
    lines = source_lines(10_000, 1)
    block = "".join(lines).encode()
    blocks = size // len(block) + 1
    path.parent.mkdir()
    with path.open("wb") as file:
        for _ in range(blocks):
            file.write(block)
        file.write(f"{NEEDLE}\n".encode())
    return blocks * len(lines) + 1


def make_tree(top, count):
    """Files of about 4 KB, 50 to a folder. Returns how many hold the needle."""
    lines = source_lines(5000, 2)
    for number in range(count):
        path = top / f"package{number // 2500}/module{number // 50}/file{number}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(lines[number % 4900 :][:70]) + f"{NEEDLE}\n" * (number % 1000 == 0))
    return len(range(0, count, 1000))


def high_water_mark(process):
    """The kernel's own peak of a process's resident memory, so that no spike falls between samples."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    return next((int(line.split()[1]) * 1024 for line in status.splitlines() if line.startswith("VmHWM")), 0)


def peak_memory(daemon, agent, tool, arguments):
    """The call's result, and the most that any worker held together with its children."""
    agent.ok(tool, **arguments)
    workers = [psutil.Process(worker["pid"]) for worker in daemon.workers(AGENT)]
    call, peak = agent.start(tool, **arguments), 0
    while True:
        is_done = call.done()
        for worker in workers:
            with contextlib.suppress(psutil.Error, OSError):
                peak = max(peak, sum(map(high_water_mark, [worker, *worker.children(recursive=True)])))
        if is_done:
            return call.result(), peak
        time.sleep(0.005)


def measure_memory(daemon, root, size):
    lines = make_large_file(root / "large.txt", size)
    agent = daemon.connect(root, "--agent", AGENT)
    calls = {
        "Cat, 40 lines from the middle": ("Cat", {"path": "large.txt", "offset": lines // 2, "limit": 40}, 40),
        "Cat, the last 40 lines": ("Cat", {"path": "large.txt", "offset": -40}, 40),
        "Grep, one match at the end": ("Grep", {"path": "large.txt", "pattern": NEEDLE}, 1),
        "Grep, every line matches": ("Grep", {"pattern": "="}, 100),
    }
    print(f"Peak memory of a worker with its children, on a file of {size / MB:,.0f} MB (target: under 100 MB)")
    peaks = []
    for label, (tool, arguments, expected) in calls.items():
        result, peak = peak_memory(daemon, agent, tool, arguments)
        assert result.status == "ok" and len(result.text.splitlines()) == expected and peak, result
        print(f"  {label:32}{peak / MB:6.1f} MB{result.facts['duration_ms']:8.0f} ms")
        peaks.append(peak)
    return max(peaks) < MOST_MEMORY


def measure_search(daemon, root, count, rounds):
    expected = make_tree(root, count)
    agent = daemon.connect(root)
    bare = ["rg", "--no-config", "--line-number", NEEDLE, "."]
    ways = {
        "ripgrep": lambda: subprocess.run(bare, cwd=root, capture_output=True, text=True, check=True).stdout,
        "Grep": lambda: agent.ok("Grep", pattern=NEEDLE, limit=100_000),
    }
    times = {name: [] for name in ways}
    for turn in range(rounds + 1):
        for name in sorted(ways, reverse=turn % 2 == 1):
            started = time.perf_counter()
            output = ways[name]()
            times[name].append(time.perf_counter() - started)
            assert len(output.splitlines()) == expected, output
    medians = {name: statistics.median(taken[1:]) for name, taken in times.items()}  # the first round warms up
    ratio = medians["Grep"] / medians["ripgrep"]
    print(f"Searching {count:,} files, median of {rounds} alternating rounds (target: at most {MOST_RATIO} times)")
    print(f"  ripgrep {medians['ripgrep'] * 1000:.0f} ms, Grep {medians['Grep'] * 1000:.0f} ms: {ratio:.2f} times")
    return ratio <= MOST_RATIO


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--megabytes", type=int, default=1000, help="size of the large file")
    parser.add_argument("--files", type=int, default=50_000, help="files in the tree")
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(Daemon(Path(folder, "home"))) as daemon:
        met = [
            measure_memory(daemon, Path(folder, "large"), options.megabytes * MB),
            measure_search(daemon, Path(folder, "tree"), options.files, options.rounds),
        ]
    print("Both targets are met." if all(met) else "A target is missed.")
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
