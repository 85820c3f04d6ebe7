"""Finding and ending an agent's worktree, as its user would."""

import json
from pathlib import Path

from tests.harness import eventually


def folder_of(daemon, name):
    (found,) = [each for each in daemon.status()["worktrees"] if each["name"] == name]
    return Path(found["folder"])


def summary_of(daemon, name):
    (found,) = [each for each in json.loads(daemon.cli("worktree", "list", "--json").stdout) if each["name"] == name]
    return found


def once_unused(daemon, *arguments):
    """`stockade worktree`, once the agent that has just left is gone."""
    return eventually(lambda: "is working in it" not in (done := daemon.cli("worktree", *arguments)).stderr and done)


def remove(daemon, name):
    return once_unused(daemon, "remove", name)
