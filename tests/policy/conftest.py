import pytest

from broker.store.home import Home


@pytest.fixture
def home(tmp_path):
    """Stockade's folders, for tests that need no daemon."""
    folder = tmp_path / "stockade-home"
    (folder / "tools").mkdir(parents=True)
    (folder / "state").mkdir()
    return Home(str(folder), f"{folder}/state", f"{folder}/cache")


@pytest.fixture
def config(home, tmp_path):
    return tmp_path / "stockade-home" / "config.toml"
