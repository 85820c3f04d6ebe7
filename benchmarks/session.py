"""One round of everyday work: each listed tool, and the plain command that does the same. It can be played again."""

import argparse
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

BIG = "sample/big.py"
BIG_SOURCE = Path(argparse.__file__).read_text()
FILES = {
    "sample/test_sample.py": "def test_sum():\n    assert 1 + 1 == 2\n",
    "sample/pytest.ini": "[pytest]\n",
    "sample/notes.txt": "first\nsecond\nthird\n",
    "sample/Makefile": "all:\n\techo made\n",
    BIG: BIG_SOURCE,
}


@dataclass
class Step:
    tool: str
    arguments: dict[str, Any]
    """The value `<id>` stands for the job or the call that the latest reply named."""
    plain: str = ""
    """Split as a shell would, and run without one."""
    at_most: float | None = 2
    note: str = ""
    expect: str = ""
    """A text that the answer must hold, on both sides."""
    stdin: str | None = None
    """Of the plain command."""

    @property
    def title(self):
        return f"{self.tool} {self.note}".strip()


def steps(number, module, symbol, server):
    """`module` defines `symbol`, and `server` is a git remote that also serves a page."""
    return [*_reading(module, symbol), *_changing(number), *_git(number), *_running(server), *_own(module)]


def _reading(module, symbol):
    definition = f"rg -n '(def|class) {symbol}\\b' ."
    return [
        Step("Cat", {"path": module, "limit": 200}, f"head -n 200 {module}", expect="import"),
        Step("Ls", {}, "ls", expect="sample"),
        Step("Glob", {"pattern": "**/big.py"}, "rg --files -g big.py .", expect=BIG),
        Step("Grep", {"pattern": symbol}, f"rg -n {symbol} .", expect=symbol),
        Step("Outline", {"path": module}, f"rg -n '^\\s*(def|class) ' {module}", expect=symbol),
        Step("Symbol", {"name": symbol}, definition, expect=module),
    ]


def _changing(number):
    def sed(old, new):
        return f"sed -i s/{old}_{number}/{new}_{number}/ {BIG}"

    def both(old, new):
        return f"{old}_{number}", f"{new}_{number}"

    content, notes = f"written_{number} = 1\n{BIG_SOURCE}", "sample/notes.txt"
    edit = dict(zip(("old", "new"), both("written", "edited"), strict=True))
    replace = dict(zip(("pattern", "replacement"), both("edited", "replaced"), strict=True))
    patch = f"--- a/{notes}\n+++ b/{notes}\n@@ -1,3 +1,3 @@\n first\n-second\n+2nd\n third\n"
    write, large = {"path": BIG, "content": content, "mode": "overwrite"}, "of a 100 KB Python file"
    return [
        Step("Write", write, f"sed -i '1s/.*/written_{number} = 1/' {BIG}", 2.5, large),
        Step("Edit", {"path": BIG, **edit}, sed("written", "edited"), 2.5, large),
        Step("Sed", {"paths": [BIG], **replace}, sed("edited", "replaced"), note=large),
        Step("Patch", {"patch": patch}, "git apply", stdin=patch),
        Step("GitRestore", {"paths": [notes]}, f"git restore {notes}"),
        Step("Cp", {"source": notes, "destination": "sample/copy.txt"}, f"cp {notes} sample/copy.txt"),
        Step("Mv", {"source": "sample/copy.txt", "destination": "moved.txt"}, "mv sample/copy.txt moved.txt"),
        Step("Rm", {"paths": ["moved.txt", notes]}, f"rm moved.txt {notes}", note="of two files"),
        Step("Undo", {}, f"git restore {notes}"),
        Step("Rm", {"paths": ["moved.txt"]}, "rm -f moved.txt", note="of one file"),
    ]


def _git(number):
    branch, message = f"round-{number}", f"Round{number}"
    return [
        Step("GitStatus", {}, "git status", expect=BIG),
        Step("GitDiff", {}, "git diff", expect=f"replaced_{number}"),
        Step("GitSwitch", {"branch": branch, "create": True}, f"git switch -c {branch}"),
        Step("GitAdd", {"paths": [BIG]}, f"git add {BIG}", 3, "of one file"),
        Step("GitCommit", {"message": message}, f"git commit -m {message}"),
        Step("GitLog", {"limit": 20}, "git log -20", expect=message),
        Step("GitShow", {}, "git show", expect=f"replaced_{number}"),
        Step("GitPush", {"remote": "origin", "branch": branch}, f"git push origin {branch}", note="to loopback"),
    ]


def _running(server):
    url, login, test = f"{server.base}/objects/page", server.authorization, "sample/test_sample.py"
    curl = shlex.join(["curl", "--fail", "--noproxy", "*", "--header", f"Authorization: {login}", url])
    in_uv = {"command": "python", "args": ["-c", "print(42)"], "envs": {"UV_NO_SYNC": "1"}}
    return [
        Step("Exec", {"command": "wc", "args": ["-l", BIG]}, f"wc -l {BIG}", note="of `wc`", expect=BIG),
        Step("PythonRun", {"code": "print(42)"}, ".venv/bin/python -c print(42)", expect="42"),
        Step("Pytest", {"paths": [test]}, f".venv/bin/pytest {test}", expect="1 passed"),
        Step("RuffCheck", {"paths": [test], "select": ["F"]}, f".venv/bin/ruff check --select=F {test}"),
        Step("UvRun", in_uv, "uv run --no-sync python -c print(42)", expect="42"),
        Step("PipInstall", {"packages": ["pytest"]}, ".venv/bin/pip install pytest", note="of what is installed"),
        Step("Make", {"cwd": "sample"}, "make -C sample", expect="made"),
        Step("HttpRequest", {"url": url, "headers": {"Authorization": login}}, curl, expect="a page"),
    ]


def _own(module):
    """Most have no plain command, and so no target."""
    chain = [{"tool": "Ls", "args": {}}, {"tool": "Cat", "args": {"path": module, "limit": 200}}]
    job = {"command": "sh", "args": ["-c", "echo ready; sleep 60"], "background": True}
    return [
        Step("RunChain", {"steps": chain}, f"sh -c 'ls; head -n 200 {module}'", note="of Ls and Cat", expect="import"),
        Step("Exec", {"command": "seq", "args": ["20000"]}, "seq 20000", note="with 100 KB of output"),
        Step("Output", {"call": "<id>", "offset": 50_000, "limit": 4000}),
        Step("Exec", job, note="in the background"),
        Step("JobWait", {"job": "<id>", "pattern": "ready"}),
        Step("JobOutput", {"job": "<id>"}),
        Step("JobStop", {"job": "<id>"}),
        Step("Info", {}),
        Step("ToolSearch", {"query": "unpack an archive"}),
    ]
