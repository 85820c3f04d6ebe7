"""Reading and rewriting code by its syntax."""

from typing import Annotated

from catalog.rules import Glob, Obvious
from catalog.toolset import Toolset

code = Toolset("code")

Include = Annotated[tuple[str, ...], Glob, Obvious("In folders, file patterns, such as `*.py`; `!` excludes.")]


def line_range(first: int, last: int) -> str:
    return f"{first}-{last}" if last > first else str(first)
