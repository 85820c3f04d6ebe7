"""JavaScript's test runners (node:test, tape, Jest, Vitest, Mocha) and ESLint."""

import re
import textwrap

from msgspec import Struct
from msgspec.structs import replace

from catalog.reports.report import Problem, Report, of_diagnostics, of_tests, parsable

_FRAME = re.compile(r"(?<![^\s('\"])(?:file://)?([^\s()'\"]+\.[cm]?[jt]sx?):(\d+):\d+")
# With the line break before it, so that the `{` that opens an error's properties moves to the line above.
_FOREIGN_FRAME = re.compile(
    r"(?:\A|\n)(?:.*(?:[ (]node:|node_modules/).*:\d+:\d+\)?|.* \(<anonymous>\))(?=(?: \{)?(?:\n|\Z))"
)
# Only at the margin: further in, the same words are part of a message or of the values that were compared.
_TAP_NOISE = re.compile(
    r"^(?:---|\.\.\.|(?:duration_ms|type|failureType|location):.*|code: 'ERR_(?:TEST_FAILURE|ASSERTION)')$",
    re.MULTILINE,
)


class _NodeFailure(Struct):
    name: str
    place: str
    trace: str


class NodeResults(Struct):
    """What `reporters/node-test.mjs` writes."""

    passed: int
    skipped: int
    failures: list[_NodeFailure]

    def report(self) -> Report:
        problems = [_failure(failure.name, parsable(failure.trace), failure.place) for failure in self.failures]
        return of_tests(self.passed, len(problems), self.skipped, problems)


def parse_tests(log: str) -> Report | None:
    """A script may run several runners, or one several times: all are added up."""
    reports = [report for runner in (_node, _jest, _vitest, _mocha) if (report := runner(log))]
    if not reports:
        return None
    passed, failed, skipped = (sum(r.counts[name] for r in reports) for name in ("passed", "failed", "skipped"))
    problems = [problem for report in reports for problem in report.problems]
    # Linters and coverage checks often run beside the tests, and can fail too.
    lines = log.split("\n")
    told = {line.strip() for problem in problems for line in problem.detail.split("\n")}
    unread = [line for line in lines if re.match(r"(?i)\S*error\b|.*: error ", line) and line.strip() not in told]
    coverage = [line for line in lines if re.match(r"(File|All files) +\|", line)]
    return of_tests(passed, failed, skipped, problems, unread, "\n".join(coverage))


def _total(pattern: str, text: str) -> int:
    return sum(map(int, re.findall(pattern, text, re.MULTILINE)))


def _failure(name: str, body: str, fallback: str = "") -> Problem:
    body = _FOREIGN_FRAME.sub("", body)
    lines = [line for line in body.split("\n") if line.strip()]
    return Problem(_place(body) or fallback, f"FAILED {' '.join(name.split())}", textwrap.dedent("\n".join(lines)))


def _place(text: str) -> str:
    frame = _FRAME.search(text)
    return ":".join(frame.groups()) if frame else ""


def _tap_failure(name: str, body: str) -> Problem:
    return _failure(name, _TAP_NOISE.sub("", textwrap.dedent(body)), _place(_FOREIGN_FRAME.sub("", body)))


def _node(log: str) -> Report | None:
    """TAP, which tape also writes, and node:test's `spec` reporter."""
    if not re.search(r"^[#ℹ] tests +\d+$", log, re.MULTILINE):
        return None
    problems = [
        _tap_failure(name, body)
        for _, name, body in re.findall(r"^( *)not ok \d+ (?:- )?(.*)\n((?:\1  .*\n|\n)*)", log, re.MULTILINE)
        if "subtestsFailed" not in body and not re.search(r" # (TODO|SKIP)", name)
    ]
    for part in log.split("✖ failing tests:\n")[1:]:
        for place, name, body in re.findall(r"^(?:test at (.*):\d+\n)?✖ (.*)\n((?:  .*\n|\n)*)", part, re.MULTILINE):
            problems.append(_failure(re.sub(r" \([\d.]+ms\)$", "", name), body, place))
    passed, failed, skipped = (
        _total(rf"^[#ℹ] (?:{names}) +(\d+)$", log) for names in ("pass", "fail|cancelled", "skipped|todo")
    )
    return of_tests(passed, failed, skipped, problems)


def _tallied(totals: list[str], problems: list[Problem]) -> Report:
    text = " ".join(totals)
    passed, failed, skipped = (_total(rf"(\d+) (?:{names})", text) for names in ("passed", "failed", "skipped|todo"))
    # A file that cannot be loaded fails without counting as a test.
    return of_tests(passed, max(failed, len(problems)), skipped, problems)


def _jest(log: str) -> Report | None:
    if not (totals := re.findall(r"^Tests: +(.*\d+ total)$", log, re.MULTILINE)):
        return None
    problems = []
    for heading, part in re.findall(r"^ ?FAIL +(\S.*)\n((?:  .*\n|\n)*)", log, re.MULTILINE):
        file = re.sub(r" \(\d[^()]*\)$", "", heading).split()[-1]  # between its project's name and its time
        pieces = re.split(r"^  ● (.*)\n", part, flags=re.MULTILINE)
        cases = zip(pieces[1::2], pieces[2::2], strict=True)
        for problem in (_failure(name, body, file) for name, body in cases if name != "Console"):
            # One broken module fails many files in the same words.
            problems.append(
                problem if file in problem.place else replace(problem, message=f"{problem.message} ({file})")
            )
    return _tallied(totals, list(dict.fromkeys(problems)))


def _vitest(log: str) -> Report | None:
    if not (totals := re.findall(r"^ +Tests  (.*\(\d+\)|no tests)$", log, re.MULTILINE)):
        return None
    problems = [
        _failure(name, body, name.split()[0])
        for names, body in re.findall(r"^((?: FAIL  .*\n)+)((?:(?!⎯).*\n)*)", log, re.MULTILINE)
        for name in re.findall(r" FAIL  (.*)", names)
    ]
    # Errors outside any test, such as a worker's crash, have a heading each and a total of their own.
    strays = re.findall(r"^⎯+ ((?!Unhandled Errors|Failed )[A-Z].*?) ⎯+\n((?:(?!⎯).*\n)*)", log, re.MULTILINE)
    counts = _tallied(totals, problems).counts
    failed = counts["failed"] + max(len(strays), _total(r"^ +Errors  (\d+) error", log))
    return of_tests(counts["passed"], failed, counts["skipped"], problems + [_failure(*stray) for stray in strays])


def _mocha(log: str) -> Report | None:
    if not re.search(r"^  \d+ passing \(", log, re.MULTILINE):
        return None
    problems = []
    for part in re.findall(r"^  \d+ failing\n((?:  .*\n|\n|(?!\s|>|-{5}|={5}).*\n)*)", log, re.MULTILINE):
        for case in re.split(r"^  \d+\) ", part, flags=re.MULTILINE)[1:]:
            name, _, body = case.partition(":\n")
            problems.append(_failure(name, body))
    passed, failed, skipped = (_total(rf"^  (\d+) {name}\b", log) for name in ("passing", "failing", "pending"))
    return of_tests(passed, failed, skipped, problems)


def parse_eslint(log: str) -> Report:
    """The `stylish` format: a file's path, then a row for each of its problems."""
    problems, unread = [], []
    path = ""
    for line in log.split("\n"):
        if path and (row := re.fullmatch(r" +(\d+:\d+) +(error|warning) +(.*)", line)):
            message = re.sub(r"(?<=\S)  +(\S+)$", r" [\1]", row[3].rstrip())
            problems.append(Problem(f"{path}:{row[1]}", f"{row[2]}: {message}", is_error=row[2] == "error"))
        elif line.startswith("/"):
            path = line
        elif not line.startswith("✖") and "potentially fixable" not in line:
            unread.append(line)
    return of_diagnostics(problems, unread)
