"""Undoing one file of the net diff."""

import random

from tests.harness import write_tree
from tests.history.test_properties import KINDS, SEEDS, act, random_tree


def files(root):
    return {
        str(it.relative_to(root)): it.read_bytes() for it in root.rglob("*") if it.is_file() and not it.is_symlink()
    }


def test_one_file_goes_back_and_the_rest_of_its_changes_stay(agent, root):
    write_tree(root, {"a": "1", "b": "1", "gone": "1", "old/moved": "m", "old/edited": "1"})
    agent.ok("Sed", pattern="1", replacement="2", paths=["a", "b"])
    agent.ok("Rm", paths=["gone"])
    agent.ok("Mv", source="old", destination="new")
    agent.ok("Edit", path="new/edited", old="1", new="2")
    expected = files(root)
    for name, content in {"a": b"1", "gone": b"1", "old/edited": b"1", "new/edited": None, "old/moved": b"m"}.items():
        agent.ok("Undo", since="1", file=name, dry_run=True)
        assert files(root) == expected
        last = agent.call("Undo", since="1", file=name)
        expected = {path: it for path, it in {**expected, name: content}.items() if it}
        expected.pop("new/moved" * (name == "old/moved"), None)
        assert files(root) == expected, last
    assert "has no file `a`" in agent.call("Undo", since="1", file="a").all
    agent.ok("Undo", change=last.facts["change"])
    assert (root / "new/moved").exists()
    agent.ok("Undo", change=1)
    assert (root / "b").read_text() == "1"


def test_only_that_files_own_risks_need_force(connect, root):
    write_tree(root, {"a": "1", "b": "1"})
    ann, bob = connect(root, "--agent", "ann"), connect(root, "--agent", "bob")
    ann.ok("Sed", pattern="1", replacement="2", paths=["a", "b"])
    bob.ok("Write", path="bobs", content="bob's")
    (root / "a").write_text("the user's")
    assert bob.call("Undo", since="1", agent="ann", file="bobs").status == "failed"
    assert bob.call("Undo", since="1", agent="ann", file="a").status == "conflict"
    bob.ok("Undo", since="1", agent="ann", file="b")
    assert files(root) == {"a": b"the user's", "b": b"1", "bobs": b"bob's"}
    forced = bob.call("Undo", since="1", agent="ann", file="a", force=True)
    assert (root / "a").read_text() == "1" and "no net change" in bob.call("Changes", agent="ann", diff=True).all
    bob.ok("Undo", change=forced.facts["change"])
    assert (root / "a").read_text() == "the user's"


def test_after_random_work_a_file_is_as_it_was_or_nothing_changes(connect, tmp_path):
    kinds, undone = [kind for kind in KINDS if kind not in ("fifo", "link")], 0
    for seed in SEEDS[:3]:
        (root := tmp_path / f"root{seed}").mkdir()
        top = random_tree(rng := random.Random(seed), root, seed, kinds)
        (root / ".gitignore").unlink()
        agent, start = connect(root), files(root)
        for _ in range(8):
            act(rng, agent, top, kinds)
        for name in sorted(name for name in start if name.isprintable() and files(root).get(name) != start[name]):
            before = files(root)
            if (result := agent.call("Undo", since="1", file=name)).status != "ok":
                assert files(root) == before, (seed, name, result)
                continue
            after, undone = files(root), undone + 1
            assert after[name] == start[name], (seed, name, result)
            # Only a rename takes another file away, and that had this content.
            assert all(it == start[name] for path, it in before.items() if path != name and after.get(path) != it)
    assert undone
