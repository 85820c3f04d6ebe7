"""A definition's source with its long comments and docstrings cut short. It runs in a Parser."""

import re
from itertools import groupby

from catalog.syntax.extraction import find_kinds, for_the_grammar
from catalog.syntax.languages import Language
from catalog.syntax.parser import parse

_LONGEST_WHOLE = 12
_MOST_KEPT = 4
_LINE_COMMENTS = -1


def folded_sources(language: Language, text: str, ranges: list[tuple[int, int]]) -> list[str]:
    """The text of each range, which counts from 1 and includes its last."""
    lines = text.split("\n")
    prose = _prose_lines(language, text, lines)
    sources = []
    for first, last in ranges:
        shown: list[str] = []
        for comment, run in groupby(range(first - 1, last), prose.get):
            start, *others = run
            block = lines[start : start + 1 + len(others)]
            if comment is not None and len(block) > _LONGEST_WHOLE:
                # The first paragraph stays, and the last line, which closes it.
                kept = next((at for at in range(1, _MOST_KEPT) if not re.search(r"\w", block[at])), _MOST_KEPT)
                block[kept:-1] = [f"[… lines {start + kept + 1}-{start + len(block) - 1} of this comment]"]
            shown += block
        sources.append("\n".join(shown) + "\n")
    return sources


def _prose_lines(language: Language, text: str, lines: list[str]) -> dict[int, int]:
    """From 0: the lines that hold nothing but a comment, or a string that is a statement by itself.

    Each gives the line on which its comment starts, so that no cut takes the end of one and the start of the next.
    Comments of one line have no such ends, and count together.
    """
    root = parse(language, for_the_grammar(language, text))
    statements = (node.parent() for node in find_kinds(root, language.strings))
    docstrings = [it for it in statements if it and it.kind() == "expression_statement" and len(it.children()) == 1]
    found: dict[int, int] = {}
    for node in (*find_kinds(root, language.comments), *docstrings):
        own, start = node.text().removesuffix("\n").split("\n"), node.range().start.line
        comment = _LINE_COMMENTS if len(own) == 1 and node.kind() in language.comments else start
        found |= {at: comment for at, part in enumerate(own, start) if part.strip() == lines[at].strip()}
    return found
