"""Sandboxes with more protected and hidden paths than bubblewrap should mount."""

import os
import subprocess

import psutil
import pytest

from sandbox.bubblewrap import covers, mounts
from tests.growth import trees
from tests.harness import write_tree
from tests.sandbox.box import Box

LOOK = """
cat packages/*/.env
for package in packages/p0 packages/p39; do
    echo x > $package/.env
    for try in "touch $package/.vscode/x" "mv $package/.vscode $package/x" "rm $package/.env" "touch $package/new"; do
        $try 2>/dev/null && echo $try
    done
done
cat packages/p7/.vscode/settings.json
"""
SEEN = ["touch packages/p0/new", "touch packages/p39/new", "{}"]


@pytest.mark.parametrize("covered_later", [True, False])
def test_they_are_guarded_alike_whoever_mounts_them(root, monkeypatch, covered_later):
    if not covered_later:
        monkeypatch.setattr(covers, "_PROGRAM", ("/bin/false",))
    sizes, real = [], mounts.mountable
    monkeypatch.setattr(mounts, "mountable", lambda views: sizes.append(len(views)) or real(views))
    write_tree(trees.packages(root, 40), {os.fsdecode(b"packages/a b\n\xff/.env"): trees.SECRET})
    box = Box(root)
    assert trees.without_stand_ins(box.says(LOOK)).splitlines() == SEEN
    assert (root / "packages/p0/.env").read_text() == trees.SECRET
    assert len(box.plan.views) - sizes[-1] == (81 if covered_later else 0)


def test_a_command_never_runs_in_a_sandbox_that_was_given_up(root, monkeypatch):
    """Even if that sandbox outlives bubblewrap, as it does when it has not yet asked to die with it."""
    monkeypatch.setattr(covers, "_PROGRAM", ("/bin/false",))
    monkeypatch.setattr(subprocess.Popen, "kill", lambda _: None)
    Box(trees.packages(root, 20)).says("echo ran >> runs")
    assert (root / "runs").read_text() == "ran\n"


def test_a_path_that_has_gone_or_become_a_link_is_left_out(root, outside):
    box = Box(trees.packages(root, 40))
    write_tree(outside, {".vscode/private": "private"})
    (root / "packages/p1/.env").unlink()
    (root / "packages/p2").rename(root / "moved")
    (root / "packages/p2").symlink_to(outside)
    assert box.says(f"ls -A packages/p1; ! ls {outside}/.vscode 2>/dev/null").split() == [".vscode", "index.js"]
    assert not (root / "packages/p1/.env").exists()


def test_more_than_bubblewrap_takes_cost_the_daemon_no_descriptor_each(own_daemon, root):
    own_daemon.configure("[limits]\ncheckpoint_bytes = 0\n")
    agent, last = own_daemon.connect(trees.packages(root, 1600), *trees.PROGRAMS), "packages/p1599"
    assert (
        trees.without_stand_ins(agent.ok("Exec", command="cat", args=[f"{last}/.env", f"{last}/.vscode/settings.json"]))
        == "{}"
    )
    assert agent.call("Exec", command="touch", args=[f"{last}/.vscode/x"]).status == "failed"
    # Up to 256 follow hidden files in case their folders are moved.
    assert psutil.Process(own_daemon.status()["pid"]).num_fds() < 256 + 100
