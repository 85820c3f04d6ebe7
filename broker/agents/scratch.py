"""Agents' scratch folders. One that holds something waits a week for its agent to return."""

import os
import shutil
import time
from collections.abc import Collection

from broker.store.home import folder_name
from protocol.errors import SetupError

_KEPT_S = 7 * 24 * 3600


class ScratchFolders:
    def __init__(self, parent: str) -> None:
        self._parent = parent

    def open(self, agent: str, root: str) -> str:
        folder = f"{self._parent}/{folder_name(agent, root)}"
        try:
            os.makedirs(folder, mode=0o700, exist_ok=True)
            os.utime(folder)
        except OSError as error:
            raise SetupError(f"Cannot create {folder}: {error.strerror}.") from None
        return folder

    def sweep(self, in_use: Collection[str]) -> None:
        """Blocks."""
        for name in os.listdir(self._parent) if os.path.isdir(self._parent) else ():
            folder = f"{self._parent}/{name}"
            try:
                abandoned = folder not in in_use and time.time() - os.lstat(folder).st_mtime > _KEPT_S
            except OSError:
                continue
            if abandoned:
                shutil.rmtree(folder, ignore_errors=True)
