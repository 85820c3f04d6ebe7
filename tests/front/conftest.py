import pytest

from tests.front.wire import Serve
from tests.harness import Daemon


@pytest.fixture(scope="session")
def web(tmp_path_factory):
    """A daemon that serves HTTP. Tests add agents and tools to it, but never stop it."""
    daemon = Daemon(tmp_path_factory.mktemp("web"))
    try:
        yield Serve(daemon, "--http-name", "devbox.test")
    finally:
        daemon.close()


@pytest.fixture(autouse=True)
def close_new_clients(request):
    daemons = [request.getfixturevalue(name) for name in ("daemon", "web") if name in request.fixturenames]
    lists = [getattr(each, "daemon", each).agents for each in daemons]
    before = [len(agents) for agents in lists]
    yield
    for agents, count in zip(lists, before, strict=True):
        while len(agents) > count:
            agents.pop().close()
