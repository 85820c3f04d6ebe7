"""pytest's terminal report, as `--tb=short -rfE` writes it."""

import re

from catalog.reports.report import Problem, Report

_TOTALS = re.compile(r"^(?:=+ )?((?:\d+ [a-z]+(?: [a-z]+)?(?:, )?)+|no tests ran) in [\d.]+s.*?(?: =+)?$", re.MULTILINE)
_SECTION = re.compile(r"^=+ (.+?) =+$", re.MULTILINE)
_CASE = re.compile(r"^_+ (?!_ )(.+?) _+$", re.MULTILINE)
_FRAME = re.compile(r'^(?:([^\s:][^:\n]*):(\d+):(?: |$)|file (.+), line (\d+)$|E +File "(.+)", line (\d+))', re.M)
_VERDICT = re.compile(r"(FAILED|ERROR) (.+?(?:\[.*?\])?)(?: - (.*))?")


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
    frames = [[part for part in match.groups() if part] for match in _FRAME.finditer(trace)]
    own = [frame for frame in frames if not re.search(r"^(\.\./|<)|site-packages/|/lib/python\d", frame[0])]
    place = ":".join((own or frames)[-1]) if frames else name.partition("::")[0]
    return Problem(place, f"{kind} {name}", re.sub(r"^-+ (Captured .*?) -+$", r"\1:", body, flags=re.MULTILINE))
