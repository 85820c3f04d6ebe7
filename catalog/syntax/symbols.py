"""Which lines of a file Cat's `symbol` stands for."""

from difflib import get_close_matches

from catalog.fs.reading import TextFile
from catalog.syntax.definitions import Definition, find_definitions, outline, split_name
from catalog.syntax.languages import require_language
from catalog.syntax.parser import Parser, check_size
from protocol.errors import Failed
from protocol.text import one_line, quoted, some

_FEW_LINES = 60
_MOST_LISTED = 30


def lines_of(symbol: str, text: TextFile) -> list[tuple[int, int]]:
    """The first and last line of each definition, in order. Overloads come together, and so do a few short ones."""
    require_language(text.path)
    check_size(text.path, text.size)
    source = "".join(text.chunks())
    found = find_definitions(text.path, source, symbol)
    if not found:
        raise Failed(_no_match(symbol, text.path, source))
    if len({one.parts for one in found}) > 1:
        if sum(one.last - one.first + 1 for one in found) > _FEW_LINES:
            raise Failed(f"{quoted(symbol)} fits {len(found):,} definitions. Name one of: {_listed(found)}.")
        text.notes.append(f"{quoted(symbol)} fits {_listed(found)}.")
    ranges: list[tuple[int, int]] = []
    for one in sorted(found, key=lambda one: one.first):
        if ranges and one.first <= ranges[-1][1]:
            ranges[-1] = ranges[-1][0], max(ranges[-1][1], one.last)
        else:
            ranges.append((one.first, one.last))
    return ranges


def _no_match(symbol: str, path: str, source: str) -> str:
    with Parser() as parser:
        every = parser.run(outline, path, source).definitions
    own = "".join(split_name(symbol)[-1:]).lower()
    close = get_close_matches(own, {one.parts[-1].lower() for one in every}, cutoff=0.7)
    near = [one for name in close for one in every if one.parts[-1].lower() == name]
    if near:
        hint = f" Nearest: {_listed(near[:10])}."
    else:
        top = [one for one in every if one.parts[:-1] == split_name(symbol)[:-1]] or [o for o in every if not o.depth]
        hint = f" It has {_listed(top)}." if top else ""
    return f"{quoted(path)} does not define {quoted(symbol)}.{hint} Symbol finds one that is imported or inherited."


def _listed(definitions: list[Definition]) -> str:
    return some([f"{one_line(one.name[:100])} ({one.first}-{one.last})" for one in definitions], _MOST_LISTED)
