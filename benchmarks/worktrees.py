"""Four agents in four worktrees of click each edit a module, run its whole suite and commit, all at once.

    .venv/bin/python -m benchmarks.worktrees

It needs PyPI. It fails unless each agent's tests see that agent's code, and the four branches merge.
"""

import tempfile
from pathlib import Path

from benchmarks.real_projects import PROJECTS, fetch
from tests.harness import Daemon
from tests.worktrees.team import work_at_once


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        root = fetch("click", PROJECTS["click"], Path(folder, "click"))
        daemon = Daemon(Path(folder, "home"), "[limits]\npromote_after_s = 600\n")
        try:
            daemon.connect(root).ok("PipInstall", packages=[".", "pytest"], editable=True)
            seconds = work_at_once(daemon, root, "click", ["core", "parser", "types", "utils"], ["tests"])
        finally:
            daemon.close()
    for phase, took in zip(("Four worktrees, with their .venv", "Edits and tests", "Commits"), seconds, strict=True):
        print(f"| {phase} | {took:.1f} s |")


if __name__ == "__main__":
    main()
