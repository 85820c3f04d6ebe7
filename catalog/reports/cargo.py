"""rustc's diagnostics and libtest's results, as cargo prints them."""

import re

from catalog.reports.report import Problem, Report, of_diagnostics, of_tests

_HEADER = re.compile(r"(error|warning)(\[\w+\])?: .*")
_STATUS = re.compile(r"(?=[ A-Za-z-]{12} ) +[A-Z][a-z-]+ |running \d+ test|Some errors have|For more information")
_PLACE = re.compile(r"^ *--> (.+:\d+:\d+)$\n?", re.MULTILINE)
_TALLY = re.compile(
    r"warning: (`.*` \(.*\) generated|build failed, waiting)|error: (could not (compile|document)|aborting due to"
    r"|(doc)?test failed, to rerun|\d+ targets? failed)"
)
_RESULT = re.compile(r"^\ntest result: \w+\. (\d+) passed; (\d+) failed; (\d+) ignored", re.MULTILINE)
_CAPTURED = re.compile(r"^---- (.+?) stdout ----\n(.*?)(?=^---- .+? stdout ----$|^failures:$|\Z)", re.M | re.S)
_SUCCESSES = re.compile(r"^successes:\n.*?^successes:\n", re.MULTILINE | re.DOTALL)
_FAILED = re.compile(r"^failures:\n((?:    .+\n)+)\ntest result: ", re.MULTILINE)
_RUN = re.compile(r"^running \d+ tests?\n(?:(?!running \d+ test).*\n)*?\ntest result: ", re.MULTILINE)
_PANIC = re.compile(r"panicked at (?:'.*', )?([^\n']+?:\d+):\d+", re.DOTALL)
_FOREIGN_FRAME = re.compile(r"^ +\d+: .*\n(?: +at (?:/rustc/|.*/rustlib/).*\n|(?! +at ))", re.MULTILINE)
_ADVICE = re.compile(r"^note: (run with `RUST_BACKTRACE|Some details are omitted).*\n?", re.MULTILINE)


def scan(log: str) -> tuple[list[Problem], list[str]]:
    blocks: list[list[str]] = []
    unread = []
    inside = False
    for line in log.split("\n"):
        if _HEADER.fullmatch(line):
            blocks.append([line])
            inside = True
        elif inside and not _STATUS.match(line):
            blocks[-1].append(line)
        else:
            inside = False
            unread.append(line)
    problems = []
    for header, *lines in blocks:
        body = "\n".join(line for line in lines if line.strip(" |"))
        # A tally with a cause is the only word of a test program or a compiler that crashed.
        if not _TALLY.match(header) or "Caused by:" in body:
            place = _PLACE.search(body)
            detail = _PLACE.sub("", body, count=1)
            problems.append(Problem(place[1] if place else "", header, detail, header.startswith("error")))
    return problems, unread


def parse_build(log: str) -> Report:
    problems, unread = scan(log)
    return of_diagnostics(problems, unread, "\n".join(line.strip() for line in unread if " Generated " in line))


def parse_tests(log: str) -> Report:
    """libtest's machine format is unstable, so this goes by its closing list and totals, never by what tests print."""
    log = _SUCCESSES.sub("", log)
    own = _CAPTURED.sub("", log)
    results = _RESULT.findall(own)
    if not results:
        return parse_build(log)
    passed, failed, skipped = (sum(map(int, column)) for column in zip(*results, strict=True))
    names = [line.strip() for listed in _FAILED.findall(own) for line in listed.splitlines()]
    failures = []
    for name, body in _CAPTURED.findall(log):
        if name in names:
            names.remove(name)
            failures.append(_failure(name, body))
    failures += [_failure(name, "") for name in names]
    # Tests that are not captured print among cargo's own messages.
    others, _ = scan(_RUN.sub("", own))
    crashes = sum(problem.is_error for problem in others)
    brief = [problem if problem.is_error else Problem(problem.place, problem.message, "", False) for problem in others]
    return of_tests(passed, failed + crashes, skipped, [*failures, *dict.fromkeys(brief)])


def _failure(name: str, body: str) -> Problem:
    if doctest := re.fullmatch(r"(.+?) - .*\(line (\d+)\)", name):
        place = f"{doctest[1]}:{doctest[2]}"
    else:
        place = panic[1] if (panic := _PANIC.search(body)) else ""
    return Problem(place, f"FAILED {name}", _ADVICE.sub("", _FOREIGN_FRAME.sub("", body)))
