"""Which files of a folder ripgrep searches.

Ripgrep reads ignore files and patterns in its own way, which is not git's. So the walk that the other tools use
decides, and ripgrep is only told which paths to pass over.
"""

import re
from collections.abc import Collection, Sequence

from catalog.context import Context
from catalog.fs.globs import lineage
from catalog.fs.walk import passed_over, patterns_in

_WILDCARD = re.compile(r"[][*?{}\\ ]")
_SIMPLE_NAME = re.compile(r"(?!.*\*\*)[\w.*-]+(\{[\w.,-]+\})?", re.ASCII)


class Folder:
    def __init__(
        self, path: str, include: Sequence[str], everything: bool, ctx: Context, all_folders: Collection[str]
    ) -> None:
        self._prefix = "" if path == "." else path.removeprefix("./").rstrip("/") + "/"
        self._patterns = patterns_in(ctx, path, include, everything, others=list(all_folders))
        self._passed_over = set(passed_over(ctx, path, everything, self._patterns))
        # The flags and the file only spare ripgrep work, so what they cannot express is left to `accepts`.
        prefixes = {self._prefix, self._prefix.lstrip("/")}  # ripgrep 13 drops the first `/` of an absolute path
        paths = (_WILDCARD.sub(r"\\\g<0>", prefix + one) for prefix in prefixes for one in self._passed_over)
        self.ignore_file = "".join(f"/{one}\n" for one in paths if one.isprintable()).encode()
        """For ripgrep's standard input."""
        self.flags = ["--hidden", "--no-ignore", "--ignore-file=/dev/stdin"]
        names = [pattern.rpartition("/")[2] for pattern in include if not pattern.startswith("!")]
        if names and all(map(_SIMPLE_NAME.fullmatch, names)):
            self.flags += [*(f"--type-add=wanted:{name}" for name in names), "--type=wanted"]

    def accepts(self, path: str) -> bool:
        """For a path as ripgrep prints it, less any `./`."""
        inner = path.removeprefix(self._prefix)
        return self._passed_over.isdisjoint(lineage(inner)) and self._patterns.selects(inner)
