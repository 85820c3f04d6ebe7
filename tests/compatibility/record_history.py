"""Records a release's undo histories, with what a killed daemon leaves in them, for `test_stored_history.py`.

It imports the release's own test harness, so run it in a checkout of that release, with that checkout's Python:

    PYTHONPATH=. .venv/bin/python /path/to/record_history.py /path/to/tests/compatibility/releases/VERSION

The recording is an archive, since git could keep neither its `.git` folders nor its hard links and times. It is made
once and never edited. Each workspace is in `work/NAME`, and as it was before any agent came in `original/NAME`.
"""

import os
import shutil
import subprocess
import sys
import tarfile
import time
from pathlib import Path

import psutil

from tests.harness import Daemon, eventually, git, is_gone, make_repository, write_tree
from tests.history.support import Paused, run

PLACE = Path("/tmp/stockade-recorded")
"""As long as a name from `mkdtemp`, so that a test can put its own in its place, even inside a binary journal."""

CONFIGURATION = '[limits]\nundo_age_s = "36500d"\ntimeout_s = "10m"\npromote_after_s = "10m"\n'
PASSING = (".lock", ".log", ".pid", ".sample", "/.tox", "/cache", "/scratch", "/audit")
LONG_AGO = 1_600_000_000


def workspace(name, files, make=write_tree):
    return make(PLACE / "work" / name, files)


def attach(daemon, root, *flags):
    (PLACE / "original").mkdir(exist_ok=True)
    subprocess.run(["cp", "-a", root, PLACE / "original"], check=True)
    return daemon.connect(root, "--agent", "ann", *flags)


def file_tools(daemon):
    files = {"notes.md": "first\n", "run.sh": "true\n", "stamp": "", "junk.txt": "junk\n", "docs/a/guide.md": "guide\n"}
    root = workspace("tools", files | {"tree/a.bin": bytes(range(256)), "tree/empty": ""})
    (root / "tree/link").symlink_to("a.bin")
    (root / "tree/twin").hardlink_to(root / "tree/a.bin")
    (root / "tree/private").mkdir(0o700)
    os.utime(root / "stamp", (LONG_AGO, LONG_AGO))
    ann = attach(daemon, root)
    ann.ok("Rm", paths=["junk.txt"], no_undo=True)
    ann.ok("Edit", path="notes.md", old="first", new="second")
    ann.ok("Mv", source="docs", destination="manual")
    ann.ok("Chmod", paths=["run.sh"], mode="755")
    ann.ok("Touch", paths=["stamp"])
    ann.ok("Rm", paths=["tree"], recursive=True)
    ann.ok("Write", path="regretted.txt", content="regretted\n")
    ann.ok("Undo")
    ann.ok("Edit", path="notes.md", old="second", new="third")
    ann.ok("Write", path="new/deep/café.txt", content="rewound\n")
    ann.ok("Undo", since="9")


def commands(daemon):
    files = {name: f"old {name}\n" for name in ("a.txt", "shared.txt", "served.txt", "src/pkg/mod.py", "out/app.o")}
    root = workspace("commands", files | {"b.bin": bytes(range(256)), "run.sh": "true\n", ".gitignore": "out/\n"})
    (root / "src/link").symlink_to("pkg/mod.py")
    ann, bob = attach(daemon, root), daemon.connect(root, "--agent", "bob")
    run(ann, "echo new >a.txt; echo text >b.bin; echo made >made.txt")
    run(ann, "rm -r src")
    run(ann, "chmod 755 run.sh")
    run(ann, "echo built >out/app.o; echo built >out/lib.o")
    idle = Paused(bob)
    overlapping = Paused(ann, then="echo overlapped >shared.txt")
    assert overlapping.finish().status == idle.finish().status == "ok"
    job = Paused(ann, then="echo served >served.txt", background=True)
    ann.ok("JobWait", job=job.finish().facts["job"])


def git_tools(daemon):
    root = workspace("git", {"a.txt": "committed\n"}, make_repository)
    write_tree(root, {"a.txt": "work in progress\n", "drafts/idea.txt": "untracked\n"})
    ann = attach(daemon, root)
    ann.ok("GitRestore", paths=["a.txt"])
    ann.ok("GitClean")


def worktree(daemon):
    ann = attach(daemon, workspace("checkout", {"a.txt": "committed\n"}, make_repository), "--worktree", "feature")
    ann.ok("Edit", path="a.txt", old="committed", new="edited")
    run(ann, "echo made >made.txt")


def own_files(daemon):
    ann = attach(daemon, workspace("own", {"a.txt": "old\n", "users/.env": "KEY=made-up-by-the-user\n"}))
    ann.ok("Write", path=".env", content="KEY=made-up-by-the-agent\n")
    run(ann, "git init --quiet nested; echo new >a.txt")
    ann.ok("Cat", path=".env")


def held_snapshot(daemon):
    root = workspace("held", {"a.txt": "committed\n", ".gitattributes": "a.txt filter=slow\n"}, make_repository)
    git(root, "config", "filter.slow.smudge", "mkdir .tox; sleep 600")
    write_tree(root, {"a.txt": "work in progress\n"})
    attach(daemon, root).start("GitRestore", paths=["a.txt"])
    eventually((root / ".tox").exists)


def running_command(daemon):
    """Only the index's copies tell what it has changed."""
    root = workspace("running", {"a.txt": "old\n", "src/mod.py": "source\n", "same.txt": "same\n"})
    Paused(attach(daemon, root), first="echo new >a.txt; rm -r src; echo made >made.txt")


def unfiled_differences(daemon):
    """A second command makes a checkpoint, after which only the first one's differences lead to the old content."""
    root = workspace("unfiled", {"a.txt": "old\n", "src/mod.py": "source\n", "later.txt": "old\n"})
    ann = attach(daemon, root)
    first = "echo new >a.txt; rm -r src; echo made >made.txt"
    command = Paused(ann, first=first, then="echo later >later.txt; sleep 600")
    run(ann, ":")
    command.resume()
    eventually(lambda: (root / "later.txt").read_text() == "later\n")


def pending_journal(daemon):
    """Leaves the worker suspended when it has changed some of the files."""
    root = workspace("pending", {f"d/{number:03}": "old\n" for number in range(200)})
    attach(daemon, root)
    writer = daemon.connect(root, "--agent", "writer")
    writer.ok("Write", path="earlier.txt", content="earlier\n")
    [worker] = [psutil.Process(it["pid"]) for it in daemon.workers("writer") if it["lane"] == "write"]
    worker.suspend()
    writer.start("Sed", paths=["d"], pattern="old", replacement="new")

    def advance():  # in short steps, so that the change cannot finish unseen
        worker.resume()
        has_begun = any((root / "d/002").read_text() == "new\n" for _ in range(20))
        worker.suspend()
        return has_begun

    eventually(advance)
    assert list(root.rglob(".stockade-tmp-*")) and (root / "d/199").read_text() == "old\n"


def kill(daemon):
    """The agents are suspended first, or they would start another daemon, which would recover everything."""
    process = psutil.Process(daemon.status()["pid"])
    processes = [process, *process.children(recursive=True)]
    time.sleep(0.5)  # for the commands to be seen running after their last writes
    agents = [psutil.Process(agent.process.pid) for agent in daemon.agents]
    for agent in agents:
        agent.suspend()
    for victim in (process, *agents):
        victim.kill()
    eventually(lambda: all(is_gone(one.pid) for one in processes))


def exactly(member):
    """With the numbers that the stored data refers to, and that tar would round or drop."""
    if member.name.endswith(PASSING):
        return None
    status = os.lstat(PLACE / member.name)
    member.pax_headers["comment"] = f"{status.st_ino} {status.st_mtime_ns} {status.st_ctime_ns}"
    return member


def main(target):
    target.mkdir(parents=True)
    PLACE.mkdir()
    daemon = Daemon(PLACE / "home", CONFIGURATION)
    try:
        for record in (file_tools, commands, git_tools, worktree, own_files):
            record(daemon)
            daemon.close_agents()
        for record in (held_snapshot, running_command, unfiled_differences, pending_journal):
            record(daemon)
        kill(daemon)
        with tarfile.open(target / "stored.tar.xz", "w:xz") as archive:
            for name in sorted(os.listdir(PLACE)):
                archive.add(PLACE / name, name, filter=exactly)
    finally:
        daemon.close()
        shutil.rmtree(PLACE)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
