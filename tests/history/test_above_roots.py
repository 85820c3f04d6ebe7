"""`mv data ../backup`: the folders above a root are read-only, or the result says where the data went."""

import contextlib
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

from tests.harness import TEST_PROGRAMS, Daemon, git, make_repository, write_tree
from tests.lasting.support import says, sh
from tests.sandbox.box import write_programs

DATA = {"data/rows.csv": "1,2\n"}
FLAGS = ("--allow-command=sh,go,pytest",)
LEVELS = ("dir", "container")


@pytest.fixture
def home(tmp_path):
    (tmp_path / "user").mkdir()
    return tmp_path / "user"


@pytest.fixture
def folder_in():
    """`folder_in(parent)` makes a folder right there, for this test."""
    with contextlib.ExitStack() as stack:
        yield lambda parent: Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="above-", dir=parent)))


@pytest.fixture
def attach(connect, home):
    return lambda root, *flags: connect(root, *FLAGS, *flags, env={"HOME": home, "PATH": "/usr/bin:/bin"})


def assert_refused(agent, source, destination, **options):
    result = sh(agent, f"mv {source} {destination}", **options)
    assert result.status == "failed" and "Read-only file system" in result.text, result
    assert "outside the workspace" in result.remarks and "--write-root" in result.remarks, result
    assert os.path.basename(destination) in result.remarks, result
    assert Path(source, "rows.csv").read_text() == "1,2\n"


@pytest.mark.parametrize(
    ("base", "way"),
    [
        ("~", "code/app"),
        ("~", "code/team/deep/app"),
        ("~", ".dotfiles/app"),
        ("~/.local/share", "things/app"),
        ("/tmp", "app"),
        ("/tmp", "a/b/app"),
        ("/var/tmp", "app"),
        ("/dev/shm", "app"),
    ],
)
def test_a_move_to_any_folder_above_the_root_fails_and_says_why(attach, home, folder_in, base, way):
    top = home / base[2:] if base.startswith("~") else folder_in(base)
    root = write_tree(top / way, DATA)
    agent = attach(root)
    above = [folder for folder in root.parents if top in folder.parents or (folder == top and base[0] == "/")]
    assert above
    for level in LEVELS:
        for folder in above:
            assert_refused(agent, root / "data", f"{os.path.relpath(folder, root)}/data_backup", sandbox=level)
        moved = sh(agent, "mv data data_backup && mv data_backup data && touch ~/own /tmp/own", sandbox=level)
        assert moved.status == "ok" and "beside" not in moved.remarks, moved
    assert sh(agent, "touch ../new", sandbox="readonly").status == "failed"
    assert sh(agent, "touch /tmp/new", sandbox="readonly").status == "ok"


def test_a_rename_by_a_program_is_explained_too(agent, root):
    write_tree(root, DATA)
    for code in ("import os; os.rename('data', '%s')", "import shutil; shutil.move('data', '%s')"):
        result = agent.call("PythonRun", code=code % "../data_backup")
        assert result.status == "failed" and f"{root.parent}/data_backup`, outside" in result.remarks, result
        assert (root / "data/rows.csv").read_text() == "1,2\n"
    to_its_tmp = agent.call("PythonRun", code="import os; os.rename('data', '/tmp/data_backup')")
    assert "cross-device" in to_its_tmp.text and "--write-root" not in to_its_tmp.remarks, to_its_tmp


def test_so_are_the_folders_above_further_roots_and_the_scratch_folder(attach, home, root):
    written, read = write_tree(home / "exports/today", DATA), write_tree(home / "manuals/new", {"a": ""})
    agent = attach(write_tree(root, DATA), f"--write-root={written}", f"--read-root={read}")
    scratch = re.search(r"/\S+/scratch/(?!tmp-)\w+", agent.ok("Info"))[0]
    for level in LEVELS:
        assert_refused(agent, written / "data", f"{written}/../yesterday", sandbox=level)
        assert_refused(agent, root / "data", f"{read}/../data_backup", sandbox=level)
        assert_refused(agent, root / "data", f"{scratch}/../data_backup", sandbox=level)
    says(agent, f"cp -r data {scratch}; mv data {written}/more")
    assert (written / "more/rows.csv").exists()


def test_and_those_above_a_worktree_and_its_checkout(home):
    checkout = make_repository(home / "app", DATA)
    daemon = Daemon(home / ".local/state/stockade")
    try:
        agent = daemon.connect(checkout, *FLAGS, "--worktree=w", env={"HOME": home, "PATH": "/usr/bin:/bin"})
        root = Path(says(agent, "pwd"))
        for level in LEVELS:
            for destination in ("../data_backup", "../../data_backup", f"{checkout}/data_backup"):
                assert_refused(agent, root / "data", destination, sandbox=level)
        says(agent, "mkdir -p ~/.local/bin ~/.local/share/tool ~/.local/state/tool; mv data data_backup")
    finally:
        daemon.close()


def test_a_git_hook_cannot_move_data_there_either(attach, home):
    root = make_repository(home / "code/app", DATA)
    agent = attach(root)
    write_tree(root, {"new": ""})
    agent.ok("GitAdd", paths=["new"])
    write_programs(root / ".git/hooks", {"pre-commit": "mv data ../data_backup"})
    refused = agent.call("GitCommit", message="Add")
    assert refused.status == "failed" and "outside the workspace" in refused.remarks, refused
    assert (root / "data/rows.csv").read_text() == "1,2\n"
    write_programs(root / ".git/hooks", {"pre-commit": "cp -r data ~/data_backup"})
    agent.ok("GitCommit", message="Add")
    assert git(root, "log", "-1", "--format=%s") == "Add\n"


@pytest.mark.parametrize("place", ["HOME", "/tmp"])
def test_right_beneath_home_or_tmp_the_result_says_where_the_data_went(attach, home, folder_in, place):
    root = write_tree(folder_in(home if place == "HOME" else place), DATA | {"program": "mkdir ../.its-cache"})
    agent, backup = attach(root), f"{root.name}-backup"
    assert "beside" not in sh(agent, "touch inside; rm $(mktemp); sh program").remarks

    gone = sh(agent, f"cp -r data ../{backup}", sandbox="container").remarks
    assert f"{root.parent}/{backup}`" in gone and f"own {place}, not to the host's" in gone and "is gone" in gone
    assert ".hidden`" in sh(agent, "cp -r data ../.hidden").remarks

    kept = sh(agent, f"mv data ../{backup}").remarks
    assert f"{root.parent}/{backup}`" in kept and f"lasting {place}, not to the host's" in kept and "gone" not in kept
    on_host = re.search("finds that in `(.+?)`", kept)[1]
    assert Path(on_host, backup, "rows.csv").read_text() == "1,2\n" and not (root.parent / backup).exists()
    assert "beside" not in sh(agent, f"mv ../{backup} data").remarks
    assert (root / "data/rows.csv").read_text() == "1,2\n"


def test_a_programs_folder_stays_writable_round_a_further_root(attach, home, root):
    written, read = write_tree(home / ".tool/store", {"a": ""}), write_tree(home / ".cache/tool/models", {"a": ""})
    agent = attach(root, f"--write-root={written}", f"--read-root={read}")
    result = sh(agent, "touch ~/.tool/lock ~/.cache/tool/lock")
    assert result.status == "ok" and f"{home}/.tool/lock`" in result.remarks, result


@pytest.mark.parametrize("level", LEVELS)
def test_pytest_gets_its_temporary_folders_in_a_root_that_pytest_made(connect, level):
    user = f"above{os.getpid()}"
    (shared := Path(f"/tmp/pytest-of-{user}")).mkdir(0o700)
    try:
        test = "def test_it(tmp_path):\n    (tmp_path / 'a').write_text('a')\n    print(tmp_path)\n"
        root = write_tree(shared / "pytest-0/test_x0/app", {"test_it.py": test, **DATA})
        path = f"{TEST_PROGRAMS}:{Path(sys.base_prefix, 'bin')}:/usr/bin:/bin"
        agent = connect(root, *FLAGS, env={"USER": user, "PATH": path})
        for _ in range(5):  # it removes all but the last three
            assert f"{shared}/pytest-" in agent.ok("Exec", command="pytest", args=["-qs"], sandbox=level)
        assert_refused(agent, root / "data", "../../data_backup", sandbox=level)
    finally:
        shutil.rmtree(shared)


def test_go_builds_and_installs_from_a_root_in_its_own_folder(attach, home):
    main = 'package main\n\nfunc main() { println("built") }\n'
    root = write_tree(home / "go/src/team/app", {"go.mod": "module app\n\ngo 1.18\n", "main.go": main, **DATA})
    agent = attach(root)
    assert says(agent, "go install && ~/go/bin/app", timeout_s=120) == "built"
    assert_refused(agent, root / "data", "../../data_backup")
