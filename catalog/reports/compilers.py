"""Diagnostics that start with a place: gcc, clang, javac, mypy, go, tsc, CMake and Maven."""

import re

from catalog.reports.repeats import INSTANTIATION
from catalog.reports.report import Problem, Report, of_diagnostics

_LEVEL = r"(?P<message>(?:fatal |internal compiler )?(?:error|warning|note)\b.*)"
_LABELLED = [
    re.compile(pattern)
    for pattern in (
        rf"(?P<path>\S.*?):(?P<line>\d+)(?::(?P<column>\d+))?(?::| -) {_LEVEL}",
        rf"(?P<path>\S.*?)\((?P<line>\d+),(?P<column>\d+)\): {_LEVEL}",
        r"(?P<path>\S.*?):(?P<line>\d+): (?P<message>\*\*\* .*|undefined reference .*)",
        r"CMake (?P<level>Error|(?:Deprecation )?Warning)(?: \(dev\))?"
        r"(?: at (?P<path>.+?):(?P<line>\d+)| in .+?)?(?P<message>(?: \(\w+\))?:.*)",
        r"\[(?P<level>ERROR|WARNING)\] (?P<path>/.+?):\[(?P<line>\d+),(?P<column>\d+)\] (?P<message>.*)",
        r"(?P<message>error TS\d+: .*)",
    )
]
# With --pretty, tsc quotes the source after its line number, at the margin.
_QUOTED_BY_TSC = re.compile(r"(\d+|\.\.\.) ")
# These may come between an error and its notes.
_INCLUDED_FROM = re.compile(r"(In file included| +) from \S.*:\d+[:,]$")
_BARE = re.compile(r"(?:vet: )?(?P<path>\S.*?):(?P<line>\d+)(?::(?P<column>\d+))?: (?P<message>.*)")


def scan(log: str, *, bare: bool = False) -> tuple[list[Problem], list[str]]:
    """The problems, and the other lines. If `bare`, a place needs no `error:` after it."""
    patterns = [*_LABELLED, _BARE] if bare else _LABELLED
    found: list[tuple[Problem, list[str]]] = []
    unread = []
    detail: list[str] | None = None
    causes: list[str] | None = None  # while GCC lists what led to the next message
    for line in log.split("\n"):
        match = next(filter(None, (pattern.match(line) for pattern in patterns)), None)
        if match and match["message"].startswith("note") and detail is not None and not bare:
            detail.append(line)
            causes = None
        elif match:
            detail, causes = causes or [], None
            found.append((_problem(match), detail))
        elif step := INSTANTIATION.match(line):
            causes = causes or []
            if step["line"] and "/include/c++/" not in step["path"]:
                causes.append(line.partition(" [with ")[0])
        elif _INCLUDED_FROM.match(line) or (causes is not None and line.startswith(" ")):
            unread.append(line)
        elif detail is not None and _continues(found[-1][0], line):
            detail.append(line)
        else:
            detail = causes = None
            unread.append(line)
    problems = [
        Problem(problem.place, problem.message, "\n".join(filter(None, lines)), problem.is_error)
        for problem, lines in found
    ]
    return problems, unread


def _continues(problem: Problem, line: str) -> bool:
    return line[:1] in ("", " ", "\t") or bool(problem.message.startswith("error TS") and _QUOTED_BY_TSC.match(line))


def _problem(match: re.Match[str]) -> Problem:
    parts = match.groupdict()
    place = ":".join(filter(None, (parts.get("path"), parts.get("line"), parts.get("column"))))
    message = parts["message"]
    if level := parts.get("level"):
        message = f"{level.lower()}{'' if message[:1] in (':', ' ') else ': '}{message}"
    is_error = not message.startswith(("warning", "note", "deprecation"))
    return Problem(place.removeprefix("./"), message, is_error=is_error)


def parse(log: str) -> Report:
    return of_diagnostics(*scan(log))


def parse_findings(log: str) -> Report:
    """For Go, where every line with a place is a finding."""
    problems, unread = scan(log, bare=True)
    return of_diagnostics(problems, unread, "\n".join(line for line in unread if line.startswith("warning: ")))


def parse_mypy(log: str) -> Report | None:
    problems, unread = scan(log)
    totals = [line for line in unread if line.startswith(("Found ", "Success: "))]
    if not totals:
        return None
    others = [line for line in unread if line and line not in totals]
    counts = {"errors": sum(problem.is_error for problem in problems)}
    return Report(totals[-1], problems, rest="\n".join(others), counts=counts)
