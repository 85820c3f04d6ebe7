"""The workspace watch and the freshness of warm sandboxes."""

import contextlib
import os
import random
import shutil

import pytest

from protocol.workspace import Workspace
from sandbox.bubblewrap import spawn
from sandbox.protection.freshness import Freshness
from sandbox.protection.watch import Watcher
from tests.harness import eventually, git, make_repository, write_tree
from tests.sandbox.box import Box, link, scanned


@pytest.fixture
def watcher():
    with contextlib.closing(Watcher()) as watcher:
        yield watcher


@pytest.fixture
def watch(watcher, root):
    with contextlib.closing(watcher.watch(Workspace(root=str(root)))) as watch:
        yield watch


def current(watch):
    """As the daemon asks before a call."""
    if watch.stale():
        watch.refresh()
    return watch.guards


def test_a_change_is_seen_by_the_very_next_call(watch, root):
    assert watch.stale()
    assert not current(watch).hidden and not watch.stale()
    write_tree(root, {"a/b/c/.env": "", "a/.vscode/x": "", "node_modules/p/.env": "", "a/.env.example": ""})
    assert (current(watch).hidden, watch.guards.protected) == ({f"{root}/a/b/c/.env"}, {f"{root}/a/.vscode"})
    (root / "a").rename(root / "z")
    write_tree(root, {"z/b/.envrc": ""})
    assert current(watch).hidden == {f"{root}/z/b/c/.env"}
    assert watch.guards.protected == {f"{root}/z/.vscode", f"{root}/z/b/.envrc"}


def test_ordinary_changes_keep_the_same_guards(watch, root):
    write_tree(root, {"src/a.py": "", ".env": ""})
    before = current(watch)
    write_tree(root, {"src/b.py": "", "src/__pycache__/b.pyc": ""})
    assert not watch.stale()
    write_tree(root, {"src/new/c.py": "", "top.py": ""})
    assert current(watch) is before


@pytest.mark.parametrize(("seed", "folders"), [(7, "abc"), (8, ["a", ".claude", "node_modules"])])
def test_it_agrees_with_a_new_scan_after_random_changes(watch, root, seed, folders):
    chance = random.Random(seed)
    for _ in range(400):
        one, other = (root.joinpath(*chance.choices(folders, k=chance.randint(1, 3))) for _ in range(2))
        # A hidden file stays hidden in node_modules, where a new scan would not find it.
        name = chance.choice([".envrc" if "node_modules" in folders else ".env", ".envrc", "file"])
        with contextlib.suppress(OSError):
            match chance.randrange(6):
                case 0:
                    shutil.rmtree(one)
                case 1 | 2:
                    one.rename(other)
                case 3:
                    (one / name).unlink()
                case _:
                    write_tree(one, {name: ""})
        if chance.random() < 0.3:
            assert current(watch) == scanned(Workspace(root=str(root)))


def test_a_link_whose_target_comes_later(watch, root):
    write_tree(root, {"config/x": ""})
    link(root / ".env", "config/values")
    link(root / ".envrc", "config/script")
    current(watch)
    write_tree(root, {"config/values": "secret", "config/script": ""})
    assert current(watch).hidden == {f"{root}/config/values"} and f"{root}/config/script" in watch.guards.protected


def test_a_replaced_root(watch, root, outside):
    write_tree(root, {"a/x": ""})
    current(watch)
    root.rename(outside / "old")
    write_tree(root, {"a/.env": ""})
    assert current(watch).hidden == {f"{root}/a/.env"}


def test_without_watches_the_top_is_checked_and_the_rest_polled(root):
    write_tree(root, {"a/b/x": ""})
    with contextlib.closing(Watcher(most_watches=0)) as watcher:
        watch = watcher.watch(Workspace(root=str(root)))
        os.utime(root, (0, 0))
        current(watch)
        write_tree(root, {".envrc": "", "a/b/.env": ""})
        assert current(watch).protected == {f"{root}/.envrc"}
        assert eventually(lambda: current(watch).hidden) == {f"{root}/a/b/.env"}
        watch.close()


def test_closing_one_watch_leaves_another_on_the_same_root(watcher, watch, root):
    (root / "a").mkdir()
    other = watcher.watch(Workspace(root=str(root)))
    current(other), current(watch)
    other.close()
    write_tree(root, {"a/.env": ""})
    assert current(watch).hidden == {f"{root}/a/.env"}


def test_tracking_a_file_uncovers_it_and_untracking_hides_it(watch, root):
    make_repository(root, {"a": ""})
    write_tree(root, {".env": "A=1"})
    assert current(watch).hidden == {f"{root}/.env"}
    git(root, "add", "--force", ".env")
    assert (current(watch).hidden, watch.guards.tracked) == (set(), {f"{root}/.env"})
    git(root, "rm", "--cached", ".env")
    assert current(watch).hidden == {f"{root}/.env"}


def test_a_hidden_file_stays_hidden_whatever_changes_round_it(watch, root):
    write_tree(root, {"a/.env": "secret", "b/.env": "secret", "real": "secret"})
    link(root / ".env", "real")
    current(watch)
    (root / "a").rename(root / "node_modules")
    (root / ".env").unlink()
    git(root / "b", "init")
    git(root / "b", "add", "--force", "--intent-to-add", ".env")
    assert current(watch).hidden == {f"{root}/node_modules/.env", f"{root}/b/.env", f"{root}/real"}
    (root / "b/.env").rename(root / "b/public")  # only the user can
    assert f"{root}/b/public" not in current(watch).hidden


def test_a_protected_path_in_a_folder_that_was_swapped_counts_as_new(watch, root):
    write_tree(root, {"app/.vscode/tasks.json": "", ".envrc": ""})
    before = current(watch)
    write_tree(root, {"app/src/new.py": ""})
    replace_file(root / ".envrc")  # only the user can
    assert current(watch).new_since(before) == set()
    (root / "app").rename(root / "node_modules")
    write_tree(root, {"app/.vscode/tasks.json": "other", ".mcp.json": ""})
    assert current(watch).new_since(before) == {f"{root}/app/.vscode", f"{root}/.mcp.json"}


@pytest.mark.parametrize("inner", ["linked", "main/package"])
def test_tracked_files_in_a_worktree_and_below_a_repositorys_top(root, inner):
    make_repository(root / "main", {".env": "tracked", "package/.env": "tracked"})
    git(root / "main", "worktree", "add", "../linked")
    write_tree(root / inner, {".env.local": "secret"})
    guards = scanned(Workspace(root=str(root / inner)))
    assert f"{root / inner}/.env" in guards.tracked and guards.hidden == {f"{root / inner}/.env.local"}


def replace_file(path):
    path.with_name("new").write_text("")
    path.with_name("new").replace(path)


@pytest.mark.parametrize(
    "change",
    [
        lambda root: replace_file(root / ".env"),
        lambda root: [replace_file(root / "a/.envrc") for _ in range(2)],  # on ext4, back to the first inode number
        lambda root: shutil.rmtree(root / ".vscode"),
        lambda root: (root.rename(root.with_name("moved")), root.mkdir()),
        lambda root: link(root / ".venv/bin/python", "/bin/sh"),
    ],
)
def test_freshness(root, change):
    write_tree(root, {".env": "", "a/.envrc": "", ".vscode/x": ""})
    plan = Box(root).plan
    with contextlib.closing(Freshness(plan)) as freshness, standing(plan) as sandboxed:
        freshness.follow(sandboxed.folder)
        write_tree(root, {"ordinary": "", ".vscode/y": "", ".env": "in place", "a/.envrc": "in place"})
        assert freshness.holds()
        change(root)
        assert not freshness.holds() and not freshness.holds()


def test_a_sandbox_that_missed_a_guard_is_never_fresh(root):
    plan = Box(write_tree(root, {"a/.env": ""})).plan
    with contextlib.closing(Freshness(plan)) as freshness:
        (root / "a").rename(root / "away")
        with standing(plan) as sandboxed:
            (root / "away").rename(root / "a")
            freshness.follow(sandboxed.folder)
            assert not freshness.holds()


@contextlib.contextmanager
def standing(plan):
    sandboxed = spawn.launch(plan, ["/bin/sleep", "600"])
    with sandboxed.held:
        try:
            yield sandboxed
        finally:
            sandboxed.kill()
            sandboxed.wait()
