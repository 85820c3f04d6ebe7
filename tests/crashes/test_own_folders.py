"""The daemon's own folders: made again when something removes them, and removed when nothing needs them."""

import os
import shutil
import time
from pathlib import Path

from tests.front.test_restarts import home_of
from tests.harness import eventually


def test_folders_that_a_cleaner_removes_are_made_again(own_daemon, root):
    agent = own_daemon.connect(root, "--agent", "tidy")
    agent.ok("Write", path="a", content="x")
    agent.ok("Changes")
    state = own_daemon.home / "state"
    [scratch] = (path for path in state.glob("scratch/*") if not path.name.startswith("tmp-"))
    for folder in (state / "undo", state / "scratch", state / "audit", Path(home_of(own_daemon).runtime_dir, "w")):
        shutil.rmtree(folder)
        assert agent.ok("Exec", command="echo", args=["runs"], sandbox="container") == "runs\n"
        agent.ok("Write", path=str(scratch / folder.name), content="kept")
        assert (scratch / folder.name).read_text() == "kept"
        assert folder.name in agent.ok("Changes", limit=1)
        agent.ok("Undo")
        own_daemon.connect(root).ok("Ls")


def test_histories_that_nobody_touches_are_swept_by_age(own_daemon, root, outside):
    own_daemon.connect(outside).ok("Write", path="a", content="x")
    undo = own_daemon.home / "state/undo"
    abandoned, long_ago = list(undo.rglob("*")), time.time() - 15 * 24 * 3600
    own_daemon.connect(root, "--agent", "stays").ok("Write", path="recent", content="x")
    own_daemon.close()
    shutil.rmtree(outside)
    for path in abandoned:
        os.utime(path, (long_ago, long_ago))

    agent = own_daemon.connect(root, "--agent", "stays")
    eventually(lambda: not any(path.exists() for path in abandoned), 20)
    assert "Write recent" in agent.ok("Changes")
