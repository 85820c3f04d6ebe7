"""Whether replacements leave the statements round them as they were. It runs in a Parser.

Valid code can come out with another meaning: without semicolons a line may join the next, and a second statement
falls out of an `if` that has no block. So the statements of the old tree are looked for in the new one.
"""

import re
from bisect import bisect_left, bisect_right
from itertools import accumulate
from typing import TYPE_CHECKING, NamedTuple

from catalog.syntax.extraction import find_kinds
from catalog.syntax.languages import Language
from catalog.syntax.patterns import Range, range_of

if TYPE_CHECKING:
    from ast_grep_py import SgNode

_BLANK = re.compile(r"\s*")
_RUNS_ON = "the replacement would run into the code round it, or needs a block or a `;` there first"


class Change(NamedTuple):
    start: int
    end: int
    text: str
    match: int
    moved: list[Range]
    """Where the statements that it captured are in the new file."""


class Statements:
    """A file's statements and members, each without the comments, semicolons and space round it."""

    def __init__(self, language: Language, root: "SgNode", text: str) -> None:
        pieces, at = [], 0
        for start, end in map(range_of, find_kinds(root, language.comments)):
            if start >= at:
                pieces += [text[at:start], " " * (end - start)]
                at = end
        self.code = "".join([*pieces, text[at:]]).replace(";", " ")
        holders = find_kinds(root, language.statement_lists)
        spans = (self.trimmed(*range_of(one)) for holder in holders for one in holder.named_children())
        self.spans = {span for span in spans if span}
        self.has_indented_blocks = language.has_indented_blocks
        self.blocks = [range_of(one) for one in holders[1:]] if language.has_indented_blocks else []

    def trimmed(self, start: int, end: int) -> Range | None:
        start = self.next_code(start)
        return (start, start + len(self.code[start:end].rstrip())) if start < end else None

    def next_code(self, at: int) -> int:
        found = _BLANK.match(self.code, at)
        return found.end() if found else at


def obstacles_to(changes: list[Change], old: Statements, new: Statements) -> dict[int, str]:
    """Why changes cannot be made, by the number of their match. They are in the file's order."""
    starts, ends = [one.start for one in changes], [one.end for one in changes]
    shifts = [0, *accumulate(len(one.text) - (one.end - one.start) for one in changes)]

    def moved(start: int, end: int) -> Range | None:
        """An end that lies inside a change goes to that change's edge."""
        first, last = bisect_right(ends, start), bisect_left(starts, end)
        start = min([start, *starts[first : first + 1]]) + shifts[first]
        return new.trimmed(start, max([end, *ends[max(last - 1, 0) : last]]) + shifts[last])

    def is_replaced(start: int, end: int) -> bool:
        at = bisect_right(starts, start) - 1
        return at >= 0 and end <= ends[at]

    found: dict[int, str] = {}
    reaches = [old.next_code(end) for end in ends]
    firsts, lasts = {start for start, _ in new.spans}, {end for _, end in new.spans}
    for start, end in old.spans:
        if not is_replaced(start, end) and (span := moved(start, end)) not in new.spans:
            first, last = bisect_right(ends, start), bisect_left(starts, end)
            if first == last:  # with no change inside it, one beside it is the cause
                has_start, has_end = (span[0] in firsts, span[1] in lasts) if span else (False, False)
                first -= first > 0 and reaches[first - 1] == start and (has_end or not has_start)
                last += last < len(starts) and starts[last] <= old.next_code(end) and (has_start or not has_end)
            found |= dict.fromkeys((one.match for one in changes[first:last]), _RUNS_ON)
    for one, following in zip(changes, reaches, strict=True):
        whole = [new.trimmed(*where) for where in one.moved]
        whole += [moved(one.start, one.end)] if old.trimmed(one.start, one.end) in old.spans else []
        is_joined = any(span and (span[0] not in firsts or span[1] not in lasts) for span in whole)
        next_code = following, following + 1
        is_commented_out = following < len(old.code) and not is_replaced(*next_code) and not moved(*next_code)
        is_new_if = re.match(r"if\b", one.text) and not old.code.startswith("if", one.start)
        takes_else = is_new_if and old.code.startswith("else", following) and not old.has_indented_blocks
        if is_joined or is_commented_out or takes_else:
            found[one.match] = _RUNS_ON
    for start, end in old.blocks:
        if start < end and not moved(start, end) and not is_replaced(old.code.rfind(":", 0, start), end):
            found[changes[bisect_left(starts, end) - 1].match] = "its block would be empty: replace it with `pass`"
    return found
