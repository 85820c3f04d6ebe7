"""Where one daemon keeps its files."""

import hashlib
import os
import pwd
import stat
from typing import NamedTuple

from protocol.setup_error import SetupError

# A unix socket's path ends at 107 bytes, and workers' endpoints lie two names below the runtime folder.
_RUNTIME_BASE = "/tmp"


def folder_name(*parts: str) -> str:
    """The name of the folder that is kept for a workspace, or for an agent in one."""
    return hashlib.sha256(os.fsencode("\0".join(parts))).hexdigest()[:20]


def _usual(kind: str, default: str) -> str:
    """By the XDG rules. Importing platformdirs for this would make a short command half as long again."""
    if not os.path.isabs(folder := os.environ.get(f"XDG_{kind}_HOME", "")):
        try:
            folder = f"{os.environ.get('HOME') or pwd.getpwuid(os.getuid()).pw_dir}/{default}"
        except KeyError:
            raise SetupError("This user has no home folder. Set HOME or STOCKADE_HOME.") from None
    return os.path.realpath(f"{folder}/stockade")


class Home(NamedTuple):
    config_dir: str
    state_dir: str
    cache_dir: str

    @classmethod
    def current(cls) -> "Home":
        if folder := os.environ.get("STOCKADE_HOME"):
            folder = os.path.realpath(os.path.expanduser(folder))
            return cls(folder, f"{folder}/state", f"{folder}/cache")
        return cls(_usual("CONFIG", ".config"), _usual("STATE", ".local/state"), _usual("CACHE", ".cache"))

    @property
    def runtime_dir(self) -> str:
        """Sockets. It does not depend on the environment, which clients often strip."""
        identity = hashlib.sha256(os.fsencode(self.state_dir)).hexdigest()[:12]
        return f"{_RUNTIME_BASE}/stockade-{os.getuid()}-{identity}"

    @property
    def private(self) -> tuple[str, ...]:
        """The folders that no agent may reach."""
        return (*self, self.runtime_dir)

    def create(self) -> None:
        try:
            for folder in self.private:
                os.makedirs(folder, mode=0o700, exist_ok=True)
        except OSError as error:
            raise SetupError(
                f"Cannot create {error.filename}: {error.strerror}. Set STOCKADE_HOME to a writable folder."
            ) from None
        found = os.lstat(self.runtime_dir)
        if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o077:
            raise SetupError(f"{self.runtime_dir} is not a private folder of yours. Remove it and try again.")

    def require_room(self) -> None:
        """Raise SetupError if the state folder exists and takes no more data."""
        import tempfile

        if os.path.isdir(self.state_dir):
            try:
                with tempfile.TemporaryFile(dir=self.state_dir, buffering=0) as file:
                    file.write(b"x")
            except OSError as error:
                raise SetupError(
                    f"Cannot write in {self.state_dir}: {error.strerror}. The audit log and Undo need that folder."
                ) from None
