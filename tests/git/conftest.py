import pytest

from tests.git.servers import http_remote
from tests.git.support import GIT_BUILDS, User, path_with_git


@pytest.fixture(params=GIT_BUILDS)
def git_build(request, monkeypatch):
    """Puts one git first on PATH, for the tools, for plain git and for the servers."""
    monkeypatch.setenv("PATH", path_with_git(request.param))


@pytest.fixture
def user(tmp_path, git_build):
    return User(tmp_path / "home")


@pytest.fixture
def repo(user, root):
    """`root`, with one commit, and no identity in its own config."""
    return user.repository(root, {"a.txt": "one\n", "b.txt": "two\n"})


@pytest.fixture
def agent(connect, user, repo):
    return connect(repo, env=user.env)


@pytest.fixture
def asking(connect, user, repo):
    """An agent whose user is asked about protected files."""
    return connect(repo, env=user.env, approve="local")


@pytest.fixture
def served(user, tmp_path):
    """A folder with `project.git`, and `seed`, from which a colleague pushes to it."""
    folder = tmp_path / "served"
    seed = user.repository(folder / "seed", {"a.txt": "one\n"})
    user.git(folder, "clone", "--quiet", "--bare", seed, "project.git")
    user.git(seed, "remote", "add", "origin", folder / "project.git")
    return folder


@pytest.fixture
def http(served, user):
    with http_remote(served, user) as server:
        yield server


@pytest.fixture
def clone(http, user, root):
    user.git(root, "clone", "--quiet", f"{http.base}/project.git", ".")
    return root
