"""Python: the interpreter, pytest, pip, uv, ruff and mypy."""

from catalog.ecosystems import ECOSYSTEMS
from catalog.toolset import Toolset

python = Toolset(
    "python",
    markers=ECOSYSTEMS["python"].markers,
    programs=("python3", "python"),
    install="Install Python 3.",
    project_programs=True,
    grants=ECOSYSTEMS["python"].grants,
    hint="Python tools use the project's .venv by themselves.",
)
