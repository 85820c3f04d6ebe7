"""What the watch looks at when a large tree changes, and calls beside a host that never rests."""

import contextlib
import os
import shutil

import pytest

from protocol.workspace import Workspace
from sandbox.protection import scan
from sandbox.protection.watch import Watcher
from tests.growth import trees
from tests.harness import write_tree


@pytest.fixture
def agent(connect, root):
    return connect(root, *trees.PROGRAMS)


@pytest.fixture
def watch(root):
    trees.folders(write_tree(root, {"app/.env": ""}), 500)
    with contextlib.closing(Watcher()) as watcher, contextlib.closing(watcher.watch(Workspace(root=str(root)))) as it:
        it.refresh()
        yield it


@pytest.fixture
def listed(monkeypatch, watch):
    """The folders that are listed after the first scan."""
    folders, real = [], scan.list_folder
    monkeypatch.setattr(
        scan, "list_folder", lambda folder, *args, **how: folders.append(folder) or real(folder, *args, **how)
    )
    return folders


def test_a_new_folder_costs_one_listing_and_no_thread(watch, listed, root):
    for path in ("top", "src/a1/b1/new", "src/a2/new"):
        write_tree(root, {f"{path}/out.o": ""})
        assert not watch.stale()
    shutil.rmtree(root / "src/a1/b1")
    assert not watch.stale()
    assert listed == [f"{root}/top", f"{root}/src/a1/b1/new", f"{root}/src/a2/new"]
    write_tree(root, {"src/a2/new/deeper/.env": ""})
    assert watch.stale()
    watch.refresh()
    assert f"{root}/src/a2/new/deeper/.env" in watch.guards.hidden and len(listed) == 4


def test_a_large_tree_that_is_moved_in_is_left_to_the_thread(watch, listed, root, outside):
    write_tree(trees.folders(outside, 500), {"src/a0/b0/.envrc": ""})
    outside.rename(root / "moved")
    assert watch.stale() and len(listed) < 100
    watch.refresh()
    assert watch.guards.protected == {f"{root}/moved/src/a0/b0/.envrc"}


def test_cargos_target_is_left_once_it_has_its_tag(watch, listed, root):
    (root / "target").mkdir()
    assert not watch.stale()
    write_tree(root, {"target/CACHEDIR.TAG": "", "target/debug/.env": ""})
    assert not watch.stale() and f"{root}/target/debug" not in listed


def test_only_the_move_of_a_folder_with_guards_counts_as_one(watch, root):
    (root / "src/a1").rename(root / "src/other")
    trees.replace(root, 0)
    watch.refresh()
    before = watch.guards
    assert watch.moves == 0
    (root / "app").rename(root / "away")
    (root / "away").rename(root / "app")
    assert watch.stale()
    watch.refresh()
    assert watch.moves == 1 and watch.guards == before and watch.guards is not before


def test_moves_are_unknown_while_a_hidden_file_lies_where_nothing_is_watched(watch, root):
    assert watch.moves == 0
    (root / "node_modules").mkdir()
    (root / "app").rename(root / "node_modules/app")
    watch.refresh()
    assert watch.guards.hidden == {f"{root}/node_modules/app/.env"} and watch.moves is None
    (root / "node_modules/app").rename(root / "app")
    watch.refresh()
    assert watch.moves > 0


def test_the_log_says_once_that_not_every_hidden_file_is_followed(watch, root, caplog):
    for count, warnings in ((255, 0), (256, 1), (257, 1)):  # beside app/.env
        write_tree(root, {f"many/.env.{number}": "" for number in range(count)})
        watch.refresh()
        assert caplog.text.count("more than 256 hidden files") == warnings


@pytest.mark.parametrize("name", [".env.local", ".envrc", "linked"])
def test_a_file_rewritten_in_place_retires_no_worker(daemon, connect, root, name):
    write_tree(root, {"a": "text", ".env.local": trees.SECRET, ".envrc": trees.SECRET, "linked": trees.SECRET})
    (root / ".env").symlink_to("linked")
    agent = connect(root, *trees.PROGRAMS, "--agent", own := f"in-place-{name.strip('.')[-3:]}")

    def workers():
        assert "text" in agent.ok("Cat", path="a")
        assert trees.without_stand_ins(agent.ok("Exec", command="cat", args=[".env.local", ".env", "a"])) == "text"
        return {worker["pid"] for worker in daemon.workers(own)}

    first = workers()
    for number in range(3):
        (root / name).write_text(f"{trees.SECRET}{number}")
        agent.ok("Cat", path="a"), agent.ok("Exec", command="true")
    assert workers() == first and len(first) == 2


@pytest.mark.parametrize("change", [trees.replace, trees.add])
def test_calls_are_served_while_hidden_files_change_faster_than_a_sandbox_starts(agent, root, change):
    write_tree(root, {"a": "KEY=public", "old/.env": trees.SECRET})
    with trees.repeated(change, root, pause_s=0.02):
        assert "public" in agent.ok("Cat", path="a")
        write_tree(root, {"new/.env": trees.SECRET, "new/.envrc": ""})
        assert agent.call("Cat", path=".env.local" if change is trees.replace else "new/.env").status == "denied"
        script = "cat old/.env new/.env a; ! touch new/.envrc 2>/dev/null"
        write_tree(root, {"look": f"#!/bin/sh\n{script}\n"})
        (root / "look").chmod(0o700)
        assert trees.without_stand_ins(agent.ok("Exec", command="./look")) == "KEY=public"
        found = agent.ok("Grep", pattern="KEY")
        assert "public" in found and "secret" not in found


@pytest.mark.parametrize("keeps_a_backup", [False, True])
def test_a_file_that_an_editor_replaced_is_hidden_from_the_next_command(agent, root, keeps_a_backup):
    write_tree(root, {".env.local": trees.SECRET, "a": "text"})
    for number in range(2):
        assert trees.without_stand_ins(agent.ok("Exec", command="cat", args=[".env.local", "a"])) == "text"
        if keeps_a_backup:  # the mount goes with the old file, and the kernel reports nothing
            os.rename(root / ".env.local", root / f"backup{number}")
        trees.replace(root, number), trees.replace(root, number)  # on ext4, back to the first inode number
