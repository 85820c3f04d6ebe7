"""The python toolset, with the real programs and an index on loopback."""

import base64
import subprocess

import pytest

from tests.harness import git, make_repository, write_tree
from tests.toolchains.registries import Registry, wheel

TESTS = """\
import pytest
from calc import add

def test_adds():
    print("about to add")
    assert add(1, 2) == 3

@pytest.mark.parametrize("text", ["a - b", "x/y"])
def test_text(text):
    assert text

@pytest.fixture
def broken():
    raise RuntimeError("no database")

def test_needs(broken):
    pass

@pytest.mark.skip
def test_later():
    pass
"""

# A build backend inside the project, so that building needs nothing from an index.
BACKEND = """\
import os, zipfile

def build_wheel(folder, config_settings=None, metadata_directory=None):
    with open("seen.txt", "a") as file:
        file.write(str(os.environ))
    with zipfile.ZipFile(f"{folder}/app-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("app.py", "")
        metadata = "Metadata-Version: 2.1\\nName: app\\nVersion: 1.0\\nRequires-Dist: inhouse\\n"
        wheel.writestr("app-1.0.dist-info/METADATA", metadata)
        wheel.writestr("app-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n")
        wheel.writestr("app-1.0.dist-info/RECORD", "")
    return "app-1.0-py3-none-any.whl"

build_editable = build_wheel
"""
PROJECT = {
    "backend.py": BACKEND,
    "pyproject.toml": '[project]\nname = "app"\nversion = "1.0"\ndependencies = ["inhouse"]\n'
    '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n',
}
UV_PROJECT = '[project]\nname = "app"\nversion = "1.0"\nrequires-python = ">=3.8"\ndependencies = ["basement"]\n'
OWN_INDEX = '[[tool.uv.index]]\nurl = "https://index.invalid/simple"\n'


@pytest.fixture(scope="module")
def index(registry):
    registry.add_wheel("basement", "1.0", "DEPTH = 1")
    registry.add_wheel("greeter", "1.0", "def greet() -> str: return 'one'", requires=["basement"])
    registry.add_wheel("greeter", "2.0", "def greet() -> str: return 'two'", requires=["basement"])
    return {
        "PIP_CONFIG_FILE": "/dev/null",
        "PIP_INDEX_URL": f"{registry.url}/simple",
        "UV_DEFAULT_INDEX": f"{registry.url}/simple",
    }


def test_python_runs_a_script_a_module_and_code(agent, root):
    write_tree(root, {"show.py": "import sys; print(sys.argv[1:], sys.stdin.read())"})
    assert agent.ok("PythonRun", script="show.py", args=["-x", "", "$(y)"], stdin="in") == "['-x', '', '$(y)'] in\n"
    assert agent.ok("PythonRun", module="show", args=["a"]) == "['a'] \n"
    assert agent.ok("PythonRun", code="print(6 * 7)", sandbox="container") == "42\n"
    assert agent.call("PythonRun", script="show.py", code="1").status == "invalid"
    failed = agent.call("PythonRun", code="raise SystemExit(3)")
    assert (failed.status, failed.facts["exit_code"]) == ("failed", 3)


def test_pytest_answers_with_counts_then_failures(agent, root):
    write_tree(root, {"calc.py": "def add(a, b):\n    return a - b\n", "tests/test_calc.py": TESTS})
    result = agent.call("Pytest")
    assert result.status == "failed"
    assert result.text.startswith("1 failed, 2 passed, 1 skipped, 1 error in "), result
    assert "\ntests/test_calc.py:6: FAILED tests/test_calc.py::test_adds\n" in result.text
    assert "\ntests/test_calc.py:14: ERROR tests/test_calc.py::test_needs\n" in result.text
    assert "assert -1 == 3" in result.text and "about to add" in result.text
    assert "test session starts" not in result.text and "Output" in result.remarks

    assert agent.ok("Pytest", paths=["tests/test_calc.py::test_text[x/y]"], sandbox="readonly").startswith(
        "1 passed in"
    )
    assert agent.ok("Pytest", keyword="text and not x/y", marker="not skip").startswith("1 passed, 4 deselected")
    assert agent.call("Pytest", paths=["../x.py::test"]).status == "denied"

    write_tree(root, {"calc.py": "def add(:\n"})
    assert "\ncalc.py:1: ERROR tests/test_calc.py\n" in agent.call("Pytest").text
    assert "unrecognized arguments: --no-such" in agent.call("Pytest", args=["--no-such"]).text


def test_pytest_shows_the_lines_that_lead_to_a_failure_unless_there_are_many(agent, root):
    test = "def test_{}():\n    if True:\n        unrelated = 0\n    total = 1 + 1\n    assert total == 3\n"
    write_tree(root, {"test_few.py": test.format(0), "test_many.py": "".join(map(test.format, range(4)))})
    few, many = (agent.call("Pytest", paths=[name]).text for name in ("test_few.py", "test_many.py"))
    assert "test_0\n      total = 1 + 1\n      assert total == 3\n" in few
    assert "4 failed" in many and "1 + 1" not in many


def test_pytest_shows_the_lines_that_lead_to_the_first_of_chained_exceptions(agent, root):
    test = "def test_a():\n    try:\n        n = 0\n        1 / n\n"
    test += "    except Exception:\n        m = 1\n        assert not m\n"
    write_tree(root, {"test_chained.py": test})
    text = agent.call("Pytest", paths=["test_chained.py"]).text
    assert "test_chained.py:4: in test_a\n      n = 0\n      1 / n\n" in text and "m = 1" not in text


def test_pip_installs_into_a_venv_that_works_outside(connect, root, index):
    make_repository(root, {"requirements.txt": "greeter<2\n", "src/x.py": ""})
    agent = connect(root, env=index)
    assert agent.call("PipUninstall", packages=["greeter"]).status == "failed"

    first = agent.call("PipInstall", requirements=["../requirements.txt"], cwd="src")
    assert first.text.startswith("Made ../.venv\nSuccessfully installed basement-1.0 greeter-1.0\n"), first
    assert "use the new .venv from now on" in first.remarks
    code = "import greeter; print(greeter.greet())"
    assert agent.ok("PythonRun", code=code, cwd="src") == "one\n"
    assert agent.ok("PythonRun", code=code, sandbox="container") == "one\n"
    assert subprocess.check_output([root / ".venv/bin/python", "-c", code], text=True) == "one\n"
    assert git(root, "status", "--porcelain") == ""

    assert "greeter-2.0" in agent.ok("PipInstall", packages=["greeter>=1"], upgrade=True, sandbox="container")
    assert "basement==1.0\ngreeter==2.0\n" in agent.ok("PipList", sandbox="readonly")
    shown = agent.ok("PipShow", packages=["Basement"], files=True, sandbox="readonly")
    assert "Version: 1.0\nLocation: .venv/lib/" in shown and "Required-by: greeter\n" in shown
    assert "  basement.py\n" in shown
    assert "Install it with PipInstall" in agent.call("Pytest").remarks

    agent.ok("PipUninstall", packages=["greeter"])
    assert "Not installed: greeter" in agent.call("PipShow", packages=["greeter"]).remarks
    missing = agent.call("PipInstall", packages=["absent"])
    assert missing.status == "failed" and "No matching distribution" in missing.text


def test_listing_packages_runs_none_of_them(agent, root):
    write_tree(root, {"src/keep.py": ""})
    assert agent.call("PythonVenv", path="src", clear=True).status == "invalid"
    assert (root / "src/keep.py").exists()
    assert "Ask the user" in agent.call("PythonVenv", python="2.1").remarks
    assert agent.ok("PythonVenv") == "Made .venv\n"
    assert "already" in agent.ok("PythonVenv")

    write_tree(next(root.glob(".venv/lib/*/site-packages")), {"loud.pth": "import sys; print('started')\n"})
    assert "started" in agent.ok("PythonRun", code="pass")
    listed = agent.ok("PipList")
    assert "pip==" in listed and "started" not in listed


def test_a_private_index_is_used_without_showing_its_password(connect, root, tmp_path):
    password = "correct-horse-battery"
    header = "Basic " + base64.b64encode(f"me:{password}".encode()).decode()
    write_tree(root, PROJECT)
    with Registry(tmp_path / "private", header) as private:
        private.add_wheel("inhouse", "3.0")
        url = f"http://me:{password}@{private.address}/simple"
        agent = connect(root, env={"PIP_INDEX_URL": url})
        result = agent.call("PipInstall", packages=["."], editable=True, envs={"CFLAGS": "-O1"})
        assert "Successfully installed app-1.0 inhouse-3.0" in result.text, result

        # A wheel can ask for a folder to be built. That build must not see the password either.
        private.add_wheel("wrapper", "1.0", requires=[f"app @ file://{root}"])
        agent.call("PipInstall", packages=["wrapper"])
    seen = (root / "seen.txt").read_text()
    assert f"http://{private.address}/simple" in seen and "-O1" in seen
    assert password not in seen + result.all


def test_a_host_that_only_the_project_names_is_blocked(connect, root, index):
    write_tree(root, {"pyproject.toml": UV_PROJECT + OWN_INDEX})
    agent = connect(root, env=index)
    code = "import urllib.request as r; print(r.urlopen({!r}).status)"
    assert agent.ok("PythonRun", code=code.format(index["PIP_INDEX_URL"] + "/")) == "200\n"
    blocked = agent.call("UvLock", envs={"UV_HTTP_RETRIES": "0"})
    assert blocked.status == "failed" and "--allow-host" in blocked.remarks and "index.invalid" in blocked.remarks


def test_uv(connect, root, index, outside):
    backend = '[build-system]\nrequires = ["uv_build"]\nbuild-backend = "uv_build"\n'
    make_repository(root, {"pyproject.toml": UV_PROJECT + backend, "src/app/__init__.py": ""})
    agent = connect(root, env={**index, "PIP_FIND_LINKS": wheel(outside, "nearby", "1.0").parent})

    agent.ok("UvLock")
    assert 'name = "basement"' in (root / "uv.lock").read_text()
    agent.ok("UvLock", upgrade_packages=["Basement"])
    unmatched = agent.call("UvLock", upgrade_packages=["basement", "absent"])
    assert unmatched.status == "failed" and "uv.lock has no absent" in unmatched.remarks
    assert "+ basement==1.0" in agent.ok("UvSync", locked=True)
    agent.ok("UvAdd", packages=["greeter<2"], group="dev")
    assert '"greeter<2"' in (root / "pyproject.toml").read_text()
    code = ["-c", "import app, greeter; print(greeter.greet())"]
    for level in ("dir", "readonly", "container"):
        assert agent.ok("UvRun", command="python", args=code, sandbox=level).endswith("one\n")
    assert subprocess.check_output([root / ".venv/bin/python", "-B", *code], text=True) == "one\n"
    assert "app==1.0  # editable: .\n" in agent.ok("PipList")

    # This environment has no pip of its own, and the wheel is in a folder that only the user's variable names.
    unrecorded = agent.call("PipInstall", packages=["nearby"])
    assert "nearby-1.0" in unrecorded.text and "UvAdd" in unrecorded.remarks, unrecorded
    assert "- greeter==1.0" in agent.ok("UvRemove", packages=["greeter"], group="dev")
    agent.ok("UvBuild", only="wheel")
    assert [path.name for path in root.glob("dist/app*")] == ["app-1.0-py3-none-any.whl"]
    new = set(git(root, "status", "--porcelain").splitlines()) - {"?? src/app/__pycache__/"}
    assert new == {" M pyproject.toml", "?? uv.lock"}

    write_tree(root, {"pyproject.toml": UV_PROJECT.replace("basement", "greeter")})
    assert agent.call("UvLock", check=True).status == "failed"


def test_ruff(agent, root):
    messy = "import os\nx = ( 1 )\nprint(y)\n"
    write_tree(root, {"a b.py": messy, "ruff.toml": 'fix = true\nlint.select = ["F"]\n'})
    result = agent.call("RuffCheck", sandbox="readonly")
    assert result.status == "failed"
    assert result.text.startswith("2 errors, 0 warnings\na b.py:1:8: F401 "), result
    assert "\na b.py:3:7: F821 " in result.text
    differs = agent.call("RuffFormat", check=True, sandbox="readonly")
    assert differs.status == "failed" and "+x = 1\n" in differs.text
    assert (root / "a b.py").read_text() == messy
    assert agent.call("RuffFormat", sandbox="readonly").status == "denied"

    assert agent.ok("RuffCheck", fix=True, ignore=["F821"]).startswith("0 errors")
    agent.ok("RuffFormat", paths=["a b.py"], sandbox="container")
    assert (root / "a b.py").read_text() == "x = 1\nprint(y)\n"

    write_tree(root, {"b.py": "def f():\n    unused = g()\n"})
    agent.ok("RuffCheck", select=["F841"], fix=True, unsafe_fixes=True)
    assert (root / "b.py").read_text() == "def f():\n    g()\n"

    write_tree(root, {"ruff.toml": "no such = "})
    broken = agent.call("RuffCheck")
    assert broken.status == "failed" and "ruff.toml" in broken.text and "0 errors" not in broken.text


def test_mypy(agent, root):
    write_tree(root, {"pkg/a.py": "def f(x: int) -> str:\n    return x\n"})
    result = agent.call("Mypy")
    assert result.status == "failed"
    assert result.text.startswith("Found 1 error in 1 file (checked 1 source file)\npkg/a.py:2: error: Incompatible")
    write_tree(root, {"pkg/a.py": "def f(x: int) -> str:\n    return str(x)\n"})
    assert agent.ok("Mypy", paths=["pkg"]).startswith("Success")
