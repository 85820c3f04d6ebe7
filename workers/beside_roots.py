"""Saying where a write went that looks like one to the host: to `../x` in HOME or /tmp, or to `~/.bashrc`."""

import contextlib
import os
from collections.abc import Iterator, Mapping

from msgspec import Raw

from protocol.text import quoted, some
from protocol.workspace import PREFIX

_USERS_SETTINGS = (".bashrc", ".bash_profile", ".profile", ".zshrc", ".zshenv", ".zprofile", ".gitconfig")


class BesideRoots:
    """What one call finds in those folders. Make it before the call, and ask for `notes` before they are emptied."""

    def __init__(self, parents: Mapping[str, str], home: str) -> None:
        """Each folder with the host's path for it, or with "" if it does not last."""
        self._parents = parents
        self._home = home
        self._settings = _settings_in(home)
        self._before = {folder: _names_in(folder) for folder in parents}

    def notes(self, arguments: Raw) -> Iterator[str]:
        home, written = self._home, {name for name, _ in _settings_in(self._home) - self._settings}
        if written:
            yield (
                f"{some([quoted(f'~/{name}') for name in sorted(written)])} changed in the sandbox's own HOME. The "
                "user's is untouched: if they need this change, tell them. No call reads a shell's start-up files, "
                f"so pass variables in `envs`, and put programs in ~/{PREFIX}/bin, which is on PATH at `dir`."
            )
        for folder, on_host in self._parents.items():
            # Programs make the likes of `.cache` unasked.
            new = sorted(_names_in(folder) - self._before[folder] - written)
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


def _settings_in(home: str) -> set[tuple[str, int]]:
    """Each with the time of its last change."""
    found = set()
    for name in _USERS_SETTINGS:
        if os.access(path := f"{home}/{name}", os.W_OK):
            with contextlib.suppress(OSError):
                found.add((name, os.stat(path).st_ctime_ns))
    return found


def _names_in(folder: str) -> set[str]:
    with contextlib.suppress(OSError):  # a command may have closed or renamed it
        return set(os.listdir(folder))
    return set()
