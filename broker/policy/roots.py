"""Which folders may be an agent's roots."""

import contextlib
import glob
import os
import pwd
from collections.abc import Collection, Iterator
from pathlib import Path

from broker.policy.config import config_path
from broker.store.home import Home
from broker.store.worktrees import WorktreeStore
from protocol.errors import SetupError
from protocol.text import is_unicode, quoted
from protocol.workspace import is_within

CHECKOUT = "@checkout"
"""As a root: the top of the checkout that the agent starts in. A client picks its worktree only as it starts."""

_KERNEL_FOLDERS = ("/proc", "/sys", "/dev")
_ADVICE = "Name a project's folder instead."


class Roots:
    def __init__(self, home: Home, user_home: str | None = None) -> None:
        """`user_home` is the caller's HOME, which may not be the daemon's."""
        self.worktrees = WorktreeStore(home)
        # A policy file may be a link into a folder of dotfiles, where an agent could then rewrite it.
        files = [config_path(home), f"{home.config_dir}/tools", *glob.glob(f"{glob.escape(home.config_dir)}/tools/*")]
        links = [path for path in files if os.path.islink(path)]
        self._private = [os.path.realpath(path) for path in (*home.private, *links)]
        self._private += [step for path in links for step in _links_on_the_way(path)]
        homes = [user_home, os.environ.get("HOME")]
        with contextlib.suppress(KeyError):  # a container's uid may have no entry
            homes.append(pwd.getpwuid(os.getuid()).pw_dir)
        self._homes = [os.path.realpath(folder) for folder in homes if folder and folder.startswith("/")]

    def absolute(self, written: str, base: str) -> str:
        """Clients start servers without a shell, so `~` arrives as it was typed."""
        if self._homes and written.partition("/")[0] == "~":
            return self._homes[0] + written[1:]
        return os.path.join(base, os.path.expanduser(written))

    def checkout(self, cwd: str) -> str | None:
        """The top of the git checkout that holds `cwd`, unless that cannot be a root, as a home folder under git."""
        start = Path(cwd).resolve()
        top = next((folder for folder in (start, *start.parents) if os.path.lexists(folder / ".git")), None)
        if top is None or self._problem(str(top)):
            return None
        # Anyone can make a `.git` in a shared folder, and must not widen another user's root by it.
        return str(top) if (top / ".git").lstat().st_uid in (os.getuid(), top.stat().st_uid) else None

    def checked(self, flag: str, path: str, *, or_file: bool = False) -> str:
        """`path` with its links resolved."""
        real = os.path.realpath(path)
        if problem := self._problem(real, or_file):
            raise SetupError(f"{quoted(real, 1000)} cannot be a root ({flag}): {problem}")
        return real

    def _problem(self, real: str, or_file: bool = False) -> str | None:
        if real == "/":
            return f"it is the whole file system. {_ADVICE}"
        if not is_unicode(real):
            return "its path is not valid UTF-8. Rename the folder."
        if real in self._homes:
            return f"it is the home folder, which holds your keys and settings. {_ADVICE}"
        for folder in self._private:
            if is_within(folder, real) or (is_within(real, folder) and not self.worktrees.holds(real)):
                return (
                    f"it overlaps {quoted(folder, 1000)}, where Stockade keeps its policy, sockets or audit log. "
                    "Name another folder, or set STOCKADE_HOME to one outside it."
                )
        if any(is_within(folder, real) for folder in self._homes):
            return f"it contains the home folder. {_ADVICE}"
        if any(is_within(real, folder) for folder in _KERNEL_FOLDERS) and not real.startswith("/dev/shm/"):
            return f"it belongs to the kernel. {_ADVICE}"
        if not (os.path.exists if or_file else os.path.isdir)(real):
            return f"it {'is not a folder' if os.path.exists(real) else 'does not exist'}. {_ADVICE}"
        return None


def refuse_planted_link(flag: str, path: str, writable: Collection[str]) -> None:
    """Paths are resolved again on each reload, so a link that the agent can rewrite would let it pick its own."""
    if link := planted_link(path, writable):
        raise SetupError(
            f"{flag}: {quoted(path, 1000)} goes through the link {quoted(link, 1000)}, "
            "which the agent could point elsewhere. Name the link's target."
        )


def planted_link(path: str, writable: Collection[str]) -> str | None:
    return next((link for link in _links_on_the_way(path) if any(is_within(link, it) for it in writable)), None)


def _links_on_the_way(path: str, hops: int = 40) -> Iterator[str]:
    folder = "/"
    for name in path.split("/"):
        entry = os.path.join(folder, name)
        if hops and os.path.islink(entry):
            yield entry
            yield from _links_on_the_way(os.path.join(folder, os.readlink(entry)), hops - 1)
        folder = os.path.realpath(entry)
