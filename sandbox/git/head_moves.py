"""Telling that the user's own git has moved HEAD. Of all that an agent runs, only the git tools can write its log."""

import contextlib
import os
from collections.abc import Iterable

from protocol.workspace import is_within
from sandbox.git.layout import RepositoryPaths


class HeadMoves:
    def __init__(self, repositories: Iterable[RepositoryPaths]) -> None:
        self._logs = {found.top: f"{found.gitdir}/logs/HEAD" for found in repositories}
        self.forget()

    def forget(self) -> None:
        """After a git tool, whose moves do not count."""
        self._sizes = {}
        for top, log in self._logs.items():
            with contextlib.suppress(OSError):
                self._sizes[top] = os.lstat(log).st_size

    def first_around(self, path: str) -> tuple[str, str] | None:
        """The top of the repository that holds `path`, and the commit that its HEAD has left since then."""
        top = max((top for top in self._logs if is_within(path, top)), key=len, default="")
        with contextlib.suppress(OSError, KeyError):
            log = os.open(self._logs[top], os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
            try:
                commit = os.pread(log, 65, self._sizes[top]).partition(b" ")[0]
            finally:
                os.close(log)
            return (top, commit.decode()) if commit.isalnum() else None
        return None

    def is_busy(self) -> bool:
        """Whether a checkout may be under way, which moves HEAD last."""
        return any(os.path.exists(log.removesuffix("logs/HEAD") + "index.lock") for log in self._logs.values())
