"""Saying where `../x` went, when a root lies right in HOME or /tmp, which cannot be read-only."""

import contextlib
import os
from collections.abc import Iterator, Mapping

from msgspec import Raw

from protocol.text import quoted, some


class BesideRoots:
    """What one call finds in those folders. Make it before the call, and ask for `notes` before they are emptied."""

    def __init__(self, parents: Mapping[str, str]) -> None:
        """Each folder with the host's path for it, or with "" if it does not last."""
        self._parents = parents
        self._before = {folder: _names_in(folder) for folder in parents}

    def notes(self, arguments: Raw, home: str) -> Iterator[str]:
        for folder, on_host in self._parents.items():
            # Programs make the likes of `.cache` unasked.
            new = sorted(_names_in(folder) - self._before[folder])
            new = [name for name in new if not name.startswith(".") or os.fsencode(name) in bytes(arguments)]
            if not new:
                continue
            names, place = some([quoted(f"{folder}/{name}") for name in new], 3), "HOME" if folder == home else folder
            fate = (
                f"the agent's lasting {place}, not to the host's. The user finds that in {quoted(on_host, 1000)}"
                if on_host
                else f"this call's own {place}, not to the host's, and is gone. Undo brings back what was moved there"
            )
            yield f"What it wrote beside the workspace ({names}) went to {fate}."


def _names_in(folder: str) -> set[str]:
    with contextlib.suppress(OSError):  # a command may have closed or renamed it
        return set(os.listdir(folder))
    return set()
