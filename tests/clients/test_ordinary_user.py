"""The sessions of `test_prompts` and `test_run` once more, as a user without root's rights."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.sandbox.test_users import NO_ACCOUNT, as_root, become


@pytest.mark.parametrize("name", ["test_prompts.py", "test_run.py"])
def test_the_clients_work_confined(name):
    here, home = Path(__file__).parent, tempfile.mkdtemp(dir="/tmp")
    subprocess.run(as_root("chown", f"{NO_ACCOUNT}:{NO_ACCOUNT}", home), check=True)
    variables = [f"HOME={home}", "USER=someone", "LANG=C.UTF-8", f"PATH={os.environ['PATH']}"]
    options = ["-q", "-p", "no:cacheprovider", f"--basetemp={home}/tests", here / name]
    try:
        command = [*become(NO_ACCOUNT), "env", "-i", *variables, sys.executable, "-B", "-m", "pytest", *options]
        done = subprocess.run(command, cwd=here.parents[1], capture_output=True, text=True)
    finally:
        subprocess.run(as_root("rm", "-rf", home), check=True)
    assert done.returncode == 0, done.stdout + done.stderr
