import pytest

from catalog.syntax.parser import Parser
from catalog.syntax.patterns import Unreadable
from catalog.syntax.rewriting import rewrite


@pytest.fixture(scope="module")
def parser():
    with Parser() as parser:
        yield parser


def rewritten(parser, suffix, pattern, replacement, text):
    result = parser.run(rewrite, f"a.{suffix}", text, pattern, replacement, True)
    for start, end, new in reversed(result.edits):
        text = text[:start] + new + text[end:]
    return text, result


CALLS = {
    "py": "x = 'é😀', {}  # old(1, 2)\n",
    "js": "let x = {};",
    "jsx": "let x = <b a={{{}}} />;",
    "ts": "let x: number = {};",
    "tsx": "let x = <b>{{{}}}</b>;",
    "rs": "fn f() {{ {}; }}",
    "go": "package a\nfunc f() {{ {} }}\n",
    "java": "class A {{ int f() {{ return {}; }} }}",
    "c": "int f() {{ {}; }}",
    "cpp": "int f() {{ return {}; }}",
}


@pytest.mark.parametrize("suffix", CALLS)
def test_calls_are_rewritten_in_each_language(parser, suffix):
    around = CALLS[suffix].format
    for pattern, replacement, before, after in [
        ("old($A, $$$REST)", "now($$$REST, $A)", "old(a,  b, c)", "now(b, c, a)"),
        ("old($A)", "now($A)", "old(old(a))", "now(now(a))"),
        ("old($$$A)", "now(1, $$$A)", "old()", "now(1)"),
        ("$X.old($A)", "now($X, $A)", "a.old(b).old(c)", "now(now(a, b), c)"),
    ]:
        assert rewritten(parser, suffix, pattern, replacement, around(before))[0] == around(after)


CASES = {
    "a comment before a block that is unwrapped": (
        "py",
        "with a:\n    $$$B",
        "$$$B",
        "if z:\n    y()\nwith a:  # why\n    b()\n",
        "if z:\n    y()\n# why\nb()\n",
    ),
    "a comment before a block with an else": (
        "py",
        "if a:\n    $$$B",
        "if b:\n    $$$B",
        "if a:  # why\n    c()\nelse:\n    d()\n",
        "if b:\n    # why\n    c()\nelse:\n    d()\n",
    ),
    "an object that could be a block": (
        "js",
        "function () { return $X }",
        "() => $X",
        "f(function () { return {a} })",
        "f(() => ({a}))",
    ),
    "an empty object": ("js", "new Object()", "{}", "f(() => new Object(), new Object())", "f(() => ({}), {})"),
    "a block that is no object": ("js", "f($A)", "{ a($A); b() }", "if (a) f(1)", "if (a) { a(1); b() }"),
    "what cannot begin a statement": (
        "js",
        "id($A)",
        "$A",
        "id({a: 1}).a; id(function () {})(); x = id({a: 1}).a;",
        "({a: 1}).a; (function () {})(); x = {a: 1}.a;",
    ),
    "a sign before a power": ("js", "pow($A, $B)", "$A ** $B", "x = pow(-a, -b)", "x = (-a) ** -b"),
    "operators that do not mix": ("ts", "or($A, $B)", "$A ?? $B", "x = or(a || b, c + d)", "x = (a || b) ?? c + d"),
    "the first statement of a line": ("py", "f($A)", "", "if a:\n    f(1); g()\n", "if a:\n    g()\n"),
    "a repeated variable": ("py", "$A == $A", "True", "a == a, a == b", "True, a == b"),
    "wildcards": ("py", "f($_, $_, $$$)", "g()", "f(1, 2, 3)", "g()"),
    "a dollar sign": ("js", "home($A)", r'"\$HOME" + $A', "home(1)", '"$HOME" + 1'),
    "a capture that would come apart": (
        "py",
        "twice($A)",
        "$A * 2",
        "twice(a + b), twice(a * b)",
        "(a + b) * 2, a * b * 2",
    ),
    "a replacement that would": ("js", "add($A, $B)", "$A + $B", "add(a, b) * 2; add(a, b);", "(a + b) * 2; a + b;"),
    "lines that leave their brackets": (
        "py",
        "check($A)",
        "assert $A",
        "check(\n    'a'\n    'b'\n)\ncheck([\n    1,\n])\ncheck('''\\t\n\\t\n''')\n",
        "assert ('a'\n'b')\nassert [\n    1,\n]\nassert '''\\t\n\\t\n'''\n",
    ),
    "a new block": (
        "py",
        "locked($A)",
        "with lock:\n    run($A)",
        "def f():\n    locked([\n        '''a\n    b''',\n    ])\n",
        "def f():\n    with lock:\n        run([\n            '''a\n    b''',\n        ])\n",
    ),
    "a block less": (
        "py",
        "with old():\n    $$$BODY",
        "$$$BODY",
        "def f():\n    with old():\n        # Why.\n        a()\n\n        if b:\n            c()\n    d()\n",
        "def f():\n    # Why.\n    a()\n\n    if b:\n        c()\n    d()\n",
    ),
    "arguments on their own lines": (
        "py",
        "old($$$A)",
        "now($$$A)",
        "old(\n    a,  # why\n    b,\n)\n",
        "now(\n    a,  # why\n    b,\n)\n",
    ),
    "one argument on its line": ("py", "old($A)", "now($A)", "old(\n    a,\n)\n", "now(\n    a,\n)\n"),
    "a closing comment": ("js", "old($$$A)", "now($$$A, z)", "old(a // why\n);", "now(a, // why\nz);"),
    "a captured object": ("js", "same($A)", "$A", "f(() => same({a: 1}), same({b}));", "f(() => ({a: 1}), {b});"),
    "a new object": ("ts", "box($A)", "{a: $A}", "f(() => box(1), box(2));", "f(() => ({a: 1}), {a: 2});"),
    "a bare tuple": ("py", "x = $A", "put($A)", "x = 1, 2\n", "put((1, 2))\n"),
    "a bare body for another": (
        "c",
        "old($A);",
        "now($A);",
        "void f() { if (a) old(1); }",
        "void f() { if (a) now(1); }",
    ),
    "a closing comma and comment": (
        "js",
        "const x = [$$$P]",
        "const x = [$$$P, 3]",
        "const x = [\n  1,\n  2, // last\n]\n",
        "const x = [\n  1,\n  2, // last\n  3]\n",
    ),
    "a comma that a call cannot have": (
        "java",
        "new T[] {$$$A}",
        "List.of($$$A)",
        "class A { Object o = new T[] {a, b,}; }",
        "class A { Object o = List.of(a, b); }",
    ),
    "an element removed": ("jsx", "<Old />", "", "x = <b>a <Old /> c</b>;", "x = <b>a  c</b>;"),
    "a closing comma": ("py", "old($$$A)", "now($$$A, z)", "old(a, b,)", "now(a, b, z)"),
    "a body on one line": (
        "js",
        "function $F() { $$$B }",
        "const $F = () => { $$$B }",
        "function f() {\n  a();\n}\n",
        "const f = () => {\n  a();\n}\n",
    ),
    "tabs": (
        "go",
        "check($A)",
        "if $A != nil {\n    return\n}",
        "func f() {\n\tcheck(err)\n}\n",
        "func f() {\n\tif err != nil {\n\t\treturn\n\t}\n}\n",
    ),
    "a semicolon": ("js", "var $A = $B", "let $A = $B", "var a = 1;\nvar b = 2\n", "let a = 1;\nlet b = 2\n"),
    "an else": (
        "js",
        "if (!$A) { $$$B }",
        "if (no($A)) { $$$B }",
        "if (!a) { b(); } else { c(); }",
        "if (no(a)) { b(); } else { c(); }",
    ),
    "an async": (
        "py",
        "def old($$$A): $$$B",
        "def now($$$A): $$$B",
        "async def old(a):\n    b\n",
        "async def now(a):\n    b\n",
    ),
    "a whole line": ("js", "console.log($$$)", "", "a();\n  console.log(1);\nb();\n", "a();\nb();\n"),
    "a method": ("ts", "old() { $$$B }", "now() { $$$B }", "class A { old() { a(); } }", "class A { now() { a(); } }"),
    "a function": (
        "rs",
        "fn old($$$A) { $$$B }",
        "fn now($$$A) { $$$B }",
        "fn old(a: u8) { b(); }",
        "fn now(a: u8) { b(); }",
    ),
    "a statement": ("c", "return $A;", "return check($A);", "int f() { return 1; }", "int f() { return check(1); }"),
    "a class": (
        "java",
        "class A { $$$M }",
        "class B { $$$M }",
        "class A { int a; int b; }",
        "class B { int a; int b; }",
    ),
    "a Go function": (
        "go",
        "func old() { $$$B }",
        "func now() { $$$B }",
        "func old() {\n\ta()\n\tb()\n}\n",
        "func now() {\n\ta()\n\tb()\n}\n",
    ),
    "a name": ("py", "old", "now", "old(older, 'old')  # old", "now(older, 'old')  # old"),
    "an element": ("jsx", "<Old a={$A} />", "<Now b={$A} />", "x = <Old a={1} />;", "x = <Now b={1} />;"),
}


@pytest.mark.parametrize("case", CASES)
def test_a_rewrite_keeps_what_the_code_means_and_how_it_looks(parser, case):
    *given, expected = CASES[case]
    text, result = rewritten(parser, *given)
    assert (text, result.left, result.problem) == (expected, [], None)


def test_a_match_that_would_lose_a_comment_is_left_and_named(parser):
    text, result = rewritten(parser, "js", "old($A, $B)", "now($B, $A)", "old(a, b);\nold(a, /* why */ b);\n")
    assert text == "now(b, a);\nold(a, /* why */ b);\n"
    assert result.left == [(2, "it holds `/* why */`, which the pattern lacks")]


def test_of_two_matches_that_overlap_the_outer_is_replaced(parser):
    text, result = rewritten(parser, "py", "f(f($A))", "g($A)", "f(f(f(1)))")
    assert (text, result.replaced, result.left) == ("g(f(1))", 1, [(1, "it overlaps another")])


@pytest.mark.parametrize(("pattern", "why"), [("old($A", "cannot parse"), ("a()\nb()", "not one expression")])
def test_a_pattern_that_is_no_code_says_why(parser, pattern, why):
    with pytest.raises(Unreadable, match=why):
        rewritten(parser, "py", pattern, "", "old(1)")


@pytest.mark.parametrize(
    ("suffix", "pattern", "replacement", "kept", "before", "after"),
    [
        ("js", "log($A)", "", "if (a)\n  log(1);\nb();\n", "if (a) { log(1); }", "if (a) {  }"),
        ("js", "log($A);", "a($A); b();", "if (a) c(); else log(1);\n", "log(1);", "a(1); b();"),
        ("c", "log($A)", "", "void f() { while (a) log(1); b(); }\n", "void g() { log(1); }", "void g() {  }"),
        ("java", "log($A);", "", "class A { { for (T a : b) log(1); c(); } }\n", "class B {{log(1);}}", "class B {{}}"),
        ("py", "log($A)", "a($A)\nb()", "if a: log(1)\n", "if a:\n  log(1)\n", "if a:\n  a(1)\n  b()\n"),
        ("js", "log($$$A)", "", "debug && log(1)\nb()\n", "log(1)\n", ""),
        ("js", "log($$$A)", "", "f = e => log(e)\nb()\n", "log(1)\n", ""),
        ("js", "log($$$A)", "", "a()\nlog(1);\n(b)()\n", "log(1)\n", ""),
        ("js", "log($A)", "if (d) log($A)", "if (a) log(1); else b();\n", "log(1)", "if (d) log(1)"),
        ("js", "run(() => { $$$B })", "$$$B", "if (a) run(() => { b(); c() })\n", "run(() => { b() })", "b()"),
        ("js", "run(() => { $$$B })", "a()\n$$$B", "run(() => { [b] = c });\n", "run(() => { b() })", "a()\nb()"),
        ("py", "log($A)", "", "if a:\n  log(1)\n", "if a:\n  b()\n  log(1)\n", "if a:\n  b()\n"),
        ("py", "f($A)", "g($A)  # why", "y = f(1) + 1\n", "y = f(1)\n", "y = g(1)  # why\n"),
        ("rs", "fn a() {}", "", "#[test]\nfn a() {}\nfn b() {}\n", "mod m {\n  fn a() {}\n}", "mod m {\n}"),
        ("go", "log($A)", "", "func f() {\n\tdefer log(1)\n\tb()\n}\n", "func g() {\n\tlog(1)\n}", "func g() {\n}"),
        ("py", "$A < $B", "less($A, $B)", "a < b < c\n", "a < b\n", "less(a, b)\n"),
    ],
)
def test_a_match_that_would_change_the_code_around_it_is_named(
    parser, suffix, pattern, replacement, kept, before, after
):
    text, result = rewritten(parser, suffix, pattern, replacement, kept + before)
    assert text == kept + after and len(result.left) == 1


def test_thousands_of_matches_fit_in_the_parsers_time(parser):
    """The limit is on processor time, so the machine's load does not matter."""
    padding = "// " + "x" * 200 + "\n"
    text, result = rewritten(parser, "js", "f($A)", "$A + 1", f"x = f(a) * 2\n{padding}" * 8000)
    assert result.replaced == text.count("x = (a + 1) * 2") == 8000


def test_a_replacement_does_not_join_the_block_above(parser):
    text = "if z:\n    y()\nf(1)\n"
    after, result = rewritten(parser, "py", "f($A)", "# why\n    g($A)", text)
    assert after == text and [line for line, _ in result.left] == [3]
