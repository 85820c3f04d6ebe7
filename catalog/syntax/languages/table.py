"""What a language's table holds."""

from typing import Any, NamedTuple

Rule = dict[str, Any]
"""An ast-grep rule."""


class Form(NamedTuple):
    """One way to define something. Of the forms for a kind of node, the first that fits counts."""

    nodes: str
    """Kinds of node, with spaces between."""
    kind: str
    """What a reader calls it. A `function` in a type becomes a `method`, and a `variable` a `field`."""
    name: str = "name"
    """Fields or child numbers, with dots between, that lead to the name or names. `:kind` is the children of that kind.
    Empty if it has none."""
    body: str = "body"
    """The same for the part before which the signature ends."""
    when: Rule | None = None
    owner: str = ""
    """The same for a type that it belongs to without being inside it."""


class Language(NamedTuple):
    title: str
    grammar: str
    suffixes: str
    forms: tuple[Form, ...]
    hints: tuple[str, ...]
    """RE2 expressions for a line that may define NAME, the surest first. They choose the files to parse."""
    strings: str
    """Literals that can span lines, and so are never indented anew."""
    contexts: tuple[str, ...] = ("…",)
    """Code around `…` in which a pattern is read. The first that parses counts."""
    comments: str = "comment"
    decorators: str = ""
    wrappers: str = ""
    """Nodes such as `export …`, which are part of the one definition that they hold."""
    closures: str = ""
    """Functions without a name. Their variables are local."""
    identifiers: str = "identifier"
    has_macros: bool = False
    is_in_a_page: bool = False
    """As PHP is, between its tags."""
    macro_text: str = ""
    """Nodes with code that the grammar leaves unparsed, so that no pattern matches in them."""
    too_new: str = ""
    """A regular expression for valid words that the grammar does not know, and that the code parses without."""
    statement_lists: str = ""
    """The nodes that hold statements or members."""
    has_indented_blocks: bool = False
    """Then a line break outside brackets ends a statement, and no block may be empty."""
    is_only_outlined: bool = False
    """Rewrite and the syntax check leave it alone."""
    needs_last_comma: bool = False
    """Where a list's closing bracket is on a later line than its last item."""


def kinds(nodes: str) -> Rule:
    return {"any": [{"kind": kind} for kind in nodes.split()]}


def has(field: str, nodes: str) -> Rule:
    return {"has": {"field": field, **kinds(nodes)}}


def inside(nodes: str) -> Rule:
    return {"inside": kinds(nodes)}


def reads(field: str, regex: str) -> Rule:
    return {"has": {"field": field, "regex": regex}}
