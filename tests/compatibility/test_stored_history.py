"""The histories that commit bd35e61 wrote still open whole, and so does what its daemon left when it was killed.

Each check looks at one workspace of the recording, through the tools and the command line alone.
"""

import itertools
import json
import os
import signal
import subprocess
import sys

import pytest

from tests.compatibility.recorded_history import unpacked, worktree_in
from tests.files.places import picture
from tests.harness import PATIENCE, Daemon

CHECKS = []
"""Each takes a daemon whose home is in `unpacked()`, and uses up one workspace there."""


def check(function):
    CHECKS.append(function)
    return function


class Workspace:
    def __init__(self, daemon, name, *flags):
        place = daemon.home.parent
        self.root, self.original = place / "work" / name, picture_without_git(place / "original" / name)
        self._daemon, self._flags = daemon, flags
        self.agent = daemon.connect(self.root, "--agent", "ann", *flags)

    def __getitem__(self, name):
        return (self.root / name).read_text()

    def listed(self):
        """Each change's number, agent and summary, oldest first."""
        rows = [row.split("\t") for row in self.agent.ok("Changes", all_agents=True).splitlines()]
        return [(int(number), agent, summary) for number, _, agent, summary in reversed(rows)]

    def assert_lists(self, *expected):
        """Each is an agent and some words of the summary, for the numbers from 1 on."""
        listed = self.listed()
        assert [row[:2] for row in listed] == [(number, row[0]) for number, row in enumerate(expected, 1)], listed
        for (_, _, summary), (_, *words) in zip(listed, expected, strict=True):
            assert all(word in summary for word in words), (summary, words)

    def assert_diff_has(self, *parts):
        patch = self._daemon.cli("diff", *self._flags, cwd=self.root).stdout
        assert [part for part in parts if part not in patch] == [], patch
        return patch

    def undo(self, change, **arguments):
        self.agent.ok("Undo", change=change, **arguments)

    def assert_needs_force(self, change):
        before = picture_without_git(self.root)
        assert self.agent.call("Undo", change=change).status == "conflict"
        assert picture_without_git(self.root) == before

    def assert_is_as_at_first(self):
        assert picture_without_git(self.root) == self.original


def picture_without_git(folder):
    return {name: entry for name, entry in picture(folder).items() if ".git" not in name.split("/")}


@check
def changes_of_file_tools(daemon):
    tools = Workspace(daemon, "tools")
    names = ("Rm junk.txt", "Edit", "Mv", "Chmod", "Touch", "Rm tree", "Write", "Undo", "Edit", "Write", "Undo")
    tools.assert_lists(*(("ann", name) for name in names))
    assert [number for number, _, summary in tools.listed() if "[undone]" in summary] == [7, 9, 10]
    patch = tools.assert_diff_has("-first\n+second\n", "rename from docs/a/guide.md\n", "new mode 100755", "tree/a.bin")
    assert "regretted" not in patch and "third" not in patch and "rewound" not in patch

    tools.undo(11)
    assert (tools["notes.md"], tools["new/deep/café.txt"]) == ("third\n", "rewound\n")
    tools.undo(8)
    assert tools["regretted.txt"] == "regretted\n"
    for number in (10, 9, 7, 6, 5, 4, 3, 2):
        tools.undo(number)
    del tools.original["junk.txt"]
    tools.assert_is_as_at_first()
    assert (tools.root / "stamp").stat().st_mtime == 1_600_000_000
    assert tools.agent.call("Undo", change=1).status == "failed"  # it was made with no_undo
    tools.assert_is_as_at_first()


@check
def changes_of_commands(daemon):
    commands = Workspace(daemon, "commands")
    commands.assert_lists(
        ("ann", "PythonRun", "a.txt", "b.bin", "made.txt"),
        ("ann", "src"),
        ("ann", "run.sh"),
        ("ann", "out/app.o"),
        ("ann", "shared.txt"),
        ("bob", "shared.txt"),
        ("ann", "served.txt"),
    )
    commands.assert_diff_has(
        "-old a.txt\n+new\n", "b.bin", "+made\n", "-old src/pkg/mod.py\n", "new mode 100755", "+overlapped\n"
    )
    for number, name in (7, "served.txt"), (6, "shared.txt"):  # a job's, and one that overlapped another agent's
        commands.assert_needs_force(number)
        commands.undo(number, force=True)
        assert commands[name] == f"old {name}\n"
    for number in (4, 3, 2, 1):
        commands.undo(number)
    commands.assert_is_as_at_first()


@check
def snapshots_of_git_tools(daemon):
    git = Workspace(daemon, "git")
    git.assert_lists(("ann", "GitRestore"), ("ann", "GitClean"))
    git.assert_diff_has("-work in progress\n+committed\n", "-untracked\n")
    git.agent.ok("Undo")
    git.agent.ok("Undo")
    git.assert_is_as_at_first()


@check
def a_worktree_and_its_history(daemon):
    folder = worktree_in(daemon.home.parent)
    checkout = Workspace(daemon, "checkout", "--worktree", "feature")
    listed = json.loads(daemon.cli("worktree", "list", "--json").stdout)
    known = {"name": "feature", "checkout": str(checkout.root), "folder": folder, "uncommitted": 2, "problem": ""}
    assert [{key: each[key] for key in known} for each in listed] == [known]
    checkout.assert_lists(("ann", "Edit a.txt"), ("ann", "made.txt"))
    checkout.assert_diff_has("-committed\n+edited\n", "+made\n")
    assert daemon.cli("undo", "--all", "--worktree", "feature", cwd=checkout.root).returncode == 0
    assert picture_without_git(folder) == checkout.original
    checkout.assert_is_as_at_first()


@check
def the_agents_own_files(daemon):
    own = Workspace(daemon, "own")
    assert "made-up-by-the-agent" in own.agent.ok("Cat", path=".env")
    assert "made-up-by-the-user" not in own.agent.call("Cat", path="users/.env").all
    own.assert_lists(("ann", "Write .env"), ("ann", "a.txt"))
    own.assert_diff_has("-old\n+new\n")
    own.agent.ok("PythonRun", code="import shutil; shutil.rmtree('nested/.git')")  # the user's would be read-only
    own.undo(2)
    own.undo(1)
    assert own["a.txt"] == "old\n" and not (own.root / ".env").exists()


@check
def a_snapshot_that_a_git_tool_held(daemon):
    held = Workspace(daemon, "held")
    assert not (held.root / "a.txt").exists()
    assert any(agent == "ann" and "GitRestore" in summary for _, agent, summary in held.listed())
    held.assert_diff_has("-work in progress\n")
    held.agent.ok("Undo", force=True)
    held.assert_is_as_at_first()


@check
def a_command_that_was_running(daemon):
    running = Workspace(daemon, "running")
    running.assert_lists(("ann", "PythonRun", "a.txt", "src", "made.txt"))
    assert "same.txt" not in running.assert_diff_has("-old\n+new\n", "-source\n", "+made\n")
    running.undo(1)
    running.assert_is_as_at_first()


@check
def a_command_with_differences_in_the_index(daemon):
    unfiled = Workspace(daemon, "unfiled")
    unfiled.assert_lists(("ann", "PythonRun", "a.txt", "src", "made.txt", "later.txt"))
    unfiled.assert_diff_has("-old\n+new\n", "-source\n", "+made\n", "-old\n+later\n")
    unfiled.undo(1)
    unfiled.assert_is_as_at_first()


@check
def a_file_tool_that_was_killed_half_way(daemon):
    pending = Workspace(daemon, "pending")
    pending.assert_lists(("writer", "Write earlier.txt"), ("writer", "Sed", "[interrupted]"))
    assert sorted(os.listdir(pending.root / "d")) == [f"{number:03}" for number in range(200)]
    assert (pending["d/002"], pending["d/199"]) == ("new\n", "old\n")
    assert "d/199" not in pending.assert_diff_has("+++ b/d/002\n@@ -1 +1 @@\n-old\n+new\n", "+earlier\n")
    pending.undo(2)
    pending.undo(1)
    pending.assert_is_as_at_first()


@pytest.fixture
def recorded():
    """A daemon that has not started yet, on a recording of its own."""
    with unpacked() as place:
        yield (daemon := Daemon(place / "home"))
        daemon.close()


@pytest.mark.parametrize("check", CHECKS)
def test_it_is_listed_shown_and_undone(recorded, check):
    check(recorded)


KILLED_MIGRATION = """
import itertools, os, signal, sys
import protocol.workspace as names
names.UNDO_STORE, names.PENDING = sys.argv[1], f"{sys.argv[1]}/pending"
from catalog.history.database import Database
from catalog.history.history import History
from protocol.limits import Limits

def counted(function, steps=itertools.count(1)):
    return lambda *args: os.kill(os.getpid(), signal.SIGKILL) if next(steps) == int(sys.argv[2]) else function(*args)

Database.run, os.unlink, os.rename = map(counted, (Database.run, os.unlink, os.rename))
History(Limits())
"""


def test_a_migration_that_is_killed_again_and_again_loses_nothing(recorded):
    """Each attempt dies some statements later than the last, until one gets through."""
    kills = 0
    for history in recorded.home.glob("state/undo/*/"):
        for step in itertools.count(3, 7):
            done = subprocess.run([sys.executable, "-c", KILLED_MIGRATION, history, str(step)], timeout=PATIENCE)
            if done.returncode != -signal.SIGKILL:
                break
            kills += 1
        assert done.returncode == 0 and not list(history.glob("*.change")) and not (history / "index").exists()
    assert kills > 15
    for one in CHECKS:
        one(recorded)
