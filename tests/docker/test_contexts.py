"""The tools use the engine that the user's own `docker` would."""

import pytest

from tests.docker.conftest import PERMISSIONS


@pytest.fixture
def home(tmp_path, engine):
    """As Docker Desktop leaves it, with a second context whose engine is not running."""
    socket = tmp_path / "u/.docker/desktop/docker.sock"
    socket.parent.mkdir(parents=True)
    socket.symlink_to(engine.host.removeprefix("unix://"))
    for name, host in (("desktop-linux", socket), ("stopped", tmp_path / "none.sock")):
        context(engine, tmp_path / "u", "create", name, f"--docker=host=unix://{host}")
    context(engine, tmp_path / "u", "use", "desktop-linux")
    return tmp_path / "u"


def context(engine, home, *args):
    engine.docker("context", *args, env={"DOCKER_CONFIG": str(home / ".docker"), "DOCKER_HOST": ""})


def test_the_current_context_is_followed(connect, root, engine, home):
    agent = connect(root, *PERMISSIONS, env={"HOME": home, "DOCKER_HOST": ""})
    assert engine.image in agent.ok("DockerImages", sandbox="container")
    assert engine.image in agent.ok("DockerImages")
    context(engine, home, "use", "stopped")
    assert "No Docker engine" in agent.call("DockerImages").remarks


def test_variables_come_before_the_current_context(connect, root, engine, home, outside):
    def images(**env):
        return connect(root, *PERMISSIONS, env={"HOME": home, "DOCKER_HOST": "", **env}).call("DockerImages")

    assert engine.image in images(HOME=outside, DOCKER_CONFIG=home / ".docker").text
    assert "No Docker engine" in images(DOCKER_CONTEXT="stopped").remarks
    assert engine.image in images(DOCKER_CONTEXT="stopped", DOCKER_HOST=engine.host).text
    assert "`absent` does not exist" in images(DOCKER_CONTEXT="absent").remarks
    (home / ".docker").rename(root / "config")
    assert "agent can write" in images(DOCKER_CONFIG=root / "config").remarks
