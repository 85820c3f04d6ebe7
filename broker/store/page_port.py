"""The ports at which a tab of `stockade ui` may be waiting with a key that lasts. Whoever listens there is sent it."""

from pathlib import Path

from broker.store.home import Home

_UNDER_COMPOSE = 8760


def keep_port(home: Home, port: int) -> None:
    Path(home.state_dir, f"ui.port.{port}").touch()


def is_page_port(home: Home, port: int) -> bool:
    return port == _UNDER_COMPOSE or Path(home.state_dir, f"ui.port.{port}").exists()
