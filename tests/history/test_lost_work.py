"""Ordinary accidents, and how the work comes back.

There are more in `test_above_roots` and `test_command_line`, and in git's `test_undoing` and `test_damage`.
"""

import contextlib
import os
import random
import shlex
import signal
import sqlite3
import subprocess
import sys

import pytest

from tests.crashes.test_full_state_disk import fill
from tests.files.places import Place, picture
from tests.files.test_failures import cramped as cramped_workspace  # noqa: F401
from tests.harness import PATIENCE, eventually, git, make_repository, write_tree
from tests.history.support import Paused, history_of, run, shell, stored_bytes

MIB = 1 << 20


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def rows_in(path):
    with contextlib.closing(sqlite3.connect(path)) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        return database.execute("SELECT count(*) FROM t").fetchone()[0]


def sql(statement):
    return {"code": f"import sqlite3; c = sqlite3.connect('app.db'); c.execute({statement!r}); c.commit(); c.close()"}


@contextlib.contextmanager
def server(root, rows):
    """A program that has committed rows to the database's log, and keeps it open."""
    code = (
        "import sqlite3, sys; c = sqlite3.connect('app.db', isolation_level=None)\n"
        "c.execute('PRAGMA journal_mode = WAL')\n"
        "c.execute('CREATE TABLE IF NOT EXISTS t (x)'); c.execute('PRAGMA synchronous = OFF')\n"
        f"for _ in range({rows}): c.execute('INSERT INTO t VALUES (randomblob(50000))')\n"
        "print(flush=True); sys.stdin.read()"
    )
    with subprocess.Popen([sys.executable, "-c", code], cwd=root, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as it:
        it.stdout.readline()
        yield it
        it.send_signal(signal.SIGKILL)


def test_a_database_with_the_log_of_a_killed_server_comes_back_as_it_was(agent, root):
    with server(root, 400):
        pass
    before = picture(root)
    assert (root / "app.db").stat().st_size > 16 * MIB and (root / "app.db-wal").stat().st_size
    agent.ok("PythonRun", **sql("INSERT INTO t SELECT randomblob(50000) FROM t LIMIT 100"))
    agent.ok("Undo")
    assert picture(root) == before and rows_in(root / "app.db") == 400


@pytest.mark.parametrize("by", ["command", "tool"])
def test_a_database_never_comes_back_beside_a_later_log(agent, root, by):
    with server(root, 3):
        pass
    assert rows_in(root / "app.db") == 3
    (root / "other.db").write_bytes((root / "app.db").read_bytes())
    subprocess.run([sys.executable, "-c", sql("DELETE FROM t")["code"].replace("app", "other")], cwd=root, check=True)
    if by == "tool":
        agent.ok("Cp", source="other.db", destination="app.db", overwrite=True)
    else:
        agent.ok("PythonRun", **sql("DELETE FROM t"))
    with server(root, 1):
        pass
    assert "app.db-" in Place(agent, root).refused("conflict", "Undo")
    agent.ok("Undo", force=True)
    assert rows_in(root / "app.db") == 3


def test_a_file_that_a_program_has_open_is_replaced_only_with_force(agent, root):
    with server(root, 3):
        agent.ok("PythonRun", **sql("DELETE FROM t"))
        refused = agent.call("Undo")
        assert refused.status == "conflict" and "open" in refused.remarks and "app.db" in refused.remarks, refused
        agent.ok("Undo", force=True, dry_run=True)
    agent.ok("Undo")
    assert rows_in(root / "app.db") == 3


def test_a_large_file_that_was_compressed_comes_back(agent, root):
    before = picture(write_tree(root, {"big.csv": b"".join(b"%d,value\n" % n for n in range(2_500_000))}))
    assert (root / "big.csv").stat().st_size > 30 * MIB
    run(agent, "gzip -1 big.csv")
    agent.ok("Undo")
    assert picture(root) == before


def test_large_and_ignored_files_all_come_back(daemon, agent, root):
    images = {f"images/{number}.png": noise(MIB, number) for number in range(200)}
    large = {name: noise(MIB, name) * 50 for name in ("one.bin", "two.bin")}
    before = picture(write_tree(root, {".gitignore": "images\n", "a.txt": "old\n", **large, **images}))
    run(agent, "for f in one.bin two.bin a.txt; do echo new > $f; done; rm -rf images")
    shown = daemon.cli("diff", cwd=root)
    assert "b/a.txt" in shown.stdout and all(name in shown.stderr for name in (*large, "images/0.png")), shown
    assert daemon.cli("undo", cwd=root).returncode == 0 and picture(root) == before


def test_what_cannot_be_saved_is_read_only_until_the_user_says_yes_and_then_its_loss_is_named(own_daemon, root):
    own_daemon.configure('[limits]\ncheckpoint_file_bytes = "1 MiB"\n')
    write_tree(root, {"data/big.bin": noise(2 * MIB), "a.txt": "old\n", "spare.iso": noise(2 * MIB)})
    agent = own_daemon.connect(root, "--hands-free", "--disposable", "*.iso", approve=None)
    for script in ("echo new > data/big.bin", "rm -r data", "mv data/big.bin moved", "gzip -f data/big.bin"):
        refused = agent.call("PythonRun", **shell(script))
        assert refused.status == "failed" and "`data/big.bin`" in refused.remarks and "no_undo" in refused.remarks
        assert "protected" not in refused.remarks and (root / "data/big.bin").read_bytes() == noise(2 * MIB)
    (root / "data/big.bin.gz").unlink()
    assert "cannot bring back `spare.iso`" in run(agent, "rm spare.iso").remarks

    destroying = {**shell("rm data/big.bin; echo new > a.txt"), "no_undo": True}
    asked = agent.call("PythonRun", **destroying)
    assert asked.status == "approval_required" and (root / "data/big.bin").exists()
    own_daemon.cli("approve", asked.facts["approval"], check=True)
    assert "cannot bring back `data/big.bin`" in agent.call("PythonRun", **destroying).remarks
    since = ("--since", "1h")
    assert "[not saved: data/big.bin]" in own_daemon.cli("undo", "--list", cwd=root).stdout
    for command in (("diff", *since), ("undo",), ("undo", "--force")):
        done = own_daemon.cli(*command, cwd=root)
        assert done.returncode == 1 and "data/big.bin" in done.stdout + done.stderr, done
        assert (root / "a.txt").read_text() == ("old\n" if "--force" in command else "new\n")


def test_many_unsaved_files_make_their_folder_read_only(own_daemon, root):
    own_daemon.configure("[limits]\ncheckpoint_file_bytes = 10\n")
    write_tree(root, {"a": "small", **{f"data/{n % 3}/{n}": "larger than that" for n in range(300)}})
    agent = own_daemon.connect(root)
    assert "`data/0`" in agent.call("PythonRun", **shell("rm -r data")).remarks
    assert len(list(root.glob("data/*/*"))) == 300
    run(agent, "rm a")
    own_daemon.configure("")
    run(agent, "rm -r data")


def test_edits_and_builds_do_not_push_a_deleted_file_out(own_daemon, root):
    """Scaled down: the budget holds about three versions of the edited file, or three builds."""
    own_daemon.configure('[limits]\nundo_bytes = "1500 KiB"\n')
    text = "".join(f"{number} {noise(20, number).hex()}\n" for number in range(10_000))
    write_tree(root, {".gitignore": "out\n", "notes": noise(100_000), "edited": text})
    here = Place(own_daemon.connect(root), root)
    here.ok("Rm", paths=["notes"])
    for number in range(115):
        here.ok("Sed", paths=["edited"], pattern="^5000 .*", replacement=f"5000 {noise(15_000, number).hex()}")
    for _ in range(7):
        run(here.agent, "mkdir -p out; head -c 500000 /dev/urandom > out/app")
    assert "[not saved: edited]" in here.ok("Changes", limit=200).text
    here.ok("Undo", change=1)
    assert here["notes"] == noise(100_000)
    here.ok("Undo", since="2")
    assert here["edited"] == text.encode() and not (root / "out").exists()


def test_an_edit_costs_about_what_it_changed(daemon, agent, root):
    write_tree(root, {"large": "".join(f"{number} {noise(20, number).hex()}\n" for number in range(40_000))})
    agent.ok("Edit", path="large", old="\n1 ", new="\none ")
    first = stored_bytes(daemon, root)
    for number in range(1, 11):
        agent.ok("Edit", path="large", old=f"\n{number * 3000} ", new="\nedited ")
    assert stored_bytes(daemon, root) - first < (root / "large").stat().st_size // 4


@pytest.mark.parametrize(
    ("files", "doomed"),
    [
        ({"node_modules/patched/index.js": "edited"}, "node_modules"),
        ({"app/pyvenv.cfg": "", "app/main.py": "source", "app/lib/util.py": "source"}, "app"),
        ({".hg/store/data": "commits", ".hg/hgrc": ""}, ".hg"),
        ({"vendor/.svn/wc.db": "commits"}, "vendor"),
    ],
)
def test_work_in_folders_that_look_disposable_comes_back(agent, root, files, doomed):
    make_repository(root, {".gitignore": "node_modules\n"})
    write_tree(root, dict.fromkeys(files, "first"))
    run(agent, "true")
    if doomed == "node_modules":
        git(root, "add", "--force", *files)
    for _ in range(2):
        run(agent, "true")
    before = picture(write_tree(root, files) / doomed)
    run(agent, f"rm -rf {doomed}")
    assert "not brought back" in (undone := agent.call("Undo")).remarks or doomed != "node_modules"
    assert undone.status == "ok" and picture(root / doomed) == before, undone


def test_dependencies_that_git_would_add_are_saved(agent, root):
    make_repository(root, {"a": ""})
    before = picture(write_tree(root, {"node_modules/vendored/deep/index.js": "old"}) / "node_modules")
    run(agent, "echo new > node_modules/vendored/deep/index.js")
    agent.ok("Undo")
    assert picture(root / "node_modules") == before


def test_a_clone_in_which_the_user_committed_comes_back(connect, root):
    make_repository(root / "origin", {"a": "1\n"})
    agent = connect(root)
    run(agent, "git clone -q origin clone")
    git(
        write_tree(root / "clone", {"a": "2\n"}),
        "-c",
        "user.name=U",
        "-c",
        "user.email=u@example.invalid",
        "commit",
        "-am",
        "Mine",
    )
    before = picture(root / "clone")
    run(agent, "rm -rf clone")
    agent.ok("Undo")
    assert picture(root / "clone") == before and "Mine" in git(root / "clone", "log")


@pytest.mark.parametrize("which", [{}, {"since": "1"}])
def test_a_renamed_folder_goes_back_with_all_that_is_not_covered(agent, root, which):
    make_repository(root / "backend/lib", {"x": ""})
    write_tree(root, {"backend/.env": "KEY=made-up", "backend/.venv/bin/python": "", "backend/app.py": "old"})
    before = picture(root)
    result = run(agent, "mkdir src; mv backend src/server; echo new > src/server/app.py; mkdir backend")
    assert "`backend/` (moved to `src/server/`)" in result.remarks, result
    after, undone = picture(root), agent.call("Undo", **which)
    assert picture(root) == before, undone
    agent.ok("Undo", change=undone.facts["change"])
    assert picture(root) == after


def test_undo_stops_at_a_save_of_the_users_during_a_test_run(agent, root):
    waiting = "import os, time\ndef test():\n    open('.tox/began', 'w')\n"
    waiting += "    while not os.path.exists('.tox/go'): time.sleep(0.02)\n"
    here = Place(agent, root).add({"app.py": "good\n", "notes.md": "old\n", "test_it.py": waiting, ".tox/x": ""})
    here.ok("Edit", path="app.py", old="good", new="bad")
    testing = agent.start("Pytest")
    eventually((root / ".tox/began").exists)
    here.add({"notes.md": "the user's\n", ".tox/go": ""})
    assert testing.result(PATIENCE).status == "ok"
    said = here.refused("conflict", "Undo")
    assert "notes.md" in said and "Edit app.py" in said and "change=1" in said
    here.ok("Undo", change=1)
    assert (here["app.py"], here["notes.md"]) == (b"good\n", b"the user's\n")


@pytest.mark.parametrize("how", ["background", "terminal"])
def test_undo_stops_at_what_a_job_removed(daemon, agent, root, how):
    here = Place(agent, root).add({"src/a.py": "work"})
    before = here.picture()
    here.ok("Write", path="good.txt", content="good")
    agent.call("JobWait", job=agent.call("PythonRun", **shell("rm -rf src"), **{how: True}).facts["job"])
    assert "src/ (removed)" in here.refused("conflict", "Undo")
    assert daemon.cli("undo", "--all", cwd=root).returncode == 1
    assert daemon.cli("undo", "--all", "--force", cwd=root).returncode == 0 and here.picture() == before


def test_a_servers_log_does_not_stand_in_the_way(agent, root):
    here = Place(agent, root).add({".gitignore": "*.log\n", "a": "old"})
    job = Paused(agent, "echo 1 > server.log", "echo 2 >> server.log", background=True)
    here.ok("Edit", path="a", old="old", new="new")
    agent.call("JobWait", job=job.finish().facts["job"])
    here.ok("Undo")
    assert (here["a"], here["server.log"]) == (b"old", b"1\n2\n")


def test_undo_says_that_removed_dependencies_cannot_come_back(agent, root):
    here = Place(agent, root).add({"node_modules/m/index.js": "", "src/__pycache__/a.pyc": ""})
    here.ok("Write", path="unrelated", content="x")
    run(agent, "rm -rf src/__pycache__")
    assert "cannot bring back `node_modules`" in run(agent, "rm -rf node_modules").remarks
    assert "`node_modules` cannot be brought back" in here.refused("failed", "Undo")
    here.ok("Undo", change=1)


def test_a_removed_worktree_comes_back_with_its_ignored_files(own_daemon, root):
    daemon = own_daemon  # it is stopped, since `stockade call` leaves its agent in the worktree
    make_repository(root, {".gitignore": "*.db\nnode_modules\n", "a": ""})
    daemon.cli("call", "Ls", "--worktree", "kept", cwd=root, check=True)
    [folder] = daemon.home.glob("state/worktrees/*/kept")
    write_tree(folder, {"data/local.db": "rows", "node_modules/m/index.js": ""})
    daemon.cli("stop", check=True)
    removed = daemon.cli("worktree", "remove", "kept", cwd=root)
    assert removed.returncode == 0 and "local.db" in removed.stdout and not folder.exists(), removed
    assert daemon.cli(*shlex.split(removed.stdout.rpartition(": stockade ")[2])).returncode == 0
    assert (folder / "data/local.db").read_text() == "rows" and (folder / "a").exists()


def test_a_deletion_can_be_undone_after_the_agents_tmp_has_filled_the_state_disk(cramped, root):
    daemon, disk = cramped
    agent = daemon.connect(write_tree(root, {"src/a.py": "work"}))
    run(agent, "true")
    fill(disk)
    result = agent.call("PythonRun", **shell("rm -rf src"))
    assert (root / "src/a.py").exists() == ("read-only" in result.remarks), result
    (disk / "filler").unlink()
    agent.call("Undo")
    assert (root / "src/a.py").read_text() == "work" and (history_of(daemon, root).name in os.listdir(disk / "undo"))


def test_undo_on_a_full_disk_removes_first(cramped_workspace):  # noqa: F811
    here, disk, _ = cramped_workspace
    before = picture(write_tree(disk, {"data": "word\n" * 20_000, "log": "short"}))
    result = here.agent.call("PythonRun", **shell("rm data; yes >> log || yes > filler"))
    assert "No space" in result.all, result
    here.ok("Undo", force=True)
    assert picture(disk) == before


def test_work_that_was_moved_among_the_dependencies_outlives_them(agent, root):
    write_tree(root, {"lib/a.js": "work\n", "node_modules/x/index.js": ""})
    run(agent, "true")
    agent.ok("Mv", source="lib", destination="node_modules/lib")
    agent.ok("Undo")
    assert (root / "lib/a.js").exists() and not (root / "node_modules/lib").exists()
    moved = agent.call("Mv", source="lib", destination="node_modules/lib")
    run(agent, "rm -rf node_modules")
    agent.ok("Undo", change=moved.facts["change"])
    assert (root / "lib/a.js").read_text() == "work\n"


def test_many_builds_do_not_push_a_deleted_file_out(own_daemon, root):
    own_daemon.configure("[limits]\nundo_bytes = 400000\n")
    agent = own_daemon.connect(write_tree(root, {".gitignore": "dist\n", "notes.txt": "precious\n"}))
    agent.ok("Rm", paths=["notes.txt"])
    for build in range(8):
        run(agent, f"mkdir -p dist; for name in $(seq 300); do echo {build} > dist/$name; done")
    assert agent.call("Undo", change=2).status == "failed"
    agent.ok("Undo", change=1)
    assert (root / "notes.txt").read_text() == "precious\n"


def test_folders_that_were_moved_into_new_ones_go_back(agent, root):
    before = picture(write_tree(root, {f"old/{number}/file": str(number) for number in range(30)}))
    agent.ok("PythonRun", code="import os\nfor n in range(30): os.renames(f'old/{n}', f'new/{n % 7}/{n}/src')")
    agent.ok("Undo")
    assert picture(root) == before


def test_a_rewind_by_the_user_does_not_miss_an_agents_temporary_files(daemon, agent, root):
    agent.ok("Write", path="/tmp/try.py", content="x")
    agent.ok("Write", path="a", content="x")
    assert daemon.cli("undo", "--all", cwd=root).returncode == 0 and not (root / "a").exists()


def test_a_file_is_saved_again_once_it_is_no_longer_called_disposable(own_daemon, root):
    own_daemon.configure('[defaults]\ndisposable = ["*.iso"]')
    agent = own_daemon.connect(write_tree(root, {"a.iso": "a", "b.iso": "b"}), "--hands-free", approve=None)
    assert "cannot bring back `a.iso`" in run(agent, "rm a.iso").remarks
    own_daemon.configure("version = 1")
    run(agent, "rm b.iso")
    agent.ok("Undo")
    assert (root / "b.iso").read_text() == "b"
