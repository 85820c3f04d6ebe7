"""Changing a file that someone else may be reading, or changing too."""

import contextlib
import fcntl
import os
import stat
import tempfile
from collections.abc import Iterator

from broker.policy.document import encoding_of
from protocol.errors import SetupError
from protocol.text import one_line


@contextlib.contextmanager
def exclusively(path: str) -> Iterator[None]:
    """Locks the file's folder, which outlasts the file's replacement and needs no lock file."""
    try:
        os.makedirs(folder := os.path.dirname(os.path.realpath(path)), mode=0o700, exist_ok=True)
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    except OSError as error:
        raise _unwritable(path, error) from None
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def encoded_like(old: bytes, text: str) -> bytes:
    mark, encoding = encoding_of(old)
    return mark + text.encode(encoding)


def replace(path: str, data: bytes, *, private: bool = False, in_workspace: bool = False) -> None:
    """Atomic. A link stays a link. The file keeps its owner and mode; a new or `private` one is 0600.

    `in_workspace`, where an agent could plant a link, none is followed, and a new file is 0644.
    """
    target = path if in_workspace else os.path.realpath(path)
    try:
        descriptor, temporary = tempfile.mkstemp(dir=os.path.dirname(target), prefix=".stockade-")
        try:
            with open(descriptor, "wb") as file:
                os.fchmod(descriptor, 0o644 if in_workspace else 0o600)
                with contextlib.suppress(FileNotFoundError):
                    old = os.stat(target)
                    os.fchmod(descriptor, stat.S_IMODE(old.st_mode) & (0o700 if private else 0o777))
                    with contextlib.suppress(PermissionError):
                        os.fchown(descriptor, old.st_uid, old.st_gid)
                file.write(data)
                file.flush()
                os.fsync(descriptor)
            os.replace(temporary, target)
        except BaseException:
            os.unlink(temporary)
            raise
    except OSError as error:
        raise _unwritable(path, error) from None


def _unwritable(path: str, error: OSError) -> SetupError:
    return SetupError(f"Cannot write {one_line(path)}: {error.strerror}. It is as it was.")
