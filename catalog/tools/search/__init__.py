"""Finding files by name, by content and by attributes."""

from typing import Annotated

from catalog.fs.walk import SKIPPED
from catalog.rules import Doc
from catalog.toolset import Toolset

search = Toolset("search")

Ignored = Annotated[bool, Doc("Also search what git ignores, node_modules and .venv.")]


def wants_ignored(ignored: bool, path: str) -> bool:
    """Naming a path in a skipped folder asks for it, whatever ignore files it holds: `.venv` has one for `*`."""
    return ignored or not SKIPPED.isdisjoint(path.split("/"))
