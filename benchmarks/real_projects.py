"""Installs, builds and tests real projects twice, with plain commands and through Stockade, and compares the two.

    .venv/bin/python -m benchmarks.real_projects [NAME...]

It needs PyPI, the npm registry and Debian's archive, the tests' programs, and autoconf, automake and libtool.
Both sides start with empty caches, and Stockade has `--hands-free` and no other flag.
Exits 1 if a step's success, a test count or the files left in the repository differ.
"""

import contextlib
import os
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

from tests.harness import Agent, Daemon, eventually, git, make_repository, user_environment
from tests.lasting.support import postgres_programs, start_job
from tests.network.servers import free_port


@dataclass(frozen=True)
class Step:
    name: str
    commands: list[str]
    tool: str = ""
    """Without one, each command goes through Exec."""
    arguments: dict[str, Any] = field(default_factory=dict)
    server: str = ""
    """A command that is started first, and runs until the project's last step has ended."""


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


_READY = "ready to accept connections"
_PG8000_NEEDS = ["pytest<9", "pytest-mock", "pytest-benchmark", "pytz"]
_PG8000 = [
    from_pypi("", *_PG8000_NEEDS).steps[0],
    Step("build", ["initdb --no-sync --username=postgres --encoding=UTF8 .venv/db"]),
    Step(
        "test",
        [
            "psql -U postgres -c 'create extension hstore' -c \"alter user postgres with password 'pw'\"",
            # The README's examples ignore PGPORT, and would reach whatever has the host's port 5432.
            ".venv/bin/python -m pytest --benchmark-skip --ignore=test/test_readme.py test",
        ],
        server="postgres -D .venv/db -k '' -c fsync=off",
    ),
]
_POETRY = [
    Step("install", ["poetry install"]),
    Step("build", ["poetry build"]),
    Step("test", ["poetry run pytest tests"]),
]
_AUTOTOOLS = [Step("install", ["./bootstrap", "./configure"]), Step("build", ["make"]), Step("test", ["make check"])]

PROJECTS = {
    "markupsafe": from_pypi("3.0.4"),  # has a C extension, whose tests are skipped if it was not built
    "click": from_pypi("8.5.1"),
    "werkzeug": from_pypi("3.1.9", "cryptography", "ephemeral-port-reserve", "pytest-timeout", "watchdog"),
    "fast-json-stringify": from_npm("8.0.0", build="test:typescript", test="test:unit"),
    "find-my-way": from_npm("9.10.2", build="test:typescript", test="test"),
    "tomlkit": Project("PyPI", "0.15.3", _POETRY),
    "libyaml": Project("Debian", "0.2.5", _AUTOTOOLS),
    "pg8000": Project("PyPI", "1.31.8", _PG8000),
}


def fetch(name: str, project: Project, folder: Path) -> Path:
    """The published source, as a git repository."""
    folder.mkdir()
    if project.registry == "npm":
        command = f"npm pack {name}@{project.version}"
    elif project.registry == "Debian":
        command = f"{_apt_with_sources(folder.with_name(f'{name}-apt'))} source --download-only {name}"
    else:
        command = f"python3 -m pip download --no-deps --no-binary={name} {name}=={project.version}"
    subprocess.run(shlex.split(command), cwd=folder, env=user_environment(), check=True, capture_output=True)
    archive = next(folder.glob(f"*{project.version}*gz"))
    subprocess.run(["tar", "--extract", "--no-same-owner", "--file", archive], cwd=folder, check=True)
    source = next(path for path in folder.iterdir() if path.is_dir())
    return make_repository(source, {".gitignore": ".venv\nnode_modules\n"})


def _apt_with_sources(folder: Path) -> str:
    """An apt-get that knows Debian 12's source packages, and leaves the system's own lists alone."""
    (folder / "lists/partial").mkdir(parents=True)
    keyring = "/usr/share/keyrings/debian-archive-keyring.gpg"
    (folder / "sources.list").write_text(f"deb-src [signed-by={keyring}] http://deb.debian.org/debian bookworm main\n")
    places = {"Etc::sourcelist": folder / "sources.list", "Etc::sourceparts": "-", "State::lists": folder / "lists"}
    apt = ["apt-get", *(f"-oDir::{key}={value}" for key, value in {**places, "Cache": folder}.items())]
    subprocess.run([*apt, "update"], check=True, capture_output=True)
    return shlex.join(apt)


def counts_in(log: str) -> dict[str, int]:
    """Read without Stockade's parsers, so that they are checked too."""
    spellings = {"passed": "pass", "failed": "fail", "skipped": "skip(?:ped)?"}
    totals = "".join(re.findall(r"^=+ (.*) in [\d.]+s.* =+$", log, re.MULTILINE)[-1:])
    return {
        name: sum(map(int, re.findall(rf"(\d+) {name}", totals) or re.findall(rf"(?im)^[#ℹ] {tap}:? +(\d+)$", log)))
        for name, tap in spellings.items()
    }


def plainly(project: Project, root: Path, env: dict[str, str]) -> Run:
    names = ("PIP_CACHE_DIR", "UV_CACHE_DIR", "npm_config_cache", "POETRY_CACHE_DIR")
    env = user_environment() | env | {name: f"{root}-{name}" for name in names}
    options = {"cwd": root, "env": env, "stdin": subprocess.DEVNULL, "stderr": subprocess.STDOUT, "text": True}

    def argv(command: str) -> list[str]:
        refuses_root = os.getuid() == 0 and command.startswith(("initdb", "postgres"))
        return shlex.split(f"unshare --map-user=1000 {command}" if refuses_root else command)

    run = Run()
    with contextlib.ExitStack() as servers:
        for step in project.steps:
            start = time.perf_counter()
            if step.server:
                log = Path(f"{root}.log")
                server = subprocess.Popen(argv(step.server), stdout=servers.enter_context(log.open("w")), **options)
                servers.callback(servers.enter_context(server).terminate)
                eventually(lambda log=log: _READY in log.read_text())
            for command in step.commands:
                if (done := subprocess.run(argv(command), stdout=subprocess.PIPE, **options)).returncode:
                    run.failed.append(step.name)
                    print(f"plain {step.name} failed:\n{done.stdout[-3000:]}", file=sys.stderr)
            run.seconds[step.name] = time.perf_counter() - start
    run.counts = counts_in(done.stdout)
    run.changes = git(root, "status", "--porcelain")
    return run


def through_stockade(project: Project, agent: Agent) -> Run:
    def for_exec(command: str) -> dict[str, Any]:
        program, *args = shlex.split(command)
        return {"command": program, "args": args}

    run = Run()
    for step in project.steps:
        start = time.perf_counter()
        if step.server:
            start_job(agent, _READY, "Exec", **for_exec(step.server))
        for arguments in [step.arguments] if step.tool else map(for_exec, step.commands):
            result = agent.call(step.tool or "Exec", **arguments)
            job, text = result.facts.get("job"), result.text
            while result.status == "running":
                result = agent.call("JobWait", job=job)
                text += result.text
            if result.status != "ok":
                run.failed.append(step.name)
                print(f"Stockade's {step.name} failed:\n{result.text[-4000:]}\n{result.remarks}", file=sys.stderr)
        run.seconds[step.name] = time.perf_counter() - start
    headline = result.text.partition("\n")[0]
    reported = {name: sum(map(int, re.findall(rf"(\d+) {name}", headline))) for name in counts_in("")}
    run.counts = reported if step.tool else counts_in(text)
    run.changes = git(agent.root, "status", "--porcelain")
    return run


def compare(name: str, folder: Path, daemon: Daemon) -> bool:
    project = PROJECTS[name]
    source = fetch(name, project, folder / name)
    path = f"{user_environment()['PATH']}:{postgres_programs()}"
    env = {"PATH": path, "PGHOST": "127.0.0.1", "PGPORT": str(free_port())}
    plain = plainly(project, shutil.copytree(source, folder / f"{name}-plain", symlinks=True), env)
    inside = through_stockade(project, daemon.connect(source, "--hands-free", env=env, approve=None))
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
