import os

import pytest
from hypothesis import HealthCheck, settings

from tests.harness import Daemon

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
os.environ.pop("DBUS_SESSION_BUS_ADDRESS", None)  # no test's question is for the desktop of whoever runs it


SLOW_FOLDERS = {"clients", "deployment", "docker", "load", "toolchains"}
SLOW_FILES = {"test_every_tool.py", "test_users.py", "test_damage.py", "test_promise.py", "test_conformance.py"}


def pytest_itemcollected(item):
    if item.path.parent.name in SLOW_FOLDERS or item.path.name in SLOW_FILES:
        item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def daemon(tmp_path_factory):
    """Shared between tests, so never stopped, killed or configured by one."""
    shared = Daemon(tmp_path_factory.mktemp("home"))
    yield shared
    shared.close()


@pytest.fixture
def own_daemon(tmp_path):
    own = Daemon(tmp_path / "stockade-home")
    yield own
    own.close()


@pytest.fixture
def root(tmp_path):
    (tmp_path / "proj").mkdir()
    return tmp_path / "proj"


@pytest.fixture
def outside(tmp_path):
    """A sibling of `root` whose name starts with the root's."""
    (tmp_path / "proj-old").mkdir()
    return tmp_path / "proj-old"


@pytest.fixture
def connect(daemon):
    """`connect(root, *flags, env=None, approve="all")` attaches an agent for this test."""
    before = len(daemon.agents)
    yield daemon.connect
    while len(daemon.agents) > before:
        daemon.agents.pop().close()


@pytest.fixture
def agent(connect, root):
    return connect(root)


@pytest.fixture
def approved(daemon):
    """Makes a call that must ask, says yes in a terminal, and repeats it. Returns the prompt and the result."""

    def call(agent, tool, /, **arguments):
        asked = agent.call(tool, **arguments)
        assert asked.status == "approval_required", asked
        prompt = daemon.cli("approvals").stdout
        assert daemon.cli("approve", asked.facts["approval"]).returncode == 0
        return prompt, agent.call(tool, **arguments)

    return call
