"""Replacing a pattern's matches. It runs in a Parser.

A match inside another's capture is replaced too. Captured lines are indented for their new place, and an expression
gets parentheses where it would otherwise come apart.
"""

import contextlib
import re
import textwrap
from bisect import bisect_left, bisect_right
from itertools import accumulate
from typing import TYPE_CHECKING, NamedTuple

from catalog.syntax.definitions import excerpt
from catalog.syntax.errors import SyntaxProblem, problems_of
from catalog.syntax.extraction import find_kinds
from catalog.syntax.languages import Language
from catalog.syntax.parser import parse
from catalog.syntax.patterns import (
    VARIABLE,
    Capture,
    Match,
    Pattern,
    Range,
    Unreadable,
    bracket_depth,
    range_of,
    read_fragment,
    variable_name,
)
from catalog.syntax.statements import Change, Statements, obstacles_to
from protocol.errors import Invalid
from protocol.limits import MIB
from protocol.text import size

if TYPE_CHECKING:
    from ast_grep_py import SgNode

_MOST_GROWTH = 10 * MIB
# The kinds of expression, in any of the grammars, that a neighbouring operator can pull apart.
_LOOSE = re.compile(
    r"(binary|boolean|comparison|not|unary)_operator|lambda|await|yield|expression_list|arrow_function|object"
    r"|function_expression"
    r"|(binary|unary|conditional|ternary|assignment|augmented_assignment|named|await|yield|lambda|closure|range|as"
    r"|satisfies|sizeof|cast|type_cast|instanceof|pointer|reference|update|sequence|comma)_expression"
)
_TOKEN = re.compile(r"\w+|[^\w\s;]")
_MARK = re.compile(r"\S")
_INDENT = re.compile(r"[ \t]*")
_SEPARATOR_AHEAD = re.compile(r"\s*,\s*")


class Rewritten(NamedTuple):
    edits: list[tuple[int, int, str]]
    replaced: int
    left: list[tuple[int, str]]
    """The line of each match that was left alone, and why."""
    problem: SyntaxProblem | None
    """A syntax error that the edits bring in, if that was asked."""


def pattern_kind(language: Language, _text: str, pattern: str) -> str:
    """What a pattern is read as. Raises Unreadable."""
    return Pattern(language, pattern).kind


def search(language: Language, text: str, pattern: str) -> list[tuple[int, str]]:
    """The number and the text of each match's first line."""
    lines, matches = _Lines(text), Pattern(language, pattern).matches(parse(language, text))
    return [(lines.number(one.start), excerpt(text, one.start)) for one in matches]


def lines_in_macros(language: Language, text: str, pattern: str) -> list[int]:
    """Where a macro has all of the pattern's words and signs: the lines with the longest of them."""
    wanted = _TOKEN.findall(VARIABLE.sub(" ", pattern))
    longest, lines, found, end = max(wanted, key=len, default=""), _Lines(text), set[int](), 0
    for node in find_kinds(parse(language, text), language.macro_text):
        if (place := range_of(node))[0] >= end:
            end, tokens = place[1], list(_TOKEN.finditer(text, *place))
            if {token[0] for token in tokens}.issuperset(wanted):
                found.update(lines.number(token.start()) for token in tokens if token[0] == longest)
    return sorted(found)


def rewrite(language: Language, text: str, pattern: str, replacement: str, checks_syntax: bool) -> Rewritten:
    root, wanted = parse(language, text), Pattern(language, pattern)
    if not (matches := wanted.matches(root)):
        return Rewritten([], 0, [], None)
    source = _Source(text, _literals(root, language))
    template = _Template(language, replacement, wanted.kind, uses_tabs=text.count("\n\t") > text.count("\n  "))
    statements = Statements(language, root, text)
    while True:
        writer = _Writer(language, source, matches, template, set())
        tree = parse(language, writer.text)
        if torn := _torn(writer.loose, tree):
            writer = _Writer(language, source, matches, template, torn)
            tree = parse(language, writer.text)
        obstacles = writer.holes or obstacles_to(writer.changes, statements, Statements(language, tree, writer.text))
        if not obstacles:
            break
        matches = [match._replace(obstacle=obstacles.get(at, match.obstacle)) for at, match in enumerate(matches)]
    after = problems_of(language, writer.text) if checks_syntax else []
    problem = None
    if after and len(after) > len(before := problems_of(language, text)):
        known = {one.message for one in before}
        problem = next((one for one in after if one.message not in known), after[0])
    lines = _Lines(text)
    left = [(lines.number(match.start), why) for match, why in writer.left()]
    return Rewritten([change[:3] for change in writer.changes], writer.count, left, problem)


def _torn(loose: list["_Loose"], tree: "SgNode") -> set[tuple[int, int]]:
    """The keys of the expressions that are no longer one node, or have become a block or the like."""
    found = {range_of(node): node for node in find_kinds(tree, " ".join({one.kind for one in loose}))}
    return {one.key for one in loose if one.where not in found or _is_misread(found[one.where])}


def _is_misread(node: "SgNode") -> bool:
    """Where JavaScript needs parentheses, though the grammar does not."""
    kind, start, parent = node.kind(), range_of(node)[0], node.parent()
    if kind in ("object", "function_expression"):  # they would be a block and a declaration
        while parent and parent.kind() != "expression_statement" and range_of(parent)[0] == start:
            parent = parent.parent()
        if parent and kind == "object" and parent.kind() == "arrow_function":
            return True
        return parent is not None and parent.kind() == "expression_statement"
    if kind == "binary_expression":
        return {_operator(node), _operator(parent)} in ({"??", "||"}, {"??", "&&"})
    is_first = parent is not None and range_of(parent)[0] == start
    return kind in ("unary_expression", "await_expression") and is_first and _operator(parent) == "**"


def _operator(node: "SgNode | None") -> str:
    found = node.field("operator") if node else None
    return found.kind() if found else ""


class _Loose(NamedTuple):
    """An expression in the new text that its neighbours could pull apart."""

    key: tuple[int, int]
    kind: str
    where: Range


class _Lines:
    def __init__(self, text: str) -> None:
        self._breaks = [found.start() for found in re.finditer("\n", text)]

    def number(self, at: int) -> int:
        return bisect_left(self._breaks, at) + 1


class _Source(NamedTuple):
    text: str
    literals: list[Range]
    """Strings of several lines, whose indentation is part of their value."""

    def is_literal(self, at: int) -> bool:
        index = bisect_right(self.literals, (at, at)) - 1
        return index >= 0 and at < self.literals[index][1]

    def indent_at(self, at: int) -> str:
        return _indent(self.text, self.text.rfind("\n", 0, at) + 1)


def _indent(text: str, at: int = 0) -> str:
    found = _INDENT.match(text, at)
    return found[0] if found else ""


def _mark_at(text: str, at: int) -> str:
    found = _MARK.search(text, at)
    return found[0] if found else ""


def _literals(root: "SgNode", language: Language) -> list[Range]:
    found: list[Range] = []
    for node in find_kinds(root, language.strings):
        start, end = range_of(node)
        if "\n" in node.text() and not (found and start < found[-1][1]):
            found.append((start, end))
    return found


def tidy(code: str) -> str:
    """A pattern or a replacement without the indentation and the blank lines around it."""
    return textwrap.dedent(code.replace("\r\n", "\n")).strip()


class _Template:
    def __init__(self, language: Language, code: str, replaces: str, *, uses_tabs: bool) -> None:
        """`replaces` is the pattern's kind."""
        literals = _literals(parse(language, VARIABLE.sub(lambda variable: "_" * len(variable[0]), code)), language)
        if uses_tabs and not literals and (steps := re.findall(r"(?m)^ +(?=\S)", code)):
            code = re.sub(r"(?m)^ +", lambda spaces: "\t" * (len(spaces[0]) // len(min(steps))), code)
        self.source = _Source(code, literals)
        self.variables = list(VARIABLE.finditer(code))
        self.kind = ""
        with contextlib.suppress(Unreadable):  # a replacement may be several statements, or nothing
            self.kind = read_fragment(language, code).node.kind()
            if self.kind == "statement_block" and replaces.endswith("_expression"):
                read_fragment(language, f"({code})")  # `{}` and `{ $A }` are objects too
                self.kind = "object"


class _Writer:
    """Writes the new text. `torn` has the expressions to put in parentheses, by their keys in `loose`."""

    def __init__(
        self, language: Language, source: _Source, matches: list[Match], template: _Template, torn: set[tuple[int, int]]
    ) -> None:
        self._language = language
        self._source = source
        self._matches = matches
        self._starts = [match.start for match in matches]
        self._template = template
        self._torn = torn
        self._pieces: list[str] = []
        self._length = 0
        self._line = ""
        """The start of the line being written, enough to have its indentation."""
        self._done: set[int] = set()
        self._dropped: list[Range] = []
        self.loose: list[_Loose] = []
        self._moved: list[Range] = []
        self.changes: list[Change] = []
        self.holes: dict[int, str] = {}
        """The matches that would leave nothing where something must be."""
        self.count = 0
        self._copy(0, len(source.text), "", "", -1)
        self.text = "".join(self._pieces)

    def left(self) -> list[tuple[Match, str]]:
        """Less those inside a capture that was dropped."""
        dropped = sorted(self._dropped)
        reaches = [0, *accumulate((end for _, end in dropped), max)]
        return [
            (match, match.obstacle or "it overlaps another")
            for index, match in enumerate(self._matches)
            if index not in self._done and reaches[bisect_left(dropped, (match.start + 1, 0))] < match.end
        ]

    def _copy(self, start: int, end: int, old: str, new: str, outer: int) -> None:
        """Part of the source with its matches replaced, and the indentation `old` changed to `new`."""
        index = max(bisect_left(self._starts, start), outer + 1)
        while index < len(self._matches) and (match := self._matches[index]).start < end:
            if match.end <= end and not match.obstacle:
                first, last = self._extent(match, start, end)
                self._write_lines(self._source, start, first, old, new)
                pieces, moved = len(self._pieces), len(self._moved)
                self._replace(index)
                written = "".join(self._pieces[pieces:])
                is_changed = written != self._source.text[first:last]
                self.count += is_changed and index not in self._done
                self._done.add(index)
                if not written.strip() and not match.is_removable:
                    self.holes[index] = "only a whole statement or definition can be removed, with its attributes"
                if outer < 0 and is_changed:
                    self.changes.append(Change(first, last, written, index, self._moved[moved:]))
                start = last
            index = max(index + 1, bisect_left(self._starts, start))
        self._write_lines(self._source, start, end, old, new)

    def _extent(self, match: Match, least: int, most: int) -> Range:
        """With the `;` that the replacement makes needless, and with the whole line if nothing is left of it."""
        text, code = self._source.text, self._template.source.text
        start, end = match.start, match.end
        end += end < most and text[end] == ";" and code[-1:] in ("", ";") and text[end - 1] != ";"
        if not code:
            line_start, line_end = text.rfind("\n", 0, start) + 1, end + len(_indent(text, end))
            if (
                line_start >= least
                and line_end < most
                and text[line_end] == "\n"
                and not text[line_start:start].strip()
            ):
                return line_start, line_end + 1
            if self._language.has_indented_blocks:  # the line's next statement must not be indented further
                end = min(line_end, most)
        return start, end

    def _replace(self, index: int) -> None:
        match, template = self._matches[index], self._template.source
        indent, at = _indent(self._line), 0
        opened = self._open((index, -1))
        for number, variable in enumerate(self._template.variables):
            before, after = variable.span()
            capture = match.captures.get(variable_name(variable))
            if not (capture and capture.last_comma):  # an empty list takes a comma with it
                if comma := _SEPARATOR_AHEAD.match(template.text, after):
                    after = comma.end()
                elif (kept := template.text[at:before].rstrip()).endswith(",") and not (
                    capture and self._language.needs_last_comma
                ):
                    before = at + len(kept) - 1
            if capture:
                start, end, before, after = self._padded(match, capture, max(before, at), after, at)
                self._write_lines(template, at, before, "", indent)
                if capture.needs_brackets and bracket_depth(template.text[:before]) <= 0:
                    self._torn.add((index, number))
                inner = self._open((index, number))
                after = self._write_capture(index, capture, start, end, after, indent)
                if capture.is_statements:
                    self._moved.append((inner, self._length))
                self._close((index, number), inner, capture.kind if (start, end) == capture[:2] else "")
            else:
                self._write_lines(template, at, before, "", indent)
            at = after
        self._write_lines(template, at, len(template.text), "", indent)
        self._close((index, -1), opened, self._template.kind)
        used = set(map(variable_name, self._template.variables))
        self._dropped += [capture[:2] for name, capture in match.captures.items() if name not in used]

    def _write_capture(self, index: int, capture: Capture, start: int, end: int, after: int, indent: str) -> int:
        """A list gets one comma after its last item if more follows, before any comment. Returns where the template
        goes on."""
        text, code = self._source.text, self._template.source.text
        # A comment after `if a:` stands on a line that is indented less than the block.
        shift = self._source.indent_at(start if self._line.strip() else capture.code_start), _indent(self._line)
        first, last = capture.last_comma or (end, end)
        separator, has_comment = text[first:last], last < capture.end
        if capture.last_comma and _SEPARATOR_AHEAD.match(code, after):
            separator, after = (",", code.index(",", after) + 1) if has_comment else ("", after)
        elif _mark_at(text, capture.end) != _mark_at(code, after) and end == capture.end:
            separator *= has_comment and self._language.needs_last_comma
        self._copy(start, first, *shift, index)
        self._write(separator)
        self._copy(last, end, *shift, index)
        following = code[after:] or text[(beyond := self._matches[index].end) : beyond + 1]
        if capture.ends_in_comment and end == capture.end and following[:1] != "\n":
            self._write(f"\n{_indent(self._line) if separator else indent}")
            after += len(_indent(code, after))
        return after

    def _padded(self, match: Match, capture: Capture, before: int, after: int, least: int) -> tuple[int, int, int, int]:
        """A capture and its variable, each with the space around it where the source's layout is to stay.

        That is where both follow or precede the same mark, and only the source has a line break there.
        """
        text, code = self._source.text, self._template.source.text
        start, end = capture.start, capture.end
        head, code_head = text[match.start : start].rstrip(), code[least:before].rstrip()
        gap = text[match.start + len(head) : start]
        if (
            code_head
            and head[-1:] == code_head[-1]
            and "\n" in gap
            and "\n" not in code[least + len(code_head) : before]
        ):
            start, before = start - len(gap), least + len(code_head)
        tail, code_tail = text[end : match.end].lstrip(", \t\n"), code[after:].lstrip(" ")
        gap = text[end : match.end - len(tail)]
        if code_tail and tail[:1] == code_tail[0] and not code_tail[0].isalnum() and "\n" in gap:
            end, after = end + len(gap), len(code) - len(code_tail)
        return start, end, before, after

    def _open(self, key: tuple[int, int]) -> int:
        self._write("(" * (key in self._torn))
        return self._length

    def _close(self, key: tuple[int, int], opened: int, kind: str) -> None:
        if _LOOSE.fullmatch(kind):
            self.loose.append(_Loose(key, kind, (opened, self._length)))
        self._write(")" * (key in self._torn))

    def _write_lines(self, source: _Source, start: int, end: int, old: str, new: str) -> None:
        def shifted(found: re.Match[str]) -> str:
            at = start + found.start()
            is_blank = source.text[at + 1 : at + 2] == "\n"
            return found[0] if is_blank or source.is_literal(at) else f"\n{new}"

        text = source.text[start:end]
        text = text if old == new else re.sub(f"\n{old}", shifted, text)
        self._write(text if source is self._source else re.sub(r"\\(?=\$[$A-Z_])", "", text))

    def _write(self, text: str) -> None:
        self._pieces.append(text)
        self._length += len(text)
        _, is_new, last = text.rpartition("\n")
        self._line = (last if is_new else self._line + last)[:1000]
        if self._length > len(self._source.text) + _MOST_GROWTH:
            raise Invalid(f"replacement: That would add more than {size(_MOST_GROWTH)} to one file.")
