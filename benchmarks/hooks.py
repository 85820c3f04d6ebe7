"""What it costs GitAdd and GitCommit to keep a repository whole through its hooks.

    .venv/bin/python -m benchmarks.hooks [STOCKADE]

STOCKADE is another build's command, to compare with. Each figure is the first decile, which other load disturbs least.
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

from tests.git.support import script
from tests.harness import STOCKADE, Daemon, git, make_repository

ROUNDS = 40


def measure(daemon: Daemon, root: Path, loose: int, has_hook: bool) -> str:
    make_repository(root, {f"old/{number}": f"{number}\n" * 200 for number in range(loose)} | {"a.txt": ""})
    git(root, "rm", "-r", "--quiet", "--ignore-unmatch", "old")
    git(root, "-c", "gc.auto=0", "commit", "--quiet", "--allow-empty", "--message=Only objects")
    if has_hook:
        script(root / ".git/hooks/pre-commit", "true")
    agent = daemon.connect(root)
    calls = {"GitAdd": {"paths": ["a.txt"]}, "GitCommit": {"message": "Next"}}
    times: dict[str, list[float]] = {tool: [] for tool in calls}
    for number in range(ROUNDS):
        (root / "a.txt").write_text(f"{number}\n")
        for tool, arguments in calls.items():
            start = time.perf_counter()
            agent.ok(tool, **arguments)
            times[tool].append((time.perf_counter() - start) * 1000)
    quick = " | ".join(f"{statistics.quantiles(taken, n=10)[0]:.0f} ms" for taken in times.values())
    return f"| {loose:,} | {'A hook' if has_hook else 'None'} | {quick} |"


def main() -> None:
    print("| Loose objects | Hooks | GitAdd | GitCommit |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        daemon = Daemon(Path(folder, "home"), command=sys.argv[1] if sys.argv[1:] else STOCKADE)
        try:
            for loose in (0, 5000):
                for has_hook in (False, True):
                    print(measure(daemon, Path(folder, f"{loose}-{has_hook}"), loose, has_hook), flush=True)
        finally:
            daemon.close()


if __name__ == "__main__":
    main()
