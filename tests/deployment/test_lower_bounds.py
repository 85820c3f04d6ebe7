"""The oldest libraries that pyproject.toml allows, installed together and put to work."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests.harness import user_environment

CHECKOUT = Path(__file__).parents[2]
# Between them, these use every library. STOCKADE_LOWEST_TESTS names others, such as `tests`.
SAMPLE = """
tests/front/test_imports.py
"""


@pytest.mark.timeout(0)  # each test inside has its own
def test_the_oldest_allowed_libraries_work(tmp_path):
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())
    needs = project["project"]["dependencies"]
    assert all(">=" in need for need in needs)
    oldest = [need.partition(",")[0].replace(">=", "==") for need in needs]
    python, env = tmp_path / "venv/bin/python", user_environment()
    for_tests = [need for need in project["dependency-groups"]["dev"] if need not in ("mypy", "ruff")]
    install = ["uv", "pip", "install", "--compile-bytecode", "--python", python, "--editable", CHECKOUT]
    tests = os.environ.get("STOCKADE_LOWEST_TESTS", SAMPLE).split()
    for command in (
        ["uv", "venv", "--python", sys.executable, tmp_path / "venv"],
        [*install, *oldest, *for_tests],
        [python, "-m", "pytest", "-q", "--tb=short", f"--basetemp={tmp_path}/t", "-k", "not oldest_allowed", *tests],
    ):
        done = subprocess.run(command, cwd=CHECKOUT, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout[-8000:] + done.stderr
