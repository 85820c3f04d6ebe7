"""Finding files by name, by content and by attributes."""

from typing import Annotated

from catalog.rules import Doc
from catalog.toolset import Toolset

search = Toolset("search")

Ignored = Annotated[bool, Doc("Also what git ignores, node_modules and .venv.")]
