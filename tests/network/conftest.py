import pytest

from tests.network.servers import Site, make_certificate


@pytest.fixture(scope="session")
def certificate(tmp_path_factory):
    return make_certificate(tmp_path_factory.mktemp("certificate"))


@pytest.fixture
def site():
    with Site() as server:
        yield server


@pytest.fixture
def unlisted():
    with Site() as server:
        yield server
