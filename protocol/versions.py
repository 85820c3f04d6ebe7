"""The oldest version of each program whose behaviour a guard relies on.

Only a program that would ignore a guard without a word belongs here. One that rejects an unknown option is safe.
"""

import re
from typing import NamedTuple

from protocol.text import quoted

Version = tuple[int, ...]


class Minimum(NamedTuple):
    version: Version
    reason: str

    def __str__(self) -> str:
        return ".".join(map(str, self.version))


MINIMUMS = {
    "bwrap": Minimum((0, 6), "Stockade's sandbox is built for the mounts and namespaces of that version"),
    "git": Minimum((2, 32), "an older one ignores the settings that turn hooks off and keep credentials apart"),
}


def parse_version(printed: str) -> Version:
    """The first dotted number in what `--version` printed. Empty, and so older than any, if there is none."""
    found = re.search(r"\d{1,9}(?:\.\d{1,9})+", printed)
    return tuple(map(int, found[0].split("."))) if found else ()


def version_problem(name: str, path: str, version: Version) -> str | None:
    """Why the program at `path` cannot be relied on, and what to do, or None if it can."""
    minimum = MINIMUMS[name]
    if version >= minimum.version:
        return None
    found = f"is version {'.'.join(map(str, version))}" if version else "does not say which version it is"
    return f"Stockade needs {name} {minimum} or later: {minimum.reason}. {quoted(path)} {found}. Install a newer one."
