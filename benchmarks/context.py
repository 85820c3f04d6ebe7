"""Plays five tasks on real projects, in a shell and through Stockade, and compares the bytes that come back.

    .venv/bin/python -m benchmarks.context [--show] [TASK...]

It needs PyPI, Debian's archive and the tests' programs. `--show` prints every call and its answer.
Exits 1 if a side ends wrongly, if Stockade returns more on any task, or if it returns over half in total.
docs/internals/performance.md has the rules that the scripts follow.
"""

import ast
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from benchmarks.real_projects import Project, fetch
from tests.harness import Agent, Daemon, git, user_environment

_WINDOW = 40
"""The lines that a shell user reads at a time, not knowing where a function ends."""


class Side:
    """One way of working on a project, and all that it has been shown."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.calls: list[tuple[str, str]] = []

    def record(self, call: str, answer: str) -> str:
        self.calls.append((call, answer))
        return answer

    @property
    def seen(self) -> str:
        return "".join(answer for _, answer in self.calls)


class Shell(Side):
    def __call__(self, command: str) -> str:
        env = user_environment()
        env["PATH"] = f"{self.root}/.venv/bin:{env['PATH']}"
        options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return self.record(command, subprocess.run(["bash", "-c", command], cwd=self.root, env=env, **options).stdout)

    def read_function(self, path: str, line: int) -> str:
        """From its first line on, until something that is indented no deeper comes into view."""
        text = ""
        while True:
            text += (window := self(f"sed -n '{line},{line + _WINDOW - 1}p' {path}"))
            depth, line = len(text) - len(text.lstrip(" ")), line + _WINDOW
            if not window or re.search(rf"\n {{0,{depth}}}[\w@]", text):
                return text


class Stockade(Side):
    def __init__(self, agent: Agent) -> None:
        super().__init__(agent.root)
        self._agent = agent
        self._listed = agent.tools()

    def __call__(self, tool: str, **arguments: Any) -> str:
        """Only what the tool list offers, as in a real client."""
        assert arguments.keys() <= self._listed[tool]["inputSchema"]["properties"].keys(), (tool, arguments)
        result = self._agent.call(tool, **arguments)
        return self.record(f"{tool} {arguments}", "".join(block["text"] for block in result.raw["content"]))


@dataclass(frozen=True)
class Task:
    project: str
    prepare: Callable[[Path, Path], None]
    """Takes the downloads' folder, and the place for one side's copy."""
    in_shell: Callable[[Shell], None]
    in_stockade: Callable[[Stockade], None]
    check: Callable[[Side, Path], bool]


def found(pattern: str, answer: str) -> tuple[str, ...]:
    """How a script learns a path or a line: from an answer that its side has had."""
    match = re.search(pattern, answer, re.MULTILINE)
    assert match, f"{pattern!r} is not in:\n{answer}"
    return match.groups()


@cache
def source(downloads: Path, name: str, version: str) -> Path:
    return fetch(name, Project("Debian" if name == "libyaml" else "PyPI", version, []), downloads / f"{name}-{version}")


def quietly(root: Path, command: str) -> bool:
    return not subprocess.run(command.split(), cwd=root, env=user_environment(), capture_output=True).returncode


def has_seen(side: Side, lines: list[str]) -> bool:
    return bool(lines) and all(line in side.seen for line in lines)


# Read a method: "What does QuerySet.get_or_create do?"


def django(downloads: Path, root: Path) -> None:
    shutil.copytree(source(downloads, "django", "5.2.20"), root, symlinks=True)


def read_in_shell(shell: Shell) -> None:
    path, line = found(r"^(\S+/query\.py):(\d+):", shell("git grep -n 'def get_or_create('"))
    shell.read_function(path, int(line))


def read_in_stockade(call: Stockade) -> None:
    call("Symbol", name="QuerySet.get_or_create", source=True)


def has_read_the_method(side: Side, downloads: Path) -> bool:
    text = (side.root / "django/db/models/query.py").read_text()
    method = next(node for node in ast.walk(ast.parse(text)) if getattr(node, "name", "") == "get_or_create")
    return has_seen(side, text.splitlines()[method.lineno - 1 : method.end_lineno])


# Fix a bug: "A test fails. Fix the code." It is click's issue 3019, which 8.3.1 fixed in `prompt` and in `confirm`.

_TERMUI = "src/click/termui.py"
_FIXES = {
    "prompt": {'echo(text.rstrip(" ")': "echo(text[:-1]", 'f(" ")': "f(text[-1:])"},
    "confirm": {'echo(prompt.rstrip(" ")': "echo(prompt[:-1]", 'prompt_func(" ")': "prompt_func(prompt[-1:])"},
}


def click_without(downloads: Path, root: Path, path: str) -> None:
    """Release 8.3.1, installed, with one file as it was in 8.3.0."""
    shutil.copytree(source(downloads, "click", "8.3.1"), root)
    shutil.copyfile(source(downloads, "click", "8.3.0") / path, root / path)
    (root / ".git/info/exclude").write_text("__pycache__\n")
    git(root, "commit", "--all", "--amend", "--no-edit")
    assert quietly(root, "uv venv") and quietly(root, "uv pip install --editable . pytest<9")


def fix_in_shell(shell: Shell) -> None:
    answer = shell("pytest -q")
    for _ in _FIXES:
        (name,) = found(r"click\.(\w+)\(.*\n.*\n>", answer)
        path, line = found(r"^(\S+):(\d+):", shell(f"git grep -n 'def {name}(' src"))
        code = shell.read_function(path, int(line))
        assert all(old in code for old in _FIXES[name])
        shell(f"sed -i '{'; '.join(f's/{old}/{new}/' for old, new in _FIXES[name].items())}' {path}")
        answer = shell("pytest -q")


def fix_in_stockade(call: Stockade) -> None:
    answer = call("Pytest")
    for _ in _FIXES:
        (name,) = found(r"click\.(\w+)\(", answer)
        (path,) = found(r"\A(\S+):", code := call("Symbol", name=name, path="src", source=True))
        assert all(old in code for old in _FIXES[name])
        call("Edit", path=path, edits=[{"old": old, "new": new} for old, new in _FIXES[name].items()])
        answer = call("Pytest")


def has_passed(side: Side) -> bool:
    last = side.calls[-1][1]
    return bool(re.search(r"\d{4} passed", last)) and not re.search(r"\d (failed|error)", last)


def has_fixed_the_bug(side: Side, downloads: Path) -> bool:
    def statements(root: Path) -> str:
        return re.sub(r'(?s)""".*?"""', "", ast.unparse(ast.parse((root / _TERMUI).read_text())))

    return has_passed(side) and statements(side.root) == statements(source(downloads, "click", "8.3.1"))


# Rename across files: "Rename get_random_string to random_token, in code, tests and docs."

_OLD, _NEW = "get_random_string", "random_token"


def rename_in_shell(shell: Shell) -> None:
    shell(f"git grep -nw {_OLD}")
    shell(rf"git grep -lw {_OLD} | xargs sed -i 's/\b{_OLD}\b/{_NEW}/g'")
    shell("git diff --stat")


def rename_in_stockade(call: Stockade) -> None:
    call("Grep", pattern=rf"\b{_OLD}\b")
    call("Sed", pattern=rf"\b{_OLD}\b", replacement=_NEW, paths=["."])


def has_renamed(side: Side, downloads: Path) -> bool:
    original = source(downloads, "django", "5.2.20")
    paths = git(original, "grep", "-lw", _OLD).split()
    wanted = {path: re.sub(rf"\b{_OLD}\b", _NEW, (original / path).read_text()) for path in paths}
    return wanted == {path: (side.root / path).read_text() for path in git(side.root, "diff", "--name-only").split()}


# Repair a build: "It no longer compiles. Repair it, and run the tests." The fault is ours: a member's name is wrong.

_RIGHT, _WRONG = "parser->problem_offset = offset;", "parser->error_offset = offset;"


def broken_libyaml(downloads: Path, root: Path) -> None:
    shutil.copytree(source(downloads, "libyaml", "0.2.5"), root)
    reader = root / "src/reader.c"
    reader.write_text(reader.read_text().replace(_RIGHT, _WRONG))
    (root / ".gitignore").write_text("build\n")
    git(root, "commit", "--all", "--amend", "--no-edit")
    assert quietly(root, "cmake -S . -B build")


def repair_in_shell(shell: Shell) -> None:
    path, line = found(r"(src/\S+):(\d+):\d+: error", shell("cmake --build build 2>&1 | tail -n 20"))
    shell(f"sed -n '{int(line) - 5},{int(line) + 5}p' {path}")
    (member,) = found(r"(\w+_offset);", shell("git grep -n '_offset;' include"))
    shell(f"sed -i '{line}s/error_offset/{member}/' {path}")
    shell("cmake --build build 2>&1 | tail -n 5")
    shell("ctest --test-dir build | tail -n 5")


def repair_in_stockade(call: Stockade) -> None:
    path, line = found(r"(src/\S+):(\d+):\d+: error", call("CmakeBuild"))
    call("Cat", path=path, offset=int(line) - 5, limit=11)
    (member,) = found(r"(\w+_offset);", call("Grep", pattern="_offset;", path="include"))
    call("Edit", path=path, old="error_offset", new=member)
    call("CmakeBuild")
    call("Ctest")


def has_repaired_the_build(side: Side, downloads: Path) -> bool:
    right, now = ((root / "src/reader.c").read_text() for root in (source(downloads, "libyaml", "0.2.5"), side.root))
    return now == right and "passed" in side.calls[-1][1] and quietly(side.root, "ctest --test-dir build")


# Review a branch: "Review this branch, and check that its tests pass." It is click's pull request 3055.

_PAGER = "src/click/_termui_impl.py"


def click_on_a_branch(downloads: Path, root: Path) -> None:
    click_without(downloads, root, _PAGER)
    git(root, "switch", "--create", "pager")
    shutil.copyfile(source(downloads, "click", "8.3.1") / _PAGER, root / _PAGER)
    git(root, "commit", "--all", "--message=Pass the pager its arguments")


def review_in_shell(shell: Shell) -> None:
    shell("git log --oneline main..")
    shell("git diff --stat main...")
    shell("git diff main...")
    shell("pytest -q")


def review_in_stockade(call: Stockade) -> None:
    call("GitLog", ref="main..HEAD")
    call("GitDiff", ref="main...HEAD", stat=True)
    call("GitDiff", ref="main...HEAD")
    call("Pytest")


def has_reviewed(side: Side, downloads: Path) -> bool:
    changed = re.findall(r"^[-+](?![-+]).*", git(side.root, "diff", "main...HEAD"), re.MULTILINE)
    return has_seen(side, [*changed, "Pass the pager its arguments"]) and has_passed(side)


TASKS = {
    "read": Task("Django 5.2.20", django, read_in_shell, read_in_stockade, has_read_the_method),
    "fix": Task(
        "click 8.3.1", lambda *where: click_without(*where, _TERMUI), fix_in_shell, fix_in_stockade, has_fixed_the_bug
    ),
    "rename": Task("Django 5.2.20", django, rename_in_shell, rename_in_stockade, has_renamed),
    "build": Task("libyaml 0.2.5", broken_libyaml, repair_in_shell, repair_in_stockade, has_repaired_the_build),
    "review": Task("click 8.3.1", click_on_a_branch, review_in_shell, review_in_stockade, has_reviewed),
}


def play(name: str, folder: Path, daemon: Daemon) -> tuple[Side, Side]:
    task = TASKS[name]
    # Names of one length, since programs print them.
    task.prepare(folder, plain := folder / f"{name}-a")
    task.prepare(folder, inside := folder / f"{name}-b")
    task.in_shell(shell := Shell(plain))
    task.in_stockade(stockade := Stockade(daemon.connect(inside)))
    daemon.close_agents()
    return shell, stockade


def row(name: str, project: str, shells: list[Side], stockades: list[Side]) -> float:
    calls = [sum(len(side.calls) for side in sides) for sides in (shells, stockades)]
    sizes = [sum(len(side.seen.encode()) for side in sides) for sides in (shells, stockades)]
    ratio = sizes[1] / sizes[0]
    print(f"| {name} | {project} | {calls[0]} | {sizes[0]:,} | {calls[1]} | {sizes[1]:,} | {ratio:.2f} |", flush=True)
    return ratio


def main(arguments: list[str]) -> int:
    names = [argument for argument in arguments if argument != "--show"] or list(TASKS)
    if unknown := set(names) - TASKS.keys():
        sys.exit(f"Unknown: {', '.join(unknown)}. The tasks are: {', '.join(TASKS)}.")
    print("| Task | Project | Shell calls | Shell bytes | Stockade calls | Stockade bytes | Ratio |")
    print("|---|---|---|---|---|---|---|")
    faults, shells, stockades = [], [], []
    with tempfile.TemporaryDirectory(prefix="context-") as place:
        # On a busy machine a test run would become a job, and that would change the figures.
        daemon = Daemon((folder := Path(place)) / "home", "[limits]\npromote_after_s = 230\n")
        try:
            for name in dict.fromkeys(names):
                shell, stockade = play(name, folder, daemon)
                shells.append(shell)
                stockades.append(stockade)
                for call, answer in (*shell.calls, *stockade.calls) if "--show" in arguments else ():
                    print(f"\n>>> {call}    ({len(answer.encode()):,} bytes)\n{answer}", file=sys.stderr)
                for side in (shell, stockade):
                    if not TASKS[name].check(side, folder):
                        faults.append(f"{name}: the {type(side).__name__} side did not reach the right end.")
                if row(name, TASKS[name].project, [shell], [stockade]) > 1:
                    faults.append(f"{name}: Stockade returned more than the shell.")
        finally:
            daemon.close()
    if row("Total", "", shells, stockades) > 0.5 and set(names) == TASKS.keys():
        faults.append("In total, Stockade returned more than half of what the shell did.")
    print(*faults, sep="\n", file=sys.stderr)
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
