"""A change that introduces a syntax error is written, and says so."""

import psutil
import pytest

from tests.files.test_editing import replacing
from tests.harness import eventually, is_gone
from tests.syntax.test_tools import SLOW

# Sound text, one of its lines, and a broken form of that line.
CASES = {
    "a.py": ("def f():\n    return (1)\n", "    return (1)", "    return (1"),
    "a.js": ("let a;\nf(1, 2);\n", "f(1, 2);", "f(1, 2;"),
    "a.ts": ("let a: number;\nf<T>(1);\n", "f<T>(1);", "f<T>(1;"),
    "a.rs": ("fn f() {\n    g(1);\n}\n", "    g(1);", "    g(1;"),
    "a.go": ("package a\nvar b = f(1)\n", "var b = f(1)", "var b = f(1))"),
    "A.java": ("class A {\n  int a = 1;\n}\n", "  int a = 1;", "  int a = 1"),
    "a.c": ("int f(void) {\n  return (1);\n}\n", "  return (1);", "  return (1;"),
    "a.cpp": ("class A {\n  int f(int a);\n};\n", "  int f(int a);", "  int f(int a;"),
    "package.json": ('{\n"a": [1]\n}\n', '"a": [1]', '"a": [1,]'),
    "tsconfig.json": ('{ // c\n"a": "//1", /* d */\n}\n', '"a": "//1", /* d */', '"a" 1,'),
    "a.toml": ("[a]\nb = 1\n", "b = 1", "b = one"),
    "a.yaml": ("a: !Ref b\nc: &d '{{ 1 }}'\n---\ne: ${{ f }}\n", "c: &d '{{ 1 }}'", "c: d: 1"),
    "alias.yml": ("a: &b 1\nc: *b\n", "c: *b", "c: *d"),
    "twice.yml": ("a: [a, a]\nb: {a: a}\n", "b: {a: a}", "a: 1"),
}


@pytest.mark.parametrize("name", CASES)
def test_a_new_error_is_reported_once(here, name):
    text, line, broken = CASES[name]
    assert not here.ok("Write", path=name, content=text).remarks
    assert f"new syntax error: {name}:2:" in here.ok("Edit", path=name, old=line, new=broken).remarks
    assert here[name].decode() == text.replace(line, broken)
    assert not here.ok("Write", path=name, content="\n\n" + here[name].decode(), mode="overwrite").remarks
    assert not here.ok("Edit", path=name, old=broken, new=line).remarks


@pytest.mark.parametrize("tool", ["Edit", "Sed", "Patch"])
@pytest.mark.parametrize("codec", ["utf-8-sig", "utf-16"])
def test_every_editor_reports_in_any_encoding(here, tool, codec):
    here.add({"a.py": "a = 'é'\r\nb = 1\r\n".encode(codec)})
    assert "syntax" not in here.ok(tool, **replacing(tool, "a.py", "b = 1", "b = 2")).remarks
    assert "a.py:2:5: invalid syntax, in `b = = 2`" in here.ok(tool, **replacing(tool, "a.py", "b = 2", "b = = 2")).all


def test_rewrite_reports_too(here):
    here.add({"a.js": "f(1);\n"})
    assert "syntax error" not in here.ok("Rewrite", paths=["a.js"], pattern="f($A)", replacement="g($A)").remarks
    remarks = here.ok("Rewrite", paths=["a.js"], pattern="g($A)", replacement="g($A").remarks
    assert "error: a.js:1" in remarks and remarks.count("syntax error") == 1


def test_a_new_file_and_an_addition_are_checked_but_a_copy_or_an_undo_is_not(here):
    assert "a.json:1:2" in here.ok("Write", path="a.json", content="{").remarks
    assert "syntax" not in here.ok("Cp", source="a.json", destination="b.json").remarks
    assert "syntax" not in here.ok("Write", path="a.json", content="}", mode="append").remarks
    assert "syntax" not in here.ok("Undo").remarks
    assert "c.py:2" in here.add({"c.py": "a = 1\n"}).ok("Write", path="c.py", content=" b\n", mode="append").remarks
    assert not here.ok("Write", path="a.txt", content="{").remarks


def test_an_error_that_another_hid_is_not_new_but_one_before_it_is(here):
    here.add({"a.py": "a = 1\n\n\nb = = 2\n\n\nc = = 3\n"})
    assert not here.ok("Edit", path="a.py", old="b = =", new="b =").remarks
    assert not here.ok("Edit", path="a.py", old="c =", new="renamed =").remarks
    assert "a.py:1" in here.ok("Edit", path="a.py", old="a = 1", new="a = = 1").remarks


def test_macros_that_the_grammar_cannot_read_do_not_hide_a_new_error(here):
    here.add({"a.c": "API(int) f(void) NOTHROW {\n  EACH(a, int *) { g(); }\n}\n\nint h(void) {\n  return 1;\n}\n"})
    assert not here.ok("Edit", path="a.c", old="g()", new="other()").remarks
    remarks = here.ok("Edit", path="a.c", old="return 1", new="return (1").remarks
    assert "a.c:6" in remarks and "unless a macro" in remarks


def test_templates_and_json_that_had_comments_pass(here):
    here.add({"values.yaml": "a: 1\n", "any.json": '{"a": 1} // c\n', "strict.json": '{"a": 1}\n'})
    assert not here.ok("Edit", path="values.yaml", old="a: 1", new="{{- if .A }}\na: 1\n{{- end }}").remarks
    assert not here.ok("Edit", path="any.json", old="1", new="1, /* d */").remarks
    assert here.ok("Edit", path="strict.json", old="1", new="1, /* d */").remarks


def test_many_huge_and_hostile_files_are_written_with_a_short_answer(here):
    here.add({f"{number}.json": "[1]" for number in range(40)} | {"huge.json": "[1]" + " " * 2**20})
    remarks = here.ok("Sed", paths=["."], pattern="1", replacement="1,").remarks
    assert remarks.count("new syntax error:") == 5 and "and 32 more" in remarks and "`huge.json` was not" in remarks
    for name, text in ("a.json", "[" * 200_000), ("a.yaml", "- " * 500), ("a.toml", "a." * 200_000 + "a = 1"):
        assert "not checked" in here.ok("Write", path=name, content=text).remarks
        assert here[name].decode() == text


LONG = "".join(f"class A{n}:\n    def f(self):\n        return {n}\n\n    def g(self): ...\n\n\n" for n in range(50))


@pytest.mark.parametrize(
    ("head", "old", "new", "error"),
    [
        ("", "return 25\n", "return (25\n", "was never closed"),
        ("", "return 25\n", "return 25\nb = 1\n", "unexpected indent"),
        ("", "return 25\n", "return 25\n    @wrapped\n\nb = 1\n", "unindent"),
        ("def f():\n    a = 1\n\n    def g():\n        nonlocal a\n\n", "a = 1", "b = 1", "no binding"),
        ('"""\ndef f():\n    a = 1\n\nclass A: ("""\n', "a = 1", 'a = """ b c """', "invalid syntax"),
    ],
)
def test_an_edit_of_a_long_file_is_judged_with_all_that_bears_on_it(here, head, old, new, error):
    here.add({"a.py": head + LONG})
    assert not here.ok("Edit", path="a.py", old="return 30", new="return 300").remarks
    assert error in here.ok("Edit", path="a.py", old=old, new=new).remarks


def test_the_next_change_is_checked_after_the_parser_has_died_or_was_ended(daemon, tmp_path):
    def parsers():
        return [child for worker in daemon.workers("checked") for child in psutil.Process(worker["pid"]).children()]

    agent = daemon.connect(tmp_path, "--agent", "checked")
    assert "a.py:1" in agent.call("Write", path="a.py", content="(").remarks
    for parser in parsers():
        parser.kill()
        eventually(lambda parser=parser: is_gone(parser.pid))
    assert "b.py:1" in agent.call("Write", path="b.py", content="(").remarks
    assert "not checked" in agent.call("Write", path="slow.js", content=SLOW).remarks
    assert "c.py:1" in agent.call("Write", path="c.py", content="(").remarks
