import itertools

import pytest

from tests.files.places import Place


@pytest.fixture(scope="session")
def workspace(daemon, tmp_path_factory):
    """Two agents in one root. Each test works in a folder of its own."""
    root = tmp_path_factory.mktemp("files")
    agents = [daemon.connect(root, "--agent", f"files-{name}") for name in ("one", "two")]
    yield root, agents, itertools.count()
    for agent in agents:
        daemon.agents.remove(agent)
        agent.close()


@pytest.fixture(scope="session")
def new_place(workspace):
    root, agents, numbers = workspace

    def make(files=None):
        (folder := root / str(next(numbers))).mkdir()
        return Place(agents[0], folder).add(files or {})

    return make


@pytest.fixture
def here(new_place):
    return new_place()


@pytest.fixture
def other(workspace, here):
    """A second agent in the same folder."""
    return Place(workspace[1][1], here.folder)
