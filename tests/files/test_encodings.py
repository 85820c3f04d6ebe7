"""Which encoding new text gets, and what is said when a file's form changes."""

import random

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
        ("# vim: set fileencoding=cp850 :\n", "cp850"),
        ('<?xml version="1.0" encoding="ISO-8859-1"?>', "latin-1"),
        ("<?xml version='1.0' encoding = 'cp850'?>", "cp850"),
        ('<!DOCTYPE html>\n<meta charset="windows-1252">', "cp1252"),
        ("<!DOCTYPE html>\n" + "<!-- -->" * 80 + "<meta charset=cp850>", "cp850"),
        ('@charset "cp850";', "cp850"),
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
        ("é\na\n".encode("cp1252"), "was in CP1252, but the piped text is in UTF-8"),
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


CODE = "def total(prices):\n    return sum(price * 2 for price in prices if price is not None)\n\n"
COMMENTS = {
    "cp1251": ("Считаем сумму всех заказов", "покупателя"),
    "koi8-r": ("Считаем сумму всех заказов", "покупателя"),
    "iso8859-2": ("Sprawdź, czy wartość zamówień została już obliczona", "ściśle"),
    "cp1250": ("Sprawdź, czy wartość zamówień została już obliczona", "ściśle"),
    "cp1253": ("Υπολογίζει το σύνολο των παραγγελιών", "πελάτη"),
    "cp1254": ("Siparişlerin toplamını hesaplar, değilse boş döner", "müşteri"),
    "cp874": ("คำนวณยอดรวมของคำสั่งซื้อทั้งหมด", "ลูกค้า"),
    "cp932": ("注文の合計を計算します①", "顧客"),
    "cp950": ("計算所有訂單的總金額", "客戶"),
    "gb18030": ("计算所有订单的总金额", "客户"),
    "cp949": ("모든 주문의 합계를 계산한다", "고객"),
}


@pytest.mark.parametrize("codec", COMMENTS)
@pytest.mark.parametrize("functions", [3, 40, 2000])
def test_one_legacy_comment_after_code_is_read_and_edited_in_its_encoding(here, codec, functions):
    comment, word = COMMENTS[codec]
    text = f"{CODE * functions}# {comment}\nend = 1\n"
    here.add({"f.py": text.encode(codec)})
    assert comment in here.ok("Cat", path="f.py", offset=-2).text
    here.ok("Edit", path="f.py", old="end = 1", new=f"end = 1  # {word}")
    assert here["f.py"] == text.replace("end = 1", f"end = 1  # {word}").encode(codec)


def test_a_search_of_a_folder_shows_a_late_legacy_comment(here):
    comment = COMMENTS["cp1251"][0]
    here.add({"f.py": f"{CODE * 2000}# TODO {comment}\n".encode("cp1251")})
    assert here.ok("Grep", pattern="TODO").text == f"f.py:6001:# TODO {comment}\n"


@pytest.mark.parametrize("shift", ["", " "])
def test_a_character_that_the_sample_cuts_does_not_change_the_guess(here, shift):
    here.add({"f": f"{shift}{'これは日本語の文章です。' * 4000}\n終わり\n".encode("cp932")})
    assert here.ok("Cat", path="f", offset=2).text == "2\t終わり\n"


@every_editor
def test_after_a_guess_the_advice_is_to_name_the_encoding_not_to_convert(here, tool):
    here.add({"guessed": b"caf\xe9\nword\n", "declared": f"{SCRIPT}café\nword\n".encode("latin-1")})
    guessed, declared = (
        here.refused("invalid", tool, **replacing(tool, name, "word", "日本")) for name in ("guessed", "declared")
    )
    assert "(a guess)" in guessed and "`encoding`" in guessed and "utf-8" not in guessed
    assert "guess" not in declared and "encoding=utf-8" in declared


@pytest.mark.parametrize("start", ["BMW", "MZ", "ID3 tags", "GIF89a", "FLV", "%!PS", "\x1b[31m"])
def test_legacy_text_is_text_however_it_starts(here, start):
    here.add({"f": f"{start};Größe\r\nMüller;Straße\r\n".encode("cp1252")})
    assert here.ok("Cat", path="f", offset=2).text == "2\tMüller;Straße\n"


@pytest.mark.parametrize("start", [b"", b"a\0b\0", b"\0a", b"\0\0\0a", b"\x1f\x8b\x08" + b"text " * 9000], ids=len)
def test_binary_data_is_not_taken_for_any_encoding(here, start):
    here.add({"f": start + random.Random(0).randbytes(300)})
    assert "is binary" in here.ok("Cat", path="f").text


@pytest.mark.parametrize(("declared", "codec"), [("utf-8", "cp1251"), ("shift_jis", "cp932")])
def test_a_declaration_that_the_bytes_contradict_is_passed_over(here, declared, codec):
    comment = COMMENTS[codec][0]
    here.add({"f.py": f"# coding: {declared}\n# {comment}\n".encode(codec)})
    assert here.ok("Cat", path="f.py", offset=2).text == f"2\t# {comment}\n"


def test_names_with_zeros_between_them_are_not_utf_16(here):
    here.add({"found": b".\0./README.md\0./source\0", "wide": "a = 1\n".encode("utf-16-le")})
    assert "binary" in here.refused("failed", "Edit", path="found", old="source", new="src")
    assert "a = 1" in here.ok("Cat", path="wide").text
