"""cargo: rustc's diagnostics as JSON or as text, and libtest's results."""

import re
from collections.abc import Callable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from catalog.reports.report import Problem, Report, of_diagnostics, of_tests, parsable
from catalog.reports.running import decoded
from protocol.limits import MIB
from protocol.text import decode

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
_CRASH = re.compile(
    r"^(running \d+ tests?\n)((?:(?!running \d+ test|test result: ).*\n)*?.*?)(error: test failed, to rerun .*)",
    re.MULTILINE,
)
_NOT_FAILED = re.compile(r"^test .* \.\.\. (ok|ignored.*)\n", re.MULTILINE)
_START = re.compile(r"^running \d+ tests?$", re.MULTILINE)
_PANIC = re.compile(r"panicked at (?:'.*', )?([^\n']+?:\d+):\d+", re.DOTALL)
_FOREIGN_FRAME = re.compile(r"^ +\d+: .*\n(?: +at (?:/rustc/|.*/rustlib/).*\n|(?! +at ))", re.MULTILINE)
_ADVICE = re.compile(r"^note: (run with `RUST_BACKTRACE|Some details are omitted).*\n?", re.MULTILINE)


class _Expansion(Struct):
    span: "_Span"


class _Span(Struct):
    file_name: str
    line_start: int
    column_start: int
    is_primary: bool
    expansion: _Expansion | None = None


class _Diagnostic(Struct):
    level: str
    spans: list[_Span]
    rendered: str

    def problem(self) -> Problem:
        span = next((span for span in self.spans if span.is_primary), None)
        while span and span.expansion and span.file_name.startswith(("/", "<")):
            span = span.expansion.span  # from another crate's macro to where it is used
        place = f"{span.file_name}:{span.line_start}:{span.column_start}" if span else ""
        header, *lines = parsable(self.rendered).split("\n")
        detail = _PLACE.sub("", "\n".join(line for line in lines if line.strip(" |")), count=1)
        return Problem(place, header, detail, self.level.startswith("error"))


class _Message(Struct):
    reason: str
    success: bool = True
    message: _Diagnostic | None = None


class Build:
    """Adds up the lines of `--message-format=json`. What follows the build is a test's or a program's own."""

    def __init__(self) -> None:
        self._diagnostics: dict[Problem, None] = {}
        self._text = bytearray()
        self.has_ended = False
        self.has_failed = False

    def add_text(self, text: bytes) -> None:
        self._text += text
        if len(self._text) > 8 * MIB:
            del self._text[2 * MIB : -2 * MIB]

    def take(self, line: bytes) -> bytes:
        """The line as cargo would have printed it for people."""
        message = None if self.has_ended else decoded(line, _Message)
        if message is None:
            self.add_text(line)
            return line
        self.has_ended = message.reason == "build-finished"
        self.has_failed = not message.success
        if not message.message or (problem := message.message.problem()) in self._diagnostics:
            return b""
        if message.message.level.startswith(("error", "warning")) and not _TALLY.match(problem.message):
            self._diagnostics[problem] = None
        return message.message.rendered.encode()

    def report(self, parse: Callable[[str, Sequence[Problem]], Report]) -> Report:
        """`parse` reads what has no machine format: libtest, and cargo's own errors, such as a build script's."""
        return parse(parsable(decode(bytes(self._text))), list(self._diagnostics))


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


def parse_build(log: str, known: Sequence[Problem] = ()) -> Report:
    problems, unread = scan(log)
    return of_diagnostics(
        [*known, *problems], unread, "\n".join(line.strip() for line in unread if " Generated " in line)
    )


def parse_tests(log: str, known: Sequence[Problem] = ()) -> Report:
    """libtest's machine format is unstable, so this goes by its closing list and totals, never by what tests print."""
    log = _SUCCESSES.sub("", log)
    own = _CAPTURED.sub("", log)
    # A test may print the like, but its program's own totals come last.
    programs = [(text, totals[-1]) for text in _START.split(own) if (totals := _RESULT.findall(text))]
    results = [totals for _, totals in programs]
    # What a program printed before it crashed is the only word of which test did it.
    last_words = {error: _trimmed(_NOT_FAILED.sub("", printed)) for _, printed, error in _CRASH.findall(own)}
    if not results and not last_words:
        return parse_build(log, known)
    passed, failed, skipped = (sum(int(totals[column]) for totals in results) for column in range(3))
    lists = [listed for text, totals in programs if int(totals[1]) for listed in _FAILED.findall(text)[-1:]]
    names = [line.strip() for listed in lists for line in listed.splitlines()]
    failures = []
    for name, body in _CAPTURED.findall(log):
        if name in names:
            names.remove(name)
            failures.append(_failure(name, body))
    failures += [_failure(name, "") for name in names]
    # Tests that are not captured print among cargo's own messages.
    others = list(known)
    for problem in scan(_RUN.sub("", _CRASH.sub(r"\1\3", own)))[0]:
        others.append(replace(problem, detail=f"{last_words.get(problem.message, '').rstrip()}\n{problem.detail}"))
    crashes = sum(problem.is_error for problem in others)
    brief = [problem if problem.is_error else Problem(problem.place, problem.message, "", False) for problem in others]
    return of_tests(passed, failed + crashes, skipped, [*failures, *dict.fromkeys(brief)])


def _failure(name: str, body: str) -> Problem:
    if doctest := re.fullmatch(r"(.+?) - .*\(line (\d+)\)", name):
        place = f"{doctest[1]}:{doctest[2]}"
    else:
        place = panic[1] if (panic := _PANIC.search(body)) else ""
    return Problem(place, f"FAILED {name}", _trimmed(body))


def _trimmed(output: str) -> str:
    return _ADVICE.sub("", _FOREIGN_FRAME.sub("", output))
