"""Finding the project's virtual environment."""

import glob
import os

from catalog.confinement import relative
from catalog.context import Context, Finished
from catalog.dependencies import unreachable_environments
from catalog.programs import find, folders_up, project_path
from protocol.errors import Failed
from protocol.text import quoted
from protocol.workspace import is_within

OUTSIDE_A_VENV = {"PIP_REQUIRE_VIRTUALENV": "false"}
"""For the user's own pip, when it works on the project's behalf."""
_MANAGERS = {"poetry.lock": "poetry", "Pipfile": "pipenv", "pdm.lock": "pdm", "uv.lock": "uv", "pixi.lock": "pixi"}


def find_venv(ctx: Context) -> str | None:
    """The nearest `.venv` or `venv`, else one of another name that the user has activated in the workspace."""
    candidates = [os.path.dirname(folder) for folder in project_path(ctx.cwd, ctx.workspace.root)]
    if is_within(active := ctx.env.get("VIRTUAL_ENV", ""), ctx.workspace.root):
        candidates.append(active)
    found = next((folder for folder in candidates if os.path.isfile(f"{folder}/pyvenv.cfg")), None)
    if found is None:
        notes = unreachable_environments(ctx.cwd, ctx.workspace.root)
        if note := notes.get(".venv") or notes.get("venv"):
            raise Failed(f"No other Python was run in place of the project's. {note}")
    return found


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
            "environment again with PythonVenv and `clear`; the user can show a folder with --read-root."
        )
    return python


def note_other_environment(ctx: Context, program: str) -> None:
    """Say so if `program` is not the project's Python, though the project has one."""
    if find_venv(ctx) or ctx.env.get("VIRTUAL_ENV") or ctx.env.get("CONDA_DEFAULT_ENV", "base") != "base":
        return
    for folder in folders_up(ctx.cwd, ctx.workspace.root):
        ways = [f"`{name} run`" for file, name in _MANAGERS.items() if os.path.exists(f"{folder}/{file}")]
        for config in sorted(glob.glob(f"{glob.escape(folder)}/*/pyvenv.cfg", include_hidden=True)):
            ways.append(quoted(relative(f"{os.path.dirname(config)}/bin/python", ctx.cwd)))
        if ways:
            ctx.note([f"With no `.venv`, this ran {quoted(program)}. For the project's own packages, Exec {ways[0]}."])
            return


def create_venv(ctx: Context, folder: str, python: str, *, clear: bool = False) -> Finished:
    finished = ctx.run(["-I", "-m", "venv", *(["--clear"] if clear else []), folder], program=python)
    # Debian ships Python without ensurepip, and people who use uv never notice.
    if finished.exit_code and b"ensurepip" in finished.output and (uv := ctx.which("uv")):
        finished = ctx.run(["venv", "--seed", "--allow-existing", f"--python={python}", folder], program=uv)
    if not finished.exit_code and not os.path.lexists(ignore := f"{folder}/.gitignore"):
        with open(ignore, "x") as file:  # as venv itself does from Python 3.13 on
            file.write("*\n")
    return finished


def own_python(ctx: Context, *names: str) -> str | None:
    """The user's Python, never one that the project supplies."""
    folders = [folder for folder in ctx.env.get("PATH", "").split(":") if not is_within(folder, ctx.workspace.root)]
    return find(names or ("python3", "python"), folders)
