"""Finding a tool's program, the same way in the daemon and in a worker."""

import os
from collections.abc import Iterable

from catalog.spec import Command, ReadyCommand, Spec
from protocol.errors import Failed
from protocol.workspace import is_within

_PROJECT_FOLDERS = (".venv/bin", "venv/bin", "node_modules/.bin")


def project_path(cwd: str, root: str) -> list[str]:
    """The project's own program folders, nearest first, from `cwd` up to the root."""
    found = []
    while True:
        found += [folder for name in _PROJECT_FOLDERS if os.path.isdir(folder := f"{cwd}/{name}")]
        if cwd == root or not is_within(cwd, root):
            return found
        cwd = os.path.dirname(cwd)


def find(names: Iterable[str], folders: Iterable[str]) -> str | None:
    folders = [folder for folder in folders if folder.startswith("/")]
    for name in names:
        for path in [name] if "/" in name else (f"{folder}/{name}" for folder in folders):
            if os.access(path, os.X_OK) and os.path.isfile(path):
                return path
    return None


def missing(tool: str, spec: Spec | ReadyCommand) -> Failed:
    names = " or ".join(f"`{name}`" for name in spec.programs)
    return Failed(f"{tool} needs {names}, which is not on this agent's PATH. {spec.install or 'Install it.'}")


def shown(command: Command, spec: Spec, cwd: str, root: str) -> str:
    """For approval: a program of the project's own is named by its path, so that it cannot pass for the system's."""
    names = (command.program,) if command.program else spec.programs
    own = find(names, project_path(cwd, root)) if spec.project_programs else None
    return command.shown(own or names[0])
