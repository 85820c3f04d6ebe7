"""Journals as a power cut leaves them."""

from tests.files.places import Place


def test_undo_stops_at_a_journal_that_is_cut_anywhere(own_daemon, root):
    here = Place(own_daemon.connect(root), root).add({"a": "old", "b": "old"})
    here.ok("Write", path="earlier", content="x")
    here.ok("Sed", paths=["a", "b"], pattern="old", replacement="new")
    [journal] = own_daemon.home.rglob("2.change")
    whole = journal.read_bytes()
    for damaged in (bytes(len(whole)), *(whole[:length] for length in range(len(whole)))):
        journal.write_bytes(damaged)
        assert "change 2 is damaged" in here.refused("failed", "Undo"), len(damaged)

    journal.write_bytes(b"")
    assert "change 2 is damaged" in here.refused("failed", "Undo", dry_run=True)
    assert here.ok("Changes").text.splitlines()[0].endswith("[damaged]")
    here.ok("Undo", change=1)
    journal.write_bytes(whole)
    here.ok("Undo")
    assert (here["a"], here["b"]) == (b"old", b"old")


def test_undo_stops_at_a_newest_journal_that_is_gone(own_daemon, root):
    here = Place(own_daemon.connect(root), root)
    for name in ("earlier", "later"):
        here.ok("Write", path=name, content="x")
    [journal] = own_daemon.home.rglob("2.change")
    journal.unlink()
    for dry_run in (True, False):
        assert "change 2 is damaged" in here.refused("failed", "Undo", dry_run=dry_run)
    assert (root / "earlier").exists()
    here.ok("Undo", change=1)
    assert not (root / "earlier").exists()
