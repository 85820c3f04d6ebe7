"""Keeping a client's copy of a file in step with the user's, without letting it plant what a later start would run."""

import contextlib
import json
import os
import stat
import tomllib
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

import tomlkit

from broker.connect.jsonc import JsoncEditor
from broker.launchers.confinement.own_files import Saved
from broker.policy.document import decode
from broker.policy.rewrite import encoded_like, exclusively, replace
from protocol.errors import SetupError
from sandbox.files import read_regular
from sandbox.git.layout import within_any

_MOST_BYTES = 256 << 20
_Change = tuple[tuple[str, ...], Any]
"""A value's keys, and the value. None removes it."""


class Copy:
    """One saved file. Sessions beside this one share a login whose tokens rotate, so changes go both ways."""

    def __init__(self, file: Saved, stand_in: int, project: Sequence[str]) -> None:
        """`stand_in` is a descriptor of the sandbox's folder, in which hostile code may have put anything."""
        self.lost: dict[str, None] = {}
        self.problem = ""
        self._file, self._stand_in, self._project = file, stand_in, project
        self._name = os.path.basename(file.path)
        self._known = b""
        """What the copy held when the two were last compared."""
        self._copy_stamp = self._users_stamp = _stamp("")

    def sync(self) -> None:
        """What fails, as on a file that is half written, is tried again the next time."""
        try:
            if (stamp := self._stamp_of_copy()) != self._copy_stamp:
                self._take(content := self._read_copy())
                self._known, self._copy_stamp = content, stamp
            elif (users := _stamp(os.path.realpath(self._file.path))) != self._users_stamp:
                self._give(read_regular(self._file.path, _MOST_BYTES), users)
            self.problem = ""
        except (OSError, SetupError, ValueError, TypeError, AttributeError, RecursionError) as error:
            self.problem = f"{self._file.path} was not saved: {error}"

    def _stamp_of_copy(self) -> object:
        return _stamp(self._name, self._stand_in)

    def _read_copy(self) -> bytes:
        try:
            descriptor = os.open(self._name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=self._stand_in)
        except FileNotFoundError:
            return b""
        with open(descriptor, "rb") as file:
            if not stat.S_ISREG(os.fstat(descriptor).st_mode):
                raise ValueError("it is no regular file")
            return file.read(_MOST_BYTES)

    def _give(self, content: bytes, users_stamp: object) -> None:
        folder, temporary = self._stand_in, f".stockade-{os.urandom(8).hex()}"
        with open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder), "wb") as file:
            file.write(content)
        stamp = _stamp(temporary, folder) if users_stamp else None
        if self._stamp_of_copy() == self._copy_stamp:  # else the client has just saved it, which comes first
            os.rename(temporary, self._name, src_dir_fd=folder, dst_dir_fd=folder)
            self._known, self._copy_stamp, self._users_stamp = content, stamp, users_stamp
            if users_stamp:
                return
            temporary = self._name
        os.unlink(temporary, dir_fd=folder)

    def _take(self, content: bytes) -> None:
        path = self._file.path
        with exclusively(path):
            was_current = _stamp(os.path.realpath(path)) == self._users_stamp
            users = read_regular(path, _MOST_BYTES)
            if self._file.keys is None:
                if content:
                    replace(path, content)
                elif self._stamp_of_copy() is None:  # as on logging out
                    with contextlib.suppress(FileNotFoundError):
                        os.unlink(path)
            elif content and (changes := list(self._kept_changes(content))):
                replace(path, encoded_like(users, _edited(path, decode(path, users), changes)))
            elif not content and self._known:
                raise ValueError("the client has emptied or removed it")
            if was_current:
                self._users_stamp = _stamp(os.path.realpath(path))

    def _kept_changes(self, content: bytes) -> Iterator[_Change]:
        path = self._file.path
        for keys, value in _changes(_data(path, self._known), _data(path, content)):
            is_named = any(self._matches(keys, pattern.split(".")) for pattern in self._file.keys or ())
            if is_named and not fnmatchcase(keys[0], self._file.never):
                yield keys, value
            elif fnmatchcase(".".join(keys), self._file.reported):
                self.lost[f"`{keys[0]}` in {path}"] = None

    def _matches(self, keys: Sequence[str], patterns: Sequence[str]) -> bool:
        return len(keys) >= len(patterns) and all(
            within_any(os.path.normpath(key), self._project) if pattern == "@" else fnmatchcase(key, pattern)
            for key, pattern in zip(keys, patterns, strict=False)
        )


def _stamp(path: str, folder: int | None = None) -> object:
    try:
        found = os.lstat(path, dir_fd=folder)
    except FileNotFoundError:
        return None
    return found.st_ino, found.st_mtime_ns, found.st_size


def _data(path: str, content: bytes) -> Any:
    text = decode(path, content)
    if path.endswith(".toml"):
        return tomllib.loads(text)
    try:
        return json.loads(text or "{}")
    except ValueError:  # this one takes comments, and is far slower
        return JsoncEditor(path, text).data


def _changes(old: Mapping[str, Any], new: Mapping[str, Any], above: tuple[str, ...] = ()) -> Iterator[_Change]:
    for key in {**old, **new}:
        before, after = old.get(key), new.get(key)
        if isinstance(after, dict):
            yield from _changes(before if isinstance(before, dict) else {}, after, (*above, key))
        elif before != after:
            yield (*above, key), after


def _edited(path: str, text: str, changes: Sequence[_Change]) -> str:
    """The user's comments stay."""
    try:
        document = tomlkit.parse(text) if path.endswith(".toml") else json.loads(text or "{}")
    except json.JSONDecodeError:
        editor = JsoncEditor(path, text)
        for (*above, key), value in changes:
            editor.update(tuple(above), {} if value is None else {key: value}, drop=[key] * (value is None))
        return editor.text()
    for (*above, key), value in changes:
        table: MutableMapping[str, Any] = document
        for name in above:
            table.setdefault(name, {})
            table = table[name]
        if value is None:
            table.pop(key, None)
        else:
            table[key] = value
    return tomlkit.dumps(document) if path.endswith(".toml") else json.dumps(document, indent=2) + "\n"
