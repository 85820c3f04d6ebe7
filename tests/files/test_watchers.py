"""A changed file is still the one that a watcher knows, and no reader ever sees part of a change."""

import os
from concurrent.futures import ThreadPoolExecutor
from threading import Event

from catalog.history.staging import Stage
from tests.harness import write_tree


def test_node_watch_restarts_after_every_change(connect, root):
    # Node sets its watch when the script has told it what it loaded, so the script waits until it sees one.
    script = """
        const fs = require("fs"), folder = `/proc/${process.ppid}/fdinfo`;
        const isWatch = (n) => { try { return fs.readFileSync(`${folder}/${n}`).includes("inotify wd") } catch {} };
        const wait = () => fs.readdirSync(folder).some(isWatch) ? console.log("version 0") : setTimeout(wait, 20);
        wait();
    """
    write_tree(root, {"app.js": script})
    agent = connect(root, "--allow-command=node")
    job = agent.call("Exec", command="node", args=["--watch", "app.js"], background=True).facts["job"]
    for number in range(4):
        if number:
            agent.ok("Edit", path="app.js", old=f"version {number - 1}", new=f"version {number}")
        assert agent.call("JobWait", job=job, pattern=f"version {number}", timeout_s=50).facts["matched"], number
    agent.call("JobStop", job=job)


def test_a_file_keeps_its_inode_through_every_kind_of_change(here):
    here.add({"f": "one\n", "other": "copied\n"})
    known = os.open(here / "f", os.O_PATH)  # or a new file could get the same number
    changes = [
        ("Edit", {"path": "f", "old": "one", "new": "a longer text"}, b"a longer text\n"),
        ("Write", {"path": "f", "content": "b\n", "mode": "overwrite"}, b"b\n"),
        ("Write", {"path": "f", "content": "c\n", "mode": "append"}, b"b\nc\n"),
        ("Undo", {}, b"b\n"),
        ("Cp", {"source": "other", "destination": "f", "overwrite": True}, b"copied\n"),
    ]
    for tool, arguments, content in changes:
        here.ok(tool, **arguments)
        assert here["f"] == content and os.path.samestat(os.fstat(known), os.stat(here / "f")), tool
    os.close(known)
    assert sorted(os.listdir(here.folder)) == ["f", "other"]


def test_the_history_follows_a_file_that_a_command_then_links(connect, root):
    write_tree(root, {"f": "one\n"})
    agent = connect(root)
    agent.ok("PythonRun", code="pass")
    agent.ok("Edit", path="f", old="one", new="two")
    agent.ok("PythonRun", code="import os; os.rename('f', 'g'); open('g', 'a').write('three')")
    agent.ok("Undo")
    assert (os.listdir(root), (root / "f").read_text()) == (["f"], "two\n")
    agent.ok("Undo")
    assert (root / "f").read_text() == "one\n"


def test_a_program_that_has_the_file_open_keeps_the_old_content(here):
    with open(here.add({"f": "old\n"}) / "f", "rb") as file:
        here.ok("Edit", path="f", old="old", new="newer")
        assert (file.read(), here["f"]) == (b"old\n", b"newer\n")


def test_a_reader_sees_only_whole_files(here):
    texts, done = ["a\n" * 100_000, "bb\n" * 30_000], Event()
    here.add({"f": texts[0]})

    def read():
        seen = {here["f"].decode()}
        while not done.wait(0.0005):
            seen.add(here["f"].decode())
        return seen

    with ThreadPoolExecutor() as pool:
        reading = pool.submit(read)
        try:
            for number in range(1, 16):
                here.ok("Write", path="f", content=texts[number % 2], mode="overwrite")
        finally:
            done.set()
        assert reading.result() <= set(texts)


def test_a_file_that_got_its_inode_back_stays_hidden_from_another_agent(connect, root):
    write_tree(root, {"notes.txt": "first words\n"})
    writer, other = connect(root, "--agent=inode-writer"), connect(root, "--agent=inode-other", "--hide=notes.txt")
    read = {"code": "print(open('notes.txt').read())"}
    assert "words" not in other.call("PythonRun", **read).all
    writer.ok("Edit", path="notes.txt", old="first", new="second")
    assert "words" not in other.call("PythonRun", **read).all
    assert "second words" in writer.ok("PythonRun", **read)


def test_many_files_keep_their_inodes_only_while_a_job_runs(connect, root):
    write_tree(root, {f"{number}.txt": "a\n" for number in range(11)})
    agent = connect(root)

    def keeps_inode(old, new):
        with open(os.open(root / "0.txt", os.O_PATH), "rb", buffering=0) as known:
            agent.ok("Sed", paths=["."], pattern=old, replacement=new)
            assert (root / "0.txt").read_text() == f"{new}\n"
            return os.path.samestat(os.fstat(known.fileno()), os.stat(root / "0.txt"))

    assert not keeps_inode("a", "b")
    job = agent.call("PythonRun", code="import time; time.sleep(600)", background=True).facts["job"]
    assert keeps_inode("b", "c")
    agent.call("JobStop", job=job)
    for left in ("b\n", "a\n"):
        agent.ok("Undo")
        assert {file.read_text() for file in root.iterdir()} == {left}


def test_a_writer_that_opens_the_new_file_before_the_change_ends_loses_nothing(tmp_path):
    write_tree(tmp_path, {"log": "old\n", "new": "new\n"})
    stage, path = Stage("token", lambda _: None), f"{tmp_path}/log"
    stage.install(f"{tmp_path}/new", path, replaces=True)
    with open(path, "a") as log:
        stage.reuse_inode(path)
        log.write("more\n")
    assert (tmp_path / "log").read_text() == "new\nmore\n"
    assert stage.reuse_inode(path) and (tmp_path / "log").read_text() == "new\nmore\n"
