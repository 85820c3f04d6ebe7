"""Rewrite on generated lists and statements. The syntax tree of each result is compared with that of what was meant."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from catalog.syntax.errors import problems_in
from catalog.syntax.languages import require_language
from catalog.syntax.parser import parse
from catalog.syntax.rewriting import rewrite

AROUND = {
    "js": "x = {}\ny = 2\n",
    "ts": "const x = {};\n",
    "py": "x = {}\ny = 2\n",
    "go": "package a\n\nvar x = {}\n",
    "rs": "fn f() {{ let x = {}; }}\n",
}


def apply(suffix, text, pattern, replacement):
    result = rewrite(require_language(f"a.{suffix}"), text, pattern, replacement, True)
    for start, end, new in reversed(result.edits):
        text = text[:start] + new + text[end:]
    return text, result


def tree(suffix, text):
    """Without comments, semicolons or a list's last comma. A hole in an array shows, as two commas."""

    def shape(node):
        children = [one for one in node.children() if not one.kind().endswith("comment") and one.text().strip("; \n")]
        if len(children) > 3 and children[-2].kind() == "," != children[-3].kind():
            del children[-2]
        return (node.kind(), *map(shape, children)) if children else node.text().strip()

    root = parse(require_language(f"a.{suffix}"), text)
    assert not problems_in(root), text
    return shape(root)


@st.composite
def lists(draw, suffix):
    """Items, and their text with comments, line breaks and perhaps a last comma."""
    line_comment = " # note\n" if suffix == "py" else " // note\n"
    gaps = st.sampled_from(["", " ", "\n    ", line_comment, *([] if suffix == "py" else [" /* note */ "])])
    items = draw(st.lists(st.sampled_from(["1", "a", "g(2, 3)", '"x, y"', "a + b"]), max_size=3))
    text = draw(gaps) + "".join(f"{item},{draw(gaps)}" for item in items[:-1]) + "".join(items[-1:])
    last = draw(gaps)
    has_comma = items and (draw(st.booleans()) or (suffix == "go" and "\n" in last))
    return items, text + "," * bool(has_comma) + last


@pytest.mark.parametrize("suffix", AROUND)
@settings(max_examples=150)
@given(st.data())
def test_a_list_has_the_items_that_were_meant(suffix, data):
    items, inside = data.draw(lists(suffix))
    before, after = data.draw(st.sampled_from([([], ["z"]), (["y"], []), (["y"], ["z"]), ([], [])]))
    brackets = ["now({})", "[]int{{{}}}" if suffix == "go" else "[{}]"]
    old, new = (data.draw(st.sampled_from(brackets)) for _ in range(2))
    old = old.replace("now", "old")
    source = AROUND[suffix].format(old.format(inside))
    text, result = apply(suffix, source, old.format("$$$P"), new.format(", ".join([*before, "$$$P", *after])))
    meant = AROUND[suffix].format(new.format(", ".join([*before, *items, *after])))
    assert tree(suffix, source if result.left else meant) == tree(suffix, text), text
    assert text.count("note") == source.count("note")
    assert not result.left or "note" in source, result.left


WHOLE = ["log(1)", "log(2, 3)", "log(\n  4, // note\n)"]
PARTS = ["debug && log(5)", "f = e => log(e)", "if (a) log(6)", "v = [0, log(7), 1]", "l: log(8)", "while (a) log(9)"]
OTHERS = ["next()", "let n = 1", "(a || b)()", "[1].map(f)", "`t`.length", "if (a) { b() }", "-n"]
STATEMENT = st.tuples(
    st.sampled_from(WHOLE * 2 + PARTS + OTHERS), st.sampled_from(["", "", ";", " // note", "; // note"])
)
MEANT = {"": "", "a(); b()": "a(); b()", "[0].map(f)": "[0].map(f)", "now() // why": "now()"}


@settings(max_examples=400)
@given(st.lists(STATEMENT, min_size=1, max_size=4), st.sampled_from(list(MEANT)), st.booleans())
def test_statements_keep_apart_without_semicolons(lines, replacement, in_function):
    around = "function g() {{\n{}}}\n" if in_function else "start()\n;{}"
    source, numbers = "", []
    for code, ending in lines:  # as those write who use no semicolons
        needs_guard = source and code[0] in "([`-" and ";" not in source.splitlines()[-1][1:]
        numbers.append(source.count("\n") + 2)
        source += f"{';' * bool(needs_guard)}{code}{ending}\n"
    text, result = apply("js", around.format(source), "log($$$A)", replacement)
    if result.problem:  # reported, so no silent change of meaning
        assert replacement == "a(); b()" and "v = [" in source
        return
    left, meant = {line for line, _ in result.left}, ""
    for (code, _), number in zip(lines, numbers, strict=True):
        if "log(" in code and number not in left:
            assert code in WHOLE or replacement not in ("", "a(); b()"), text
            code = code[: code.index("log(")] + MEANT[replacement] + code[code.rindex(")") + 1 :]
        meant += f"{code};\n"
    assert tree("js", text) == tree("js", around.format(meant)), text
    if not replacement and all(code[0].isalpha() for code, _ in lines):
        assert left == {number for (code, _), number in zip(lines, numbers, strict=True) if code in PARTS}
