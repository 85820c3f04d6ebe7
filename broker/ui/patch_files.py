"""The readable form of the history's diff, by file."""

import functools
import re
from dataclasses import dataclass

from broker.ui.run_outside import why_run_outside

_MODES = {"100755": "executable", "120000": "a symbolic link"}


@dataclass(frozen=True)
class FilePatch:
    name: str
    old_name: str
    """The same, unless it was renamed. Undo knows it by this."""
    header: str
    body: str

    @functools.cached_property
    def added(self) -> int:
        return self.body.count("\n+")

    @functools.cached_property
    def removed(self) -> int:
        return self.body.count("\n-")

    @property
    def state(self) -> str:
        starts = {"new file": "new", "deleted file": "deleted", "rename": "renamed"}
        return next((state for start, state in starts.items() if f"\n{start} " in self.header), "")

    @property
    def remarks(self) -> list[str]:
        """What its lines do not show."""
        modes = re.findall(r"^(old|new)(?: file)? mode (\d+)", self.header, re.MULTILINE)
        said = [f"It {'was' if when == 'old' else 'is'} {_MODES[mode]}." for when, mode in modes if mode in _MODES]
        return said + re.findall(r"^Binary file: .*", self.header, re.MULTILINE)

    @functools.cached_property
    def runs_outside(self) -> str:
        is_executable = " mode 100755" in self.header.partition("\n")[2].partition("\n--- ")[0]
        return why_run_outside(self.name, is_executable=is_executable) or why_run_outside(self.old_name)


def files_of(patch: str) -> list[FilePatch]:
    """A name has no line break there, and a hunk's lines have a sign. A file that became a link has two entries."""
    files = []
    for entry in f"\n{patch}".split("\ndiff --git ")[1:]:
        header, at, hunks = entry.partition("\n@@ ")
        names = header.partition("\n")[0]
        old_name = name = names[2 : len(names) // 2]
        if renamed := re.search(r"^rename from (.*)\nrename to (.*)", header, re.M):
            old_name, name = renamed.groups()
        files.append(FilePatch(name, old_name, header, (at + hunks).strip("\n")))
    return files
