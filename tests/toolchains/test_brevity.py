"""A build that succeeds answers briefly, and no failure is told twice."""

import re
from types import SimpleNamespace

import pytest

from catalog.context import Finished
from catalog.reports import builds, compilers
from catalog.reports.endings import ending
from catalog.reports.report import answer
from tests.harness import write_tree
from tests.toolchains.test_reports import LOGS

NOISE = "seq -f 'compiling src/error.c with -Werror, step %g' 400"
CHATTY = f"{NOISE}; echo 'ld: warning: the stack is executable'; {NOISE}; echo linked"
PYTHON_TESTS = """\
import pytest

@pytest.fixture
def database():
    raise OSError("no " + "database at the address that the settings name")

def test_adds():
    print(3)
    assert 1 + 2 == 4, "wrong " + "sum"

@pytest.mark.parametrize("number", range(3))
def test_stores(database, number):
    pass
"""
FAILING = {
    "test_a.py": PYTHON_TESTS,
    "a.test.js": 'require("node:test")("adds", () => { throw new Error("wrong " + "sum") });\n',
    "package.json": '{"scripts": {"tap": "node --test", "spec": "node --test --test-reporter=spec"}}',
    "go.mod": "module m\ngo 1.19\n",
    "a_test.go": 'package m\nimport "testing"\nfunc TestAdds(t *testing.T) { t.Error("wrong " + "sum") }\n',
    "Cargo.toml": '[package]\nname = "a"\nversion = "0.1.0"\n[lib]\ndoctest = false\n',
    "src/lib.rs": '#[test]\nfn adds() { panic!("wrong {}", "sum") }\n',
    "c/a.c": '#define JOIN(a, b) #a " " #b\n_Static_assert(0, JOIN(wrong, sum));\n',
    "c/CMakeLists.txt": 'cmake_minimum_required(VERSION 3.16)\nproject(a NONE)\nmessage(FATAL_ERROR "wrong sum")\n',
    "Makefile": "py:\n\t@pytest\nrs:\n\t@cargo test\ncc:\n\t@$(MAKE) -s object\nobject:\n\t@cc -c c/a.c\n",
}


def scripted(log, exit_code):
    ctx = SimpleNamespace(piped=False, cwd="/project", budget=32_000)
    return answer(builds.parse_anything, Finished(exit_code, log.encode()), ctx, with_log=True, is_build=True).text


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [("Make", {}), ("NpmRun", {"script": "build"}), ("NpmInstall", {}), ("CmakeConfigure", {}), ("UvBuild", {})],
)
def test_a_build_that_succeeds_gives_its_warnings_and_last_lines_and_output_has_the_rest(agent, root, tool, arguments):
    backend = (
        "import os, zipfile\ndef build_wheel(folder, *_, **__):\n    os.system('sh build.sh')\n"
        "    zipfile.ZipFile(f'{folder}/a-1-py3-none-any.whl', 'w').close()\n    return 'a-1-py3-none-any.whl'\n"
    )
    files = {
        "build.sh": CHATTY,
        "Makefile": "all:\n\t@sh build.sh\n",
        "package.json": '{"scripts": {"build": "sh build.sh", "postinstall": "sh build.sh"}}',
        "CMakeLists.txt": "cmake_minimum_required(VERSION 3.16)\nproject(a NONE)\n"
        "execute_process(COMMAND sh ${CMAKE_SOURCE_DIR}/build.sh)\n",
        "pyproject.toml": "[build-system]\nrequires = []\nbuild-backend = 'backend'\nbackend-path = ['.']\n",
        "backend.py": backend,
    }
    write_tree(root, files)
    result = agent.call(tool, **arguments, **({"only": "wheel"} if tool == "UvBuild" else {}))
    assert result.status == "ok" and len(result.text) < 1000, result
    assert re.search(r"ld: warning: the stack is executable\n\[… \d+ lines left out …\]\n(.*\n)*linked\n", result.text)
    assert "step 7\n" not in result.text
    found = agent.ok("Output", call=re.search(r'call="(.+?)"', result.remarks)[1], pattern="step 7$")
    assert found.count("step 7") == 2


def test_a_pipe_and_a_failure_that_nobody_knows_get_the_whole_log(agent, root):
    write_tree(root, {"Makefile": f"all:\n\t@{NOISE}\nbad: all\n\t@false\n"})
    assert agent.call("Make", targets=["bad"]).text.count("compiling") == 400
    assert "400\t" in agent.ok("RunChain", steps=[{"tool": "Make"}, {"tool": "Wc", "pipe": True}])


def test_warnings_that_do_not_fit_are_counted():
    text = ending("".join(f"npm warn deprecated package{number}\n" for number in range(500)))
    hidden = 500 - text.count("npm warn")
    assert f"[… {hidden} lines left out, {hidden} of them warnings or errors …]" in text and len(text) < 2500
    text = scripted("".join(f"a.c:{line}:1: warning: unused\n  int x;\n" for line in range(2000)) + "linked\n", 0)
    assert f"and {2000 - text.count('unused')} warnings more\n\nlinked\n" in text and len(text) < 3000
    assert len(ending("x" * 100_000)) < 400


def test_make_is_heard_only_on_a_target_whose_failure_is_not_in_the_report():
    log = (
        "src/a.c:1:2: error: x\nmake[1]: *** [Makefile:3: out/a.c.o] Error 1\nmake[1]: *** [Makefile:3: b.o] Error 1\n"
        "make[1]: *** Waiting for unfinished jobs....\nmake: *** [Makefile:9: all] Error 2\n"
    )
    assert scripted(log, 2).endswith("error: x\n\nmake[1]: *** [Makefile:3: b.o] Error 1\n")


def test_a_count_of_no_warnings_does_not_hide_a_linkers():
    ctx = SimpleNamespace(piped=False, cwd="/project", budget=32_000)
    finished = Finished(0, b"Building error.c.o\nld: warning: no entry\n")
    assert answer(compilers.parse, finished, ctx, is_build=True).text.endswith("the log:\nld: warning: no entry\n")


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("Pytest", {"args": ["-s", "-v"]}),
        ("NpmRun", {"script": "tap"}),
        ("NpmRun", {"script": "spec"}),
        ("GoTest", {"packages": ["."], "args": ["-v"]}),
        ("CmakeConfigure", {"source": "c"}),
        *(("Make", {"targets": [target]}) for target in ("py", "rs", "cc")),
    ],
)
def test_a_failure_is_told_once(agent, root, tool, arguments):
    write_tree(root, FAILING)
    result = agent.call(tool, **arguments)
    assert result.status == "failed" and result.text.count("wrong sum") == 1, result
    assert len(re.findall(r"(?i)fail.*adds|adds.*fail", result.text)) <= 1, result
    assert result.text.count("*** ") <= 1 and "Output(" in result.remarks, result
    if tool == "Pytest":
        assert "test_a.py::test_adds 3\n" in result.text and "in test_adds" not in result.text
        assert (result.text.count("no database"), result.text.count("(the same as above)")) == (1, 2)


@pytest.mark.parametrize(
    ("runner", "failure", "printed"),
    [("jest", "Received: 2", "hi"), ("vitest", "expected 2 to be 3", "hi"), ("mocha", "2 !== 3", "hi")],
)
def test_what_tests_print_stays_when_their_failures_are_taken_out(runner, failure, printed):
    text = scripted(LOGS[runner] + "worker 3 failed to adds\n", 1)
    assert text.count(failure) == 1 and printed in map(str.strip, text.splitlines())
    assert text.count("worker 3 failed to adds\n") == 1
