"""Maven: its tests from Surefire's JUnit XML, and the rest from its log."""

import re
from collections import Counter
from collections.abc import Sequence

from catalog.reports import compilers, junit
from catalog.reports.report import Problem, Report, of_diagnostics, of_tests

_TOTALS = re.compile(r"Tests run: (\d+), Failures: \d+, Errors: \d+, Skipped: \d+(?:, Flakes: \d+)?$", re.MULTILINE)
_TESTING = re.compile(r" T E S T S$.*?(?:^(?:\[INFO\] )?Results ?:$|\Z)", re.MULTILINE | re.DOTALL)
_FRAME = re.compile(r"^\tat (?:\S+/)?([\w.$]+)\.[^.(]+\((\w+\.\w+):(\d+)\)$", re.MULTILINE)
_FOREIGN_FRAME = re.compile(r"^\tat (?:\S+/)?(?:org\.junit|org\.apache\.maven|junit|java|jdk|sun)\..*\n?", re.MULTILINE)


def parse(log: str, cases: Sequence[junit.Case], *, failed: bool) -> Report | None:
    own = _TESTING.sub("", log)
    verdicts = re.findall(r"^\[INFO\] BUILD (\w+)$", own, re.MULTILINE)
    found, unread = compilers.scan(own)
    # Maven tells each compiler error twice, the second time with its detail behind a prefix.
    problems = list({(problem.place, problem.message): problem for problem in reversed(found)}.values())[::-1]
    if cases or _TOTALS.search(own):
        tally = Counter(case.verdict for case in cases)
        problems += [_failure(case) for case in cases if case.verdict == "failed"]
        report = of_tests(tally["passed"], tally["failed"], tally["skipped"], problems)
    elif verdicts:
        report = of_diagnostics(problems)
    else:
        return None
    goals = re.findall(r"^\[ERROR\] Failed to execute goal .*", own, re.MULTILINE)
    if not failed:
        goals += [line for line in unread if line.startswith("[WARNING] ")]
    verdict = "FAILURE" if failed or verdicts[-1:] == ["FAILURE"] else "SUCCESS"
    return Report(f"BUILD {verdict}: {report.headline}", report.problems, goals, counts=report.counts)


def tests_logged(log: str) -> int:
    """How many tests the log says were run. A project can turn Surefire's reports off, or send them elsewhere."""
    return sum(map(int, _TOTALS.findall(_TESTING.sub("", log))))


def _failure(case: junit.Case) -> Problem:
    trace = _FOREIGN_FRAME.sub("", case.trace)
    place = ""
    if frame := _FRAME.search(trace):
        # Java's frames hold a package and a file's name, but not the source folder.
        place = "/".join([*frame[1].split(".")[:-1], f"{frame[2]}:{frame[3]}"])
    return Problem(place, f"FAILED {'.'.join(filter(None, (case.classname, case.name)))}", trace)
