import pytest

from tests.clients.user import User

pytest.register_assert_rewrite("tests.clients.checks")


@pytest.fixture
def user(tmp_path):
    new = User(tmp_path)
    yield new
    new.close()
