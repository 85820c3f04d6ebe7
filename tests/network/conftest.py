import subprocess
import sys

import pytest

from tests.harness import PATIENCE, Daemon
from tests.network.servers import REGISTRIES, Site, make_certificate

PUBLIC_NAMES = ("api.test", "other.test", "api.github.com", "api.acme.ghe.com", *REGISTRIES)
WITHOUT_DNS = """
from broker.egress import routing
async def finds_nothing(name): return []
routing.system_resolver = finds_nothing
from broker.cli import main
main()
"""


@pytest.fixture(scope="session")
def certificate(tmp_path_factory):
    return make_certificate(tmp_path_factory.mktemp("certificate"), *PUBLIC_NAMES)


@pytest.fixture(scope="session")
def daemon_without_dns(tmp_path_factory):
    """It can reach a public name only through an upstream proxy, so no test can reach the real host by mistake."""
    daemon = Daemon(tmp_path_factory.mktemp("home"))
    command = [sys.executable, "-I", "-c", WITHOUT_DNS, "serve", "--http", "127.0.0.1:0"]
    with subprocess.Popen(command, env=daemon.env, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline()
        yield daemon
        daemon.close()
        process.wait(PATIENCE)


@pytest.fixture
def offline(daemon_without_dns):
    yield daemon_without_dns
    daemon_without_dns.close_agents()


@pytest.fixture
def site():
    with Site() as server:
        yield server


@pytest.fixture
def unlisted():
    with Site() as server:
        yield server
