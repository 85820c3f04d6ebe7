"""Edit, Sed, Patch and Write. What holds for one way of changing text is checked for each."""

import os
import py_compile
import subprocess
import sys
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.harness import PATIENCE


def replacing(tool, path, old, new):
    """Arguments that replace the whole lines `old` with `new`."""
    if tool == "Edit":
        return {"path": path, "old": old, "new": new}
    if tool == "Sed":
        return {"paths": [path], "pattern": old, "replacement": new, "literal": True}
    body = [f"-{line}" for line in old.split("\n")] + [f"+{line}" for line in new.split("\n")]
    return {"patch": "\n".join([f"--- a/{path}", f"+++ b/{path}", "@@", *body, ""])}


every_editor = pytest.mark.parametrize("tool", ["Edit", "Sed", "Patch"])


@every_editor
@pytest.mark.parametrize("codec", ["cp1252", "utf-16", "utf-16-be", "utf-8-sig", "utf-32"])
def test_only_the_edited_bytes_change(here, tool, codec):
    here.add({"f": "café one\r\nnaïve two\r\nend €".encode(codec)})
    here.ok(tool, **replacing(tool, "f", "café one\nnaïve two", "café 1\nnew é\nnaïve two"))
    assert here["f"] == "café 1\r\nnew é\r\nnaïve two\r\nend €".encode(codec)


@every_editor
def test_text_that_the_encoding_cannot_hold_is_refused(here, tool):
    here.add({"f": b"caf\xe9\nword\n"})
    assert "U+65E5" in here.refused("invalid", tool, **replacing(tool, "f", "word", "日本"))


@every_editor
@pytest.mark.parametrize("new", ["$&", r"\1", r"C:\new", r"\g<x>", "$1 ${a} %s {0}", "\\"])
def test_replacements_are_written_as_sent(here, tool, new):
    here.add({"f": "a\nword\nb\n"}).ok(tool, **replacing(tool, "f", "word", new))
    assert here["f"] == f"a\n{new}\nb\n".encode()


@every_editor
def test_mixed_line_endings_stay_with_their_lines(here, tool):
    here.add({"f": b"a\r\nb\nc\r\nd\ne\r\n"}).ok(tool, **replacing(tool, "f", "b\nc\nd", "b\nC\nd"))
    assert here["f"] == b"a\r\nb\nC\r\nd\ne\r\n"


@pytest.mark.parametrize("tool", ["Edit", "Sed", "Patch", "Write", "Cp"])
def test_mode_attributes_and_links_stay(here, tool):
    here.add({"bin/run": "old\n", "new": "new\n"})
    (here / "bin/run").chmod(0o755)
    os.link(here / "bin/run", here / "twin")
    (here / "link").symlink_to("bin/run")
    os.setxattr(here / "twin", "user.label", b"kept")
    before = here.picture()
    whole = {"Write": {"path": "link", "content": "new\n", "mode": "overwrite"}}
    whole["Cp"] = {"source": "new", "destination": "link", "overwrite": True}
    here.ok(tool, **whole.get(tool) or replacing(tool, "link", "old", "new"))
    assert here.picture() == before | dict.fromkeys(["bin/run", "twin"], ("-rwxr-xr-x", b"new\n", "bin/run"))
    assert os.getxattr(here / "twin", "user.label") == b"kept"
    here.ok("Undo")
    assert here.picture() == before


def test_a_hard_link_does_not_carry_an_edit_outside(here, outside):
    os.link(here.add({"f": "old\n"}) / "f", outside / "store")
    assert "keeps the old content" in here.ok("Edit", path="f", old="old", new="new").remarks
    assert (here["f"], (outside / "store").read_text()) == (b"new\n", "old\n")


@every_editor
def test_the_diff_is_the_real_change_and_a_dry_run_shows_the_same(here, tool, tmp_path):
    original = "".join(f"line {n}\r\n" for n in range(30)).encode() + b"last"
    here.add({"f": original})
    arguments = replacing(tool, "f", "line 28\nline 29", "x\ny\nz")
    dry = here.ok(tool, **arguments, dry_run=True)
    assert here["f"] == original and dry.facts["level"] == "readonly"
    diff = here.ok(tool, **arguments).text
    assert diff[diff.index("---") :] == dry.text[dry.text.index("---") :]
    (tmp_path / "f").write_bytes(original)
    subprocess.run(["git", "apply"], input=diff.encode(), cwd=tmp_path, check=True, capture_output=True)
    assert (tmp_path / "f").read_bytes() == here["f"] != original


@every_editor
@pytest.mark.parametrize(("lines", "said"), [(1, "(a guess)"), (20_000, "\n \\xff\n")], ids=["early", "late"])
def test_a_bad_byte_survives_and_is_remarked_on(here, tool, lines, said):
    start = "é ü\n".encode() * lines
    result = here.add({"f": start + b"\xff\nword\n"}).ok(tool, **replacing(tool, "f", "word", "x"))
    assert said in result.text + result.remarks
    assert here["f"] == start + b"\xff\nx\n"


@every_editor
def test_read_only_binary_and_huge_files_are_refused(here, tool):
    here.add({"locked": "word\n", "blob": b"\0\1\2word\n", "huge": b"word\n" + b"x" * (17 << 20)})
    (here / "locked").chmod(0o444)
    assert "read-only" in here.refused("failed", tool, **replacing(tool, "locked", "word", "x"))
    assert "binary" in here.refused("failed", tool, **replacing(tool, "blob", "word", "x"))
    assert "16 MiB" in here.refused("limit", tool, **replacing(tool, "huge", "word", "x"))


def test_characters_with_two_spellings_keep_theirs(here):
    twice = b"\x87\x90\xee\xef\xfa\x5b"  # each encodes back to other bytes
    here.add({"f": twice + b" word " + twice}).ok("Edit", path="f", old="word", new="語", encoding="cp932")
    assert here["f"] == twice + " 語 ".encode("cp932") + twice


def test_an_ambiguous_edit_gives_the_lines(here):
    here.add({"f": "x = 1\ny\nx = 1\n", "g": "aaa"})
    assert "lines 1, 3" in here.refused("failed", "Edit", path="f", old="x = 1", new="x = 2")
    assert "2 times" in here.refused("failed", "Edit", path="g", old="aa", new="b")
    here.ok("Edit", path="f", old="x = 1", new="x = 2", replace_all=True)
    assert here["f"] == b"x = 2\ny\nx = 2\n"


@pytest.mark.parametrize(
    ("old", "expected"),
    [
        ("def f():\n    return 1", ["white space", "line 3", "a tab where you have a space", "3\t\treturn 1"]),
        ("say('it's')", ["look alike", "U+2019"]),
        ("ＯＳ".lower(), ["look alike", "`o` where you have U+FF4F"]),
        ("OS", ["case", "`o` where you have `O`"]),
        ("DEF F()", ["case", "2\tdef f():"]),
        ("def f():\n\treturn 2", ["line 3", "`1` where you have `2`"]),
        ("import oss", ["1\timport os"]),
        ("2\tdef f():", ["line numbers"]),
        ("zzzzqqqq", ["Nothing in the file is close"]),
    ],
)
def test_a_miss_shows_the_nearest_text_and_the_difference(here, old, expected):
    here.add({"f": "import os\ndef f():\n\treturn 1\nsay('it\u2019s')\n"})
    message = here.refused("failed", "Edit", path="f", old=old, new="x")
    assert [part for part in expected if part not in message] == [], message


def test_several_edits_are_all_or_none(here):
    here.add({"f": "a b\n"})
    edits = [{"old": "a", "new": "c"}, {"old": "c b", "new": ""}]
    assert "Edit 3 of 3" in here.refused("failed", "Edit", path="f", edits=[*edits, {"old": "q", "new": "r"}])
    here.refused("invalid", "Edit", path="f", old="a")
    here.refused("invalid", "Edit", path="f", old="", new="x")
    here.refused("invalid", "Edit", path="f", old="a", new="a")
    here.ok("Edit", path="f", edits=edits)
    assert here["f"] == b"\n"


def test_line_endings_can_be_changed_on_purpose(here):
    assert "-a\r\n" in here.add({"f": b"a\r\nb\r\n"}).ok("Edit", path="f", old="\r\n", new="\n", replace_all=True).text
    assert here["f"] == b"a\nb\n"


def test_an_edit_in_a_giant_line_shows_its_surroundings(here):
    here.add({"f": "a" * 2_000_000 + "needle" + "b" * 2_000_000})
    diff = here.ok("Edit", path="f", old="needle", new="pin").text
    assert "aneedleb" in diff and "apinb" in diff and len(diff) < 3000


def test_python_does_not_run_the_bytecode_of_a_file_edited_within_the_second(here):
    source = here.add({"m.py": "print(1)\n"}) / "m.py"
    os.utime(source, (second := int(time.time()) + 100, second))
    py_compile.compile(source, invalidation_mode=py_compile.PycInvalidationMode.TIMESTAMP)
    here.ok("Edit", path="m.py", old="1", new="2")
    os.utime(source, (second, second))
    assert subprocess.check_output([sys.executable, "-c", "import m"], cwd=here.folder) == b"2\n"


def test_write_modes(here):
    here.ok("Write", path="a/b/[id] $x (copy).tsx", content="one\r\ntwo\n")
    assert here["a/b/[id] $x (copy).tsx"] == b"one\r\ntwo\n"
    here.ok("Write", path="f", content="", mode="append")
    assert "already exists" in here.refused("failed", "Write", path="f", content="x")
    assert "+one" in here.ok("Write", path="f", content="one\n", mode="overwrite").text
    here.ok("Write", path="f", content="two\n", mode="append")
    assert here["f"] == b"one\ntwo\n"
    assert "not a folder" in here.refused("failed", "Write", path="f/x/y", content="x")
    assert "folder" in here.refused("invalid", "Write", path="new/", content="x")
    assert "content" in here.refused("invalid", "Write", path="g")


@pytest.mark.parametrize("codec", ["cp1252", "utf-16", "utf-8-sig"])
def test_write_keeps_encoding_and_line_endings_unless_told(here, codec):
    here.add({"f": "café\r\n".encode(codec)})
    assert "CRLF" in here.ok("Write", path="f", content="thé\n", mode="overwrite").remarks
    here.ok("Write", path="f", content="à\n", mode="append")
    assert here["f"] == "thé\r\nà\r\n".encode(codec)
    here.ok("Write", path="f", content="日\n", mode="overwrite", encoding="utf-8", keep_newlines=True)
    assert here["f"] == "日\n".encode()


def test_sed_goes_through_folders(here):
    skipped = ["node_modules/m.py", ".venv/v.py", "build/b.py", "notes.txt", ".vscode/s.py"]
    here.add(dict.fromkeys(["a.py", "src/b.py", *skipped], "get(1)\n") | {".gitignore": "build/", "c.py": b"\0get(1)"})
    os.link(here / "a.py", here / "src/twin.py")
    result = here.ok("Sed", paths=[".", "a.py"], include="*.py", pattern=r"get\((\d)\)$", replacement=r"get(get(\1))")
    assert result.text.startswith("Replaced 2 matches in 2 files.")
    assert {here[name] for name in ("a.py", "src/b.py", "src/twin.py")} == {b"get(get(1))\n"}
    assert {here[name] for name in skipped} == {b"get(1)\n"}
    assert "No match" in here.ok("Sed", paths=["."], pattern="absent", replacement="x").text
    assert "literal=true" in here.refused("invalid", "Sed", paths=["."], pattern="(", replacement="x")
    here.ok("Sed", paths=["notes.txt"], pattern="^", replacement="# ")
    assert here["notes.txt"] == b"# get(1)\n"


def test_sed_is_all_or_none(here):
    here.add({"a": "word\n", "b": b"caf\xe9 word\n"})
    here.refused("invalid", "Sed", paths=["."], pattern="word", replacement="日本")


def test_a_pathological_pattern_is_stopped_by_the_deadline(own_daemon, root):
    own_daemon.configure("[limits]\ntimeout_s = 3\n")
    (root / "a").write_text("aaa\n")
    (root / "b").write_text("a" * 60 + "!\n")
    agent = own_daemon.connect(root)
    assert agent.call("Sed", paths=["."], pattern="(a+)+$", replacement="x").status == "timeout"
    assert (sorted(os.listdir(root)), (root / "a").read_text()) == (["a", "b"], "aaa\n")
    agent.ok("Sed", paths=["a"], pattern="(a+)+$", replacement="x")


def test_four_agents_lose_none_of_a_thousand_edits(connect, root):
    (root / "f").write_text("".join(f"<{n} todo>\r\n" for n in range(1000)))
    (root / "link").symlink_to("f")
    agents = [connect(root) for _ in range(4)]
    for first in range(0, 1000, 200):
        calls = [
            agents[n % 4].start("Edit", path="link" if n % 3 else "f", old=f"<{n} todo>", new=f"<{n} done>")
            for n in range(first, first + 200)
        ]
        assert {call.result(PATIENCE).status for call in calls} == {"ok"}
    assert (root / "f").read_bytes() == "".join(f"<{n} done>\r\n" for n in range(1000)).encode()
    assert sorted(os.listdir(root)) == ["f", "link"]
    assert len(agents[0].ok("Changes", limit=2000).splitlines()) == 250


ALPHABETS = {"cp1252": "é€ß", "cp1251": "жЯ", "cp932": "表ソ", "utf-8": "é日😀\u2028", "utf-8-sig": "é日"}
ALPHABETS |= {"utf-16": "é😀ਊ", "utf-16-be": "é😀ਊ", "utf-32": "é😀"}


@settings(max_examples=200)
@given(data=st.data(), tool=st.sampled_from(["Edit", "Sed", "Patch"]), codec=st.sampled_from(list(ALPHABETS)))
def test_only_the_intended_bytes_change(new_place, data, tool, codec):
    legacy = codec in ("cp1251", "cp932", "utf-16-be", "cp1252")
    tool = "Edit" if tool == "Patch" and legacy else tool  # Patch has no `encoding`, and random text defeats guessing
    words = st.text("ab \t$\\" + ALPHABETS[codec], max_size=6)
    endings = data.draw(st.sampled_from([["\n"], ["\r\n"], ["\r"], ["\n", "\r\n"]]))
    lines = [f"<{n}>{word}" for n, word in enumerate(data.draw(st.lists(words, min_size=2, max_size=12)))]
    ends = [data.draw(st.sampled_from(endings)) for _ in lines[1:]] + [data.draw(st.sampled_from([endings[0], ""]))]
    first = data.draw(st.integers(0, len(lines) - 1))
    stop = data.draw(st.integers(first + 1, len(lines)))
    # With mixed endings each line is changed in place; otherwise their number may change too.
    count = stop - first if len(endings) > 1 else data.draw(st.integers(1, 4))
    new = [f"new{n}{data.draw(words)}" for n in range(count)]
    new_ends = ends[first:stop] if len(endings) > 1 else [*endings * (count - 1), ends[stop - 1]]

    def joined(lines, ends):
        return "".join(map(str.__add__, lines, ends)).encode(codec)

    place = new_place({"f": joined(lines, ends)})
    arguments = replacing(tool, "f", "\n".join(lines[first:stop]), "\n".join(new))
    place.ok(tool, **arguments, **({"encoding": codec} if legacy else {}))
    assert place["f"] == joined(lines[:first] + new + lines[stop:], ends[:first] + new_ends + ends[stop:])


@pytest.mark.parametrize(
    ("pattern", "replacement", "expected", "remark"),
    [
        (".*", "x", "x\nx\nx\n", None),
        (" *$", ";", "a;\n;\nb;\n", None),
        (r"\s+$", "", "a\nb", "took in a line break"),
        (r" \n\n", "", "ab\n", None),
        ("b", r"b\n", "a \n\nb\\n\n", r"`\n` was written as sent"),
        (r"a\|b", "x", "a \n\nb\n", "The operator is `|`"),
        (r"\(a*\)", "x", "a \n\nb\n", "The operator is `(`"),
        (r"a\{1\}", "x", "a \n\nb\n", "The operator is `{`"),
        (r"f\(x\)", "x", "a \n\nb\n", None),
    ],
)
def test_sed_remarks_on_what_may_surprise(here, pattern, replacement, expected, remark):
    result = here.add({"f": "a \n\nb\n"}).ok("Sed", paths=["f"], pattern=pattern, replacement=replacement)
    assert here["f"] == expected.encode()
    assert remark in result.remarks if remark else not result.remarks


def test_a_literal_sed_has_no_groups(here):
    assert not here.add({"f": "a"}).ok("Sed", paths=["f"], pattern="a", replacement=r"\g<0>\n", literal=True).remarks
    assert here["f"] == rb"\g<0>\n"


def test_sed_with_an_encoding_still_skips_binary_files(here):
    here.add({"text": b"word \xe9\n", "binary": b"word\0\1\2\3"})
    here.ok("Sed", paths=["."], pattern="word", replacement="é", encoding="cp1252")
    assert (here["text"], here["binary"]) == (b"\xe9 \xe9\n", b"word\0\1\2\3")
