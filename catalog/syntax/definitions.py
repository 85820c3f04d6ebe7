"""What a file defines."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from catalog.syntax.parser import Parser

VALUES = frozenset({"variable", "field"})
"""The kinds that only name a value."""


class Definition(NamedTuple):
    parts: tuple[str, ...]
    """Its name, after those of what it belongs to."""
    kind: str
    """Such as `class`, `function`, `method`, `variable` or `field`."""
    signature: str
    """Its head on one line, without decorators or comments. A long one is cut."""
    first: int
    """The line, from 1, of its first decorator or of the comments right above."""
    last: int
    depth: int
    """How many definitions it lies in."""
    name_at: int
    """The offset of its name in the text."""
    span: tuple[int, int]
    """Its offsets in the text, with its decorators."""

    @property
    def name(self) -> str:
        """Such as `Class.method`, in every language."""
        return ".".join(self.parts)


def split_name(name: str) -> tuple[str, ...]:
    """The parts of `Class.method`, `Class::method` or `Class#method`. In `Class.#x`, the `#` is part of the name."""
    return tuple(filter(None, re.split(r"\.|::|(?<=\w)#", name.strip())))


def named(definitions: Iterable[Definition], name: str) -> list[Definition]:
    """Those whose qualified name ends in `name`."""
    parts = split_name(name)
    return [one for one in definitions if one.parts[-len(parts) :] == parts or one.parts[-1] == name]


def definitions_of(parser: Parser, path: str, text: str) -> list[Definition]:
    """All of them, in the file's order. Raises Invalid for another language, and for a file that is too much."""
    from catalog.syntax.extraction import extract

    return parser.run(extract, path, text)


def find_definitions(path: str, text: str, name: str) -> list[Definition]:
    """Those with exactly this qualified name, or else those whose name ends in it. Raises as `definitions_of` does."""
    with Parser() as parser:
        found = named(definitions_of(parser, path, text), name)
    return [one for one in found if one.parts == split_name(name)] or found
