import pytest

from tests.git.support import User


@pytest.fixture
def user(tmp_path):
    return User(tmp_path / "home")


@pytest.fixture
def repo(user, root):
    """`root`, with one commit, and no identity in its own config."""
    return user.repository(root, {"a.txt": "one\n", "b.txt": "two\n"})


@pytest.fixture
def agent(connect, user, repo):
    return connect(repo, env=user.env)
