"""A pattern with `$A` and `$$$ARGS`, read as code of one language, and its matches. It runs in a Parser."""

import itertools
import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from catalog.syntax.errors import problems_in
from catalog.syntax.extraction import find_kinds
from catalog.syntax.languages import Language
from catalog.syntax.parser import parse
from protocol.errors import Invalid

if TYPE_CHECKING:
    from ast_grep_py import SgNode

VARIABLE = re.compile(r"(?<![\w$\\])(?:(\$\$\$)([A-Z_][A-Z_0-9]*)?|\$([A-Z_][A-Z_0-9]*))(?![\w$])")
_STAND_IN = "\u00b5"
"""Takes the place of `$`, which few grammars allow in a name."""
_SEPARATORS = frozenset({",", ";"})
_ONLY_VARIABLES = re.compile(rf"(\s|[,;]|{_STAND_IN}\w*)*")

Range = tuple[int, int]


class Unreadable(Invalid):
    """A pattern is no code in this language. It may be in another."""


class Capture(NamedTuple):
    start: int
    end: int
    kind: str
    """Of its node, if it is one."""
    needs_brackets: bool
    """It has a line break that would end the statement, were it not in brackets."""
    ends_in_comment: bool
    """It would take in the rest of its line."""
    last_comma: Range | None
    """Where a comma after its last item is, or would be. None if it has only comments."""
    is_statements: bool
    code_start: int
    """After any comments."""


class Match(NamedTuple):
    start: int
    end: int
    captures: dict[str, Capture]
    """An empty `$$$` has none."""
    obstacle: str
    """Why it is to be left alone, such as a comment amid it that a replacement would drop."""
    is_removable: bool
    """It is a whole statement or member, or the like, so nothing needs to take its place."""


def variable_name(variable: re.Match[str]) -> str:
    return variable[2] or variable[3] or ""


def range_of(node: "SgNode") -> Range:
    where = node.range()
    return where.start.index, where.end.index


class Fragment(NamedTuple):
    """Some code with variables, as a language reads it."""

    node: "SgNode"
    context: str
    offset: int
    """Of the code in its context."""


def read_fragment(language: Language, code: str) -> Fragment:
    """The one node that `code` is, in the first of the language's contexts that has it as one."""
    plain = VARIABLE.sub(lambda variable: variable[0].replace("$", _STAND_IN), code)
    readings: list[tuple[int, int, Fragment]] = []
    complaints: list[str] = []
    for context in language.contexts:
        offset = context.index("…")
        root = parse(language, context.replace("…", plain))
        problems = problems_in(root)
        node = node_at(root, offset, offset + len(code))
        # `$$$` stands where no name could, as for the members of a class. The parser skips it, and it still matches.
        is_tolerable = "$$$" in code and all(
            _ONLY_VARIABLES.fullmatch(error.text()) for error in find_kinds(root, "ERROR")
        )
        if problems and not is_tolerable:
            complaints.append(problems[0].message.replace(_STAND_IN, "$"))
        elif node is None or node.kind() == "ERROR":
            complaints.insert(0, "it is not one expression, statement or definition")
        elif (first := root.find(kind=node.kind())) and range_of(first) == range_of(node):
            fragment = Fragment(node, context.replace("…", code), offset)
            if not problems:
                return fragment
            readings.append((len(problems), len(readings), fragment))
    if readings:
        return min(readings)[2]
    raise Unreadable(complaints[0] if complaints else "it cannot stand alone")


def node_at(root: "SgNode", start: int, end: int) -> "SgNode | None":
    """The innermost named node that has exactly this range."""
    found, node = None, root
    while inner := _child_around(node.named_children(), start, end):
        node = inner
        found = node if range_of(node) == (start, end) else found
    return found


def _child_around(children: list["SgNode"], start: int, end: int) -> "SgNode | None":
    at = bisect_right(children, start, key=lambda child: range_of(child)[0]) - 1
    return children[at] if at >= 0 and range_of(children[at])[1] >= end else None


class Pattern:
    def __init__(self, language: Language, code: str) -> None:
        # Wildcards without a name get one, so that all of a match is either the pattern's own text or a capture.
        numbers = itertools.count()

        def named(variable: re.Match[str]) -> str:
            is_unnamed = variable_name(variable)[:1] in ("", "_")
            return f"{variable[1] or '$'}UNNAMED_{next(numbers)}" if is_unnamed else variable[0]

        code = VARIABLE.sub(named, code)
        fragment = read_fragment(language, code)
        self.kind = fragment.node.kind()
        self._language = language
        self._statement_lists = language.statement_lists.split()
        self._rule: Any = {"context": fragment.context, "selector": self.kind}
        variables = list(VARIABLE.finditer(code))
        self._times = Counter(map(variable_name, variables))
        self._is_many = {variable_name(variable): bool(variable[1]) for variable in variables}
        holes = [(fragment.offset + one.start(), fragment.offset + one.end()) for one in variables]
        self._tokens = Counter(token.text() for token in _tokens(fragment.node, holes))

    def matches(self, root: "SgNode") -> list[Match]:
        """In the file's order, each before those inside it."""
        try:
            nodes = root.find_all(pattern=self._rule)
        except RuntimeError:
            raise Unreadable("it cannot stand alone") from None
        return sorted(map(self._match, nodes), key=lambda match: (match.start, -match.end))

    def _match(self, node: "SgNode") -> Match:
        captures, expected = {}, self._tokens.copy()
        for name, is_many in self._is_many.items():
            if nodes := node.get_multiple_matches(name) if is_many else list(filter(None, [node.get_match(name)])):
                captures[name] = self._capture(nodes, is_many)
                for _ in range(self._times[name] - 1):
                    expected.update(token.text() for one in nodes for token in _tokens(one, []))
        holes = [(capture.start, capture.end) for capture in captures.values()]
        tokens = list(_tokens(node, holes))
        # The matcher overlooks what a node has beyond the pattern: an `async`, an `else`, a `;`. At either end, that
        # is left where it is.
        extra = Counter(token.text() for token in tokens) - expected
        for side in (-1, 0):
            while len(tokens) > (not holes) and extra[tokens[side].text()]:
                own = range_of(tokens[side])
                if sorted([*holes, own])[side] != own:
                    break
                extra[tokens.pop(side).text()] -= 1
        ranges = [*holes, *map(range_of, tokens[:1] + tokens[-1:])] or [range_of(node)]
        amid = next((text for text in +extra if text not in _SEPARATORS), "")
        start, end = min(start for start, _ in ranges), max(end for _, end in ranges)
        obstacle = amid and f"it holds `{amid[:30]}`, which the pattern lacks"
        if self.kind == "comparison_operator" and (start, end) != range_of(node):
            obstacle = "it is part of a chain of comparisons"
        return Match(start, end, captures, obstacle, self._is_removable(node))

    def _capture(self, nodes: list["SgNode"], is_many: bool) -> Capture:
        last = nodes[-1].text()  # in Go, a statement's line break is part of it
        end = range_of(nodes[-1])[1] - (len(last) - len(last.rstrip("\n") or last))
        comments, comma = self._language.comments.split(), None
        if final := next((node for node in reversed(nodes) if node.kind() not in comments), None):
            comma = range_of(final) if final.kind() == "," else (min(range_of(final)[1], end),) * 2
        return Capture(
            range_of(nodes[0])[0],
            end,
            "" if is_many else nodes[0].kind(),
            self._needs_brackets(nodes),
            nodes[-1].kind() in comments and not last.startswith("/*"),
            comma,
            is_many and _kind(nodes[0].parent()) in self._statement_lists,
            range_of(next((node for node in nodes if node.kind() not in comments), nodes[0]))[0],
        )

    def _is_removable(self, node: "SgNode") -> bool:
        decorators = self._language.decorators.split()
        if (parent := node.parent()) and parent.kind() == "expression_statement" and not _has_comma(parent):
            node, parent = parent, parent.parent()
        if _kind(parent) == "jsx_element":
            return True
        return _kind(parent) in self._statement_lists and _kind(node.prev()) not in decorators

    def _needs_brackets(self, nodes: list["SgNode"]) -> bool:
        lists, line = self._statement_lists, nodes[0].range().start.line
        if not self._language.has_indented_blocks or line == nodes[-1].range().end.line:
            return False
        if any(node and node.kind() in lists for node in (*nodes, nodes[0].parent())):
            return False
        depth = 0
        for token in (token for node in nodes for token in _tokens(node, [])):
            where = token.range()
            if not depth and where.start.line > line and not _is_inside_string(token):
                return True
            depth += bracket_depth(token.kind())
            line = where.end.line
        return False


def _has_comma(node: "SgNode") -> bool:
    return any(child.kind() == "," for child in node.children())


def _kind(node: "SgNode | None") -> str:
    return node.kind() if node else ""


def _is_inside_string(token: "SgNode") -> bool:
    return token.kind() in ("escape_sequence", "escape_interpolation", "string_end")


def bracket_depth(code: str) -> int:
    """How many more brackets it opens than it closes."""
    return sum(map(code.count, "([{")) - sum(map(code.count, ")]}"))


def _tokens(node: "SgNode", holes: Iterable[Range]) -> Iterator["SgNode"]:
    start, end = range_of(node)
    if start == end or any(first <= start and end <= last for first, last in holes):
        return
    if children := node.children():
        for child in children:
            yield from _tokens(child, holes)
    elif not node.text().isspace():
        yield node
