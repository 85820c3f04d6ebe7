"""One file's entry in a patch, in git's format: exact for `git apply`, and marked up for reading."""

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
    def text(self) -> str:
        return self.data.decode(errors="surrogateescape")


class FilePatch(NamedTuple):
    exact: bytes
    readable: str
    """Without binary data or giant lines, and with control characters marked."""


def git_mode(mode: int) -> int:
    """0 for what git does not track."""
    if stat.S_ISREG(mode):
        return 0o100755 if mode & stat.S_IXUSR else 0o100644
    return stat.S_IFLNK if stat.S_ISLNK(mode) else 0


def renamed(old_name: str, name: str) -> FilePatch:
    def entry(old: str, new: str, heading: str) -> str:
        return f"{heading}similarity index 100%\nrename from {old}\nrename to {new}\n"

    exact = entry(_quoted(old_name), _quoted(name), _heading(_quoted(f"a/{old_name}"), _quoted(f"b/{name}")))
    old_name, name = one_line(old_name), one_line(name)
    return FilePatch(exact.encode(), entry(old_name, name, _heading(f"a/{old_name}", f"b/{name}")))


def changed(name: str, old: Blob, new: Blob) -> FilePatch:
    if old.mode and new.mode and stat.S_IFMT(old.mode) != stat.S_IFMT(new.mode):
        removal, creation = changed(name, old, Blob()), changed(name, Blob(), new)
        return FilePatch(removal.exact + creation.exact, removal.readable + creation.readable)
    exact_names = _quoted(f"a/{name}"), _quoted(f"b/{name}")
    readable_names = one_line(f"a/{name}"), one_line(f"b/{name}")
    exact, readable = (_heading(*names) + _modes(old, new) for names in (exact_names, readable_names))
    if old.id != new.id:
        exact += f"index {old.id}..{new.id}{f' {old.mode:o}' if old.mode == new.mode else ''}\n"
    if b"\0" in old.data or b"\0" in new.data:
        if old.data != new.data:
            exact += _binary(old, new)
            readable += f"Binary file: {len(old.data):,} bytes before, {len(new.data):,} now\n"
    elif old.data != new.data:
        hunks = hunks_between(old.text, new.text, exact=True)
        # A patch reaches terminals too, through `cat` or `tee`. In binary form it applies just the same.
        exact += _binary(old, new) if _DRIVES_A_TERMINAL.search(hunks) else _labels(exact_names, old, new) + hunks
        lines = re.split(r"\r?\n", hunks_between(old.text, new.text, exact=False))
        readable += _labels(readable_names, old, new) + "\n".join(map(one_line, lines))
    return FilePatch(exact.encode(errors="surrogateescape"), readable)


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
