"""pytest: what `reporters/stockade_report.py` writes, and its terminal report where a script ran it."""

import re

from msgspec import Struct

from catalog.reports.report import Problem, Report, parsable

_TOTALS = re.compile(r"^(?:=+ )?((?:\d+ [a-z]+(?: [a-z]+)?(?:, )?)+|no tests ran) in [\d.]+s.*?(?: =+)?$", re.MULTILINE)
_SECTION = re.compile(r"^=+ (.+?) =+$", re.MULTILINE)
_CASE = re.compile(r"^_+ (?!_ )(.+?) _+$", re.MULTILINE)
_FRAME = re.compile(r'^(?:([^\s:][^:\n]*):(\d+):(?: |$)|file (.+), line (\d+)$|E +File "(.+)", line (\d+))', re.M)
_VERDICT = re.compile(r"(FAILED|ERROR) (.+?(?:\[.*?\])?)(?: - (.*))?")
_CARETS = re.compile(r"^ +[~^]+\n", re.MULTILINE)
_SHORT_FRAME = re.compile(r"^.+:\d+: in .+\n", re.MULTILINE)
_FEW_FAILURES = 3
_ORDER = ("failed", "passed", "skipped", "deselected", "xfailed", "xpassed", "warnings", "error")


class _Failure(Struct):
    kind: str
    name: str
    trace: str
    lead_up: str
    output: str


class Results(Struct):
    seconds: float
    counts: dict[str, int]
    failures: list[_Failure]
    remarks: str
    only_collected: bool

    def report(self) -> Report:
        counts = {}
        for kind in dict.fromkeys([*_ORDER, *self.counts]):
            if count := self.counts.get(kind):
                is_noun = kind in ("warnings", "error")
                counts[kind.removesuffix("s") + "s" * (count > 1) if is_noun else kind] = count
        totals = ", ".join(f"{count} {kind}" for kind, count in counts.items()) or "no tests ran"
        problems = []
        for failure in self.failures:
            trace = _CARETS.sub("", parsable(failure.trace))
            at = frame.end() if (frame := _SHORT_FRAME.search(trace)) else 0  # xdist puts a line above it
            lead_up = parsable(failure.lead_up) if len(self.failures) <= _FEW_FAILURES else ""
            detail = f"{trace[:at]}{lead_up}{trace[at:]}\n{parsable(failure.output)}"
            problems.append(Problem(_place(failure.name, trace), f"{failure.kind.upper()} {failure.name}", detail))
        rest = _SECTION.sub(r"\1:", parsable(self.remarks))
        counts = {kind.replace(" ", "_"): count for kind, count in counts.items()}
        return Report(f"{totals} in {self.seconds:.2f}s", problems, rest=rest, counts=counts)


def parse(log: str) -> Report | None:
    totals = list(_TOTALS.finditer(log))
    if not totals:
        return None
    last = totals[-1]
    sections = _SECTION.split(log[: last.start()])
    cases: dict[str, list[tuple[str, str]]] = {"FAILED": [], "ERROR": []}
    verdicts: list[str] = []
    rest = []
    for title, body in zip(sections[1::2], sections[2::2], strict=True):
        if title in ("FAILURES", "ERRORS"):
            pieces = _CASE.split(body)
            cases["FAILED" if title == "FAILURES" else "ERROR"] += zip(pieces[1::2], pieces[2::2], strict=True)
        elif title == "short test summary info":
            verdicts = body.strip().split("\n")
        elif title != "test session starts" and not title.startswith("warnings summary"):
            rest.append(f"{title}:{body}")
    problems = []
    for kind, found in cases.items():
        named = [match for line in verdicts if (match := _VERDICT.fullmatch(line)) and match[1] == kind]
        if len(named) == len(found):
            problems += [_problem(kind, match[2], body) for match, (_, body) in zip(named, found, strict=True)]
        elif found:  # a test printed something like a report, or a plugin adds cases of its own
            problems += [_problem(kind, title, body) for title, body in found]
            rest += [match[0] for match in named]
        else:
            problems += [Problem("", match[0]) for match in named]
    rest += [line.strip("! ") for line in verdicts if line.startswith("!")]
    counts = {name.replace(" ", "_"): int(count) for count, name in re.findall(r"(\d+) ([a-z ]+)", last[1])}
    return Report(last[0].strip("= "), problems, log[last.end() :].split("\n"), "\n".join(rest), counts)


def _problem(kind: str, name: str, body: str) -> Problem:
    trace = re.split(r"^-+ Captured ", body, maxsplit=1, flags=re.MULTILINE)[0]
    detail = re.sub(r"^-+ (Captured .*?) -+$", r"\1:", body, flags=re.MULTILINE)
    return Problem(_place(name, trace), f"{kind} {name}", _CARETS.sub("", detail))


def _place(name: str, trace: str) -> str:
    frames = [[part for part in match.groups() if part] for match in _FRAME.finditer(trace)]
    own = [frame for frame in frames if not re.search(r"^(\.\./|<)|site-packages/|/lib/python\d", frame[0])]
    return ":".join((own or frames)[-1]) if frames else name.partition("::")[0]
