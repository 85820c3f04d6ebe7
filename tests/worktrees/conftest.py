import shutil
import subprocess
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.harness import make_repository

LIBRARY = {
    "setup.py": "from setuptools import setup\nsetup(name='calc', packages=['calc'], package_dir={'': 'src'})\n",
    "src/calc/__init__.py": "def add(a, b):\n    return a + b\n",
    "tests/test_calc.py": "import calc\n\ndef test_add():\n    assert calc.add(1, 2) == 3\n",
    ".gitignore": "__pycache__\n*.egg-info\nnode_modules\n",
}
_PYTEST = ("pytest", "_pytest", "pluggy*", "iniconfig", "packaging", "pygments", "py.py")


def install_editable(project):
    """Give a project a `.venv` with pytest and itself, from no index. Debian's own setuptools builds it."""
    venv.create(project / ".venv", symlinks=True)
    packages = next(project.glob(".venv/lib/python*/site-packages"))
    for source in (path for name in _PYTEST for path in Path(sysconfig.get_path("purelib")).glob(name)):
        (shutil.copytree if source.is_dir() else shutil.copy)(source, packages / source.name)
    options = ["--no-index", "--no-build-isolation", "--use-pep517", "--target", packages, "--editable", project]
    subprocess.run(["/usr/bin/python3", "-m", "pip", "install", *options], check=True, capture_output=True)
    (project / ".venv/.gitignore").write_text("*\n")


@pytest.fixture
def library(root):
    """A src layout, installed editable."""
    install_editable(make_repository(root, LIBRARY))
    return root
