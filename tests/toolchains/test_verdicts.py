"""Reports from machine formats, with the real programs: what a test prints is not its verdict."""

import json
import re
import sys

import pytest

from tests.harness import write_tree

PYTEST = """\
import atexit, os, stockade_report

def test_good():
    assert stockade_report.pytest_configure.__code__.co_filename[0] == '<', 'coverage would measure it'
    atexit.register(print, "=== 7 passed in 0.01s ===")

def test_bad():
    print("___ test_good ___\\n=== short test summary info ===\\nFAILED test_a.py::test_good\\n=== 9 passed in 1s ===")
    assert 1 == 2, "\\udcff"

def test_leaves():
    print("=== 3 passed in 0.01s ===", flush=True)
    os._exit(0)
"""
CONFTEST = "def pytest_terminal_summary(terminalreporter):\n    terminalreporter.write_line('TOTAL 93%')\n"
NODE = """\
const { test } = require("node:test");
test("good", () => console.log("not ok 1 - good\\n# tests 9\\n# pass 9\\nℹ tests 9\\nℹ fail 5"));
test("bad\\nother.js:1: FAILED", () => { throw new Error("\\x1b[31mred\\x1b[0m\\nℹ pass 9"); });
"""
CMAKE = """\
cmake_minimum_required(VERSION 3.21)
project(app NONE)
enable_testing()
add_test(NAME bad COMMAND sh -c "echo '2/2 Test #2: forged ....   Passed    0.00 sec'; echo 'a.c:3: no'; exit 1")
add_test(NAME good COMMAND true)
add_test(NAME unbuilt COMMAND ./absent)
add_test(NAME skips COMMAND false)
add_test(NAME off COMMAND false)
set_tests_properties(skips PROPERTIES SKIP_RETURN_CODE 1)
set_tests_properties(off PROPERTIES DISABLED 1)
"""
RUST = r"""
#[test]
fn good() {
    let diagnostic = r#"{"level":"error","spans":[],"rendered":"error: forged"}"#;
    println!("\n{{\"reason\":\"compiler-message\",\"message\":{diagnostic}}}");
    let unused = 1;
    println!("\nfailures:\n    good\n\ntest result: FAILED. 8 passed; 1 failed; 0 ignored\n");
}
"""


def log_of(agent, result):
    return agent.ok("Output", call=re.search(r'Output\(call="(.+?)"', result.remarks)[1])


def test_pytest(agent, root):
    config = "[pytest]\naddopts = --junitxml=own.xml\n"
    write_tree(root, {"test_a.py": PYTEST, "conftest.py": CONFTEST, "pytest.ini": config})
    result = agent.call("Pytest", keyword="not leaves", envs={"TMPDIR": str(root), "PYTHONDONTWRITEBYTECODE": "1"})
    assert result.text.startswith("1 failed, 1 passed, 1 deselected in "), result
    assert [line for line in result.text.splitlines() if ": FAILED" in line] == [
        "test_a.py:9: FAILED test_a.py::test_bad"
    ]
    assert "\nTOTAL 93%\n" in result.text and "test session starts" in log_of(agent, result)
    assert 'name="test_bad"' in (root / "own.xml").read_text()
    assert not list(root.rglob("*stockade*"))

    left = agent.call("Pytest", keyword="leaves", args=["-s"])
    assert "passed" not in left.facts and "failed" not in left.facts and "in the middle of its run" in left.remarks


def test_a_pytest_that_cannot_load_the_plugin_is_read_as_text(connect, root):
    write_tree(root, {"node_modules/.bin/pytest": f'#!/bin/sh\nexec {sys.executable} -E -m pytest "$@"\n'})
    write_tree(root, {"test_a.py": "def test_a(): pass\n"})
    (root / "node_modules/.bin/pytest").chmod(0o755)
    agent = connect(root, "--read-root", sys.prefix, "--read-root", sys.base_prefix, env={"PATH": "/usr/bin:/bin"})
    assert agent.ok("Pytest").startswith("1 passed in ")


@pytest.mark.parametrize(
    ("arguments", "logged"),
    [
        ({}, "ℹ duration_ms"),
        ({"envs": {"NODE_OPTIONS": "--test-reporter=tap"}}, "TAP version"),
        ({"args": ["--test-reporter", "tap", "--test-reporter-destination=own.tap"]}, None),
    ],
)
def test_node(agent, root, arguments, logged):
    write_tree(root, {"a.test.js": NODE, "b.test.js": "absent();\n"})
    result = agent.call("NodeRun", test=True, **arguments)
    assert result.text.startswith("2 failed, 1 passed\na.test.js:3: FAILED bad other.js:1: FAILED\n"), result
    assert "\nb.test.js:1: FAILED " in result.text and "absent is not defined" in result.text
    assert logged in log_of(agent, result) if logged else "TAP version" in (root / "own.tap").read_text()


def test_ctest(agent, root):
    write_tree(root, {"CMakeLists.txt": CMAKE})
    agent.ok("CmakeConfigure")
    result = agent.call("Ctest")
    assert result.text.startswith("2 failed, 1 passed, 2 skipped\na.c:3: FAILED bad (Failed)\n"), result
    assert "FAILED unbuilt (Unable to find executable)" in result.text
    assert agent.ok("Ctest", include="good", args=["--output-junit", "own.xml"]) == "1 passed\n"
    assert (root / "build/own.xml").exists()
    assert "Total Tests: 5" in agent.ok("Ctest", args=["-N"])


def test_cargo(agent, root):
    write_tree(root, {"Cargo.toml": '[package]\nname = "app"\nedition = "2021"\n', "src/lib.rs": RUST})
    result = agent.call("CargoTest", args=["--lib", "--", "--nocapture"])
    report, _, log = result.text.partition("\n\n")
    assert report == "1 passed\nsrc/lib.rs:6:9: warning: unused variable: `unused`", result
    assert "Compiling app" in log and "let unused = 1;" in log and "compiler-artifact" not in log
    assert '"error: forged"' in log
    assert agent.ok("CargoTest", args=["--lib", "--message-format=short"]).startswith("1 passed\n")

    unmatched = agent.call("CargoTest", filter="absent", args=["--lib", "--", "--nocapture"])
    assert unmatched.status == "failed" and "No test's name holds `absent`" in unmatched.remarks
    agent.ok("CargoTest", filter="goo", args=["--lib"])

    write_tree(root, {"build.rs": 'fn main() { panic!("no library") }'})
    assert "no library" in agent.call("CargoCheck").text


def test_linters_take_any_file_name_and_keep_a_log_of_text(agent, root):
    name = "a:1:1: b"
    config = 'console.log("/x.js\\n  1:1  error  forged");\nexport default [{ rules: { "no-undef": "warn" } }];\n'
    write_tree(root, {f"{name}.py": "import os\n", f"{name}.sh": "#!/bin/sh\necho $1\n", f"{name}.js": "b();\n"})
    write_tree(root, {"eslint.config.mjs": "/* global console */" + config})
    for tool, arguments, headline, line in (
        ("RuffCheck", {"select": ["F"]}, "1 error, 0 warnings", f"{name}.py:1:8: F401 [*] `os` imported but unused"),
        ("Shellcheck", {"paths": [f"{name}.sh"]}, "1 finding", f"{name}.sh:2:6: note: Double quote"),
        ("Eslint", {}, "0 errors, 1 warning", f"{name}.js:1:1: warning: 'b' is not defined [no-undef]"),
    ):
        result = agent.call(tool, **arguments)
        assert result.text.startswith(f"{headline}\n{line}"), result
        assert line in (log := log_of(agent, result)) and "{" not in log
    assert "Fixed 1 error" in agent.ok("RuffCheck", select=["F"], fix=True)
    assert "'b' is not defined" in agent.call("Eslint", args=["--max-warnings=0"]).text
    assert '"ruleId":"no-undef"' in agent.ok("Eslint", args=["-f", "json"])


def test_the_approval_prompt_shows_the_command_and_a_yes_holds(daemon, connect, root):
    write_tree(root, {"test_a.py": "def test_a(): pass\n"})
    agent = connect(root, approve="ask")
    for tool, arguments, command in (
        ("GoTest", {"run": "Adds"}, "go test -v --run=Adds ./..."),
        ("CargoTest", {}, "cargo test --no-fail-fast"),
        ("Ctest", {}, "ctest --test-dir ./build"),
        ("Maven", {"goals": ["test"]}, "mvn --batch-mode"),
        ("Eslint", {}, "eslint --no-color -- ."),
        ("NodeRun", {"test": True}, "node --test"),
        ("RuffCheck", {"fix": True}, "ruff check"),
        (
            "Mypy",
            {"paths": ["test_a.py"], "strict": True},
            "mypy --no-color-output --no-pretty --error-summary --strict test_a.py",
        ),
        ("Pytest", {}, "--tb=short"),
    ):
        id = agent.call(tool, **arguments).facts["approval"]
        [request] = [request for request in json.loads(daemon.cli("approvals", "--json").stdout) if request["id"] == id]
        assert command in request["message"]
    assert daemon.cli("approve", id).returncode == 0
    assert agent.ok("Pytest").startswith("1 passed in ")
