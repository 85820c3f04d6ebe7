"""Undoing many changes as one."""

import os
import random
import shutil

from tests.files.places import Place, picture
from tests.history.support import Paused, run
from tests.history.test_diff import require_applies
from tests.history.test_properties import KINDS, SEEDS, act, contents, random_tree


def test_random_work_is_shown_as_a_patch_rewound_and_redone(daemon, connect, tmp_path):
    kinds = [kind for kind in KINDS if kind not in ("fifo", "link")]
    for seed in SEEDS[: max(len(SEEDS) // 2, 1)]:
        rng = random.Random(seed)
        (root := tmp_path / f"root{seed}").mkdir()
        top = random_tree(rng, root, seed, kinds)
        (root / ".gitignore").unlink()
        agent, start = connect(root), contents(top)
        shutil.copytree(root, copy := tmp_path / f"copy{seed}", symlinks=True)
        for _ in range(10):
            agent.call("Undo") if rng.random() < 0.15 else act(rng, agent, top, kinds)
        end = contents(top)
        require_applies(daemon.cli("diff", cwd=root, text=False).stdout, copy, root, tmp_path)
        rewound = agent.call("Undo", since="1h")
        assert contents(top) == start, (seed, rewound)
        if start != end:
            assert "nothing to undo" in agent.call("Undo", since="1h").all
            agent.ok("Undo", change=rewound.facts["change"])
            assert contents(top) == end, seed


def test_moves_hard_links_and_closed_folders_come_back(daemon, agent, root):
    here = Place(agent, root).add({"a": "a", "b": "b", "d/e/f": "f", "closed/g": "g", "twin": "t"})
    (root / "other").hardlink_to(root / "twin")
    (root / "closed").chmod(0o555)
    start = picture(root)
    for source, destination in [("a", "t"), ("b", "a"), ("t", "b"), ("d", "x/y")]:
        here.ok("Mv", source=source, destination=destination)
    here.ok("Edit", path="x/y/e/f", old="f", new="edited")
    here.ok("Write", path="d", content="in its place")
    run(agent, "echo more >> twin; chmod u+w closed; rm closed/g; chmod u-w closed")
    end = picture(root)
    dry = daemon.cli("undo", "--since", "1h", "--dry-run", cwd=root)
    assert dry.stdout.startswith("Would undo 7 changes by ") and picture(root) == end, dry
    assert daemon.cli("undo", "--since", "1h", cwd=root).returncode == 0
    assert picture(root) == start
    assert here.ok("Changes").text.count("[undone]") == 7
    here.ok("Undo", change=8)
    assert picture(root) == end and "[undone]" not in here.ok("Changes").text


def test_the_edits_of_others_are_kept_unless_forced(daemon, connect, root):
    ann, bob = (Place(connect(root, "--agent", name), root) for name in ("ann", "bob"))
    ann.add({"shared": "0\n", "mine": "0\n", "dropped": "0\n"})
    ann.ok("Edit", path="dropped", old="0", new="1")
    ann.ok("Undo")
    (root / "dropped").write_text("user\n")
    ann.ok("Write", path="new/anns", content="a")
    bob.ok("Write", path="new/bobs", content="b")
    ann.ok("Edit", path="mine", old="0", new="1")
    ann.ok("Edit", path="mine", old="1", new="2")
    assert daemon.cli("undo", "--agent", "ann", cwd=root).returncode == 0
    assert ann["mine"] == b"1\n", "--agent alone takes only the latest change"
    done = daemon.cli("undo", "--agent", "ann", "--all", cwd=root)
    assert done.returncode == 0 and "`new` stays, since it holds `new/bobs`" in done.stdout, done
    kept = {"dropped": b"user\n", "mine": b"0\n", "new": None, "new/bobs": b"b", "shared": b"0\n"}
    assert {name: entry[1] for name, entry in picture(root).items()} == kept

    ann.ok("Edit", path="shared", old="0", new="ann")
    bob.ok("Edit", path="shared", old="ann", new="ann bob")
    ann.ok("Edit", path="shared", old="bob", new="bob ann")
    ann.ok("Edit", path="mine", old="0", new="3")
    (root / "mine").write_text("user\n")
    end = picture(root)
    for dry_run in (True, False):
        assert "also changed `mine`, `shared`" in ann.refused("conflict", "Undo", since="1h", dry_run=dry_run)
    forced = ann.ok("Undo", since="1h", force=True)
    assert {name: entry[1] for name, entry in picture(root).items()} == kept
    ann.ok("Undo", change=forced.facts["change"])
    assert picture(root) == end
    assert "not both" in ann.refused("invalid", "Undo", since="1h", change=1)
    assert daemon.cli("undo", "1", "--all", cwd=root).returncode == 2


def test_it_removes_what_is_too_large_to_save_only_with_force(own_daemon, root):
    own_daemon.configure("[limits]\nundo_change_bytes = 100000\n")
    here = Place(own_daemon.connect(root), root)
    for name, size in [("first", 1), ("big", 60_000), ("bigger", 70_000)]:
        here.ok("Write", path=name, content="x" * size)
    assert "only copy" in here.refused("conflict", "Undo", since="1")
    here.ok("Undo", since="3")
    assert here.picture().keys() == {"first", "big"}
    here.ok("Write", path="bigger", content="x" * 170_000)
    here.add({"bigger": "the user's" * 20_000})
    assert "no_undo" in here.refused("denied", "Undo", since="1", force=True)
    here.add({"bigger": "x" * 170_000}).ok("Undo", since="1", force=True)
    assert here.picture() == {}


def test_what_anyone_may_have_written_is_not_rewound_unasked(connect, root):
    ann, bob = (connect(root, "--agent", name) for name in ("ann", "bob"))
    overlapping = Paused(bob)
    run(ann, "echo a > either")
    overlapping.finish()
    assert "may include their edits" in ann.call("Changes", diff=True).remarks
    assert "may include the work of `bob`" in Place(ann, root).refused("conflict", "Undo", since="1h")
    Paused(ann, "echo j > during-job", background=True)
    rewound = ann.call("Undo", since="1h", force=True)
    assert rewound.status == "ok" and os.listdir(root) == [".tox"], rewound
