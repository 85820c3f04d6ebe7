"""Finding the project's virtual environment."""

import os

from catalog.context import Context
from catalog.programs import project_path
from protocol.errors import Failed
from protocol.workspace import is_within


def find_venv(ctx: Context) -> str | None:
    """The nearest `.venv` or `venv`, else one of another name that the user has activated in the workspace."""
    candidates = [os.path.dirname(folder) for folder in project_path(ctx.cwd, ctx.workspace.root)]
    if is_within(active := ctx.env.get("VIRTUAL_ENV", ""), ctx.workspace.root):
        candidates.append(active)
    return next((folder for folder in candidates if os.path.isfile(f"{folder}/pyvenv.cfg")), None)


def interpreter(ctx: Context) -> str:
    venv = find_venv(ctx)
    if venv is None:
        if found := ctx.which("python3", "python"):
            return found
        raise Failed("There is no `python3` on this agent's PATH. Install Python 3.")
    if not os.path.exists(python := f"{venv}/bin/python"):
        # Falling back to another Python would run the project without its packages.
        raise Failed(
            f"{python} leads to {os.path.realpath(python)}, which is gone or outside the sandbox. Make the "
            "environment again with PythonVenv and `clear`; the operator can show a folder with --read-root."
        )
    return python
