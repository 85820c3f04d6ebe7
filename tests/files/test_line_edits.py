"""Edit by line number: a number means the line that the agent was shown under it, or the call is refused."""

import random

import pytest

TEN = "".join(f"line {number}\n" for number in range(1, 11))


def read(here, text=TEN, **arguments):
    here.add({"f": text}).ok("Cat", path="f", **arguments)
    return here


@pytest.mark.parametrize("codec", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(("newline", "end"), [("\n", "\n"), ("\r\n", "\r\n"), ("\r\n", ""), ("\r", "\r"), ("\n", "")])
def test_edits_of_one_call_go_by_the_numbers_that_were_read(here, codec, newline, end):
    def saved(*lines):
        return (newline.join(lines) + end).encode(codec)

    read(here, saved("café one", "naïve two", "three", "four", "five €"))
    edits = [
        {"after": 5, "new": "six"},
        {"lines": "2", "new": "2a\n2b é\n"},
        {"old": "six", "new": "6"},
        {"after": 0, "new": "top"},
        {"lines": "3-4", "new": ""},
        {"after": 2, "new": "\n"},
    ]
    here.ok("Edit", path="f", edits=edits)
    assert here["f"] == saved("top", "café one", "2a", "2b é", "", "five €", "6")


@pytest.mark.parametrize(
    ("before", "edit", "after"),
    [
        ("a\nb", {"lines": 2, "new": "c\n"}, "a\nc"),
        ("a\nb", {"lines": "2", "new": ""}, "a"),
        ("a\nb", {"lines": "1-2", "new": ""}, ""),
        ("", {"after": 0, "new": "a"}, "a\n"),
        ("a\x0cb\u2028c\nd\n", {"lines": "2", "new": "e"}, "a\x0cb\u2028c\ne\n"),
        ("a\r\nb\nc\r\n", {"lines": "2-3", "old": "", "new": "B\nC"}, "a\r\nB\nC\r\n"),
        ("x" * 40_000 + "\nb\n", {"lines": "1", "new": "a"}, "a\nb\n"),
    ],
    ids=range(7),
)
def test_edges_of_a_file(here, before, edit, after):
    read(here, before).ok("Edit", path="f", **edit)
    assert here["f"] == after.encode()
    here.ok("Undo")
    assert here["f"] == before.encode()


@pytest.mark.parametrize(
    ("status", "edit"),
    [
        ("invalid", {"lines": "4-2", "new": "x"}),
        ("invalid", {"lines": "0", "new": "x"}),
        ("invalid", {"lines": "2"}),
        ("invalid", {"lines": "2", "after": 2, "new": "x"}),
        ("invalid", {"edits": [{"new": "x"}]}),
        ("invalid", {"edits": [{"lines": "2-4", "new": "x"}, {"lines": "4", "new": "y"}]}),
        ("invalid", {"edits": [{"lines": "2-4", "new": "x"}, {"after": 3, "new": "y"}]}),
        ("failed", {"lines": "9-999999999", "new": "x"}),
        ("failed", {"after": 11, "new": "x"}),
    ],
)
def test_numbers_that_make_no_sense_are_refused(here, status, edit):
    read(here).refused(status, "Edit", path="f", **edit)
    here.ok("Edit", path="f", lines="2-4", new="x")


def test_lines_must_have_been_read_by_this_agent(here, other):
    read(here, offset=3, limit=2)
    assert "offset=4, limit=2" in here.refused("conflict", "Edit", path="f", lines="4-5", new="x")
    other.refused("conflict", "Edit", path="f", lines="3", new="x")
    other.pipe(("Cat", {"path": "f"}), ("Wc", {}))
    other.refused("conflict", "Edit", path="f", after=3, new="x")
    other.ok("ReadMany", paths=["f"])
    other.ok("Edit", path="f", after=3, new="x", dry_run=True)
    here.ok("Cat", path="f", offset=-2)
    here.ok("Edit", path="f", lines="3-9", new="x")
    assert here["f"] == b"line 1\nline 2\nx\nline 10\n"


def test_after_its_own_edit_the_agent_can_use_the_numbers_that_did_not_shift(here):
    read(here, "same\n" * 5 + TEN)
    for edit in {"lines": "8", "new": "a\nb"}, {"lines": "3", "new": "c"}, {"lines": "3-4", "new": "d\ne"}:
        here.ok("Edit", path="f", **edit)
    for _ in range(2):  # the refusal is no reading, since more calls with the old numbers may be on their way
        assert "now at lines 11-12" in here.refused("conflict", "Edit", path="f", lines="10-11", new="x")
    here.ok("Cat", path="f", limit=2)
    here.refused("conflict", "Edit", path="f", after=12, new="x")
    here.ok("Cat", path="f", offset=11, limit=2)
    here.ok("Edit", path="f", lines="11-12", new="x")
    assert here["f"].startswith(b"same\nsame\nd\ne\nsame\nline 1\nline 2\na\nb\nline 4\nx\nline 7\n")


def test_lines_that_were_read_long_ago_are_forgotten(here):
    read(here).add({f"{number}.txt": ("x" * 99 + "\n") * 280 for number in range(40)})
    for number in range(40):
        here.ok("Cat", path=f"{number}.txt")
    assert "have not read" in here.refused("conflict", "Edit", path="f", lines="1", new="x")
    here.ok("Edit", path="10.txt", lines="1", new="x")


def test_a_change_elsewhere_is_kept_and_is_no_conflict(here):
    read(here).add({"f": TEN.replace("line 2", "theirs").replace("line 9\n", "")})
    here.refused("conflict", "Edit", path="f", lines="2", new="x")
    here.refused("conflict", "Edit", path="f", lines="10", new="x")
    here.ok("Edit", path="f", lines="5-6", new="x")
    assert here["f"] == b"line 1\ntheirs\nline 3\nline 4\nx\nline 7\nline 8\nline 10\n"
    here.refused("conflict", "Write", path="f", content="", mode="overwrite")


def test_equal_text_that_has_moved_into_the_place_is_a_conflict(here):
    body = "    a\n    b\n    c\n    d\n    e\n"
    read(here, f"one\n{body}two\n{body}").add({"f": f"two\n{body}"})
    here.refused("conflict", "Edit", path="f", lines="4", new="x")
    read(here, f"one\n{body}").add({"f": f"zero\n{body}one\n{body}"})
    here.refused("conflict", "Edit", path="f", lines="4", new="x")
    here.refused("conflict", "Edit", path="f", lines="4", old="c", new="x")
    here.ok("Cat", path="f")
    here.ok("Edit", path="f", lines="4", new="x")


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("search", [("Grep", {"pattern": "old"}), ("Symbol", {"name": "old", "uses": True})])
def test_lines_that_a_search_showed_count_as_read(here, search, newline):
    tool, arguments = search
    text = f"def f():\n\told(1)\n\tother()\n\told(2)\n\told(2)\n\told({'3' * 500})\n".replace("\n", newline)
    here.add({"a.py": text}).pipe((tool, arguments), ("Wc", {}))
    here.refused("conflict", "Edit", path="a.py", lines="2", new="x")
    here.ok(tool, **arguments)
    for unseen in "3", "6":
        assert "have not read" in here.refused("conflict", "Edit", path="a.py", lines=unseen, new="x")
    here.ok("Edit", path="a.py", lines="4", new="\tnow(2)")
    here.ok("Edit", path="a.py", lines="2", new="\tnow(1)")
    assert here["a.py"].decode() == text.replace("old", "now", 2)
    here.add({"a.py": text}).ok(tool, **arguments)
    here.add({"a.py": newline + text}).refused("conflict", "Edit", path="a.py", lines="5", new="its equal moved here")


def test_a_search_does_not_spoil_a_reading(here):
    read(here).ok("Grep", pattern="line 5")
    here.add({"f": TEN + "more\n"}).ok("Edit", path="f", lines="5", new="x")


def test_with_old_the_numbers_may_come_from_elsewhere(here):
    here.add({"f": "a = 1\nb = 1\nc = 1 + 1\n"})
    assert "`old`" in here.refused("conflict", "Edit", path="f", lines="2", new="x")
    assert "a = 1" in here.refused("conflict", "Edit", path="f", lines="1", old="b", new="x")
    here.refused("failed", "Edit", path="f", lines="3", old="1", new="2")
    assert "Check the diff" in here.ok("Edit", path="f", lines="3", old="1", new="2", replace_all=True).remarks
    assert not here.ok("Edit", path="f", lines="2", old="b", new="x").remarks
    assert here["f"] == b"a = 1\nx = 1\nc = 2 + 2\n"


def test_an_edit_that_goes_ahead_hits_the_line_that_was_read(here):
    """Lines are objects here, so that one can be told from its equal."""
    chance, statuses = random.Random(16), []

    def line():
        return [chance.choice(["}", "", "return x", f"name {chance.random()}"]) + "\n"]

    for _ in range(120):
        seen = [line() for _ in range(20)]
        read(here, "".join(text for (text,) in seen))
        now, at = list(seen), chance.randrange(20)
        now[at : at + chance.randrange(4)] = [line() for _ in range(chance.randrange(4))]
        here.add({"f": (text := "".join(text for (text,) in now))})
        number = chance.randrange(1, 21)
        statuses.append(here.call("Edit", path="f", lines=number, new="edited").status)
        if statuses[-1] == "ok" and now != seen:
            assert now[number - 1] is seen[number - 1] or now[:number] == seen[:number]
            assert here["f"].split(b"\n")[number - 1] == b"edited"
        elif statuses[-1] != "ok":
            assert here["f"] == text.encode()
    assert set(statuses) == {"ok", "conflict"} and statuses.count("ok") > 40
