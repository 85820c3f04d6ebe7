"""Installs, builds and tests real projects twice, with plain commands and through Stockade, and compares the two.

    .venv/bin/python -m benchmarks.real_projects [--worktree] [NAME...]

It needs PyPI, the npm registry and Debian's archive, the tests' programs, and autoconf, automake and libtool.
Both sides start with empty caches, and Stockade has `--hands-free` and no other flag, or also a fresh
`--worktree`.
Exits 1 if a step's success, a test count or the files left in the repository differ.
"""

import argparse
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
from tests.toolchains.registries import Registry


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
    edit: tuple[str, str, str] | None = None
    """A file, and a text in it with its replacement."""
    pnpm: str = ""
    """The version that the plain side installs first. Neither side finds one on PATH."""
    gems: tuple[str, ...] = ()
    """Debian's packages of the gems that it needs, which a mirror on loopback serves."""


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

_UTILS = "@rollup/pluginutils"
_ROLLUP_PLUGINS = Project(
    "Debian 13",
    "6.0.0",
    [
        Step("install", ["pnpm install --frozen-lockfile"], "PnpmInstall", {"frozen": True}),
        Step("build", [f"pnpm --filter={_UTILS} run build"], "PnpmRun", {"script": "build", "workspace": _UTILS}),
        Step("test", [f"pnpm --filter={_UTILS} --filter=@rollup/plugin-json run test --tap"]),
    ],
    edit=("package.json", '"private": true,', '"private": true, "packageManager": "pnpm@7.33.7",'),  # as its lock file
    pnpm="7.33.7",
)
_I18N = Project(
    "Debian 13",
    "1.14.7",
    [
        Step("install", ["bundle install"]),
        Step("build", ["gem build i18n.gemspec"]),
        Step("test", ["bundle exec rake"]),
    ],
    edit=("Gemfile", "'mocha', '~> 2.1.0'", "'mocha', '~> 2.1'"),  # Debian has a later one
    gems=("ruby-concurrent", "ruby-mocha", "ruby-test-declarative"),
)
_DEBIAN = {"Debian": "bookworm", "Debian 13": "trixie"}

PROJECTS = {
    "markupsafe": from_pypi("3.0.4"),  # has a C extension, whose tests are skipped if it was not built
    "click": from_pypi("8.5.1"),
    "werkzeug": from_pypi("3.1.9", "cryptography", "ephemeral-port-reserve", "pytest-timeout", "watchdog"),
    "fast-json-stringify": from_npm("8.0.0", build="test:typescript", test="test:unit"),
    "find-my-way": from_npm("9.10.2", build="test:typescript", test="test"),
    "tomlkit": Project("PyPI", "0.15.3", _POETRY),
    "libyaml": Project("Debian", "0.2.5", _AUTOTOOLS),
    "pg8000": Project("PyPI", "1.31.8", _PG8000),
    "node-rollup-plugin-json": _ROLLUP_PLUGINS,  # its source is the whole monorepo of Rollup's plugins
    "ruby-i18n": _I18N,
}


def fetch(name: str, project: Project, folder: Path) -> Path:
    """The published source, as a git repository."""
    folder.mkdir()
    if project.registry == "npm":
        command = f"npm pack {name}@{project.version}"
    elif project.registry in _DEBIAN:
        command = f"{_apt(folder.with_name(f'{name}-apt'), 'deb-src', project)} source --download-only {name}"
    else:
        command = f"python3 -m pip download --no-deps --no-binary={name} {name}=={project.version}"
    subprocess.run(shlex.split(command), cwd=folder, env=user_environment(), check=True, capture_output=True)
    archive = next(path for path in folder.glob(f"*{project.version}*[gx]z") if ".debian." not in path.name)
    subprocess.run(["tar", "--extract", "--no-same-owner", "--file", archive], cwd=folder, check=True)
    source = next(path for path in folder.iterdir() if path.is_dir())
    if project.edit:
        file, old, new = project.edit
        (source / file).write_text((source / file).read_text().replace(old, new))
    return make_repository(source, {".gitignore": ".venv\nnode_modules\n"})


def serve_gems(project: Project, mirror: Registry, folder: Path) -> None:
    """Pack Debian's copies as gems again."""
    subprocess.run(
        [*shlex.split(_apt(folder, "deb", project)), "download", *project.gems],
        cwd=folder,
        check=True,
        capture_output=True,
    )
    sources = {}
    for package in folder.glob("*.deb"):
        subprocess.run(["dpkg-deb", "--extract", package, top := package.with_suffix("")], check=True)
        for spec in top.glob("usr/share/rubygems-integration/all/specifications/*.gemspec"):
            sources[spec] = spec.parents[1] / "gems" / spec.stem
            if (older_layout := top / "usr/lib/ruby/vendor_ruby").exists():
                shutil.copytree(older_layout, sources[spec] / "lib")
    mirror.add_gems(sources)


def _apt(folder: Path, kind: str, project: Project) -> str:
    """An apt-get that knows the project's release of Debian, and leaves the system's own lists alone."""
    (folder / "lists/partial").mkdir(parents=True)
    keyring = "/usr/share/keyrings/debian-archive-keyring.gpg"
    (folder / "sources.list").write_text(
        f"{kind} [signed-by={keyring}] http://deb.debian.org/debian {_DEBIAN[project.registry]} main\n"
    )
    places = {"Etc::sourcelist": folder / "sources.list", "Etc::sourceparts": "-", "State::lists": folder / "lists"}
    apt = ["apt-get", *(f"-oDir::{key}={value}" for key, value in {**places, "Cache": folder}.items())]
    subprocess.run([*apt, "update"], check=True, capture_output=True)
    return shlex.join(apt)


def counts_in(log: str) -> dict[str, int]:
    """Read without Stockade's parsers, so that they are checked too."""
    spellings = {"passed": "pass", "failed": "fail", "skipped": "skip(?:ped)?"}
    if minitest := re.search(r"(\d+) runs, \d+ assertions, (\d+) failures, (\d+) errors, (\d+) skips", log):
        runs, failures, errors, skips = map(int, minitest.groups())
        return {"passed": runs - failures - errors - skips, "failed": failures + errors, "skipped": skips}
    log = re.sub(r"(?m)^\S+ test: ", "", log)  # pnpm names the package before each line
    totals = "".join(re.findall(r"^=+ (.*) in [\d.]+s.* =+$", log, re.MULTILINE)[-1:])
    return {
        name: sum(map(int, re.findall(rf"(\d+) {name}", totals) or re.findall(rf"(?im)^[#ℹ] {tap}:? +(\d+)$", log)))
        for name, tap in spellings.items()
    }


def plainly(project: Project, root: Path, env: dict[str, str]) -> Run:
    names = ("PIP_CACHE_DIR", "UV_CACHE_DIR", "npm_config_cache", "POETRY_CACHE_DIR", "GEM_HOME")
    names += ("npm_config_prefix", "PNPM_HOME", "BUNDLE_USER_HOME", *["XDG_CACHE_HOME"] * bool(project.pnpm))
    env = user_environment() | env | {name: f"{root}-{name}" for name in names}
    env["PATH"] = f"{env['npm_config_prefix']}/bin:{env['GEM_HOME']}/bin:{env['PATH']}"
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
            first = [f"npm install --global pnpm@{project.pnpm}"] * bool(project.pnpm and step is project.steps[0])
            for command in [*first, *step.commands]:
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
    run.changes = git(re.findall(r"(?m)^root: (.*)", agent.ok("Info"))[0], "status", "--porcelain")
    return run


def compare(name: str, folder: Path, daemon: Daemon, mirror: Registry, flags: list[str]) -> bool:
    project = PROJECTS[name]
    source = fetch(name, project, folder / name)
    path = f"{user_environment()['PATH']}:{postgres_programs()}"
    if project.pnpm:
        path = ":".join(folder for folder in path.split(":") if not os.path.exists(f"{folder}/pnpm"))
    env = {"PATH": path, "PGHOST": "127.0.0.1", "PGPORT": str(free_port())}
    if project.gems:
        serve_gems(project, mirror, folder / f"{name}-gems")
        env["BUNDLE_MIRROR__ALL"] = mirror.url
    plain = plainly(project, shutil.copytree(source, folder / f"{name}-plain", symlinks=True), env)
    inside = through_stockade(project, daemon.connect(source, "--hands-free", *flags, env=env, approve=None))
    daemon.close_agents()
    counts = [" / ".join(map(str, run.counts.values())) for run in (plain, inside)]
    times = [f"{plain.seconds[step.name]:.1f} s, {inside.seconds[step.name]:.1f} s" for step in project.steps]
    overhead = sum(inside.seconds.values()) / sum(plain.seconds.values()) - 1
    print(f"| {name} {project.version} | {' | '.join([*counts, *times])} | {overhead:+.0%} |", flush=True)
    if plain.changes != inside.changes:
        print(f"Different files were left.\nPlain:\n{plain.changes}Stockade:\n{inside.changes}", file=sys.stderr)
        print(daemon.cli("approvals").stdout, file=sys.stderr)  # it lists what was set aside
    same = (plain.counts, plain.failed, plain.changes) == (inside.counts, inside.failed, inside.changes)
    return same and plain.counts["passed"] > 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--worktree", dest="flags", action="store_const", const=["--worktree=fresh"], default=[])
    parser.add_argument("names", nargs="*", metavar="NAME")
    names, flags = (given := parser.parse_args()).names, given.flags
    if unknown := set(names) - PROJECTS.keys():
        sys.exit(f"Unknown: {', '.join(unknown)}. The projects are: {', '.join(PROJECTS)}.")
    print("Counts are passed / failed / skipped. Times are plain, then through Stockade.\n")
    print("| Project | Plain | Stockade | Install | Build | Test | Overhead |\n|---|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory(prefix="real-projects-") as folder, Registry(f"{folder}/mirror") as mirror:
        daemon = Daemon(Path(folder, "home"))
        try:
            differing = [name for name in names or PROJECTS if not compare(name, Path(folder), daemon, mirror, flags)]
        finally:
            daemon.close()
    if differing:
        print(f"\nNot the same through Stockade: {', '.join(differing)}", file=sys.stderr)
    return bool(differing)


if __name__ == "__main__":
    sys.exit(main())
