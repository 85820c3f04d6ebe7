"""CTest, and scripts that may run anything."""

import re
from collections.abc import Sequence

from catalog.reports import cargo, compilers, gotest, javascript, junit, pytest
from catalog.reports.report import Problem, Report, of_diagnostics, of_tests, parsable

_CTEST_CASE = re.compile(
    r"^ *\d+/\d+ Test +#\d+: (.+?) \.+ *([A-Z*].*?) +[\d.]+ sec\n"
    r"((?:(?! *\d+/\d+ Test | +Start +\d+: |\d+% tests passed).*\n)*)",
    re.MULTILINE,
)
_SOURCE_PLACE = re.compile(r"(?<![^\s:(])([^\s:(]+\.\w+)[:(](\d+)\b")


def of_ctest(cases: Sequence[junit.Case], log: str) -> Report:
    """From CTest's JUnit XML, which calls a test skipped even if its program is missing."""
    # Older versions tell of a crash or a timeout only in the list that ends the log. Their XML has no reason then,
    # or blames the output that the test did not live to print.
    listed = re.findall(r"^\t *\d+ - (.+) \((.+)\)", log.rpartition("tests FAILED:")[2], re.MULTILINE)
    reasons = {name: reason for name, reason in listed if reason not in ("Failed", "Not Run")}
    problems = [
        _ctest_failure(case.name, reasons.get(case.name) or case.message or "Failed", parsable(case.output))
        for case in cases
        if case.verdict == "failed" or (case.verdict == "skipped" and not re.match("SKIP_|Disabled|$", case.message))
    ]
    passed = sum(case.verdict == "passed" for case in cases)
    return of_tests(passed, len(problems), len(cases) - passed - len(problems), problems)


def parse_ctest(log: str) -> Report | None:
    cases = _CTEST_CASE.findall(log)
    if not cases:
        return None
    passed = sum(verdict == "Passed" for _, verdict, _ in cases)
    problems = [
        _ctest_failure(name, verdict.replace("***", " ").strip(": "), output)
        for name, verdict, output in cases
        if not re.search("Passed|Skipped|Disabled", verdict)
    ]
    return of_tests(passed, len(problems), len(cases) - passed - len(problems), problems)


def _ctest_failure(name: str, reason: str, output: str) -> Problem:
    # CTest's XML spells out the escape character of a colour.
    output = re.sub(r"\[NON-XML-CHAR-0x1B\]\[[\d;]*m", "", output)
    place = _SOURCE_PLACE.search(output)
    return Problem(":".join(place.groups()) if place else "", f"FAILED {name} ({reason})", output)


def parse_anything(log: str) -> Report | None:
    """Whatever a Makefile or a package's script is seen to have run; None if there is nothing to count."""
    tests = [pytest.parse(log), javascript.parse_tests(log), parse_ctest(log)]
    if "\ntest result: " in log:
        tests.append(cargo.parse_tests(log))
    if re.search(r"--- (PASS|FAIL): |^FAIL\t", log, re.MULTILINE) and "=== RUN" in log:
        tests.append(gotest.parse(log))
    reports = [report for report in tests if report]
    known = {problem.place for report in reports for problem in report.problems}
    found = [*compilers.scan(log)[0], *javascript.parse_eslint(log).problems]
    found += [problem for problem in cargo.scan(log)[0] if problem.place]
    if found := [problem for problem in found if problem.place not in known]:
        reports.append(of_diagnostics(found))
    if not reports:
        return None
    counts: dict[str, int] = {}
    for name, count in (pair for report in reports for pair in report.counts.items()):
        counts[name] = counts.get(name, 0) + count
    return Report(
        "; ".join(report.headline for report in reports),
        [problem for report in reports for problem in report.problems],
        [line for report in reports for line in report.unread],
        "\n".join(report.rest for report in reports if report.rest),
        counts,
    )
