import pytest

from tests.harness import user_environment


@pytest.fixture
def env(tmp_path):
    """A user's variables, with a home folder that the test may fill."""
    (tmp_path / "user").mkdir()
    return {"HOME": tmp_path / "user", "PATH": f"/usr/bin:/bin:{user_environment()['PATH']}"}


@pytest.fixture
def attach(connect, root, env):
    """`attach(*flags, at=root)` attaches an agent that may run any of these tests' programs."""
    allowed = "--allow-command=sh,git,poetry,pre-commit,ccache,gradle,java,redis-server,redis-cli"
    return lambda *flags, at=root, **more: connect(at, allowed, *flags, env=env | more)
