"""CTest, Maven, and scripts that may run anything."""

import re

from catalog.reports import cargo, compilers, gotest, javascript, pytest
from catalog.reports.report import Problem, Report, of_diagnostics, of_tests

_CTEST_CASE = re.compile(
    r"^ *\d+/\d+ Test +#\d+: (.+?) \.+ *([A-Z*].*?) +[\d.]+ sec\n"
    r"((?:(?! *\d+/\d+ Test | +Start +\d+: |\d+% tests passed).*\n)*)",
    re.MULTILINE,
)
_SOURCE_PLACE = re.compile(r"(?<![^\s:(])([^\s:(]+\.\w+)[:(](\d+)\b")
_SUREFIRE_TOTALS = re.compile(
    r"Tests run: (\d+), Failures: (\d+), Errors: (\d+), Skipped: (\d+)(?:, Flakes: \d+)?$", re.M
)
_SUREFIRE_CASE = re.compile(
    r"^(?:\[ERROR\] )?(?!Tests run)(\S+?)(?:\(([\w.$]+)\))? +(?:-- )?Time elapsed: .*<<< (?:FAILURE|ERROR)!\n"
    r"((?:(?!\[[A-Z]+\] ).+\n)*)",
    re.MULTILINE,
)
_JAVA_FRAME = re.compile(r"^\tat (?:\S+/)?([\w.$]+)\.[^.(]+\((\w+\.\w+):(\d+)\)\n", re.MULTILINE)
_FOREIGN_JAVA = re.compile(r"^\tat (?:\S+/)?(?:org\.junit|org\.apache\.maven|junit|java|jdk|sun)\..*\n", re.MULTILINE)


def parse_ctest(log: str) -> Report | None:
    cases = _CTEST_CASE.findall(log)
    if not cases:
        return None
    passed = sum(verdict == "Passed" for _, verdict, _ in cases)
    problems = [
        Problem(
            ":".join(place.groups()) if (place := _SOURCE_PLACE.search(output)) else "",
            f"FAILED {name} ({verdict.replace('***', ' ').strip(': ')})",
            output,
        )
        for name, verdict, output in cases
        if not re.search("Passed|Skipped|Disabled", verdict)
    ]
    return of_tests(passed, len(problems), len(cases) - passed - len(problems), problems)


def parse_maven(log: str) -> Report | None:
    verdict = re.search(r"^\[INFO\] (BUILD \w+)$", log, re.MULTILINE)
    found, _ = compilers.scan(log)
    # Maven tells each compiler error twice, the second time with its detail behind a prefix.
    problems = list({(problem.place, problem.message): problem for problem in reversed(found)}.values())[::-1]
    problems += [_java_failure(*case) for case in _SUREFIRE_CASE.findall(log)]
    if totals := _SUREFIRE_TOTALS.findall(log):
        run, failures, errors, skipped = (sum(map(int, column)) for column in zip(*totals, strict=True))
        report = of_tests(run - failures - errors - skipped, failures + errors, skipped, problems)
    elif verdict:
        report = of_diagnostics(problems)
    else:
        return None
    goals = re.findall(r"^\[ERROR\] Failed to execute goal .*", log, re.MULTILINE)
    headline = f"{verdict[1]}: {report.headline}" if verdict else report.headline
    return Report(headline, report.problems, goals, counts=report.counts)


def _java_failure(name: str, test_class: str, trace: str) -> Problem:
    trace = _FOREIGN_JAVA.sub("", trace)
    place = ""
    if frames := _JAVA_FRAME.findall(trace):
        # Java's frames hold a package and a file's name, but not the source folder.
        in_class, file, line = frames[0]
        place = "/".join([*in_class.split(".")[:-1], f"{file}:{line}"])
    return Problem(place, f"FAILED {test_class}{'.' if test_class else ''}{name}", trace)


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
