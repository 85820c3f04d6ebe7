"""Storing each root's record of what its agents made, where no sandbox reaches it."""

import contextlib
import functools
import logging
import os
import weakref

from broker.policy.document import read_bytes
from broker.policy.rewrite import replace
from broker.store.home import Home, folder_name
from protocol.errors import SetupError
from sandbox.protection.own import OwnRecord

_log = logging.getLogger(__name__)


class OwnRecords:
    def __init__(self, home: Home) -> None:
        self._folder = f"{home.state_dir}/own"
        self._open: weakref.WeakValueDictionary[str, OwnRecord] = weakref.WeakValueDictionary()

    def of(self, root: str) -> OwnRecord:
        """Raises SetupError."""
        if (record := self._open.get(root)) is None:
            path = f"{self._folder}/{folder_name(root)}.json"
            stored = read_bytes(path) or b""
            try:
                record = self._open[root] = OwnRecord(root, stored, functools.partial(_save, path))
            except SetupError as error:
                raise SetupError(
                    f"Cannot use {path}: {error}. Without that file, the `.env` files and repositories that agents "
                    "made count as yours: remove it, or upgrade."
                ) from None
        return record


def _save(path: str, data: bytes) -> None:
    try:
        if data:
            os.makedirs(os.path.dirname(path), mode=0o700, exist_ok=True)
            replace(path, data, private=True)
            return
    except (SetupError, OSError) as error:
        _log.warning("What agents made will count as the user's once this daemon ends: %s", error)
    with contextlib.suppress(OSError):
        os.unlink(path)
