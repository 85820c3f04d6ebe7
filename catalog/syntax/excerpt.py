"""The few statements of a Python file that a change lies in, so that the rest need not be parsed.

If they are sound both before and after, the file has the errors that it had. That holds where they start outside any
string, stay in one block, and share no declaration with the rest. In any doubt there is no excerpt.
"""

import re
from collections.abc import Iterator

from catalog.fs.diffs import common_prefix, common_suffix

# Nothing but a statement starts so, whatever came before.
_START = re.compile(r"\n(?<!\\\n)( *+|\t*+)(?:(?:async )?def \w|class \w++[(:]|import \w)")
_END = re.compile(r"\n\n([ \t]*+)(?![\s#\\]|(?:else|elif|except|finally)\b)")
_OUTSIDE_STRINGS = re.compile(
    r"(?:[^\"'#]++|#.*+"
    + "".join(
        rf"|{q}{q}{q}(?:[^{q}\\]++|\\(?s:.)|{q}(?!{q}{q}))*+{q}{q}{q}|{q}(?!{q}{q})(?:[^{q}\\\n]++|\\(?s:.))*+{q}"
        for q in "\"'"
    )
    + ")*+"
)
_DECLARATIONS = [re.compile(rf"{word}[\s\\]++(\w++(?:[\s\\]*+,[\s\\]*+\w++)*+)") for word in ("global", "nonlocal")]
_REACH = 8000
"""How far before the change an excerpt may start."""
# This and a class's body forbid the most, such as `:=` in an annotation or a comprehension.
_STRICTEST = "from __future__ import annotations\n"


def excerpts(old: str, new: str) -> list[str]:
    """Of both texts, each as a module. Empty if the whole must be parsed, or is hardly longer."""
    first = common_prefix(old, new)
    last = len(new) - common_suffix(old[first:], new[first:])
    if 4 * (last - first) > len(new) or "\r" in new or "\f" in new:
        return []
    for start, indent in _starts(new, first):
        end = next((one.start(1) for one in _END.finditer(new, last) if indent.startswith(one[1])), len(new))
        if 3 * (end - start) > len(new):
            break
        both = old[start : end + len(old) - len(new)], new[start:end]
        if all(_stays_in_its_block(one, indent) for one in both):
            if _OUTSIDE_STRINGS.fullmatch(new, 0, start) and not _bears_on_the_rest("".join(both), new):
                return [_STRICTEST + "class _:\n" * bool(indent) + one for one in both]
            break
    return []


def _starts(text: str, before: int) -> Iterator[tuple[int, str]]:
    """With their indentation: the nearest, then those further out."""
    depth = _REACH
    for found in reversed(list(_START.finditer(text, max(before - _REACH, 0), before))):
        if len(found[1]) < depth:
            depth = len(found[1])
            yield found.start(1), found[1]
    if depth and before < _REACH and "__future__" not in text:  # nothing may come before that
        yield 0, ""


def _stays_in_its_block(statements: str, indent: str) -> bool:
    return all(line.startswith(indent) or line.lstrip()[:1] in "#" for line in statements.split("\n"))


def _bears_on_the_rest(statements: str, text: str) -> bool:
    if any(word in statements for word in ("__future__", "\r", "\f")):
        return True
    declared = " ".join(names for one in _DECLARATIONS for names in one.findall(text))
    return bool(declared) and not set(re.findall(r"\w+", declared)).isdisjoint(re.findall(r"\w+", statements))
