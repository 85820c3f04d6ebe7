"""One file's entry in a patch, in git's format.

An `exact` entry is for `git apply`. The other form is for reading: it has no binary data or giant lines, and its
control characters are marked.
"""

import base64
import hashlib
import os
import re
import stat
import string
import zlib
from typing import NamedTuple

from catalog.fs.diffs import NOTHING, hunks_between
from protocol.text import one_line

_DRIVES_A_TERMINAL = re.compile(r"[\x00-\x08\x0b\x0e-\x1f\x7f-\x9f\udc80-\udc9f]|\r(?!\n)")
_ODD_IN_A_NAME = re.compile(rb'[^ -~]|["\\]')
_LINE_BYTES = 52
_BATCH_BYTES = 1000 * _LINE_BYTES
_LENGTH_LETTERS = string.ascii_uppercase + string.ascii_lowercase


class Blob(NamedTuple):
    """A file or a link as git sees it. Mode 0 stands for none."""

    mode: int = 0
    data: bytes = b""

    @property
    def id(self) -> str:
        whole = b"blob %d\0%b" % (len(self.data), self.data)
        return hashlib.sha1(whole, usedforsecurity=False).hexdigest() if self.mode else "0" * 40

    @property
    def is_binary(self) -> bool:
        return b"\0" in self.data

    @property
    def text(self) -> str:
        return self.data.decode(errors="surrogateescape")


def git_mode(mode: int) -> int:
    """0 for what git does not track."""
    if stat.S_ISREG(mode):
        return 0o100755 if mode & stat.S_IXUSR else 0o100644
    return stat.S_IFLNK if stat.S_ISLNK(mode) else 0


def renamed(old_name: str, name: str, *, exact: bool) -> bytes:
    spelt = _quoted if exact else one_line
    heading = _heading(spelt(f"a/{old_name}"), spelt(f"b/{name}"))
    return f"{heading}similarity index 100%\nrename from {spelt(old_name)}\nrename to {spelt(name)}\n".encode()


def changed(name: str, old: Blob, new: Blob, *, exact: bool) -> bytes:
    if old.mode and new.mode and stat.S_IFMT(old.mode) != stat.S_IFMT(new.mode):
        return changed(name, old, Blob(), exact=exact) + changed(name, Blob(), new, exact=exact)
    spelt = _quoted if exact else one_line
    names = spelt(f"a/{name}"), spelt(f"b/{name}")
    entry = _heading(*names) + _modes(old, new)
    if exact and (old_id := old.id) != (new_id := new.id):
        entry += f"index {old_id}..{new_id}{f' {old.mode:o}' if old.mode == new.mode else ''}\n"
    if old.data != new.data:
        entry += (_exact_body if exact else _readable_body)(_labels(names, old, new), old, new)
    return entry.encode(errors="surrogateescape")


def _exact_body(labels: str, old: Blob, new: Blob) -> str:
    if old.is_binary or new.is_binary:
        return _binary(old, new)
    hunks = hunks_between(old.text, new.text, exact=True)
    # A patch reaches terminals too, through `cat` or `tee`. In binary form it applies just the same.
    return _binary(old, new) if _DRIVES_A_TERMINAL.search(hunks) else labels + hunks


def _readable_body(labels: str, old: Blob, new: Blob) -> str:
    if old.is_binary or new.is_binary:
        return f"Binary file: {len(old.data):,} bytes before, {len(new.data):,} now\n"
    return labels + "\n".join(map(one_line, re.split(r"\r?\n", hunks_between(old.text, new.text, exact=False))))


def _heading(old_name: str, new_name: str) -> str:
    return f"diff --git {old_name} {new_name}\n"


def _modes(old: Blob, new: Blob) -> str:
    if not old.mode:
        return f"new file mode {new.mode:o}\n"
    if not new.mode:
        return f"deleted file mode {old.mode:o}\n"
    return "" if old.mode == new.mode else f"old mode {old.mode:o}\nnew mode {new.mode:o}\n"


def _labels(names: tuple[str, str], old: Blob, new: Blob) -> str:
    return f"--- {names[0] if old.mode else NOTHING}\n+++ {names[1] if new.mode else NOTHING}\n"


def _quoted(name: str) -> str:
    """As a C string. git itself leaves a name with a space bare, but cannot read every such name back."""
    escaped = _ODD_IN_A_NAME.sub(lambda match: b"\\%03o" % match[0][0], os.fsencode(name)).decode()
    return f'"{escaped}"' if escaped != name or " " in name else name


def _binary(old: Blob, new: Blob) -> str:
    """Both ways, so that `git apply --reverse` works."""
    return f"GIT binary patch\n{_literal(new.data)}{_literal(old.data)}"


def _literal(data: bytes) -> str:
    packed = zlib.compress(data, zlib.Z_BEST_SPEED)
    lines = []
    for start in range(0, len(packed), _BATCH_BYTES):  # encoding line by line is slower
        batch = packed[start : start + _BATCH_BYTES]
        encoded = base64.b85encode(batch, pad=True).decode()
        for at in range(0, len(batch), _LINE_BYTES):
            length = _LENGTH_LETTERS[min(_LINE_BYTES, len(batch) - at) - 1]
            lines.append(f"{length}{encoded[at // 4 * 5 : (at + _LINE_BYTES) // 4 * 5]}\n")
    return f"literal {len(data)}\n{''.join(lines)}\n"
