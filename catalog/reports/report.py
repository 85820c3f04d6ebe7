"""What a parser finds, and the answer that is made of it. The rule that no failure is hidden is kept here."""

import re
from collections.abc import Callable, Iterable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from catalog.context import Context, Finished
from catalog.spec import Args
from protocol.outcome import Outcome, Status
from protocol.text import one_line, printable

_ALARMING = re.compile(
    r"\b(error|fatal|failed|panic(ked)?|abort(ed)?|killed|segmentation fault|undefined reference)\b|\*\*\*|^FAIL",
    re.IGNORECASE,
)
LOG_TOO_LONG = "The log is too long to be summarised whole: search it with Output."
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


def summary(parse: Parser, *, with_log: bool = False) -> Callable[[Args, Finished, Context], Outcome]:
    """A command's `summarise`."""

    def summarise(args: Args, finished: Finished, ctx: Context) -> Outcome:
        return unless_empty(answer(parse, finished, ctx, with_log=with_log), args, finished)

    return summarise


def unless_empty(outcome: Outcome, args: Args, finished: Finished) -> Outcome:
    """An option such as --version or --showConfig is passed for what it prints, which "0 errors" would hide."""
    if getattr(args, "args", ()) and finished.output.strip() and not any((outcome.facts or {}).values()):
        return finished.outcome()
    return outcome


def matched_nothing(outcome: Outcome, note: str) -> Outcome:
    """Fail a call whose filter selected nothing, where the program itself takes that for a success."""
    return replace(outcome, status=Status.FAILED, notes=(note,))


def ran_no_test(outcome: Outcome) -> bool:
    counts = outcome.facts or {}
    return not outcome.exit_code and "passed" in counts and not any(counts.values())


def answer(parse: Parser, finished: Finished, ctx: Context, *, with_log: bool = False) -> Outcome:
    """The counts, then the problems. `with_log` adds the log, for programs whose output is the point."""
    if ctx.piped:
        return finished.outcome()
    report = parse(parsable(finished.text))
    if report is None:
        return finished.outcome()
    outcome = answer_with(report, finished, ctx, with_log=with_log)
    if not finished.complete:
        outcome.notes += (LOG_TOO_LONG,)
    return outcome


def parsable(text: str) -> str:
    """Printable, and with long lines cut: minified code makes some that a pattern would take minutes over."""
    return "\n".join(line[:_LONGEST_PARSED] for line in printable(text).replace("\r\n", "\n").split("\n"))


def answer_with(report: Report, finished: Finished, ctx: Context, *, with_log: bool = False) -> Outcome:
    """As `answer`, for a report that was read from a machine format."""
    log = printable(finished.text).replace("\r\n", "\n")
    report = replace(report, problems=[_seen_from(ctx.cwd, problem) for problem in report.problems])
    text = render(report, log if with_log else "", log, failed=finished.exit_code != 0, budget=ctx.budget)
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


def render(report: Report, shown_log: str, log: str, *, failed: bool, budget: int) -> str:
    problems = sorted(report.problems, key=lambda problem: not problem.is_error)
    errors = sum(problem.is_error for problem in problems)
    if not errors and (failed or report.counts.get("failed")):
        # "0 errors" above a failed command would mislead, and whatever went wrong is only in the log.
        verdict = "it failed" if failed else "its exit code is 0"
        return (f"{report.headline}, but {verdict}. The log:\n" if any(report.counts.values()) else "") + log
    headline = report.headline
    # Either the parser or the exit code is wrong, or failures are missing, and only the log can tell.
    if errors and not failed:
        headline, shown_log = f"{headline}, but its exit code is 0. The log follows.", log
    elif report.counts.get("failed", 0) > errors or (failed and _says_all_passed(report)):
        shown_log = log
    parts = [headline, *_listed(problems, budget // 2 if shown_log else budget * 3 // 4)]
    if shown_log:
        parts += ["", _shortened(shown_log.rstrip("\n"), budget * 9 // 10 - sum(map(len, parts)))]
    elif failed and (strays := list(dict.fromkeys(line for line in report.unread if _ALARMING.search(line)))):
        parts += ["", *(line[:_LONGEST_LINE] for line in strays[:_MOST_STRAYS])]
        if len(strays) > _MOST_STRAYS:
            parts.append(f"… and {len(strays) - _MOST_STRAYS} more such lines in the log")
    if report.rest and not shown_log:
        parts += ["", report.rest.strip("\n")]
    return "\n".join(parts) + "\n"


def _says_all_passed(report: Report) -> bool:
    return "passed" in report.counts and not any(report.counts.get(name) for name in ("failed", "error", "errors"))


def _listed(problems: Sequence[Problem], room: int) -> list[str]:
    """Every problem's own line comes before any problem's detail has a claim on the room."""
    lines = []
    for problem in problems:
        line = f"{problem.place}: {problem.message}" if problem.place else problem.message
        line = line if len(line) <= _LONGEST_LINE else line[:_LONGEST_LINE] + "…"
        if len(line) >= room:
            break
        room -= len(line) + 1
        lines.append(line)
    left_out = problems[len(lines) :]
    share = max(room // max(len(lines), 1), 1500)
    for index, problem in enumerate(problems[: len(lines)]):
        if problem.detail.strip():
            detail = "\n".join(f"  {line}".rstrip() for line in problem.detail.strip("\n").split("\n"))
            detail = _shortened(detail, min(share, 6000))
            if len(detail) < room:
                room -= len(detail) + 1
                lines[index] += "\n" + detail
    if left_out:
        errors = sum(problem.is_error for problem in left_out)
        lines.append(f"… and {counted(errors, 'error')} and {counted(len(left_out) - errors, 'warning')} more")
    return lines


def _shortened(text: str, most: int) -> str:
    if len(text) <= most:
        return text
    head, tail = text[: most // 3], text[-(most * 2 // 3) :]
    head, tail = head.rpartition("\n")[0] or head, tail.partition("\n")[2] or tail
    return f"{head}\n  … {len(text) - len(head) - len(tail):,} characters left out\n{tail}"
