"""`go test -v`."""

import posixpath
import re

from catalog.reports import compilers
from catalog.reports.report import Problem, Report, of_diagnostics, of_tests

_TURN = re.compile(r"=== (?:RUN|CONT|NAME|PAUSE)(?: +(\S+))? *")
_VERDICT = re.compile(r" *--- (PASS|FAIL|SKIP): (\S+) \([\d.]+s\)")
_PACKAGE = re.compile(r"(ok  |FAIL|\?   )\t(\S+)\s.*")
_LOGGED = re.compile(r"^\s+([^\s:]+\.go):(\d+): ", re.MULTILINE)
_FRAME = re.compile(r"^\t(\S.*_test\.go):(\d+)", re.MULTILINE)


def parse(log: str, module: str = "", folder: str = "") -> Report:
    """Go names only the file, so its folder is worked out from the package: `module` lives in `folder`."""
    tally = {"PASS": 0, "FAIL": 0, "SKIP": 0}
    problems: list[Problem] = []
    loose: list[str] = []
    rest: list[str] = []
    said: dict[str, list[str]] = {}
    failed: list[str] = []
    current = ""
    for line in log.split("\n"):
        if match := _TURN.fullmatch(line):
            current = match[1] or ""
        elif match := _VERDICT.fullmatch(line):
            tally[match[1]] += 1
            current = match[2] if match[1] == "FAIL" else ""
            if current:
                failed.append(current)
            else:
                said.pop(match[2], None)
        elif match := _PACKAGE.fullmatch(line):
            package = match[2]
            inside = module and (package + "/").startswith(module + "/")
            where = posixpath.join(folder, package[len(module) :].lstrip("/")) if inside else ""
            loose += said.pop("", []) if line.endswith(" failed]") or match[1] != "FAIL" else []
            if match[1] == "FAIL":
                problems += _failures(package, where, failed, said, line)
            elif "coverage:" in line:
                rest.append(line)
            said, failed, current = {}, [], ""
        elif line.startswith("Benchmark"):
            rest.append(line)
        elif line not in ("PASS", "FAIL"):
            said.setdefault(current, []).append(line)
    loose += [line for lines in said.values() for line in lines]
    problems += [Problem("", f"FAILED {name}") for name in failed]
    errors, unread = compilers.scan("\n".join(loose), bare=True)
    errors = [error for error in errors if re.search(r"\.go:\d+:\d+$", error.place)]
    if errors and not any(tally.values()):
        return of_diagnostics([*errors, *(p for p in problems if not p.message.endswith(" failed]"))], unread)
    problems = [*dict.fromkeys(errors), *problems]
    # Go fails a test again for each of its failed subtests, and a package that has no test to blame.
    failures = sum(problem.message.startswith("FAIL") for problem in problems)
    return of_tests(tally["PASS"], failures, tally["SKIP"], problems, unread, "\n".join(rest))


def _failures(package: str, where: str, failed: list[str], said: dict[str, list[str]], verdict: str) -> list[Problem]:
    problems = []
    for name in failed:
        body = "\n".join(said.pop(name, []))
        if body.strip() or not any(other.startswith(name + "/") for other in failed):
            problems.append(Problem(_place(body, where), f"FAILED {name} ({package})", body))
    # What is left came from a test that never ended: a timeout, a crash, or a call of os.Exit.
    body = "\n".join(line for name, lines in said.items() for line in ([f"{name}:"] if name else []) + lines)
    if not problems or re.search(r"^(panic|fatal error): ", body, re.MULTILINE):
        problems.append(Problem(_place(body, where), " ".join(verdict.split()), body))
    return problems


def _place(body: str, where: str) -> str:
    if frame := _FRAME.search(body):
        return f"{frame[1]}:{frame[2]}"
    if logged := _LOGGED.findall(body):
        name, line = logged[-1]
        return f"{posixpath.normpath(posixpath.join(where, name))}:{line}"
    return ""
