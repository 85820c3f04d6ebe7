"""The daemon remembers what each agent saw, and refuses to overwrite what it has not."""

import os

import pytest

OVERWRITES = {
    "Write": {"path": "f", "content": "mine\n", "mode": "overwrite"},
    "Cp": {"source": "mine", "destination": "f", "overwrite": True},
    "Mv": {"source": "mine", "destination": "f", "overwrite": True},
    "Ln": {"target": "mine", "path": "f", "overwrite": True},
}


@pytest.mark.parametrize("tool", OVERWRITES)
def test_a_stale_overwrite_is_a_conflict_until_the_file_is_read_again(here, tool):
    here.add({"f": "one\n", "mine": "mine\n"}).ok("Cat", path="f")
    status = (here / "f").stat()
    (here / "f").write_text("two\n")
    os.utime(here / "f", ns=(status.st_atime_ns, status.st_mtime_ns))
    assert "Read it again" in here.refused("conflict", tool, **OVERWRITES[tool])
    here.ok("Cat", path="f")
    here.ok(tool, **OVERWRITES[tool])
    assert here["f"] == b"mine\n"


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [("Cat", {"path": "link"}), ("Cat", {"path": "f", "offset": 2}), ("ReadMany", {"paths": ["./f"]})],
)
def test_every_way_of_reading_counts(here, other, tool, arguments):
    (here.add({"f": "one\ntwo\n"}) / "link").symlink_to("f")
    here.ok(tool, **arguments)
    other.ok("Write", path="f", content="theirs\n", mode="overwrite")
    here.refused("conflict", "Write", **OVERWRITES["Write"])


def test_a_touch_or_the_same_content_saved_again_is_no_conflict(here):
    here.add({"f": "one\n", "saved": "one\n"}).ok("Cat", path="f")
    (here / "saved").replace(here / "f")
    os.utime(here / "f", (5, 5))
    here.ok("Write", **OVERWRITES["Write"])


def test_an_agents_own_changes_keep_its_view_current(here):
    here.add({"f": "one\n", "g": "other\n"}).ok("Cat", path="f")
    for steps in (
        [("Edit", {"path": "f", "old": "one", "new": "two"})],
        [("Sed", {"paths": ["."], "pattern": "mine", "replacement": "x"})],
        [("Patch", {"path": "f", "patch": "@@\n-mine\n+x\n"})],
        [("Write", {"path": "f", "content": "more", "mode": "append"})],
        [("Cp", {"source": "g", "destination": "f", "overwrite": True})],
        [("Undo", {})],
        [("Rm", {"paths": ["f"]}), ("Cp", {"source": "g", "destination": "f"})],
        [("Mv", {"source": "g", "destination": "f", "overwrite": True})],
    ):
        for tool, arguments in steps:
            here.ok(tool, **arguments)
        here.ok("Write", **OVERWRITES["Write"])


def test_an_edit_or_a_move_does_not_hide_another_agents_change(here, other):
    here.add({"e": "a\nb\n"}).ok("Cat", path="e")
    other.ok("Edit", path="e", old="a", new="theirs")
    here.ok("Edit", path="e", old="b", new="mine")
    here.ok("Write", path="e", content="more\n", mode="append")
    here.ok("Mv", source="e", destination="f")
    here.refused("conflict", "Write", **OVERWRITES["Write"])
    assert here["f"] == b"theirs\nmine\nmore\n"


@pytest.mark.parametrize("name", ["a\u00a0b", "10.00\u202fAM.txt", "mi\u200cxed"])
def test_a_stale_overwrite_is_refused_whatever_characters_the_name_has(here, name):
    here.add({name: "one\n"}).ok("Cat", path=name)
    here.add({name: "two\n"}).refused("conflict", "Write", path=name, content="x", mode="overwrite")
    here.ok("Cat", path=name)
    here.ok("Write", path=name, content="x", mode="overwrite")
    assert here[name] == b"x"
