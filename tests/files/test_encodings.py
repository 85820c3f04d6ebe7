"""Which encoding new text gets, and what is said when a file's form changes."""

import pytest

from tests.files.test_editing import every_editor, replacing

SCRIPT = "# coding: latin-1\n"


@every_editor
def test_the_first_accent_is_in_the_declared_encoding(here, tool):
    here.add({"f": f"{SCRIPT}word\n"})
    assert "U+65E5" in here.refused("invalid", tool, **replacing(tool, "f", "word", "日本"))
    assert "declares ISO8859-1" in here.ok(tool, **replacing(tool, "f", "word", "café")).remarks
    assert here["f"] == f"{SCRIPT}café\n".encode("latin-1")


@pytest.mark.parametrize(
    ("head", "codec"),
    [
        ("#!/usr/bin/python\r\n# -*- coding: cp1252 -*-\r\n", "cp1252"),
        ("# vim: set fileencoding=cp1257 :\n", "cp1257"),
        ('<?xml version="1.0" encoding="ISO-8859-1"?>', "latin-1"),
        ("<?xml version='1.0' encoding = 'cp1257'?>", "cp1257"),
        ('<!DOCTYPE html>\n<meta charset="windows-1252">', "cp1252"),
        ("<!DOCTYPE html>\n" + "<!-- -->" * 80 + "<meta charset=cp1257>", "cp1257"),
        ('@charset "cp1252";', "cp1252"),
        ('open(path, encoding="latin-1")\n', "utf-8"),
        (f"\n\n{SCRIPT}", "utf-8"),
        ('<?xml version="1.0" encoding="UTF-16"?>', "utf-8"),
        ("# coding: unknown\n", "utf-8"),
    ],
    ids=lambda value: value[:24],
)
def test_only_a_declaration_that_the_language_reads_counts(here, head, codec):
    here.add({"edited": f"{head}word", "appended": head, "replaced": "old"})
    here.ok("Edit", path="edited", old="word", new="café")
    here.ok("Write", path="appended", content="café", mode="append")
    here.ok("Write", path="replaced", content=f"{head}café", mode="overwrite")
    here.ok("Write", path="new", content=f"{head}café")
    assert {here[name] for name in ("edited", "appended", "replaced", "new")} == {f"{head}café".encode(codec)}
    assert "café" in here.ok("Cat", path="new").text


@pytest.mark.parametrize("mention", ['open(path, encoding="cp437")', "HEADER = 'text/plain; charset=koi8-r'"])
def test_an_encoding_that_the_code_mentions_is_not_the_files_own(here, mention):
    text = f"{mention}\n# Le café coûte 3 € : déjà très cher.\n"
    here.add({"f.py": text.encode("cp1252")})
    assert "café coûte 3 €" in here.ok("Cat", path="f.py").text
    here.ok("Edit", path="f.py", old="cher", new="élevé")
    assert here["f.py"] == text.replace("cher", "élevé").encode("cp1252")


def test_write_follows_a_changed_declaration_but_not_a_stale_one(here):
    here.add({"changed": f"{SCRIPT}é".encode("latin-1"), "stale": f"{SCRIPT}é"})
    here.ok("Write", path="changed", content="# coding: utf-8\nü", mode="overwrite")
    here.ok("Write", path="stale", content=f"{SCRIPT}ü", mode="overwrite")
    assert (here["changed"], here["stale"]) == ("# coding: utf-8\nü".encode(), f"{SCRIPT}ü".encode())


def test_an_edit_may_change_the_declaration_with_the_first_accent(here):
    edits = [{"old": "word", "new": "café"}, {"old": "latin-1", "new": "utf-8"}]
    here.add({"f": f"{SCRIPT}word\n"}).ok("Edit", path="f", edits=edits[::-1])
    assert here["f"] == "# coding: utf-8\ncafé\n".encode()


@every_editor
def test_changing_the_declaration_alone_is_remarked_on(here, tool):
    here.add({"accent": f"{SCRIPT}café\n".encode("latin-1"), "plain": f"{SCRIPT}cafe\n"})
    change = SCRIPT.strip(), "# coding: utf-8"
    assert "now declares UTF-8" in here.ok(tool, **replacing(tool, "accent", *change)).remarks
    assert here["accent"] == b"# coding: utf-8\ncaf\xe9\n"
    assert not here.ok(tool, **replacing(tool, "plain", *change)).remarks


def test_a_named_encoding_beats_a_declaration(here):
    here.add({"edited": f"{SCRIPT}word"}).ok("Edit", path="edited", old="word", new="é", encoding="utf-8")
    here.ok("Write", path="new", content=f"{SCRIPT}é", encoding="utf-8")
    assert here["edited"] == here["new"] == f"{SCRIPT}é".encode()


@pytest.mark.parametrize(
    ("data", "remark"),
    [
        ("le café coûte 3 € — très cher.\na\n".encode("cp1252"), "was in CP1252, but the piped text is in UTF-8"),
        ("b\na\n".encode("utf-16"), "was in UTF-16-LE with a byte order mark"),
        (b"b\r\na\r\n", "had CRLF line endings; the piped text has LF"),
        ("é\na\n".encode(), None),
    ],
)
def test_a_pipe_that_converts_a_file_says_so(here, data, remark):
    report = here.add({"f": data}).pipe(("Sort", {"path": "f"}), ("Write", {"path": "f", "mode": "overwrite"}))
    assert here["f"].startswith(b"a\n")
    assert remark in report if remark else "piped" not in report


@pytest.mark.parametrize("codec", ["utf-8", "utf-16"])
@pytest.mark.parametrize(
    ("old", "new", "joins"), [("é", "b", True), ("é\r\n", "b", False), ("é", "\nb", False), ("", "b", False)]
)
def test_appending_to_an_unfinished_line_says_so(here, codec, old, new, joins):
    result = here.add({"f": old.encode(codec)}).ok("Write", path="f", content=new, mode="append")
    assert here["f"] == (old + new).encode(codec)
    assert ("continues its last line" in result.remarks) == joins


def test_a_piped_append_to_an_unfinished_line_says_so(here):
    here.add({"open": "a", "closed": "a\n", "more": "b\n"})
    for name in ("open", "closed"):
        report = here.pipe(("Cat", {"path": "more"}), ("Write", {"path": name, "mode": "append"}))
        assert ("continues its last line" in report) == (name == "open")


def test_cat_says_when_it_marks_bytes(here):
    here.add({"marked": b"a\x1bb\n", "plain": "a\\x1b\tb\r\n"})
    assert "Edit keeps them" in here.ok("Cat", path="marked").remarks
    assert "Edit keeps them" not in here.ok("Cat", path="plain").remarks
