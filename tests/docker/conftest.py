import pytest

from tests.engine import Engine
from tests.harness import make_repository, write_tree
from tests.toolchains.patience import daemon  # noqa: F401

PERMISSIONS = ("--permissions", "file:read,file:write,system:exec,docker")


@pytest.fixture(scope="session")
def engine():
    with Engine() as own:
        own.image = own.small_image()
        yield own


@pytest.fixture
def root(root):
    make_repository(root, {"README": "hello\n", "sub/.vscode/tasks.json": "{}"})
    return write_tree(root, {".env": "TOKEN=hunter2\n"})


@pytest.fixture
def operator(connect, root, engine):
    """`operator(*flags)` attaches an agent that may use the tests' engine."""

    def attach(*flags):
        return connect(root, *PERMISSIONS, *flags, env={"DOCKER_HOST": engine.host})

    yield attach
    if containers := engine.docker("ps", "--all", "--quiet").split():
        engine.docker("rm", "--force", *containers)


@pytest.fixture
def agent(operator):
    return operator()
