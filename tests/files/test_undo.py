import contextlib
import json
import os
import sqlite3
import time

import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.files.places import Place
from tests.history.support import history_of, stored_contents

NAMES = st.sampled_from(["a", "b", "twin", "link", "d", "d/a", "d/e", "d/e/c", "n", "n/m/x"])
FLAG = st.booleans()


def _call(tool, **arguments):
    strategies = {key: it if isinstance(it, st.SearchStrategy) else st.just(it) for key, it in arguments.items()}
    return st.tuples(st.just(tool), st.fixed_dictionaries(strategies))


PATHS = st.lists(NAMES, min_size=1, max_size=2)
CALLS = st.one_of(
    _call("Write", path=NAMES, content=st.text("xé\n", max_size=5), mode=st.sampled_from(["overwrite", "append"])),
    _call("Edit", path=NAMES, old="x", new="xy", replace_all=True),
    _call("Sed", paths=PATHS, pattern="x", replacement="zx"),
    _call("Patch", patch=NAMES.map(lambda name: f"--- a/{name}\n+++ b/moved\n@@\n+x\n--- /dev/null\n+++ b/p/q\n+x\n")),
    _call("Rm", paths=PATHS, recursive=True),
    _call("Mv", source=NAMES, destination=NAMES, overwrite=FLAG),
    _call("Cp", source=NAMES, destination=NAMES, overwrite=FLAG),
    _call("Ln", target=NAMES, path=NAMES, hard=FLAG, overwrite=FLAG),
    _call("TarCreate", path="d/x.tar", sources=PATHS, overwrite=FLAG),
    _call("ZipCreate", path="x.zip", sources=PATHS, overwrite=FLAG),
    _call("TarExtract", path="d/x.tar", destination=st.sampled_from([".", "d", "n"]), overwrite=FLAG),
    _call("ZipExtract", path="x.zip", destination=st.sampled_from([".", "d", "n"]), overwrite=FLAG),
    _call("Mkdir", paths=PATHS),
    _call("Touch", paths=PATHS),
    _call("Chmod", paths=PATHS, mode=st.sampled_from(["700", "+x", "go=", "a-w"]), recursive=FLAG),
)


@settings(max_examples=100)
@given(calls=st.lists(CALLS, min_size=3, max_size=10))
def test_undo_after_any_sequence_restores_the_tree_and_can_be_redone(new_place, calls):
    here = new_place({"a": b"x\r\ncaf\xe9", "b": "x\n".encode("utf-16"), "d/a": "x", "d/e/c": b"\0\1x"})
    here.ok("TarCreate", path="d/x.tar", sources=["a", "d/e"])
    here.ok("ZipCreate", path="x.zip", sources=["b", "d/e"])
    os.link(here / "a", here / "twin")
    os.mkfifo(here / "d/pipe")
    (here / "link").symlink_to("d/a")
    (here / "b").chmod(0o750)
    pictures = [here.picture()]
    for tool, arguments in calls:
        result = here.call(tool, **arguments)
        assert "bug in Stockade" not in result.all, result
        if "change" in result.facts:
            pictures.append(here.picture())
        else:
            assert here.picture() == pictures[-1], result
    reversals = []
    for expected in reversed(pictures[:-1]):
        reversals.append(here.ok("Undo").facts["change"])
        assert here.picture() == expected
    for expected in pictures[1:]:
        here.ok("Undo", change=reversals.pop())
        assert here.picture() == expected


def test_a_deleted_folder_comes_back_with_its_times(here):
    here.add({"d/e/f": "x", os.fsdecode(b"d/\xff"): "y"})
    os.utime(here / "d/e/f", (7, 7))
    (here / "d/e").chmod(0o500)
    before = here.picture()
    here.ok("Rm", paths=["d"], recursive=True)
    assert here.picture() == {}
    here.ok("Undo")
    assert here.picture() == before and (here / "d/e/f").stat().st_mtime == 7


@pytest.mark.parametrize(
    ("tool", "arguments", "disturbed"),
    [
        ("Edit", {"path": "f", "old": "x", "new": "y"}, "f"),
        ("Write", {"path": "new", "content": "y"}, "new"),
        ("Rm", {"paths": ["d", "f"], "recursive": True}, "f"),
        ("Mv", {"source": "f", "destination": "g"}, "g"),
        ("Mv", {"source": "f", "destination": "g"}, "f"),
        ("Cp", {"source": "d", "destination": "e"}, "e/added"),
        ("Sed", {"paths": ["."], "pattern": "x", "replacement": "y"}, "d/f"),
    ],
)
def test_a_file_changed_since_is_a_conflict(here, tool, arguments, disturbed):
    here.add({"f": "x", "d/f": "x"}).ok(tool, **arguments)
    later = here.add({disturbed: "the user's work"}).picture()
    assert f"`{disturbed}`" in here.refused("conflict", "Undo")
    forced = here.ok("Undo", force=True)
    assert here.picture() != later
    here.ok("Undo", change=forced.facts["change"])
    assert here.picture() == later


def test_undo_does_not_follow_a_folder_that_became_a_link(here, outside):
    here.add({"d/f": "x"}).ok("Rm", paths=["d/f"])
    (here / "d").rmdir()
    (here / "d").symlink_to(outside)
    here.refused("denied", "Undo", force=True)
    assert os.listdir(outside) == []


def test_a_file_that_became_hidden_is_out_of_reach_but_does_not_block_earlier_changes(agent, root):
    here = Place(agent, root)
    here.ok("Write", path="plain", content="x")
    here.ok("Write", path=".env", content="A=1")
    (root / ".env").write_text("A=the user's")
    assert "`change`" in here.refused("denied", "Undo")
    here.ok("Undo", change=1)
    assert here.ok("Ls", long=True).text == "? .env (hidden)\n"


def test_each_agent_undoes_its_own_changes(here, other):
    mine = here.ok("Write", path="shared/mine", content="x").facts["change"]
    theirs = other.ok("Write", path="shared/theirs", content="y").facts["change"]
    assert here.ok("Changes", limit=1).text.startswith(f"{mine}\t")
    assert here.ok("Changes", all_agents=True).text.startswith(f"{theirs}\t")
    assert "remove shared/mine" in here.ok("Undo", dry_run=True).text and (here / "shared/mine").exists()
    here.ok("Undo")
    assert here.picture().keys() == {"shared", "shared/theirs"}
    assert "Write shared/mine [undone]" in here.ok("Changes").text
    assert "already undone" in here.refused("failed", "Undo", change=mine)
    assert "no change 999999" in here.refused("failed", "Undo", change=999_999)


def test_the_history_outlives_the_daemon_and_the_command_reverses_any_agents_changes(own_daemon, root):
    here = Place(own_daemon.connect(root, "--agent", "writer"), root).add({"d/f": "x"})
    before = here.picture()
    here.ok("Rm", paths=["d"], recursive=True)
    here.ok("Write", path="new", content="x")
    own_daemon.close()
    listing = own_daemon.cli("undo", "--list", cwd=root).stdout.splitlines()
    assert [line.split("\t")[2:] for line in listing] == [["writer", "Write new"], ["writer", "Rm d"]]
    assert own_daemon.cli("undo", "1", "--root", root).returncode == 0
    assert own_daemon.cli("undo", cwd=root).returncode == 0
    assert here.picture() == before
    nothing = own_daemon.cli("undo", cwd=root)
    assert nothing.returncode == 1 and "no change to undo" in nothing.stderr


def test_limits_and_formats(own_daemon, root):
    own_daemon.configure("[limits]\nundo_bytes = 1000000\nundo_change_bytes = 300000\n")
    here = Place(own_daemon.connect(root), root).add({"d/a": "x" * 200_000, "d/b": "y" * 200_000, "big": "z" * 400_000})
    for tool, arguments in [
        ("Rm", {"paths": ["d"], "recursive": True}),
        ("Sed", {"paths": ["d"], "pattern": "^", "replacement": "#"}),
        ("Write", {"path": "big", "content": "", "mode": "overwrite"}),
        ("Mv", {"source": "d/a", "destination": "big", "overwrite": True}),
    ]:
        assert "no_undo=true" in here.refused("limit", tool, **arguments)
    assert "cannot bring back `big`" in here.ok("Rm", paths=["big"], no_undo=True).remarks
    assert "`big` cannot be brought back" in here.refused("failed", "Undo")

    for _ in range(12):
        here.add({"d/a": os.urandom(200_000)}).ok("Rm", paths=["d/a"])
    assert 400_000 < len(stored_contents(own_daemon, root)) <= 1_000_000 + 200_000  # the newest always stays
    assert "no copy" in here.refused("failed", "Undo", change=2) and "[not saved: d/a]" in here.ok("Changes").text
    (ledger := history_of(own_daemon, root) / "ledger").write_text("damaged")
    assert here.ok("Undo").facts["change"] == 14

    (here / "d/a").unlink()
    with contextlib.closing(sqlite3.connect(ledger.with_name("history.db"))) as database, database:
        database.execute("UPDATE chunks SET data = ?", (zstandard.compress(b"other"),))
    assert "damaged" in here.refused("failed", "Undo")

    current = ledger.read_text()
    ledger.write_text(newer := json.dumps({"format": 3}))
    assert "Upgrade Stockade" in here.refused("failed", "Write", path="new", content="x")
    assert ledger.read_text() == newer
    ledger.write_text(current)

    own_daemon.configure("[limits]\nundo_age_s = 1\n")
    time.sleep(2.1)
    assert here.ok("Changes").text == ""
    assert here.ok("Write", path="new", content="x").facts["change"] == 15
    assert stored_contents(own_daemon, root) == b""
