"""What the history costs: in room, in memory, and in time beside a daemon without checkpoints.

    uv run python -m benchmarks.checkpoints [--only edits large trees c npm] [--files 3000 100000]

It needs make, a C compiler and the npm registry, and exits 1 if a target is missed. The two daemons take turns, so
that other load on the machine falls on both.
"""

import argparse
import contextlib
import hashlib
import json
import os
import random
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.large_files import make_tree
from tests.harness import PATIENCE, Daemon, write_tree

PARTS = ("edits", "large", "trees", "c", "npm")
MOST_EXTRA_MS = 2
MOST_RATIO = 1.1
MOST_EDITS_MB = 10
MOST_MEMORY_MB = 150
PACKAGES = {"express": "4.21.2", "typescript": "5.7.2"}
# Without the addresses in its lock file, `npm ci` asks the registry for each package.
QUIET = {f"npm_config_{key}": "false" for key in ("audit", "update_notifier", "omit_lockfile_registry_resolved")}
OFFLINE = {**QUIET, "npm_config_offline": "true"}  # or the registry's delays would drown the difference
MAKEFILE = "app: $(patsubst %.c,%.o,$(wildcard *.c))\n\t$(CC) -o $@ $^\nCFLAGS = -O2 -g\n"


@contextlib.contextmanager
def two_agents(folder, fill):
    """An agent without checkpoints and one with, each in a workspace of its own that `fill` makes."""
    with contextlib.ExitStack() as stack:
        agents = []
        for name, limit in (("off", "checkpoint_bytes = 0\n"), ("on", "")):
            (root := folder / name / "workspace").mkdir(parents=True)
            fill(root)
            daemon = Daemon(folder / name / "home", f"[limits]\npromote_after_s = {PATIENCE}\n{limit}")
            stack.callback(daemon.close)
            agents.append(daemon.connect(root))
        yield agents


def milliseconds(agent, tool, **arguments):
    started = time.perf_counter()
    agent.ok(tool, **arguments)
    return (time.perf_counter() - started) * 1000


def medians(agents, runs, measure):
    """Without checkpoints and with them. The first run of each is a warm-up."""
    times = [[measure(agent) for agent in agents] for _ in range(runs + 1)][1:]
    return [statistics.median(column) for column in zip(*times, strict=True)]


def report(what, off, on, is_met=None):
    verdict = {None: "", True: "met", False: "MISSED"}[is_met]
    print(f"{what:<52}{off:>10.2f}{on:>10.2f}  {verdict}", flush=True)
    return is_met is not False


def on_a_tree(folder, files, runs):
    with two_agents(folder, lambda root: make_tree(root, files)) as agents:
        read = {"path": "package0/module0/file0.py"}
        medians(agents, 20, lambda agent: milliseconds(agent, "Cat", **read))
        started = time.perf_counter()
        first = agents[1].start("Exec", command="true")
        reads = []
        while not first.done():
            reads.append([milliseconds(agent, "Cat", **read) for agent in agents])
            time.sleep(0.005)
        seconds = time.perf_counter() - started
        assert first.result().status == "ok" and "checkpoint" not in first.result().remarks, first.result()
        print(
            f"{files:,} files: the first checkpoint took {seconds:.1f} s and {megabytes_in(folder / 'on/home'):.0f} MB"
        )
        off, on = zip(*reads, strict=True)
        median = statistics.median(off), statistics.median(on)
        met = [report("  Cat meanwhile, median", *median, median[1] - median[0] <= MOST_EXTRA_MS)]
        report("  Cat meanwhile, slowest", max(off), max(on))
        off, on = medians(agents, runs, lambda agent: milliseconds(agent, "Exec", command="true"))
        met.append(report("  A command that changes nothing", off, on, on - off <= MOST_EXTRA_MS))

        def after_an_edit(agent):
            agent.ok("Write", path="edited", content=str(time.time()), mode="overwrite")
            return milliseconds(agent, "Exec", command="true")

        report("  The same, after an edit", *medians(agents, runs, after_an_edit))
        for agent in agents:
            write_tree(agent.root, {"write": "#!/bin/sh\necho $1 > written\n"})
            (agent.root / "write").chmod(0o700)
        writing = lambda agent: milliseconds(agent, "Exec", command="./write", args=[str(time.time())])  # noqa: E731
        report("  A command that changes one file", *medians(agents, runs, writing))
    return all(met)


def megabytes_in(home):
    """All that its histories take on the disk."""
    return sum(path.stat().st_blocks for path in home.glob("state/undo/**/*")) * 512 / 1e6


def many_edits(folder):
    """The file is random hexadecimal, which compresses worse than code or prose."""
    rng, daemon = random.Random(0), Daemon(folder / "home")
    text = "".join(f"{number:06} {rng.randbytes(21).hex()}\n" for number in range(100_000))
    with contextlib.closing(daemon):
        agent = daemon.connect(write_tree(folder / "workspace", {"large.txt": text}))
        agent.ok("Exec", command="true")
        lines = rng.sample(range(1, 100_000), 100)
        times = [milliseconds(agent, "Edit", path="large.txt", old=f"\n{line:06} ", new="\nedited ") for line in lines]
        size = megabytes_in(daemon.home)
        agent.ok("Undo", since="1")
        assert (agent.root / "large.txt").read_text() == text
    verdict = "met" if size <= MOST_EDITS_MB else "MISSED"
    print(f"100 one-line edits of 5 MB: {size:.1f} MB of history, {statistics.median(times):.0f} ms each  {verdict}")
    return size <= MOST_EDITS_MB


def a_gigabyte(folder):
    def digest():
        with open(agent.root / "large", "rb") as file:
            return hashlib.file_digest(file, "sha256").digest()

    with contextlib.closing(Daemon(folder / "home", f"[limits]\npromote_after_s = {PATIENCE}\n")) as daemon:
        agent = daemon.connect(write_tree(folder / "workspace", {"large": b""}), "--allow-command", "rm")
        with open(agent.root / "large", "wb") as file:
            file.writelines(os.urandom(10**6) for _ in range(1000))
        before, saving = digest(), milliseconds(agent, "Exec", command="rm", args=["large"])
        workers = [worker["pid"] for worker in daemon.status()["workers"]]
        peaks = [*map(peak_megabytes, workers)]
        restoring = milliseconds(agent, "Undo")
        status = daemon.status()
        peak = max(*peaks, *(peak_megabytes(one["pid"]) for one in (status, *status["workers"])))
        assert digest() == before
    verdict = "met" if peak <= MOST_MEMORY_MB else "MISSED"
    print(
        f"1 GB: saved in {saving / 1000:.1f} s, restored in {restoring / 1000:.1f} s, {peak:.0f} MB at most  {verdict}"
    )
    return peak <= MOST_MEMORY_MB


def peak_megabytes(pid):
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def c_project(root, sources):
    body = "".join(
        f"double f%d_{n}(double *v, int c) {{ double s = {n}; while (c--) s = s * v[c] + sin(s); return s; }}\n"
        for n in range(30)
    )
    files = {
        f"unit{n}.c": "#include <math.h>\n#include <stdio.h>\n" + body.replace("%d", str(n)) for n in range(sources)
    }
    main = "double sin(double x) { return x; }\nint main(void) { return 0; }\n"
    write_tree(root, {**files, "main.c": main, "Makefile": MAKEFILE, ".gitignore": "*.o\napp\n"})


def c_build(folder, sources, runs):
    def build(agent):
        for made in (*agent.root.glob("*.o"), *agent.root.glob("app")):
            made.unlink()
        return milliseconds(agent, "Make")

    with two_agents(folder, lambda root: c_project(root, sources)) as agents:
        off, on = medians(agents, runs, build)
    return report(f"A clean build of {sources} C files", off, on, on <= off * MOST_RATIO)


def npm_ci(folder, runs):
    def install(agent):
        shutil.rmtree(agent.root / "node_modules")
        return milliseconds(agent, "NpmCi", envs=OFFLINE)

    manifest = json.dumps({"name": "benchmark", "version": "1.0.0", "dependencies": PACKAGES})
    with two_agents(folder, lambda root: write_tree(root, {"package.json": manifest})) as (first, second):
        first.ok("NpmInstall", envs=QUIET)
        shutil.copy(first.root / "package-lock.json", second.root)
        second.ok("NpmCi", envs=QUIET)
        off, on = medians((first, second), runs, install)
    return report("npm ci, from a warm cache", off, on, on <= off * MOST_RATIO)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--files", type=int, nargs="+", default=[3000, 100_000], help="sizes of the trees")
    parser.add_argument("--runs", type=int, default=200, help="of each quick command")
    parser.add_argument("--builds", type=int, default=5, help="runs of the C build and of npm ci")
    parser.add_argument("--sources", type=int, default=100, help="files in the C build")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS, help="the parts to run")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="stockade-benchmark-") as name:
        top = Path(name)
        met = [
            part(top / name) for name, part in (("edits", many_edits), ("large", a_gigabyte)) if name in options.only
        ]
        print(f"{'Milliseconds':<52}{'without':>10}{'with':>10}")
        met += [on_a_tree(top / str(files), files, options.runs) for files in options.files if "trees" in options.only]
        if "c" in options.only:
            met.append(c_build(top / "c", options.sources, options.builds))
        if "npm" in options.only:
            met.append(npm_ci(top / "npm", options.builds))
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
