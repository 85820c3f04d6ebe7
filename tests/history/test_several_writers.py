"""Undo never reverts somebody else's edit without `force`, though nothing tells who wrote a file."""

import time

import pytest

from tests.harness import PATIENCE, write_tree
from tests.history.support import Paused, run, shell


@pytest.fixture
def pair(connect, root):
    write_tree(root, {"a": "old\n", "b": "old\n", "c": "old\n", "dir/d": "old\n"})
    return connect(root, "--agent", "ann"), connect(root, "--agent", "bob")


def texts(root, *names):
    return [(root / name).read_text().strip() for name in names]


def test_file_tools_that_write_during_a_command_are_left_out_of_its_change(pair, root):
    ann, bob = pair
    command = Paused(ann, "echo ann > a", "echo ann > c")
    bob.ok("Write", path="b", content="bob", mode="overwrite")
    bob.ok("Chmod", paths=["b"], mode="700")
    bob.ok("Mv", source="dir", destination="moved")
    bob.ok("Write", path="new/file", content="bob")
    assert "Changed while it ran: `a`, `c`. Undo reverses it" in command.finish().remarks
    ann.ok("Undo")
    assert texts(root, "a", "b", "c", "moved/d", "new/file") == ["old", "bob", "old", "old", "bob"]


def test_an_edit_between_two_writes_of_a_command_is_kept(pair, root):
    ann, bob = pair
    command = Paused(ann, "echo first > a", "echo second > a")
    bob.ok("Edit", path="a", old="first", new="bob")
    command.finish()
    ann.ok("Undo")
    assert texts(root, "a") == ["bob"] and ann.call("Undo").status == "conflict"
    bob.ok("Undo")
    ann.ok("Undo")
    assert texts(root, "a") == ["old"]


def test_commands_of_two_agents_that_overlap_say_so_and_need_force(pair, root):
    ann, bob = pair
    command = Paused(ann, "echo ann > a")
    theirs = run(bob, "echo bob > b")
    assert "ran: `b`. That is unsure: it may include the work of `ann` (PythonRun)" in theirs.remarks, theirs
    ours = command.finish().remarks
    assert "ran: `b`. That is unsure" in ours and "ran: `a`. Undo reverses it" in ours, ours
    refused = ann.call("Undo")
    assert refused.status == "conflict" and "unsure" in refused.remarks and texts(root, "b") == ["bob"], refused
    assert "[needs force]" in ann.ok("Changes")
    ann.ok("Undo", force=True)
    assert texts(root, "a", "b") == ["ann", "old"]
    ann.ok("Undo")
    assert texts(root, "a") == ["old"]


def test_an_overlap_needs_no_force_if_nothing_was_written_during_it_or_the_agent_is_the_same(pair, root):
    ann, bob = pair
    command = Paused(ann, "echo ann > a", "echo ann > c")
    assert "Changed" not in run(bob, "true").remarks
    run(ann, "echo ann > b")
    assert "unsure" not in command.finish().remarks
    ann.ok("Undo", since="1")
    assert texts(root, "a", "b", "c") == ["old"] * 3


def test_an_agent_whose_workspace_lies_inside_counts_too(pair, connect, root):
    command = Paused(pair[0], "echo ann > a")
    connect(root / "dir", "--agent", "inner").ok("Write", path="d", content="inner", mode="overwrite")
    assert "`inner`" in command.finish().remarks
    assert pair[0].call("Undo").status == "conflict" and texts(root, "dir/d") == ["inner"]


def test_undo_stops_at_what_a_job_overwrote_and_force_brings_it_back(pair, root):
    ann, _ = pair
    ann.ok("Write", path="b", content="by a tool", mode="overwrite")
    job = Paused(ann, "echo job > a", "echo job > b", background=True)
    assert ann.ok("Changes").splitlines()[0].endswith("(PythonRun) ran: a [needs force]")
    stopped = ann.call("Undo", dry_run=True)
    assert stopped.status == "conflict" and "Change 2" in stopped.remarks and "change=1" in stopped.remarks, stopped
    ended = ann.call("JobWait", job=job.finish().facts["job"])
    assert "`a`, `b`" in ended.remarks and "Undo with `force` reverses it (change 2)" in ended.remarks, ended
    assert ann.call("Undo", change=2).status == "conflict"
    ann.ok("Undo", change=2, force=True)
    assert texts(root, "a", "b") == ["old", "by a tool"]


@pytest.mark.parametrize("second", ["tool", "command"])
@pytest.mark.parametrize("last", [":", "echo last >> a"])
def test_a_file_that_a_running_command_has_written_is_rewound_through_each_version(pair, root, second, last):
    ann, _ = pair
    command = Paused(ann, "echo first > a; mkdir made", last)
    if second == "tool":
        ann.ok("Edit", path="a", old="first", new="second")
        ann.ok("Write", path="made/file", content="")
    else:
        run(ann, "echo second > a; touch made/file")
    command.finish()
    shown = ann.call("Changes", diff=True)
    assert "\n-old\n+second\n" in shown.text and "another agent" not in shown.remarks, shown
    rewound = ann.call("Undo", since="1")
    assert rewound.status == "ok" and texts(root, "a") == ["old"] and not (root / "made").exists(), rewound


def test_what_changes_after_a_command_has_become_a_job_needs_force_unless_it_is_ignored(own_daemon, root):
    agent = own_daemon.connect(write_tree(root, {".gitignore": "*.o\n", "a": "old", "b": "old", "c": "old"}))
    run(agent, "true")
    own_daemon.configure("[limits]\npromote_after_s = 1\n")

    def promoted(then):
        command = Paused(agent, then=then)
        job = command.call.result(PATIENCE).facts["job"]
        time.sleep(1)  # its own time began a little after the call's
        return command, job

    def ended(result, job=None):
        job = job or result.facts.get("job")
        while result.status == "running":
            result = agent.call("JobWait", job=job)
        return result

    server, job = promoted(":")
    (root / "a").write_text("the user's")
    assert "`b`." in ended(agent.call("PythonRun", **shell("echo new > b"))).remarks
    assert "ran: `a`. That is unsure" in ended(server.finish(), job).remarks
    refused = agent.call("Undo")
    assert refused.status == "conflict" and texts(root, "a") == ["the user's"], refused
    build, job = promoted("touch built.o")
    assert "`built.o` (new). Undo reverses it" in ended(build.finish(), job).remarks


def test_commands_that_start_together_each_find_their_files_saved(connect, root):
    names = [f"file{number}" for number in range(6)]
    agent = connect(root)
    run(agent, "true")
    write_tree(root, {name: f"the user's {name}\n" for name in names})
    calls = [agent.start("PythonRun", code=f"import os; os.remove({name!r})") for name in names]
    assert {call.result(PATIENCE).status for call in calls} == {"ok"} and not list(root.glob("file*"))
    for _ in names:
        if len(list(root.glob("file*"))) < len(names):
            agent.ok("Undo")
    assert texts(root, *names) == [f"the user's {name}" for name in names]
