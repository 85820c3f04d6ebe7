"""A file for each command whose change is not yet in the history, so that the next daemon can record it."""

import contextlib
import os

from msgspec import DecodeError, Struct, msgpack

from protocol.checkpoints import WatchedCommand

_FORMAT = 1


class _Marker(Struct):
    format: int
    command: WatchedCommand


class Markers:
    """On a full disk there are none. The command still runs, and its change is recorded unless the daemon dies."""

    def __init__(self, history: str) -> None:
        self._folder = f"{history}/running"

    def save(self, command: WatchedCommand) -> None:
        with contextlib.suppress(OSError):
            if not os.path.isdir(self._folder):
                os.mkdir(self._folder, 0o700)
            # Not truncated first, which a kill could leave empty.
            descriptor = os.open(self._path(command), os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600)
            try:
                os.ftruncate(descriptor, os.write(descriptor, msgpack.encode(_Marker(_FORMAT, command))))
            finally:
                os.close(descriptor)

    def touch(self, command: WatchedCommand) -> None:
        """The file's time says when the command was last seen running."""
        with contextlib.suppress(OSError):
            os.utime(self._path(command))

    def remove(self, command: WatchedCommand) -> None:
        with contextlib.suppress(OSError):
            os.unlink(self._path(command))

    def left_over(self) -> list[WatchedCommand]:
        """The commands of an earlier daemon, oldest first."""
        commands = []
        with contextlib.suppress(OSError):
            for name in os.listdir(self._folder):
                with contextlib.suppress(OSError, DecodeError), open(f"{self._folder}/{name}", "rb") as file:
                    marker = msgpack.decode(file.read(), type=_Marker)
                    if marker.format == _FORMAT and marker.command.call == name:
                        commands.append(command := marker.command)
                        command.last_seen_ns = command.last_seen_ns or os.fstat(file.fileno()).st_mtime_ns
        return sorted(commands, key=lambda command: command.last_seen_ns)

    def _path(self, command: WatchedCommand) -> str:
        return f"{self._folder}/{command.call}"
