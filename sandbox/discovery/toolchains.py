"""Finding what the programs on a caller's PATH need in order to run."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence

from sandbox.discovery import managers
from sandbox.discovery.managers import Kind
from sandbox.discovery.system import PROGRAM_FOLDERS
from sandbox.files import entries, read_regular
from sandbox.plan.layout import parents, resolve, trace
from sandbox.plan.model import View
from sandbox.plan.templates import home_of

_START_BYTES = 1024
_SYSTEM_PREFIXES = tuple(f"{folder}/" for folder in PROGRAM_FOLDERS)
_VENV_NAMES = (".venv", "venv")
_VENV_HOME = re.compile(rb"^home *= *(/[^\0\r\n]*)", re.MULTILINE)


def search_path(env: Mapping[str, str], default: str, writable: Sequence[str]) -> list[str]:
    """The caller's PATH, less the folders in which an agent could plant a program."""
    folders, plantable = [], tuple(f"{root.rstrip('/')}/" for root in writable)
    for entry in (env.get("PATH") or default).split(":"):
        if entry.startswith("/"):
            links, real = trace(entry)
            if not any(f"{path}/".startswith(plantable) for path in (real, *(link.path for link in links))):
                folders.append(os.path.normpath(entry))
    return list(dict.fromkeys(folders)) or default.split(":")


def is_system(path: str) -> bool:
    return f"{path}/".startswith(_SYSTEM_PREFIXES)


def _is_users(folder: str) -> bool:
    return not is_system(folder) or folder.startswith("/usr/local/")


class Toolchains:
    """Gathers `paths` and `links` to show, the PATH `folders` and `variables` that they need, and the `kinds` found."""

    def __init__(self, env: Mapping[str, str], path: Sequence[str], writable: Sequence[str]) -> None:
        self.paths: dict[str, None] = {}
        self.links: list[View] = []
        self.folders: set[str] = set()
        self.variables: dict[str, str] = {}
        self.kinds: dict[tuple[str, str], None] = {}
        self._env = env
        self._path = path
        self._writable = tuple(f"{root.rstrip('/')}/" for root in writable)
        self._home = resolve(home_of(env))
        self._seen: set[str] = set()
        self._found: dict[str, str | None] = {}
        self._shared = {"/", "/tmp", "/var", "/run", f"{self._home}/.local"}
        self._shared.update(folder for inner in (self._home, *writable) for folder in (inner, *parents(inner)))

    def add_all(self) -> None:
        for folder in self._path:
            self._add_folder(folder)
            if _is_users(folder):
                for entry in entries(folder):
                    if entry.is_symlink():
                        self._add_file(entry.path)
        for name, kind in managers.MANAGERS.items():
            if self._find(name):
                self._add_kind(kind, "")

    def add_program(self, name: str, project_folders: Iterable[str] = ()) -> None:
        """One program's own toolchain, and its interpreter's. A path that is not on PATH grants nothing."""
        if os.path.dirname(name) in self._path:
            name = os.path.basename(name)
        if "/" in name:
            return
        for folder in project_folders:
            # The project wrote this script, so it may choose among the programs on PATH and no others.
            if (words := _interpreter(f"{folder}/{name}")) and words[0].endswith("/env"):
                self._add_named(os.path.basename(words[-1]))
        self._add_named(name)

    def _add_named(self, name: str) -> None:
        if (program := self._find(name)) and not self._in_workspace(program):
            self._add_folder(os.path.dirname(program))
            self._add_file(program)
            if settings := managers.SYSTEM_SETTINGS.get(name):
                self._add_kind(settings, "/etc")
            for companion in managers.COMPANIONS.get(name, ()):
                self._add_named(companion)
            real = resolve(program)
            for manager, kind in managers.MANAGERS.items():
                # rustup's proxies are links to it, hard ones in older versions.
                if (found := self._find(manager)) and os.path.samefile(found, real):
                    self._add_kind(kind, "")

    def add_venvs(self, root: str) -> None:
        """The interpreters that the project's virtual environments link to."""
        for folder in (root, *(entry.path for entry in entries(root) if entry.is_dir(follow_symlinks=False))):
            for name in _VENV_NAMES:
                self._add_python(f"{folder}/{name}/bin/python")

    def install_folders(self) -> list[str]:
        """Where installing a program or a version leaves a trace. Shims lead only to what is shown already."""
        folders = [*self._path, *map(os.path.dirname, self.paths)]
        return [
            folder
            for folder in dict.fromkeys(folders)
            if _is_users(folder) and not self._is_shared(folder) and not folder.endswith("/shims")
        ]

    def _add_python(self, link: str) -> None:
        if not os.access(link, os.F_OK):
            return
        if not os.path.islink(link):  # made with --copies
            named = _VENV_HOME.search(read_regular(link.removesuffix("bin/python") + "pyvenv.cfg", _START_BYTES))
            link = f"{os.fsdecode(named[1]) if named else ''}/python3"
        # An agent can aim this link anywhere. Only a real installation of Python is shown for it.
        real = resolve(link)
        top = os.path.dirname(os.path.dirname(real))
        if is_system(real) or self._in_workspace(real) or self._is_shared(top) or not _is_program(real):
            return
        kind = managers.identify(top)
        if kind and kind.name in ("python", "conda") and os.path.basename(real).startswith(("python", "pypy")):
            self._add_kind(kind, top)
            self.links += [view for view in trace(link)[0] if not self._in_workspace(view.path)]

    def _add_folder(self, folder: str) -> None:
        if folder in self._seen or not os.path.isdir(folder):
            return
        self._seen.add(folder)
        self.folders.add(folder)
        real = resolve(folder)
        if self._is_shared(real):
            self.paths.update((entry.path, None) for entry in entries(folder) if _is_program(entry.path))
            return
        self.paths[folder] = None
        top = os.path.dirname(real)
        if is_system(real):
            return
        if top == f"{self._home}/.local":
            self._add_kind(managers.USER_PREFIX, top)
        elif not self._is_shared(top) and (kind := managers.identify(top)):
            self._add_kind(kind, top)
            if kind.name == "venv":
                self._add_python(f"{top}/bin/python")

    def _add_file(self, program: str) -> None:
        real = resolve(program)
        if program in self._seen or self._in_workspace(real) or not _is_program(real):
            return
        self._seen.add(program)
        self.paths[program] = None
        if is_system(real):
            return
        folder = os.path.dirname(real)
        if modules := [parent for parent in parents(real) if parent.endswith("/node_modules")]:
            self.paths[modules[-1]] = None
        elif os.path.basename(folder) in ("bin", "libexec"):
            self._add_folder(folder)
        if (words := _interpreter(real)) and (name := words[-1] if words[0].endswith("/env") else words[0]):
            self._add_named(name)

    def _add_kind(self, kind: Kind, top: str) -> None:
        if (kind.name, top) not in self.kinds:
            self.kinds[kind.name, top] = None
            self.paths.update(dict.fromkeys(managers.parts_of(kind, top, self._env)))
            self.variables.update((name, self._env[name]) for name in kind.variables if name in self._env)

    def _find(self, name: str) -> str | None:
        if name not in self._found:
            candidates = [name] if name.startswith("/") else [f"{folder}/{name}" for folder in self._path]
            self._found[name] = next(filter(_is_program, candidates), None)
        return self._found[name]

    def _in_workspace(self, path: str) -> bool:
        return f"{path}/".startswith(self._writable)

    def _is_shared(self, folder: str) -> bool:
        """Whether a folder holds much besides a toolchain."""
        return (folder.rstrip("/") or "/") in self._shared


def _is_program(path: str) -> bool:
    return os.access(path, os.X_OK) and os.path.isfile(path)


def _interpreter(script: str) -> list[str]:
    """The program on a script's `#!` line, and the first word after it that is no option."""
    start = read_regular(script, _START_BYTES)
    if not start.startswith(b"#!") or b"\0" in (line := start[2:].partition(b"\n")[0]):
        return []
    return [word for word in os.fsdecode(line).split() if not word.startswith("-")][:2]
