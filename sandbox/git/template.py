"""Marking the repositories that git makes inside a sandbox.

That a `.git` appeared while a command ran does not say who made it: the user may have cloned one meanwhile. But git
copies its template into each new repository, and only a sandbox shows that template with the mark.
"""

import hashlib
import os

from sandbox.files import read_regular
from sandbox.plan.layout import resolve
from sandbox.plan.model import Exposure, View


def _mark(root: str) -> bytes:
    return f"Made in a Stockade sandbox ({hashlib.sha256(os.fsencode(root)).hexdigest()[:12]}).\n".encode()


def marked_templates(root: str, path: str) -> list[View]:
    """A view for each git on `path`. Unlike a variable, it also holds under a test runner that clears those."""
    programs = {resolve(git) for folder in path.split(":") if os.path.isfile(git := f"{folder}/git")}
    files = sorted(resolve(f"{program}/../../share/git-core/templates/description") for program in programs)
    return [View(file, Exposure.TEXT, content=text + _mark(root)) for file in files if (text := read_regular(file))]


def is_marked(gitdir: str, root: str) -> bool:
    return _mark(root) in read_regular(f"{gitdir}/description", 4096)
