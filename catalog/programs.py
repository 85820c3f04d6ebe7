"""Finding a tool's program, the same way in the daemon and in a worker."""

import os
from collections.abc import Collection, Iterable

from catalog.spec import Command, ReadyCommand, Spec
from protocol.errors import Failed
from protocol.workspace import is_within

ANY = "*"
"""On the allow-list, it stands for every program."""
ENVIRONMENTS = {".venv": "bin", "venv": "bin", "node_modules": ".bin"}
"""The folders that hold a project's dependencies, and where each keeps its programs."""


def is_listed(program: str, allowed: Collection[str]) -> bool:
    return program in allowed or ANY in allowed


def folders_up(cwd: str, root: str) -> list[str]:
    """`cwd` and the folders above it, as far as the root."""
    folders = [cwd]
    while cwd != root and is_within(cwd, root):
        folders.append(cwd := os.path.dirname(cwd))
    return folders


def project_path(cwd: str, root: str) -> list[str]:
    """The project's own program folders, nearest first, from `cwd` up to the root."""
    places = (f"{folder}/{name}/{inner}" for folder in folders_up(cwd, root) for name, inner in ENVIRONMENTS.items())
    return list(filter(os.path.isdir, places))


def name_of(program: str) -> str:
    """The name by which one of the project's own programs is called. Any other is left as it is."""
    folder, _, name = program.rpartition("/")
    return name if folder.endswith(tuple(f"/{each}/{inner}" for each, inner in ENVIRONMENTS.items())) else program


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
