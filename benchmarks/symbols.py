"""Outline against Python's `ast` and TypeScript's compiler, and Symbol against ripgrep, through a real daemon.

    uv run python -m benchmarks.symbols [--runs 9]

It needs node, ripgrep, PyPI and the npm registry. It exits 1 if Outline differs on any class, function or method, or
if Symbol takes more than three times as long as ripgrep. The two take turns, so that other load falls on both.
"""

import argparse
import ast
import io
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
import tokenize
from collections import Counter
from pathlib import Path

from benchmarks.real_projects import Project, fetch
from tests.harness import Daemon

DJANGO, RXJS, TYPESCRIPT = "5.2.7", "7.8.1", "5.7.2"
MOST_RATIO = 3
NAMES = (
    "get_object_or_404",
    "bulk_create",
    "QuerySet.get",
    "Model",
    "save",
    "filter",
    "get",
    "name",
    "__init__",
    "self",
)
ROW = re.compile(r"( *)(\d+)(?:-(\d+))? (.*)")
# The rows of an outline that are not a class, a function or a method.
OTHER = re.compile(r"= |(export |declare |const )*(interface|type|enum|namespace|module) \w")


def outlined(agent, path):
    """`(first, last, signature)` for each class, function and method, and the ranges of those around it."""
    rows, around = [], []
    for line in agent.ok("Outline", path=path, full=True).splitlines():
        indent, first, last, head = ROW.fullmatch(line).groups()
        del around[len(indent) :]
        lines = (int(first), int(last or first))
        if not OTHER.match(head):
            rows.append((lines, tuple(filter(None, around)), head))
        around += [None] * (len(indent) - len(around)) + [None if OTHER.match(head) else lines]
    return rows


def by_python(path):
    """`(lines, the lines of those around it, name)`. A definition starts at its decorators, or the comments above."""
    source = path.read_bytes()
    tree = ast.parse(source)
    tokens = tokenize.tokenize(io.BytesIO(source).readline)
    comments = {
        token.start[0]: token.start[1]
        for token in tokens
        if token.type == tokenize.COMMENT and token.line.lstrip().startswith("#") and not token.string.startswith("#!")
    }

    def visit(node, around):
        if isinstance(node, ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
            first = min(one.lineno for one in (node, *node.decorator_list))
            while comments.get(first - 1, sys.maxsize) <= node.col_offset:
                first -= 1
            yield (first, node.end_lineno), around, node.name
            around = (*around, (first, node.end_lineno))
        for child in ast.iter_child_nodes(node):
            yield from visit(child, around)

    return list(visit(tree, ()))


def differences(path, expected, rows):
    """Each definition needs a row with its lines, in the same definitions, and with its name as a word."""
    rows = list(rows)
    for lines, around, name in expected:
        word = re.compile(rf"(?<![\w$]){re.escape(name)}(?![\w$])")
        if row := next((row for row in rows if row[:2] == (lines, around) and word.search(row[2])), None):
            rows.remove(row)
        else:
            yield f"{path}: Outline lacks {name} at {lines}"
    yield from (f"{path}: Outline adds {head} at {lines}" for lines, _, head in rows)


def compare(title, agent, expected):
    found = [line for path, defined in expected.items() for line in differences(path, defined, outlined(agent, path))]
    count = sum(map(len, expected.values()))
    print(f"{title}: {count:,} definitions in {len(expected):,} files, {len(found):,} differences", flush=True)
    print(*found[:40], sep="\n", end="\n" * bool(found))
    return count > 0 and not found


def python_definitions(root):
    expected, counts = {}, Counter()
    for path in sorted(root.rglob("*.py")):
        try:
            expected[str(path.relative_to(root))] = by_python(path)
        except SyntaxError:
            counts[path.name] += 1
    print(f"Python itself rejects: {', '.join(counts) or 'nothing'}")
    return expected


def typescript_definitions(root, compiler):
    paths = sorted(str(path.relative_to(root)) for path in root.glob("src/**/*.ts"))
    script = Path(__file__).with_name("symbols.cjs")
    listed = json.loads(
        subprocess.run(["node", script, compiler, *paths], cwd=root, check=True, capture_output=True).stdout
    )
    return {
        path: [(tuple(lines), tuple(map(tuple, around)), name) for lines, around, name in defined]
        for path, defined in listed.items()
    }


def milliseconds(action):
    started = time.perf_counter()
    action()
    return (time.perf_counter() - started) * 1000


def time_symbol(agent, root, name, runs):
    """Nothing that was parsed is kept between calls, so a repeated call does all the work again."""
    ripgrep = ["rg", "--no-config", "--line-number", "--word-regexp", name.rpartition(".")[2], "."]
    actions = (
        lambda: subprocess.run(ripgrep, cwd=root, check=True, capture_output=True),
        lambda: agent.ok("Symbol", name=name),
        lambda: agent.ok("Symbol", name=name, uses=True),
    )
    times = [[milliseconds(action) for action in actions] for _ in range(runs + 1)][1:]
    theirs, ours, with_uses = (statistics.median(column) for column in zip(*times, strict=True))
    is_met = max(ours, with_uses) <= MOST_RATIO * theirs
    figures = f"{theirs:>9.0f}{ours:>9.0f}{ours / theirs:>7.1f}{with_uses:>11.0f}{with_uses / theirs:>7.1f}"
    print(f"{name:<20}{figures}  {'met' if is_met else 'MISSED'}", flush=True)
    return is_met


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=9)
    runs = parser.parse_args().runs
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        django = fetch("django", Project("PyPI", DJANGO, []), folder / "django")
        rxjs = fetch("rxjs", Project("npm", RXJS, []), folder / "rxjs")
        compiler = fetch("typescript", Project("npm", TYPESCRIPT, []), folder / "typescript")
        daemon = Daemon(folder / "home", "[limits]\nresult_bytes = 1048576\n")
        try:
            agent = daemon.connect(django)
            met = [
                compare(f"Django {DJANGO}", agent, python_definitions(django)),
                compare(f"RxJS {RXJS}", daemon.connect(rxjs), typescript_definitions(rxjs, compiler)),
            ]
            print(f"{'Median, in ms':<20}{'ripgrep':>9}{'Symbol':>9}{'ratio':>7}{'with uses':>11}{'ratio':>7}")
            met += [time_symbol(agent, django, name, runs) for name in NAMES]
        finally:
            daemon.close()
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
