"""Reading definitions off a syntax tree, by a language's table. It runs in a Parser."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from catalog.syntax.languages import Language
from catalog.syntax.languages.table import Form
from catalog.syntax.macros import without_annotations
from catalog.syntax.parser import parse

if TYPE_CHECKING:
    from ast_grep_py import SgNode

_LONGEST_SIGNATURE = 200
_LONGEST_NAME = 100
_CODE = frozenset({"function", "method", "prototype", "test", "closure"})
_TYPES = frozenset({"class", "struct", "union", "enum", "interface", "trait", "impl", "type"})
_IN_A_TYPE = {"function": "method", "variable": "field"}
# Nodes around a name: where each keeps it, or what it belongs to and then it.
_AROUND_NAME = {
    "member_expression": ("object", "property"),
    "nested_identifier": ("object", "property"),
    **dict.fromkeys(("qualified_identifier", "scope_resolution"), ("scope", "name")),
    "qualified_name": ("qualifier", "name"),
    **dict.fromkeys(("template_type", "template_function", "template_method"), ("name",)),
    **dict.fromkeys(("scoped_type_identifier", "variable_declarator"), ("name",)),
    **dict.fromkeys(("reference_type", "pointer_type", "generic_type", "type", "parenthesized_type"), ("type|0",)),
}
_NOT_NAMES = frozenset({"prototype", "this"})
_PHP_PIECE = (
    r"""(?s)(?P<page>(?:\A(?!<\?php)|\?>).*?(?:<\?(?!xml)(?:php|=)?|\Z))"""
    r"""|'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|/\*.*?\*/|(?://|#(?!\[))[^\n]*?(?=\?>|\n|\Z)"""
    r"""|<<<[ \t]*['"]?(?P<label>\w+).*?\n[ \t]*(?P=label)\b"""
)
"""The page round PHP code, or else a string or comment, in which a tag is none."""
_BLANK = re.compile(r"\s*")
_REST_IS_BLANK = re.compile(r"[ \t\r]*$", re.M)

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


class _Scope(NamedTuple):
    end: int
    parts: tuple[str, ...]
    kind: str
    depth: int


def for_the_grammar(language: Language, text: str, spared: str = "") -> str:
    """With spaces for what is valid but would confuse it. Every offset stays as it was."""
    if language.too_new:
        text = re.sub(language.too_new, lambda found: " " * len(found[0]), text)
    if language.is_in_a_page:
        text = re.sub(_PHP_PIECE, _without_page, text)
    return without_annotations(text, spared) if language.has_macros else text


def _without_page(piece: re.Match[str]) -> str:
    """PHP's grammar knows no text outside its tags. A closing tag also ends a statement."""
    return re.sub(".", " ", piece[0]).replace(" ", ";", 1) if piece["page"] else piece[0]


def find_kinds(root: "SgNode", kinds: str) -> list["SgNode"]:
    """In the file's order, each node before those in it."""
    return root.find_all(any=[{"kind": kind} for kind in kinds.split()]) if kinds.strip() else []


class Extraction:
    def __init__(self, language: Language, text: str, spared: str = "") -> None:
        written = text
        self._text = text = for_the_grammar(language, text, spared)
        self._shown = text if language.has_macros else written
        """Where signatures come from: they keep new syntax, but not macros that only annotate."""
        self.root = root = parse(language, text)
        self._comments = frozenset(language.comments.split())
        self._decorators = frozenset(language.decorators.split())
        self._wrappers = frozenset(language.wrappers.split())
        self._closures = frozenset(language.closures.split())
        self._forms: dict[str, list[Form]] = {}
        for form in language.forms:
            for kind in form.nodes.split():
                self._forms.setdefault(kind, []).append(form)
        self._nodes: list[tuple[SgNode, str]] = []
        self._asides: list[tuple[int, int]] = []
        """Comments and decorators, which a signature leaves out."""
        self._comment_ending_on: dict[int, tuple[int, int]] = {}
        """The line and column where each comment starts, if it has its lines to itself."""
        self.broken_at = 0
        plain = " ".join(["ERROR", language.comments, language.decorators, language.closures]).split()
        rules: list[Any] = [{"kind": kind} for kind in plain]
        rules += [{"kind": kind, **(form.when or {})} for kind, forms in self._forms.items() for form in forms]
        for node in root.find_all(any=rules):
            kind = node.kind()
            if kind in self._comments or kind in self._decorators:
                self._note_aside(node, kind in self._comments)
            elif kind == "ERROR":
                self.broken_at = self.broken_at or node.range().start.line + 1
            else:
                self._nodes.append((node, kind))

    def definitions(self, mentioning: str = "") -> Iterator[Definition]:
        """Those with this text somewhere in them or their decorators."""
        scopes = [_Scope(len(self._text) + 1, (), "file", 0)]
        for node, node_kind in self._nodes:
            where = node.range()
            start, end = where.start.index, where.end.index
            if self._text.find(mentioning, self._start_of(node) if mentioning else start, end) < 0:
                continue
            while scopes[-1].end <= start:
                scopes.pop()
            scope = scopes[-1]
            form = self._form_of(node, node_kind)
            if form is None:
                scopes.append(scope._replace(end=end, kind="closure"))
            elif form.kind not in (*VALUES, "prototype") or scope.kind not in _CODE:
                found = list(self._define(node, form, scope))
                yield from found
                if found:
                    scopes.append(_Scope(end, found[0].parts, form.kind, scope.depth + 1))

    def _start_of(self, node: "SgNode") -> int:
        return self._with_decorators(self._with_wrappers(node)).range().start.index

    def _form_of(self, node: "SgNode", kind: str) -> Form | None:
        """The search has shown that some rule fits, so the last needs no second look."""
        forms = self._forms.get(kind, [])
        for form in forms:
            is_last = form is forms[-1] and kind not in self._closures
            if is_last or form.when is None or node.matches(**form.when):
                return form
        return None

    def _define(self, node: "SgNode", form: Form, scope: _Scope) -> Iterator[Definition]:
        names = _follow(node, form.name) if form.name else [node]
        if not names:
            return
        outer = self._with_wrappers(node)
        top = self._with_decorators(outer).range().start
        first = top.line
        starts_line = _BLANK.fullmatch(self._text, top.index - top.column, top.index)
        while starts_line and (comment := self._comment_ending_on.get(first - 1)) and comment[1] <= top.column:
            first = comment[0]
        where = outer.range()
        body = _follow(node, form.body) if form.body else []
        signature = self._signature(where.start.index, body[0].range().start.index if body else where.end.index)
        owner = [part for one in _follow(node, form.owner) for part, _ in _name_parts(one)] if form.owner else []
        kind = _IN_A_TYPE.get(form.kind, form.kind) if scope.kind in _TYPES else form.kind
        last = self._last_line(outer)
        for name in names[:1] if form.kind == "function" else names:  # Swift's grammar calls a result's type a name too
            if parts := _name_parts(name) if form.name else [("default", name)]:
                qualified = (*scope.parts, *owner, *(part for part, _ in parts))
                at = parts[-1][1].range().start.index
                span = (top.index, where.end.index)
                yield Definition(qualified, kind, signature, first + 1, last + 1, scope.depth, at, span)

    def _note_aside(self, node: "SgNode", is_comment: bool) -> None:
        where = node.range()
        start, end = where.start, where.end
        self._asides.append((start.index, end.index))
        text = self._text
        is_empty = start.index == end.index  # the parser made it up
        if not is_comment or is_empty or not _BLANK.fullmatch(text, start.index - start.column, start.index):
            return
        # A line comment may take in its line break. `#!` and `//!` speak of the whole file.
        is_alone = not end.column or _REST_IS_BLANK.match(text, end.index)
        if is_alone and not text.startswith(("#!", "//!"), start.index):
            self._comment_ending_on[end.line - (not end.column)] = (start.line, start.column)

    def _with_wrappers(self, node: "SgNode") -> "SgNode":
        kind = node.kind()
        while (parent := node.parent()) and parent.kind() in self._wrappers:
            if sum(child.kind() in (kind, "(") for child in parent.children()) > 1:
                break  # it holds a group
            node, kind = parent, parent.kind()
        return node

    def _with_decorators(self, node: "SgNode") -> "SgNode":
        """Some grammars put decorators beside what they decorate."""
        before = node.prev() if self._decorators else None
        while before and ((kind := before.kind()) in self._decorators or kind in self._comments):
            node = before if kind in self._decorators else node
            before = before.prev()
        return node

    def _last_line(self, node: "SgNode") -> int:
        """A block without a closing bracket takes in the comments after it, and a macro its line break."""
        while children := [child for child in node.children()[-50:] if child.kind() not in self._comments]:
            node = children[-1]
        end = node.range().end
        return end.line - (not end.column)

    def _signature(self, start: int, end: int) -> str:
        pieces = []
        for index in range(bisect_left(self._asides, (start, 0)), len(self._asides)):
            aside_start, aside_end = self._asides[index]
            if aside_start >= end:
                break
            pieces.append(self._shown[start:aside_start])
            start = max(start, aside_end)
        head = " ".join([*pieces, self._shown[start:end]])[: 20 * _LONGEST_SIGNATURE]
        head = re.sub(r"(?<=[(\[<])\s*\n\s*|,?\s*\n\s*(?=[)\]>])", "", head)
        return _cut(" ".join(head.split()).rstrip(" :;,{\\"), _LONGEST_SIGNATURE)


def _follow(node: "SgNode", path: str) -> list["SgNode"]:
    """The nodes that a Form's path leads to. `a|b` is `b` where there is no `a`."""
    nodes = [node]
    for step in filter(None, path.split(".")):
        parent, nodes = nodes[0], []
        for way in step.split("|"):
            nodes = nodes or _children(parent, way)
        if not nodes:
            return []
    if nodes[0].kind() in ("pattern_list", "tuple_pattern"):
        nodes = [child for child in nodes[0].named_children() if child.kind() == "identifier"]
    return [one for one in nodes if one.kind() not in (",", "gnu_asm_expression")]


def _children(parent: "SgNode", way: str) -> list["SgNode"]:
    if way.startswith(":"):
        return [child for child in parent.children() if child.kind() == way[1:]]
    return parent.named_children()[int(way) :][:1] if way.isdigit() else parent.field_children(way)


def _name_parts(node: "SgNode") -> list[tuple[str, "SgNode"]]:
    """The name within such as `*Stack[T]`, `(*handler)(int)` or `List<T>::size`, each part with its node."""
    kind = node.kind()
    if paths := _AROUND_NAME.get(kind) or (("declarator|0",) if kind.endswith("_declarator") else ()):
        parts = [part for path in paths for inner in _follow(node, path)[:1] for part in _name_parts(inner)]
        return [part for part in parts[:-1] if part[0] not in _NOT_NAMES] + parts[-1:]
    if kind in ("nested_namespace_specifier", "namespace_name", "user_type"):
        return [part for child in node.named_children() for part in _name_parts(child)]
    name = node.text().partition("(")[0] if kind == "operator_cast" else node.text()
    name = name.removeprefix(":") if kind == "simple_symbol" else name
    return [(_cut(" ".join(name.strip("'\"`").split()), _LONGEST_NAME), node)] if name else []


def _cut(text: str, longest: int) -> str:
    return text if len(text) <= longest else text[:longest] + "…"
