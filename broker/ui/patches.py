"""A diff as coloured lines."""

import functools
import re
from collections.abc import Iterator
from typing import NamedTuple

from markupsafe import Markup, escape
from pygments.lexer import Lexer
from pygments.lexers import get_all_lexers, get_lexer_by_name
from pygments.token import Token, _TokenType

from broker.ui.rendering import visible

_HUNK = re.compile(r"@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@")
# A lexer is regular expressions that nothing can interrupt, so only well-tried ones are used, on short lines.
_LANGUAGES = """bash c cpp csharp css docker go html ini java javascript json jsx kotlin lua make php python ruby rust
    sql swift toml tsx typescript xml yaml"""
_LONGEST_COLOURED = 300
_MOST_COLOURED_LINES = 1500
_COLOURS = {
    Token.Comment: "comment",
    Token.Keyword: "keyword",
    Token.Operator.Word: "keyword",
    Token.String: "string",
    Token.Number: "number",
    **dict.fromkeys((Token.Name.Function, Token.Name.Class, Token.Name.Tag, Token.Name.Decorator), "name"),
}


class Line(NamedTuple):
    kind: str
    """`added`, `removed`, `same`, `hunk`, or `about` for what is outside the hunks."""
    html: Markup
    old: int | str = ""
    new: int | str = ""


@functools.lru_cache(maxsize=256)
def coloured(diff: str, name: str = "") -> list[Line]:
    """Every line of a unified diff, or of a text that holds some. `name` tells the language, unless the diff does."""
    return list(_lines(diff, name)) if diff else []


def _lines(diff: str, name: str) -> Iterator[Line]:
    old = new = old_end = new_end = 0
    for number, line in enumerate(diff.removesuffix("\n").split("\n")):
        sign = line[:1]
        if sign in ("+", "-", " ") and (old < old_end or new < new_end):
            html = _highlighted(line[1:], _lexer(name) if number < _MOST_COLOURED_LINES else None)
            kind = {"+": "added", "-": "removed", " ": "same"}[sign]
            yield Line(kind, html, "" if sign == "+" else old, "" if sign == "-" else new)
            old, new = old + (sign != "+"), new + (sign != "-")
        elif hunk := _HUNK.match(line):
            old, old_count, new, new_count = (int((part or "1")[:12]) for part in hunk.groups())
            old_end, new_end = old + old_count, new + new_count
            yield Line("hunk", escape(visible(line)))
        else:
            name = line[4:] if line.startswith("+++ ") else name
            yield Line("about", escape(visible(line)))


def _highlighted(line: str, lexer: Lexer | None) -> Markup:
    """Line by line, since a hunk may begin inside a string, and all its colours would then be the wrong way round."""
    line = visible(line.removesuffix("\r"))
    if not lexer or len(line) > _LONGEST_COLOURED:
        return escape(line)
    tokens = [(token, text) for _, token, text in lexer.get_tokens_unprocessed(f"{line}\n")]
    if "".join(text for _, text in tokens) != f"{line}\n":  # what is reviewed must not rest on a lexer
        return escape(line)
    parts = ((_colour(token), escape(text.removesuffix("\n"))) for token, text in tokens)
    return Markup("".join(f'<span class="{colour}">{text}</span>' if colour else text for colour, text in parts))


@functools.cache
def _colour(token: _TokenType) -> str:
    return next((colour for kind, colour in _COLOURS.items() if token[: len(kind)] == kind), "")


def _lexer(path: str) -> Lexer | None:
    name, languages = path.rpartition("/")[2], _languages()
    language = languages.get(name) or languages.get(f"*.{name.rpartition('.')[2]}")
    return _named_lexer(language) if language else None


_named_lexer = functools.cache(get_lexer_by_name)


@functools.cache
def _languages() -> dict[str, str]:
    """By a file's name, or by `*.` and its ending."""
    known = {alias: patterns for _, aliases, patterns, _ in get_all_lexers(plugins=False) for alias in aliases}
    return {pattern: language for language in _LANGUAGES.split() for pattern in known.get(language, ())}
