"""What a parser finds, and the answer that is made of it. The rule that no failure is hidden is kept here."""

import re
from collections.abc import Callable, Iterable, Sequence
from itertools import groupby

from msgspec import Struct
from msgspec.structs import replace

from catalog.context import Context, Finished
from catalog.reports.endings import LOG_TOO_LONG, WARNS, brief_if_ok, ending
from catalog.reports.repeats import without_repeats
from catalog.spec import Args
from protocol.outcome import Outcome, Status
from protocol.text import one_line, printable

_ALARMING = re.compile(
    r"\b(error|fatal|failed|panic(ked)?|abort(ed)?|killed|segmentation fault|undefined reference)\b|\*\*\*|^FAIL",
    re.IGNORECASE,
)
# Stricter than _ALARMING, since tests that pass often speak of errors.
_FAILED_CHECK = re.compile(r"\b(?:fail(?:ed|ure)?|not ok|assertion|panic(?:ked)?|fatal)\b|\berror:", re.IGNORECASE)
_LINES_AFTER_A_CHECK = 6
_ROOM_FOR_A_GAP = 40
_ROOM_FOR_A_BUILDS_WARNINGS = 2500
_LEAST_REPEAT = 120
_MOST_STRAYS = 20
_LONGEST_LINE = 500
_LONGEST_PARSED = 1000


class Problem(Struct, frozen=True):
    place: str
    """`path:line` or `path:line:column`; empty if the program gave none."""
    message: str
    detail: str = ""
    is_error: bool = True


class Report(Struct, frozen=True):
    headline: str
    problems: Sequence[Problem] = ()
    unread: Sequence[str] = ()
    """Lines that the parser could not place. After a failure, the alarming ones are shown."""
    rest: str = ""
    """What else a reader wants, such as a coverage table."""
    counts: dict[str, int] = {}


Parser = Callable[[str], Report | None]


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def of_diagnostics(problems: Iterable[Problem], unread: Sequence[str] = (), rest: str = "") -> Report:
    distinct = list(dict.fromkeys(problems))
    errors = sum(problem.is_error for problem in distinct)
    warnings = len(distinct) - errors
    headline = f"{counted(errors, 'error')}, {counted(warnings, 'warning')}"
    return Report(headline, distinct, unread, rest, {"errors": errors, "warnings": warnings})


def of_tests(
    passed: int, failed: int, skipped: int, problems: Sequence[Problem], unread: Sequence[str] = (), rest: str = ""
) -> Report:
    counts = {"failed": failed, "passed": passed, "skipped": skipped}
    headline = ", ".join(f"{count} {name}" for name, count in counts.items() if count or name == "passed")
    return Report(headline, problems, unread, rest, counts)


def summary(
    parse: Parser, *, with_log: bool = False, is_build: bool = False
) -> Callable[[Args, Finished, Context], Outcome]:
    """A command's `summarise`."""

    def summarise(args: Args, finished: Finished, ctx: Context) -> Outcome:
        outcome = answer(parse, finished, ctx, with_log=with_log, is_build=is_build)
        return unless_empty(outcome, args, finished, brief_if_ok(finished, ctx) if is_build else None)

    return summarise


def unless_empty(outcome: Outcome, args: Args, finished: Finished, instead: Outcome | None = None) -> Outcome:
    """An option such as --version or --showConfig is passed for what it prints, which "0 errors" would hide."""
    if getattr(args, "args", ()) and finished.output.strip() and not any((outcome.facts or {}).values()):
        return instead or finished.outcome()
    return outcome


def matched_nothing(outcome: Outcome, note: str) -> Outcome:
    """Fail a call whose filter selected nothing, where the program itself takes that for a success."""
    return replace(outcome, status=Status.FAILED, notes=(note,))


def ran_no_test(outcome: Outcome) -> bool:
    counts = outcome.facts or {}
    return not outcome.exit_code and "passed" in counts and not any(counts.values())


def answer(
    parse: Parser, finished: Finished, ctx: Context, *, with_log: bool = False, is_build: bool = False
) -> Outcome:
    """The counts, then the problems. `with_log` adds the rest of the log, for programs whose output is the point.

    If it `is_build`, warnings get little room, and a long log is cut to its ending.
    """
    if ctx.piped:
        return finished.outcome()
    report = parse(parsable(finished.text))
    if report is None:
        return brief_if_ok(finished, ctx) if is_build else finished.outcome()
    outcome = answer_with(report, finished, ctx, with_log=with_log, is_build=is_build)
    if not finished.complete:
        outcome.notes += (LOG_TOO_LONG,)
    return outcome


def parsable(text: str) -> str:
    """Printable, and with long lines cut: minified code makes some that a pattern would take minutes over."""
    return "\n".join(line[:_LONGEST_PARSED] for line in printable(text).replace("\r\n", "\n").split("\n"))


def answer_with(
    report: Report, finished: Finished, ctx: Context, *, with_log: bool = False, is_build: bool = False
) -> Outcome:
    """As `answer`, for a report that was read from a machine format."""
    log = printable(finished.text).replace("\r\n", "\n")
    report = replace(report, problems=[_seen_from(ctx.cwd, problem) for problem in report.problems])
    text = render(report, log, ctx, failed=finished.exit_code != 0, with_log=with_log, is_build=is_build)
    notes = []
    if "passed" in report.counts and not (any(report.counts.values()) or report.rest or finished.exit_code or with_log):
        notes.append("No test ran. If some should have, check the filter and the folder.")
    return Outcome(
        text,
        Status.FAILED if finished.exit_code else Status.OK,
        notes=tuple(notes),
        exit_code=finished.exit_code,
        facts=dict(report.counts),
    )


def _seen_from(cwd: str, problem: Problem) -> Problem:
    """Only places are shortened: a path in an assertion's message may be the very thing that is wrong."""
    frame = rf"(?<![\w/.-])(?:file://)?{re.escape(cwd)}/(?=\S+:\d)"
    # A name from a machine format can hold a line break, and so pose as another problem.
    place, message = (one_line(printable(text)) for text in (problem.place.removeprefix(cwd + "/"), problem.message))
    return Problem(place, message, re.sub(frame, "", problem.detail), problem.is_error)


def render(report: Report, log: str, ctx: Context, *, failed: bool, with_log: bool, is_build: bool) -> str:
    problems = sorted(report.problems, key=lambda problem: not problem.is_error)
    errors, budget = sum(problem.is_error for problem in problems), ctx.budget
    if not errors and (failed or report.counts.get("failed")):
        # "0 errors" above a failed command would mislead, and whatever went wrong is only in the log.
        verdict = "it failed" if failed else "its exit code is 0"
        return (f"{report.headline}, but {verdict}. The log:\n" if any(report.counts.values()) else "") + log
    headline = report.headline + (", but its exit code is 0. The log follows." if errors and not failed else "")
    # Either the parser or the exit code is wrong, or failures are missing, and only the log can tell.
    is_doubtful = report.counts.get("failed", 0) > errors or (_says_all_passed(report) if failed else errors > 0)
    with_log = with_log or is_doubtful
    room = budget // 2 if with_log else budget * 3 // 4
    listed = _listed(problems, room, min(room, _ROOM_FOR_A_BUILDS_WARNINGS) if is_build else room)
    parts = [headline, *listed]
    told = [_entry(problem) for problem in problems]
    if with_log:
        rest = "\n".join(without_repeats(log.split("\n"), told, ctx.cwd))
        if is_build and not (is_doubtful and failed):
            rest = ending(rest, _ALARMING) if failed else ending(rest)
        rest = _shortened(rest.strip("\n"), budget * 9 // 10 - sum(map(len, parts)))
        return "\n".join([*parts, "", rest] if rest else parts) + "\n"
    if failed or is_build:
        unread = [line for line in report.unread if (_ALARMING if failed else WARNS).search(line)]
        strays = list(dict.fromkeys(without_repeats(unread, [*told, report.rest], ctx.cwd)))
        label = "" if failed else "Not counted, from the log:"
        parts += [label, *(line[:_LONGEST_LINE] for line in strays[:_MOST_STRAYS])] if strays else []
        if len(strays) > _MOST_STRAYS:
            parts.append(f"… and {len(strays) - _MOST_STRAYS} more such lines in the log")
    if report.rest:
        parts += ["", report.rest.strip("\n")]
    return "\n".join(parts) + "\n"


def _says_all_passed(report: Report) -> bool:
    return "passed" in report.counts and not any(report.counts.get(name) for name in ("failed", "error", "errors"))


def _heading(problem: Problem) -> str:
    return f"{problem.place}: {problem.message}" if problem.place else problem.message


def _detail(problem: Problem) -> str:
    """Without a first frame that says no more than the heading, as pytest's does when a test itself asserts."""
    first, _, rest = (whole := problem.detail.strip("\n")).partition("\n")
    place, _, function = first.partition(": in ")
    return rest if rest and function and place == problem.place and function in problem.message else whole


def _entry(problem: Problem) -> str:
    return f"{_heading(problem)}\n{problem.detail}"


def _listed(problems: Sequence[Problem], room: int, room_for_warnings: int) -> list[str]:
    """The problems' own lines have the first claim on the room, but for a part that is kept for errors' details."""

    def claim(problem: Problem, text: str) -> bool:
        nonlocal room, room_for_warnings
        if len(text) >= (room if problem.is_error else min(room, room_for_warnings)):
            return False
        room -= len(text) + 1
        room_for_warnings -= 0 if problem.is_error else len(text) + 1
        return True

    # A test's line does not say why it failed, and one cause can fail enough tests to fill the room with such lines.
    reserved = min(room // 3, sum(len(problem.detail) for problem in problems if problem.is_error))
    room -= reserved
    lines = []
    for problem in problems:
        line = _heading(problem)
        if not claim(problem, line := line if len(line) <= _LONGEST_LINE else line[:_LONGEST_LINE] + "…"):
            break
        lines.append(line)
    room += reserved
    left_out = problems[len(lines) :]
    share = max(room // max(len(lines), 1), 1500)
    above: list[str] = []
    for index, problem in enumerate(problems[: len(lines)]):
        own = [f"  {line}".rstrip() for line in _detail(problem).split("\n")]
        whole = "\n".join(_unlike(own, above))
        detail, above = _shortened(whole, min(share, 6000)), []
        if problem.detail.strip() and claim(problem, detail):
            lines[index] += "\n" + detail
            above = own
    if left_out:
        errors = sum(problem.is_error for problem in left_out)
        lines.append(f"… and {counted(errors, 'error')} and {counted(len(left_out) - errors, 'warning')} more")
    return lines


def _unlike(lines: list[str], above: list[str]) -> list[str]:
    """One cause often fails many tests. Long runs of lines that the problem above has too are counted."""
    if lines == above and len("".join(lines)) > _LEAST_REPEAT // 4:
        return ["  (the same as above)"]
    known, result = set(above), []
    for is_known, group in groupby(lines, known.__contains__):
        run = list(group)
        is_long = is_known and len(run) > 2 and len("".join(run)) > _LEAST_REPEAT and "\n".join(run) in "\n".join(above)
        result += [f"  ({len(run)} lines as above)"] if is_long else run
    return result


def _shortened(text: str, most: int) -> str:
    """Its start and its end, and between them the first failed checks: one program may run hundreds that pass."""
    if len(text) <= most:
        return text
    checks = _failed_checks(text, most // 6, len(text) - most // 3, most // 2)
    most -= sum(end - start + _ROOM_FOR_A_GAP for start, end in checks)
    head, tail = text[: most // 3], text[-(most * 2 // 3) :]
    head, tail = head.rpartition("\n")[0] or head, tail.partition("\n")[2] or tail
    result, shown_to = head, len(head)
    for start, end in sorted([*checks, (len(text) - len(tail), len(text))]):
        if start > shown_to + 1:
            result += f"\n  … {start - shown_to:,} characters left out\n"
            shown_to = start
        result += text[shown_to:end]
        shown_to = max(shown_to, end)
    return result


def _failed_checks(text: str, start: int, end: int, room: int) -> list[tuple[int, int]]:
    """The offsets of each line that tells of a failure, with the lines after it, which hold the values."""
    spans: list[tuple[int, int]] = []
    lines = re.compile(rf".{{0,{_LONGEST_LINE}}}(?:\n.{{0,{_LONGEST_LINE}}}$){{0,{_LINES_AFTER_A_CHECK}}}", re.M)
    start = text.rfind("\n", 0, start) + 1
    while (found := _FAILED_CHECK.search(text, start, end)) and (after := lines.match(text, found.start())):
        first = max(text.rfind("\n", 0, found.start()) + 1, found.start() - _LONGEST_LINE, start)
        if (room := room - (after.end() - first) - _ROOM_FOR_A_GAP) < 0:
            break
        spans.append((first, start := after.end()))
    return spans
