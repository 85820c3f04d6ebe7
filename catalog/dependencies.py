"""The parts of a project's environment that lead elsewhere: out of the sandbox, or to another checkout's code.

An agent can aim a link or a `.pth` file anywhere, so only the user can have such a target shown.
"""

import contextlib
import glob
import os
import re
import stat
from collections.abc import Iterator, Mapping

from catalog.checkouts import worktree_around
from catalog.confinement import relative
from catalog.programs import ENVIRONMENTS, find, folders_up, project_path
from protocol.limits import KIB, MIB
from protocol.text import quoted
from protocol.workspace import is_within

_MISSES_SOMETHING = re.compile(rb"No module named|(?:Cannot|Could not|Failed to) (?:find|resolve)|not found")
_EDITABLE = re.compile(r'"editable": *true')
_FILE_URL = re.compile(r'"file://(/[^"]*)"')
_MAPPED = re.compile(r"'\w+': '(/[^']*)'")
_PACKAGES = "lib/python*/site-packages"
_NAME_THEIR_CHECKOUT = (
    *("bin/*", ".bin/*"),
    *(f"{_PACKAGES}/{name}" for name in ("*.pth", "*.egg-link", "_*.py", "*.dist-info/direct_url.json")),
)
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


def own_code_first(cwd: str, root: str, env: Mapping[str, str]) -> tuple[list[str], list[str]]:
    """In a linked worktree: the folders to put first on PYTHONPATH, and notes on what it borrows.

    An environment from outside the worktree would import the other checkout's code through its editable installs.
    """
    if not (around := worktree_around(cwd)):
        return [], []
    top, other = around
    found = [os.path.dirname(folder) for folder in project_path(cwd, root)]
    venvs = [folder for folder in found if not folder.endswith("/node_modules")]
    modules = [folder for folder in folders_up(cwd, root) if os.path.isdir(f"{folder}/node_modules")]
    nearest = [*venvs[:1], *(f"{folder}/node_modules" for folder in modules[:1])]
    notes = [
        f"This worktree has no {quoted(os.path.basename(folder))} of its own, so commands find {quoted(folder, 1000)}. "
        "What is installed there from the project may be that checkout's code. To be sure, install in the worktree."
        for folder in nearest
        if not is_within(folder, top)
    ]
    python = find(("python3", "python"), env.get("PATH", "").split(":")) or ""
    prefix = venvs[0] if venvs else os.path.dirname(os.path.dirname(python))
    theirs = [path for path in _import_folders(prefix) if is_within(path, other) and not is_within(path, top)]
    own = [path for path in (moved(path, other, top) for path in theirs) if os.path.isdir(path)]
    if own:
        notes.append(
            f"Python's editable installs lead to {quoted(other, 1000)}, so this worktree's own "
            f"{', '.join(quoted(relative(path, top)) for path in own)} went first on PYTHONPATH."
        )
    return own, notes


def moved(text: str, old: str, new: str) -> str:
    """`text` with each path in the folder `old` changed to the same in `new`."""
    if old not in text:
        return text
    return re.sub(rf"(?<![\w.~-]){re.escape(old)}(?=[/:'\"\r\n]|\Z)", lambda _: new, text)


def relocate(environment: str, old: str, new: str) -> None:
    """Make the copy of an environment lead to the checkout `new` wherever its scripts, installs and links say `old`."""
    from urllib.parse import quote

    for folder, folders, files in os.walk(environment):
        for link in filter(os.path.islink, (f"{folder}/{name}" for name in (*folders, *files))):
            # A Python that was installed in the checkout is not copied, and git does not bring it either.
            if is_within(target := os.readlink(link), old) and os.path.lexists(target := moved(target, old, new)):
                os.unlink(link)
                os.symlink(target, link)
    for pattern in _NAME_THEIR_CHECKOUT:
        for path in glob.glob(f"{glob.escape(environment)}/{pattern}"):
            if os.path.realpath(path) == path and os.path.isfile(path) and os.path.getsize(path) < MIB:
                with open(path, "rb") as file:
                    text = os.fsdecode(file.read())
                changed = moved(text, *map(quote, (old, new))) if path.endswith(".json") else moved(text, old, new)
                if changed != text and "\0" not in text:
                    os.chmod(path, os.stat(path).st_mode | stat.S_IWUSR)
                    with open(path, "wb") as file:
                        file.write(os.fsencode(changed))


def _import_folders(prefix: str) -> list[str]:
    """The folders from which a Python installation imports in place, by a `.pth` file or by setuptools' finder."""
    packages = f"{glob.escape(prefix)}/{_PACKAGES}"
    found = [line.rstrip() for text in _texts(f"{packages}/*.pth") for line in text.split("\n") if line[:1] == "/"]
    for finder in _texts(f"{packages}/__editable__*.py"):
        found += map(os.path.dirname, _MAPPED.findall(finder))
    return list(dict.fromkeys(os.path.normpath(path) for path in found if "\0" not in path))


def _missing_editables(folder: str) -> list[str]:
    from urllib.parse import unquote

    found = []
    for venv in (f"{folder}/{name}" for name in ENVIRONMENTS):
        # The installer's own record has the project's folder, whatever the means of importing from it.
        records = filter(_EDITABLE.search, _texts(f"{glob.escape(venv)}/{_PACKAGES}/*.dist-info/direct_url.json"))
        found += [os.path.normpath(unquote(path)) for record in records for path in _FILE_URL.findall(record)]
        found += _import_folders(venv)
    missing = sorted({path for path in found if "\0" not in path and not os.path.exists(path)})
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
        "The user can show that folder with --read-root."
    )
