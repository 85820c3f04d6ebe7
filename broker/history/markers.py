"""A file for each command whose change is not yet in the history, so that the next daemon can record it."""

import contextlib
import os

from msgspec import DecodeError, Struct, msgpack

from protocol.history import WatchedCommand

_FORMAT = 1


class _Marker(Struct):
    format: int
    command: WatchedCommand


class Markers:
    def __init__(self, history: str) -> None:
        self._folder = f"{history}/running"

    def save(self, command: WatchedCommand) -> None:
        """Raises OSError."""
        if not os.path.isdir(self._folder):
            os.mkdir(self._folder, 0o700)
        with open(f"{self._folder}/{command.call}", "wb", buffering=0) as file:
            file.write(msgpack.encode(_Marker(_FORMAT, command)))

    def touch(self, command: WatchedCommand) -> None:
        """The file's time says when the command was last seen running."""
        with contextlib.suppress(OSError):
            os.utime(f"{self._folder}/{command.call}")

    def remove(self, command: WatchedCommand) -> None:
        with contextlib.suppress(OSError):
            os.unlink(f"{self._folder}/{command.call}")

    def left_over(self) -> list[WatchedCommand]:
        """The commands of an earlier daemon, oldest first."""
        commands = []
        with contextlib.suppress(OSError):
            for entry in sorted(os.scandir(self._folder), key=lambda entry: entry.stat().st_mtime_ns):
                with open(entry.path, "rb") as file:
                    try:
                        commands.append(command := msgpack.decode(file.read(), type=_Marker).command)
                        command.last_seen_ns = command.last_seen_ns or entry.stat().st_mtime_ns
                    except DecodeError:  # the daemon died as it wrote this, so the command never began
                        os.unlink(entry.path)
        return commands
