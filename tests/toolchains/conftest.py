import pytest

from tests.toolchains.patience import daemon  # noqa: F401
from tests.toolchains.registries import Registry


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    with Registry(tmp_path_factory.mktemp("registry")) as served:
        yield served
