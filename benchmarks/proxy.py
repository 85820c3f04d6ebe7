"""What a connection that the proxy opens costs beside a tunnel, and a cold `npm ci` through each.

    .venv/bin/python -m benchmarks.proxy [connections] [npm]

`npm` needs the npm registry. The two sides take turns, and each figure is the median of their rounds.
"""

import json
import os
import shutil
import ssl
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import psutil

from benchmarks.figure import Figure
from tests.harness import Agent, Daemon, write_tree
from tests.network.servers import Handler, Site, make_certificate

_ROUNDS = 9
_REQUESTS = 100
_MEBIBYTES = 256
_PACKAGES = {"express": "4.21.2", "eslint": "8.57.1", "typescript": "5.6.3", "webpack": "5.97.1", "jest": "29.7.0"}


def take_turns(daemon: Daemon, sides: dict[str, Agent], work: Callable[[Agent], object]) -> list[dict[str, float]]:
    """Each side's seconds by the clock, and those that the daemon spent on a processor."""
    process = psutil.Process(daemon.status()["pid"])
    rounds: dict[str, list[tuple[float, float]]] = {name: [] for name in sides}
    for number in range(_ROUNDS + 1):
        for name in list(sides)[:: 1 if number % 2 else -1]:
            began, used = time.perf_counter(), sum(process.cpu_times()[:2])
            work(sides[name])
            rounds[name].append((time.perf_counter() - began, sum(process.cpu_times()[:2]) - used))
    return [{name: statistics.median(row[at] for row in rows[1:]) for name, rows in rounds.items()} for at in (0, 1)]


def connections(daemon: Daemon, folder: Path) -> list[Figure]:
    certificate, piece = make_certificate(folder), os.urandom(1 << 20)
    Handler.disable_nagle_algorithm = True
    routes = {"/large": lambda handler: handler.pour([piece] * _MEBIBYTES)}
    root, figures = write_tree(folder / "requests", {".env": "KEY=made-up-0123456789\n"}), []
    with Site(routes, certificate) as site:
        flags = {"opened": f"--secret=KEY@{site.host}", "tunnel": f"--allow-host={site.host}"}
        # curl reads its authorities for each connection, so both sides must have as many.
        bundle = Path(ssl.get_default_verify_paths().cafile).read_text() + certificate.read_text()
        env = {"CURL_CA_BUNDLE": write_tree(folder, {"bundle.pem": bundle}) / "bundle.pem"}
        sides = {name: daemon.connect(root, "--hands-free", flag, env=env) for name, flag in flags.items()}
        for title, count, options in (
            ("A new connection and its request", _REQUESTS, f"-H 'Connection: close' '{site.url}/[1-{_REQUESTS}]'"),
            ("A request on a kept connection", _REQUESTS * 10, f"'{site.url}/[1-{_REQUESTS * 10}]'"),
            ("A MiB of a reply", _MEBIBYTES, f"{site.url}/large"),
        ):
            args = ["-c", f'. ./.env; curl -fsS --oauth2-bearer "$KEY" {options} > /dev/null']
            times = take_turns(daemon, sides, lambda agent, args=args: agent.ok("Exec", command="sh", args=args))
            for what, seconds in zip(("ms", "ms of the daemon's processor time"), times, strict=True):
                figures.append(Figure(f"{title}, {what}", {name: s * 1000 / count for name, s in seconds.items()}))
    return figures


def npm(daemon: Daemon, folder: Path) -> list[Figure]:
    root = write_tree(folder / "app", {"package.json": json.dumps({"name": "app", "dependencies": _PACKAGES})})
    sides = {"opened": daemon.connect(root), "tunnel": daemon.connect(root, "--allow-host=registry.npmjs.org")}
    sides["tunnel"].ok("NpmInstall")
    count = len(json.loads((root / "package-lock.json").read_text())["packages"]) - 1

    def install(agent: Agent) -> None:
        for name in ("node_modules", ".cache"):
            shutil.rmtree(root / name, ignore_errors=True)
        agent.ok("NpmCi", envs={"npm_config_cache": str(root / ".cache")})

    clock, processor = take_turns(daemon, sides, install)
    return [
        Figure(f"A cold npm ci of {count} packages, s", clock, at_most=1.2),
        Figure("The daemon's share, s", processor),
    ]


def main() -> None:
    rows = {row.__name__: row for row in (connections, npm)}
    with tempfile.TemporaryDirectory() as folder:
        daemon = Daemon(Path(folder, "home"), '[defaults]\ndisposable = [".cache"]\n[limits]\npromote_after_s = 600\n')
        try:
            for name in sys.argv[1:] or rows:
                print(*rows[name](daemon, Path(folder)), sep="\n", flush=True)
        finally:
            daemon.close()


if __name__ == "__main__":
    main()
