"""One agent for a whole test module, and a fresh folder in its root for each test."""

import contextlib
import tempfile
from pathlib import Path

import pytest

from tests.harness import write_tree


@contextlib.contextmanager
def module_agent(daemon, tmp_path_factory, *flags, env=None):
    root = tmp_path_factory.mktemp("shared") / "proj"
    write_tree(root.with_name("proj-old"), {"secret.txt": "outside secret\n"})
    root.mkdir()
    agent = daemon.connect(root, *flags, env=env)
    yield agent
    daemon.agents.remove(agent)
    agent.close()


@pytest.fixture(scope="module")
def reader(daemon, tmp_path_factory):
    with module_agent(daemon, tmp_path_factory, "--levels", "readonly") as agent:
        yield agent


@pytest.fixture
def desk(reader):
    return Desk(reader)


class Desk:
    """An agent whose calls run in a folder of their own."""

    def __init__(self, agent):
        self.agent = agent
        self.folder = Path(tempfile.mkdtemp(dir=agent.root))
        self.outside = agent.root.with_name("proj-old")

    def write(self, files):
        return write_tree(self.folder, files)

    def call(self, tool, /, **arguments):
        return self.agent.call(tool, cwd=str(self.folder), **arguments)

    def ok(self, tool, /, **arguments):
        return self.agent.ok(tool, cwd=str(self.folder), **arguments)

    def lines(self, tool, /, **arguments):
        return self.ok(tool, **arguments).splitlines()

    def pipe(self, *steps):
        """The result of a chain of `(tool, arguments)`, each reading the one before."""
        chain = [
            {"tool": tool, "args": {"cwd": str(self.folder), **arguments}, "pipe": at > 0}
            for at, (tool, arguments) in enumerate(steps)
        ]
        return self.agent.call("RunChain", steps=chain)
