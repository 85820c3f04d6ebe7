"""Installs, builds and tests real projects twice, with plain commands and through Stockade, and compares the two.

    .venv/bin/python -m benchmarks.real_projects [NAME...]

It needs PyPI and the npm registry. Both sides start with empty caches, and Stockade has its default settings.
Exits 1 if a step's success, a test count or the files left in the repository differ.
"""

import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tests.harness import Agent, Daemon, git, make_repository, user_environment


@dataclass(frozen=True)
class Step:
    name: str
    commands: list[str]
    tool: str
    arguments: dict[str, Any]


@dataclass(frozen=True)
class Project:
    registry: str
    version: str
    steps: list[Step]


@dataclass
class Run:
    seconds: dict[str, float] = field(default_factory=dict)
    failed: list[str] = field(default_factory=list)
    counts: dict[str, int] = field(default_factory=dict)
    changes: str = ""


def from_pypi(version: str, *for_tests: str) -> Project:
    install = f".venv/bin/pip install --editable . pytest {' '.join(for_tests)}"
    packages = {"packages": [".", "pytest", *for_tests], "editable": True}
    steps = [
        Step("install", ["python3 -m venv .venv", install], "PipInstall", packages),
        Step("build", ["uv build --wheel"], "UvBuild", {"only": "wheel"}),
        Step("test", [".venv/bin/python -m pytest"], "Pytest", {}),
    ]
    return Project("PyPI", version, steps)


def from_npm(version: str, build: str, test: str) -> Project:
    steps = [
        Step("install", ["npm install"], "NpmInstall", {}),
        Step("build", [f"npm run {build}"], "NpmRun", {"script": build}),
        Step("test", [f"npm run {test}"], "NpmRun", {"script": test}),
    ]
    return Project("npm", version, steps)


PROJECTS = {
    "markupsafe": from_pypi("3.0.4"),  # has a C extension, whose tests are skipped if it was not built
    "click": from_pypi("8.5.1"),
    "werkzeug": from_pypi("3.1.9", "cryptography", "ephemeral-port-reserve", "pytest-timeout", "watchdog"),
    "fast-json-stringify": from_npm("8.0.0", build="test:typescript", test="test:unit"),
    "find-my-way": from_npm("9.10.2", build="test:typescript", test="test"),
}


def fetch(name: str, project: Project, folder: Path) -> Path:
    """The published source, as a git repository."""
    folder.mkdir()
    if project.registry == "npm":
        command = f"npm pack {name}@{project.version}"
    else:
        command = f"python3 -m pip download --no-deps --no-binary={name} {name}=={project.version}"
    subprocess.run(shlex.split(command), cwd=folder, env=user_environment(), check=True, capture_output=True)
    subprocess.run(["tar", "--extract", "--no-same-owner", "--file", next(folder.iterdir())], cwd=folder, check=True)
    source = next(path for path in folder.iterdir() if path.is_dir())
    return make_repository(source, {".gitignore": ".venv\nnode_modules\n"})


def counts_in(log: str) -> dict[str, int]:
    """Read without Stockade's parsers, so that they are checked too."""
    spellings = {"passed": "pass", "failed": "fail", "skipped": "skipped"}
    totals = "".join(re.findall(r"^=+ (.*) in [\d.]+s.* =+$", log, re.MULTILINE)[-1:])
    return {
        name: sum(map(int, re.findall(rf"(\d+) {name}", totals) or re.findall(rf"^[#ℹ] {tap} +(\d+)$", log, re.M)))
        for name, tap in spellings.items()
    }


def plainly(project: Project, root: Path) -> Run:
    caches = {name: f"{root}-{name}" for name in ("PIP_CACHE_DIR", "UV_CACHE_DIR", "npm_config_cache")}
    options = {"cwd": root, "env": user_environment() | caches, "stdin": subprocess.DEVNULL, "text": True}
    run = Run()
    for step in project.steps:
        start = time.perf_counter()
        for command in step.commands:
            done = subprocess.run(shlex.split(command), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **options)
        run.seconds[step.name] = time.perf_counter() - start
        if done.returncode:
            run.failed.append(step.name)
            print(f"plain {step.name} failed:\n{done.stdout[-3000:]}", file=sys.stderr)
    run.counts = counts_in(done.stdout)
    run.changes = git(root, "status", "--porcelain")
    return run


def through_stockade(project: Project, agent: Agent) -> Run:
    run = Run()
    for step in project.steps:
        start = time.perf_counter()
        result = agent.call(step.tool, **step.arguments)
        job = result.facts.get("job")
        while result.status == "running":
            result = agent.call("JobWait", job=job)
        run.seconds[step.name] = time.perf_counter() - start
        if result.status != "ok":
            run.failed.append(step.name)
            print(f"Stockade's {step.name} failed:\n{result.text[:4000]}\n{result.remarks}", file=sys.stderr)
    headline = result.text.partition("\n")[0]
    run.counts = {name: sum(map(int, re.findall(rf"(\d+) {name}", headline))) for name in counts_in("")}
    run.changes = git(agent.root, "status", "--porcelain")
    return run


def compare(name: str, folder: Path, daemon: Daemon) -> bool:
    project = PROJECTS[name]
    source = fetch(name, project, folder / name)
    plain = plainly(project, shutil.copytree(source, folder / f"{name}-plain"))
    inside = through_stockade(project, daemon.connect(source))
    daemon.close_agents()
    counts = [" / ".join(map(str, run.counts.values())) for run in (plain, inside)]
    times = [f"{plain.seconds[step.name]:.1f} s, {inside.seconds[step.name]:.1f} s" for step in project.steps]
    overhead = sum(inside.seconds.values()) / sum(plain.seconds.values()) - 1
    print(f"| {name} {project.version} | {' | '.join([*counts, *times])} | {overhead:+.0%} |", flush=True)
    if plain.changes != inside.changes:
        print(f"Different files were left.\nPlain:\n{plain.changes}Stockade:\n{inside.changes}", file=sys.stderr)
    same = (plain.counts, plain.failed, plain.changes) == (inside.counts, inside.failed, inside.changes)
    return same and plain.counts["passed"] > 0


def main(names: list[str]) -> int:
    if unknown := set(names) - PROJECTS.keys():
        sys.exit(f"Unknown: {', '.join(unknown)}. The projects are: {', '.join(PROJECTS)}.")
    print("Counts are passed / failed / skipped. Times are plain, then through Stockade.\n")
    print("| Project | Plain | Stockade | Install | Build | Test | Overhead |\n|---|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory(prefix="real-projects-") as folder:
        daemon = Daemon(Path(folder, "home"))
        try:
            differing = [name for name in names or PROJECTS if not compare(name, Path(folder), daemon)]
        finally:
            daemon.close()
    if differing:
        print(f"\nNot the same through Stockade: {', '.join(differing)}", file=sys.stderr)
    return bool(differing)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
