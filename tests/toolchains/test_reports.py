"""The parsers, on logs recorded from Jest 29, Vitest 3, Mocha 10 and tape 5, and on logs that are damaged or huge."""

import re
from functools import partial
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from catalog.context import Finished
from catalog.reports import builds, cargo, compilers, gotest, javascript, maven
from catalog.reports import pytest as pytest_report
from catalog.reports.report import answer
from catalog.reports.running import JsonLines

LOGS = {path.stem: path.read_text() for path in (Path(__file__).parent / "logs").iterdir()}
PARSERS = [
    *(
        builds.parse_anything,
        builds.parse_ctest,
        partial(maven.parse, cases=[], failed=True),
        cargo.parse_build,
        cargo.parse_tests,
    ),
    *(compilers.parse, compilers.parse_findings, compilers.parse_mypy),
    *(gotest.parse, javascript.parse_eslint, javascript.parse_tests, pytest_report.parse),
]
OTHER_LINES = [
    *(
        "a.c:1:2: error: x",
        "a.c:1:2: warning: x",
        "a.c:3:1: note: x",
        "error: x",
        " --> a.rs:1:1",
        "/a.js",
        "failures:",
    ),
    *("test result: ok. 1 passed; 0 failed; 0 ignored", "---- a stdout ----", "=== RUN   TestA", "ok  \tm\t0.1s"),
    *("--- FAIL: TestA (0.00s)", "--- PASS: TestA (0.00s)", "FAIL\tm [build failed]", "[INFO] BUILD SUCCESS"),
    *("=== FAILURES ===", "___ test_a ___", "=== short test summary info ===", "FAILED a.py::t", "1 passed in 0.1s"),
]
BUDGET = 32_000


def answered(parse, log, exit_code=1, *, piped=False, complete=True):
    ctx = SimpleNamespace(piped=piped, cwd="/project", budget=BUDGET)
    return answer(parse, Finished(exit_code, log.encode(), complete=complete), ctx)


@pytest.mark.parametrize(
    ("runner", "headline", "failures"),
    [
        ("jest", "2 failed, 1 passed, 1 skipped", ["j/a.test.js:4: FAILED sums › adds", "j/b.test.js:1: FAILED"]),
        ("vitest", "2 failed, 1 passed, 1 skipped", ["v/a.test.mjs:5: FAILED", "v/b.test.mjs:1: FAILED"]),
        ("mocha", "1 failed, 1 passed, 1 skipped", ["m/a.js:4: FAILED sums adds"]),
        ("tape", "1 failed, 1 passed", ["t/a.js:4: FAILED should be strictly equal"]),
    ],
)
def test_javascript_runners(runner, headline, failures):
    text = answered(builds.parse_anything, LOGS[runner]).text
    assert text.startswith(headline + "\n")
    assert all(f"\n{failure}" in text for failure in failures)
    assert "node_modules" not in text


def test_jest_names_and_counts_each_file_that_fails_for_one_cause():
    text = answered(builds.parse_anything, LOGS["jest-projects"]).text
    assert text.startswith("4 failed, 0 passed\n") and "\nj/c.test.js: FAILED Test suite failed to run\n" in text
    assert all(f"\nlib.js:1: FAILED Test suite failed to run (j/{name}.test.js)\n" in text for name in "ab")
    assert text.count("missing is not defined") == 1 and "    ---\n    name: Ada\n  - n: 2\n" in text
    cut_short = re.sub(r".*\(j/[ab].test.js:.*\n", "", LOGS["jest-projects"])  # as a deep stack is
    assert answered(builds.parse_anything, cut_short).facts["failed"] == 4


@settings(max_examples=60)
@given(st.lists(st.sampled_from("".join(LOGS.values()).split("\n")) | st.sampled_from(OTHER_LINES), max_size=30))
def test_any_mix_of_lines_is_answered_as_a_failure_with_a_problem_or_the_whole_log(lines):
    log = "\n".join(lines) + "\n"
    for parse in PARSERS:
        outcome = answered(parse, log)
        assert (outcome.status, outcome.exit_code) == ("failed", 1)
        report = parse(log)
        errors = [problem.message for problem in report.problems if problem.is_error] if report else []
        assert outcome.text is None or all(part in outcome.text for part in errors or [log])


def test_a_failure_that_no_parser_knows_is_shown_beside_those_it_does():
    text = answered(compilers.parse, "a.c:1:2: error: x\nplain chatter\nld: fatal: out of memory\n").text
    assert text == "1 error, 0 warnings\na.c:1:2: error: x\n\nld: fatal: out of memory\n"
    text = answered(pytest_report.parse, "FAIL Required test coverage not reached\n=== 3 passed in 0.1s ===\n").text
    assert text.startswith("3 passed in 0.1s, but it failed.") and "coverage not reached" in text


def test_errors_come_before_warnings_and_what_does_not_fit_is_counted():
    log = "".join(f"a.c:{line}:1: warning: {'w' * 80}\n  detail\n" for line in range(5000)) + "z.c:1:1: error: last\n"
    text = answered(compilers.parse, log).text
    lines = text.splitlines()
    assert lines[:2] == ["1 error, 5000 warnings", "z.c:1:1: error: last"]
    assert lines[-1] == f"… and 0 errors and {5000 - text.count(': warning: ')} warnings more"
    assert len(text.encode()) <= BUDGET


def test_only_places_are_made_relative():
    text = answered(compilers.parse, "/project/a.c:1:2: error: x\n  '/project/b' != 'b'\n").text
    assert text.endswith("\na.c:1:2: error: x\n    '/project/b' != 'b'\n")


def test_a_pipe_gets_the_log_and_a_cut_log_says_so():
    assert answered(compilers.parse, "a.c:1:2: error: x\n", piped=True).text is None
    assert "Output" in answered(compilers.parse, "a.c:1:2: error: x\n", complete=False).notes[0]


def test_a_giant_line_does_not_stop_a_parser():
    log = LOGS["tape"].replace("operator: equal", "operator: " + "a/b.c_ " * 100_000 + "x" * 1_000_000)
    assert all(answered(parse, log).status == "failed" for parse in PARSERS)


def test_the_log_is_shown_when_the_counts_and_the_exit_code_disagree():
    log = LOGS["jest"] + "plain chatter\n"
    assert "plain chatter" not in answered(builds.parse_anything, log).text
    text = answered(builds.parse_anything, log, exit_code=0).text
    assert text.startswith("2 failed, 1 passed, 1 skipped, but its exit code is 0.") and "plain chatter" in text
    assert "plain chatter" in answered(builds.parse_anything, log.replace("1 failed", "9 failed")).text


@given(st.lists(st.integers(0, 40)))
def test_json_lines_arrive_whole_however_the_output_is_cut_and_text_is_not_held(cuts):
    output, taken = b'{"a": 1}\ntest {x} ... ok\n{"b": 2}\n{"cut', []
    translate = JsonLines(lambda line: taken.append(line) or line)
    edges = sorted({0, len(output), *(cut for cut in cuts if cut < len(output))})
    assert b"".join([*(translate(output[a:b]) for a, b in pairwise(edges)), translate(b"")]) == output
    assert {b'{"a": 1}\n', b'{"b": 2}\n', b'{"cut'} <= set(taken)
    assert JsonLines(bytes.upper)(b"test hangs ... ") == b"TEST HANGS ... "
