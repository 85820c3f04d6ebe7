"""What a command writes is a change: named in its result, listed by Changes and reversed by Undo."""

import os
import signal

import pytest

from protocol.workspace import Workspace
from sandbox.protection.watch import Watcher
from tests.files.places import picture
from tests.harness import PATIENCE, eventually, git, make_repository, write_tree
from tests.history.support import Paused, history_of, run, shell, stored_bytes, stored_contents

WORK = {"a.py": "an hour's work\n", "b.py": "another\n", "docs/index.md": "text\n", "run.sh": "true\n"}


def test_a_script_that_destroys_work_is_named_listed_undone_and_redone(agent, root):
    before = picture(write_tree(root, WORK))
    result = run(agent, "echo lost > a.py; rm -r docs; chmod +x run.sh; ln -s a.py link; mkdir -p n/e; touch n/e/w")
    assert result.remarks == (
        "[stockade] Changed while it ran: `a.py`, `docs/` (removed), `run.sh`, `link` (new), `n/` (new). "
        "Undo reverses it (change 1)."
    )
    after = picture(root)
    assert result.facts["change"] == 1 and "\tPythonRun: a.py, docs/ (removed)" in agent.ok("Changes")
    assert "-lost\n+an hour's work" in agent.ok("Undo", dry_run=True)
    agent.ok("Undo")
    assert picture(root) == before
    agent.ok("Undo", change=2)
    assert picture(root) == after

    unchanged = run(agent, "cat a.py > copy; cat copy > a.py; rm copy; touch b.py")
    assert unchanged.remarks == "[stockade] ok, with no output." and agent.ok("Changes").startswith("3\t")


def test_what_the_user_wrote_before_is_what_comes_back_and_what_they_wrote_after_stays(agent, root):
    run(agent, "echo first > a.py")
    write_tree(root, {"a.py": "the user's\n", "new/deep/b.py": "theirs too\n"})
    before = picture(root)
    run(agent, "echo second > a.py; echo second > new/deep/b.py")
    (root / "a.py").write_text("a later edit\n")
    refused = agent.call("Undo")
    assert refused.status == "conflict" and (root / "new/deep/b.py").read_text() == "second\n", refused
    agent.ok("Undo", force=True)
    assert picture(root) == before


@pytest.mark.parametrize("ending", ["failed", "timeout", "worker_lost", "cancelled"])
def test_a_command_that_ends_badly_is_a_change_too(ending, daemon, connect, root):
    agent = connect(write_tree(root, WORK), "--agent", f"ends-{ending}")
    command = Paused(agent, "echo lost > a.py", "exit 3", timeout_s=4 if ending == "timeout" else PATIENCE)
    if ending == "cancelled":
        agent.cancel(command.call)
        eventually(lambda: "a.py" in agent.ok("Changes"))
    else:
        if ending == "worker_lost":
            os.kill(daemon.workers(f"ends-{ending}")[0]["pid"], signal.SIGKILL)
        result = command.finish() if ending == "failed" else command.call.result(PATIENCE)
        assert result.status == ending and "`a.py`" in result.remarks, result
    agent.ok("Undo")
    assert (root / "a.py").read_text() == WORK["a.py"]


def test_every_writable_root_is_covered_and_a_chain_has_a_change_for_each_step(connect, root, outside):
    agent = connect(write_tree(root, WORK), "--write-root", write_tree(outside, WORK))
    before = picture(root), picture(outside)
    scripts = [f"mv docs {outside}/moved", f"echo lost > {outside}/a.py"]
    result = agent.call("RunChain", steps=[{"tool": "PythonRun", "args": shell(script)} for script in scripts])
    assert f"Step 2 (PythonRun) Changed while it ran: `{outside}/a.py`." in result.remarks, result
    agent.ok("Undo")
    agent.ok("Undo")
    assert (picture(root), picture(outside)) == before


def test_a_checkout_and_its_hook_are_one_change(agent, root):
    make_repository(root, WORK)
    git(root, "switch", "--quiet", "--create", "other")
    git(root, "rm", "--quiet", "b.py")
    git(root, "commit", "--quiet", "--message=Remove")
    write_tree(root, {".git/hooks/post-checkout": "#!/bin/sh\necho lost > notes\n", "notes": "untracked\n"})
    (root / ".git/hooks/post-checkout").chmod(0o755)
    result = agent.call("GitSwitch", branch="main")
    assert "Changed while it ran: `notes`, `b.py` (new)." in result.remarks, result
    agent.ok("Undo")
    assert (root / "notes").read_text() == "untracked\n" and not (root / "b.py").exists()


def test_writes_that_keep_size_and_time_or_go_through_another_name_are_seen(agent, root):
    write_tree(root, {"mapped": "aaaa", "timed": "aaaa", "cut": "aaaa", "one/name": "aaaa", "other/x": ""})
    os.link(root / "one/name", root / "other/name")
    before = picture(root)
    code = (
        "import mmap, os\n"
        "with open('mapped', 'r+b') as file: mmap.mmap(file.fileno(), 0)[:] = b'bbbb'\n"
        "old = os.stat('timed'); open('timed', 'w').write('bbbb'); os.utime('timed', ns=(0, old.st_mtime_ns))\n"
        "os.truncate('cut', 1); open('one/name', 'w').write('bbbb')"
    )
    assert "`cut`, `mapped`, `one/name`, `other/name`, `timed`." in agent.call("PythonRun", code=code).remarks
    agent.ok("Undo")
    assert picture(root) == before


def test_a_link_to_itself_is_undone_redone_and_removed(agent, root):
    before = picture(write_tree(root, WORK))
    run(agent, "echo lost > a.py; rm -r b.py docs; ln -s b.py b.py; ln -s docs docs; ln -s new new")
    after = picture(root)
    assert "+b.py" in agent.ok("Changes", diff=True) and "remove new" in agent.ok("Undo", dry_run=True)
    agent.ok("Undo")
    assert picture(root) == before
    agent.ok("Undo", change=2)
    assert picture(root) == after and agent.call("Cat", path="new").status == "invalid"
    agent.ok("Mv", source="new", destination="renamed")
    agent.ok("Rm", paths=["docs"])
    agent.ok("Undo", since="1")
    assert picture(root) == before


def test_files_in_read_only_folders_come_back(agent, root):
    write_tree(root, {f"{name}/file": "old" for name in ("closed", "opened", "reclosed", "removed")} | {"unread": "x"})
    for name in ("opened", "reclosed", "removed"):
        (root / name).chmod(0o555)
    before = picture(root)
    script = "chmod 755 */; for f in */file; do echo new > $f; done; rm -r removed; mkdir made; touch made/file"
    run(agent, f"{script}; chmod 555 closed reclosed made; chmod 0 unread")
    agent.ok("Undo")
    assert picture(root) == before


@pytest.mark.parametrize("which", [{}, {"since": "1"}])
def test_what_was_overwritten_and_then_made_unreadable_comes_back_with_force(agent, root, which):
    before = picture(write_tree(root, {**WORK, "docs/gone": "text", "docs/same": "text"}))
    result = run(agent, "for f in ?.py docs/index.md; do echo lost > $f; done; rm docs/gone; chmod 0 a.py docs")
    assert "`docs/gone`, `docs/index.md`" in result.remarks and "Undo with `force`" in result.remarks, result
    assert "unreadable: `a.py`, `docs/gone`, `docs/index.md`" in agent.call("Changes", diff=True).remarks
    assert agent.call("Undo", **which).status == "conflict"
    agent.ok("Undo", force=True, **which)
    assert picture(root) == before


def test_what_is_covered(agent, daemon, root):
    secret = "API_KEY=not-for-the-history"
    write_tree(root, {".gitignore": "*.db\n", "local.db": "rows", ".env": secret, "node_modules/m/index.js": "old"})
    write_tree(
        root, {"env/pyvenv.cfg": "", "env/lib/site-packages/x": "old", "cache/CACHEDIR.TAG": "", "src/a.py": "old"}
    )
    (root / "video").write_bytes(bytes(17 << 20))
    written = "local.db node_modules/m/index.js env/lib/site-packages/x cache/new video"
    result = run(agent, f"for f in {written}; do echo new > $f; done")
    assert result.remarks.endswith("Changed while it ran: `video`, `local.db`. Undo reverses it (change 1).")
    agent.ok("Undo")
    assert (root / "local.db").read_text() == "rows" and (root / "video").read_bytes() == bytes(17 << 20)
    assert (root / "env/lib/site-packages/x").read_text() == "new\n"

    # What comes into view is not new, and what is in view cannot be taken out of it.
    run(agent, "touch src/CACHEDIR.TAG")
    run(agent, "rm cache/CACHEDIR.TAG; echo new > src/a.py")
    agent.ok("Undo")
    assert (root / "cache/new").exists() and (root / "src/a.py").read_text() == "old"
    stored = stored_contents(daemon, root)
    assert b"rows" in stored and secret.encode() not in stored


def test_build_output_neither_fills_results_nor_pushes_work_out_of_the_history(own_daemon, root):
    own_daemon.configure('[limits]\nundo_bytes = "1 MiB"\n')
    agent = own_daemon.connect(write_tree(root, {".gitignore": "*.o\n", "a.c": "old\n", "b.c": "old\n"}))
    build = "for n in $(seq 30); do head -c 10000 /dev/urandom > $n.o; done"
    agent.ok("Edit", path="a.c", old="old", new="new")
    run(agent, build)
    assert "ran: `b.c`, 30 ignored paths. Undo" in run(agent, f"echo new > b.c; {build}").remarks
    for _ in range(5):
        run(agent, build)
    assert len(stored_contents(own_daemon, root)) < (1 << 20) + 300_000  # the old ones, and the state's
    agent.ok("Undo")
    undone = agent.call("Undo", change=3)
    assert undone.status == "ok" and "not brought back: `1.o`" in undone.remarks and undone.facts["incomplete"], undone
    agent.ok("Undo", change=1)
    assert (root / "a.c").read_text() == (root / "b.c").read_text() == "old\n"


def test_more_events_than_the_kernel_queues_and_folders_without_a_watch(root):
    write_tree(root, {"a": "", "b": "", "deep/c": ""})
    watcher = Watcher(most_watches=1)
    watch = watcher.watch(Workspace(root=str(root)))
    watch.refresh()
    watch.writes.take()
    assert watch.writes.take() == {f"{root}/deep"}
    with open("/proc/sys/fs/inotify/max_queued_events") as file:
        for _ in range(int(file.read()) // 2 + 1):
            os.utime(root / "a")
            os.utime(root / "b")
    assert str(root) in watch.writes.take()
    watcher.close()


def test_checkpoints_can_be_turned_off_and_old_contents_do_not_pile_up(own_daemon, root):
    agent = own_daemon.connect(write_tree(root, WORK))
    assert own_daemon.cli("tools", "--root", root).returncode == 0 and not own_daemon.workers("(checkpoints)")
    agent.tools()
    eventually((history_of(own_daemon, root) / "history.db").exists)
    for _ in range(12):
        (root / "a.py").write_bytes(os.urandom(1_000_000))
        run(agent, "true")
    assert 1_000_000 < stored_bytes(own_daemon, root) < 4_000_000
    own_daemon.configure("[limits]\ncheckpoint_bytes = 0\n")
    assert run(agent, "echo new > a.py").remarks == "[stockade] ok, with no output."


def test_a_dry_run_lists_only_what_undo_then_does(agent, root):
    write_tree(root, {"a.py": "old\n", "b.py": "old\n"})
    run(agent, "mkdir -p new/inner empty; echo 1 | tee a.py b.py gone new/inner/made")
    write_tree(root, {"new/inner/mine": "the user's", "b.py": "old\n"})
    (root / "gone").unlink()
    planned, done = agent.ok("Undo", dry_run=True), agent.call("Undo")
    steps = ["remove new/inner/made", "remove empty", "restore a.py"]
    assert planned.partition("---")[0].splitlines()[1:] == done.text.splitlines()[1:] == steps
    stays = "`new/inner` stays, since it holds `new/inner/mine`."
    assert stays in planned and stays in done.remarks
