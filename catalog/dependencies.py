"""The parts of a project's environment that lead out of the sandbox. A worker looks, and finds their targets missing.

An agent can aim a link or a `.pth` file anywhere, so only the operator can have such a target shown.
"""

import contextlib
import glob
import os
import re
from collections.abc import Iterator

from catalog.confinement import relative
from catalog.programs import ENVIRONMENTS, folders_up
from protocol.limits import KIB
from protocol.text import quoted

_MISSES_SOMETHING = re.compile(rb"No module named|(?:Cannot|Could not|Failed to) (?:find|resolve)|not found")
_EDITABLE = re.compile(r'"editable": *true')
_FILE_URL = re.compile(r'"file://(/[^"]*)"')
_TAIL_BYTES = 64 * KIB
_MOST_NOTES = 3


def unreachable_environments(cwd: str, root: str) -> dict[str, str]:
    """A note for each `.venv`, `venv` and `node_modules` that is a link to nowhere, by its name."""
    return {
        name: _note(f"{quoted(relative(path, cwd))} was not used: it links to", path)
        for folder in reversed(folders_up(cwd, root))
        for name in ENVIRONMENTS
        # The links that lead to its Python are shown even where the rest of a virtual environment is not.
        if os.path.islink(path := f"{folder}/{name}") and not os.path.exists(f"{path}/lib" if "venv" in name else path)
    }


def explain_failure(output: bytes, cwd: str, root: str) -> list[str]:
    """Notes for a program that failed for want of a module or a program."""
    if not _MISSES_SOMETHING.search(output[-_TAIL_BYTES:]):
        return []
    notes = list(unreachable_environments(cwd, root).values())
    for folder in folders_up(cwd, root):
        notes += [_note("An editable install leads to", path) for path in _missing_editables(folder)]
        modules = f"{glob.escape(folder)}/node_modules"
        for package in filter(_dangles, sorted([*glob.glob(f"{modules}/*"), *glob.glob(f"{modules}/@*/*")])):
            notes.append(_note(f"{quoted(relative(package, cwd))} links to", package))
    return notes[:_MOST_NOTES]


def editable_folders(venv: str) -> list[str]:
    """The folders that a virtual environment imports from in place."""
    from urllib.parse import unquote

    packages = f"{glob.escape(venv)}/lib/python*/site-packages"
    # A .pth file may only start a finder, and then the installer's own record has the folder.
    records = filter(_EDITABLE.search, _texts(f"{packages}/*.dist-info/direct_url.json"))
    found = [unquote(path) for record in records for path in _FILE_URL.findall(record)]
    found += [line.rstrip() for text in _texts(f"{packages}/*.pth") for line in text.split("\n") if line[:1] == "/"]
    return sorted({os.path.normpath(path) for path in found if "\0" not in path})


def _missing_editables(folder: str) -> list[str]:
    missing = [
        path for name in ENVIRONMENTS for path in editable_folders(f"{folder}/{name}") if not os.path.exists(path)
    ]
    return [path for path in missing if not any(path.startswith(f"{other}/") for other in missing)]


def _texts(pattern: str) -> Iterator[str]:
    for path in filter(os.path.isfile, glob.glob(pattern)):
        with contextlib.suppress(OSError), open(path, "rb") as file:
            yield os.fsdecode(file.read(64 * KIB))


def _dangles(path: str) -> bool:
    return os.path.islink(path) and not os.path.exists(path)


def _note(subject: str, path: str) -> str:
    return (
        f"{subject} {quoted(os.path.realpath(path), 1000)}, which is outside the sandbox or gone. "
        "The operator can show that folder with --read-root."
    )
