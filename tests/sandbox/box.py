"""One-shot commands in a real sandbox, without a daemon."""

import contextlib
import subprocess

from protocol.levels import Level
from protocol.workspace import Workspace
from sandbox.bubblewrap import spawn
from sandbox.plan.model import Request
from sandbox.planner import build_plan
from sandbox.protection.watch import Watcher
from tests.harness import PATIENCE, write_tree

SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"


class Box:
    def __init__(self, root, level="dir", env=None, workspace=None, guards=None, **fields):
        self.root = root
        env = {"PATH": SYSTEM_PATH, "HOME": "/home/someone", **(env or {})}
        self.request = Request(
            level=Level(level),
            workspace=Workspace(root=str(root), **(workspace or {})),
            env=tuple((name, str(value)) for name, value in env.items()),
            **fields,
        )
        self.plan = build_plan(self.request, guards or scanned(self.request.workspace))

    def run(self, script):
        argv = ["/bin/sh", "-c", script]
        done = spawn.run(self.plan, argv, cwd=str(self.root), timeout=PATIENCE, inherit=True)
        return subprocess.CompletedProcess(script, done.returncode, done.stdout.decode(), done.stderr.decode())

    def says(self, script):
        done = self.run(script)
        assert done.returncode == 0, done
        return done.stdout.strip()

    def can(self, script):
        return self.run(script).returncode == 0


def scanned(workspace):
    with contextlib.closing(Watcher()) as watcher, contextlib.closing(watcher.watch(workspace)) as watch:
        watch.refresh()
        return watch.guards


def write_programs(folder, scripts):
    write_tree(folder, {name: f"#!/bin/sh\n{body}\n" for name, body in scripts.items()})
    for name in scripts:
        (folder / name).chmod(0o755)


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(target)
