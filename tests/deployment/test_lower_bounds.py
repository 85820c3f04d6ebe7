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
tests/front/test_http.py::test_a_session_belongs_to_its_agent_until_it_is_deleted
tests/front/test_http.py::test_the_pages_beside_mcp
tests/front/test_paths_agree.py
tests/files/test_pdfs_and_databases.py::test_a_scan_is_shown_as_an_image
tests/files/test_encodings.py::test_a_search_of_a_folder_shows_a_late_legacy_comment
tests/files/test_encodings.py::test_binary_data_is_not_taken_for_any_encoding
tests/files/test_undo.py
tests/text/test_queries.py::test_yq_reads_yaml_as_people_mean_it
tests/network/test_secrets.py::test_the_http_tools_take_a_secrets_name
tests/calls/test_terminals.py::test_a_short_program_ends_with_all_its_lines
tests/syntax/test_patterns.py
tests/syntax/test_tools.py::test_symbol_finds_definitions_and_uses_in_the_languages_that_rewrite_lacks
tests/policy/test_identity.py
tests/policy/test_desktop.py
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
