"""Each agent's scratch folder and /tmp. One that holds something waits a week for its agent to return."""

import contextlib
import os
import time
from collections.abc import Collection

from broker.agents.agent import Agent
from broker.store.home import Home, folder_name
from broker.store.lasting import WorkspaceStore, remove_tree
from protocol.errors import SetupError
from sandbox.files import entries

_KEPT_S = 7 * 24 * 3600


class ScratchFolders:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._parent = f"{home.state_dir}/scratch"

    def start_afresh_if_new(self, root: str) -> str:
        """Where the HOME of an earlier project at this path went, if there was one."""
        try:
            return WorkspaceStore.of(self._home, root).start_afresh_if_new(root)
        except OSError as error:
            raise SetupError(
                f"Cannot set aside the HOME of an earlier project at {root}: {error.strerror}. Run `stockade clean`."
            ) from None

    def open(self, agent: str, root: str) -> tuple[str, str]:
        """Returns its scratch folder and its /tmp."""
        folders = (f"{self._parent}/{folder_name(agent, root)}", WorkspaceStore.of(self._home, root).tmp_of(agent))
        for folder in folders:
            try:
                os.makedirs(folder, mode=0o700, exist_ok=True)
                os.utime(folder)
            except OSError as error:
                raise SetupError(f"Cannot create {folder}: {error.strerror}.") from None
        return folders

    def installed_in(self, root: str) -> str:
        return WorkspaceStore.of(self._home, root).installed

    def leave(self, *folders: str) -> bool:
        """Remove those that are empty, and start the others' week. Returns whether none is left."""
        for folder in folders:
            with contextlib.suppress(OSError):
                os.utime(folder)
                os.rmdir(folder)
        return not any(map(os.path.lexists, folders))

    def sweep(self, present: Collection[Agent]) -> None:
        """Blocks. Also frees the HOME of each workspace that has long been without commands."""
        in_use = {folder for agent in present for folder in (agent.scratch, agent.tmp)}
        for folder in (entry.path for entry in entries(self._parent)):
            with contextlib.suppress(OSError):
                if folder not in in_use and time.time() - os.lstat(folder).st_mtime > _KEPT_S:
                    remove_tree(folder)
        for store in WorkspaceStore.all(self._home):
            with contextlib.suppress(OSError):
                store.free_abandoned()
