"""Go's tests: the events of `go test -json`, and `go test -v` where a Makefile ran that."""

import posixpath
import re
from collections import Counter, defaultdict

import msgspec

from catalog.reports import compilers
from catalog.reports.report import Problem, Report, of_diagnostics, of_tests
from protocol.text import printable

_TURN = re.compile(r"=== (RUN|CONT|NAME|PAUSE)(?: +(\S+))? *")
_VERDICT = re.compile(r"--- (PASS|FAIL|SKIP): (\S+) \([\d.]+s\)$", re.MULTILINE)
_PACKAGE = re.compile(r"(ok  |FAIL|\?   )\t(\S+)\s.*")
_FRAMING = re.compile(r"^(?:=== [A-Z]+ .*|PASS|FAIL|FAIL\t.*)\n| *--- [A-Z]+: \S+ \([\d.]+s\)$", re.MULTILINE)
_LOGGED = re.compile(r"^\s+([^\s:]+\.go):(\d+): ", re.MULTILINE)
_FRAME = re.compile(r"^\t(\S.*_test\.go):(\d+)", re.MULTILINE)
_ENDS = ("pass", "fail", "skip")
_KEPT_CHARACTERS = 100_000


class Event(msgspec.Struct, rename="pascal"):
    action: str
    package: str = ""
    test: str = ""
    output: str = ""


def event_of(line: bytes) -> Event:
    """Before Go 1.24, what concerns the build is plain text among the events."""
    try:
        return msgspec.json.decode(line, type=Event)
    except ValueError:
        return Event("output", output=line.decode(errors="replace"))


class Results:
    """Adds up events. Go names only a file, so its folder is worked out from the package: `module` is in `folder`."""

    def __init__(self, module: str = "", folder: str = "") -> None:
        self._module, self._folder = module, folder
        self._tally: Counter[str] = Counter()
        self._problems: list[Problem] = []
        self._rest: list[str] = []
        self._said: defaultdict[str, defaultdict[str, str]] = defaultdict(lambda: defaultdict(str))
        self._running: defaultdict[str, dict[str, str]] = defaultdict(dict)
        self._failed: defaultdict[str, list[str]] = defaultdict(list)

    def add(self, event: Event) -> None:
        said, running = self._said[event.package], self._running[event.package]
        if event.output:
            text = said[event.test] + printable(event.output)
            if len(text) > 2 * _KEPT_CHARACTERS:
                text = text[: _KEPT_CHARACTERS // 2] + "\n…\n" + text[-_KEPT_CHARACTERS // 2 :]
            said[event.test] = text
            line = text[text.rfind("\n", 0, -1) + 1 :]
            if line.endswith("\n") and re.match(r"Benchmark.*\t|(ok  )?\t.*coverage:", line):
                self._rest.append(line.strip())
            # Before Go 1.20, a verdict makes no event if the test's last line is unfinished.
            if (verdict := _VERDICT.search(line)) and line[: verdict.start()].strip() and verdict[2] in running:
                running[verdict[2]] = verdict[1].lower()
        elif not event.test:
            if event.action in _ENDS:
                self._end_package(event.package, failed=event.action == "fail")
        elif event.action in ("run", "pause", "cont"):
            running[event.test] = event.action
        elif event.action in _ENDS and event.test in running:
            del running[event.test]
            self._end_test(event.package, event.test, event.action)

    def _end_test(self, package: str, test: str, verdict: str) -> None:
        self._tally[verdict] += 1
        if verdict == "fail":
            self._failed[package].append(test)
        else:
            self._said[package].pop(test, None)

    def _end_package(self, package: str, *, failed: bool) -> None:
        for test, state in self._running.pop(package, {}).items():
            if state in _ENDS:
                self._end_test(package, test, state)
            elif failed and state != "pause" and " ns/op" not in self._said[package][test]:
                self._end_test(package, test, "fail")  # the program ended under it: a timeout, a crash or os.Exit
        said, names = self._said.pop(package, defaultdict(str)), self._failed.pop(package, [])
        if not failed:
            return
        inside = self._module and (package + "/").startswith(self._module + "/")
        where = posixpath.join(self._folder, package[len(self._module) :].lstrip("/")) if inside else ""
        problems = []
        # Go fails a test again for each of its failed subtests.
        for name in dict.fromkeys(names):
            body = _FRAMING.sub("", said.pop(name, ""))
            if body.strip() or not any(other.startswith(name + "/") for other in names):
                problems.append(Problem(_place(body, where), f"FAILED {name} ({package})", body))
        left = "".join(said.values())
        if not problems or re.search(r"^(panic|fatal error): ", left, re.MULTILINE):
            stage = re.search(r" \[\w+ failed\]", left)
            body = _FRAMING.sub("", left)
            problems.append(Problem(_place(body, where), f"FAIL {package}{stage[0] if stage else ''}", body))
        self._problems += problems

    def report(self) -> Report:
        for package in [name for name, tests in self._running.items() if tests or self._failed[name]]:
            self._end_package(package, failed=True)
        loose = "".join(self._said[""].values()).split("\n")
        problems = [
            *self._problems,
            *(Problem("", " ".join(line.split())) for line in loose if re.fullmatch(r"FAIL\t.* failed\]", line)),
        ]
        errors, unread = compilers.scan("\n".join(line[:1000] for line in loose if line[:5] != "FAIL\t"), bare=True)
        errors = [error for error in errors if re.search(r"\.go:\d+(:\d+)?$", error.place)]
        if errors and not self._tally:
            return of_diagnostics([*errors, *(p for p in problems if not p.message.endswith(" failed]"))], unread)
        passed, skipped, rest = self._tally["pass"], self._tally["skip"], "\n".join(self._rest)
        return of_tests(passed, len(problems), skipped, [*dict.fromkeys(errors), *problems], unread, rest)


def parse(log: str) -> Report:
    """The text of `go test -v`, which names a package only after its tests."""
    results = Results()
    events: list[Event] = []
    current = ""
    for line in log.split("\n"):
        if match := _TURN.fullmatch(line):
            current = match[2] or ""
            events.append(Event(match[1].lower(), test=current))
        elif match := _VERDICT.search(line):
            events += [Event("output", test=current, output=line + "\n"), Event(match[1].lower(), test=match[2])]
            current = match[2] if match[1] == "FAIL" else ""
        elif (match := _PACKAGE.fullmatch(line)) and not line.endswith(" failed]"):
            for event in [
                *events,
                Event("output", output=line + "\n"),
                Event("fail" if match[1] == "FAIL" else "pass"),
            ]:
                event.package = match[2]
                results.add(event)
            events, current = [], ""
        elif events:
            events.append(Event("output", test=current, output=line + "\n"))
        else:
            results.add(Event("output", output=line + "\n"))
    for event in events:
        results.add(event)
    return results.report()


def _place(body: str, where: str) -> str:
    if frame := _FRAME.search(body):
        return f"{frame[1]}:{frame[2]}"
    if logged := _LOGGED.findall(body):
        name, line = logged[-1]
        return f"{posixpath.normpath(posixpath.join(where, name))}:{line}"
    return ""
