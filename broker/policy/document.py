"""Reading a user's TOML file, with errors that name the file, the line and the cause."""

import difflib
import os
import re
import stat
import tomllib
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from catalog.fs.encoding import unicode_form
from protocol.errors import SetupError
from protocol.limits import MIB
from protocol.text import one_line, quoted, toml_hint

KeyPath = tuple[str, ...]
Reader = Callable[[Any], Any]
"""Turns a value as written into the value meant, or raises Mistake."""

_MOST_BYTES = 16 * MIB
_KEY_PART = r"""\s*+(?:[\w-]++|"[^"\n]*+"|'[^'\n]*+')\s*+"""
_KEY_LINE = re.compile(rf"\s*+(\[\[?)?({_KEY_PART}(?:\.{_KEY_PART})*)[\]=]")


class Mistake(Exception):
    """A value is wrong. `path` grows as the error travels out through the tables that hold it."""

    path: KeyPath = ()


@contextmanager
def under(*keys: str) -> Iterator[None]:
    try:
        yield
    except Mistake as mistake:
        mistake.path = (*keys, *mistake.path)
        raise


def unknown(what: str, word: str, known: Collection[str]) -> Mistake:
    close = difflib.get_close_matches(word.lower(), known, 1)
    hint = f"Did you mean `{close[0]}`?" if close else f"Use one of: {', '.join(known)}."
    return Mistake(f"{quoted(word)} is not {what}. {hint}")


def table(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise Mistake("Expected a table, such as a `[section]` or `{ key = value }`.")
    return value


def read_table(value: Any, readers: Mapping[str, Reader]) -> dict[str, Any]:
    """Keys may be written with `-` or `_`; the result has `_`."""
    found = {}
    for written, item in table(value).items():
        key = written.replace("-", "_")
        with under(written):
            if key not in readers:
                raise unknown("a key here", key, readers)
            if key in found:
                raise Mistake("It is given twice, with `-` and with `_`. Keep one.")
            found[key] = readers[key](item)
    return found


def read_bytes(path: str) -> bytes | None:
    """None if there is no such file."""
    try:
        if not stat.S_ISREG((found := os.stat(path)).st_mode) or found.st_size > _MOST_BYTES:
            raise SetupError(f"{one_line(path)} is not a regular file of at most 16 MiB.")
        with open(path, "rb") as file:
            return file.read()
    except FileNotFoundError:
        if os.path.islink(path):
            raise SetupError(f"{one_line(path)} is a link to a file that is missing. Mend or remove it.") from None
        return None
    except OSError as error:
        raise SetupError(f"Cannot read {one_line(path)}: {error.strerror}.") from None


def encoding_of(data: bytes) -> tuple[bytes, str]:
    """The byte-order mark, if any, and the encoding of what follows it."""
    found = unicode_form(data)
    return found.bom, found.codec if found.bom else "utf-8"


def decode(path: str, data: bytes) -> str:
    mark, encoding = encoding_of(data)
    try:
        return data.removeprefix(mark).decode(encoding)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise SetupError(f"{one_line(path)}, line {line}: this is not UTF-8 text. Save the file as UTF-8.") from None


def keys_on(line: str) -> tuple[bool, KeyPath]:
    """Whether a line looks like a table's header, and the dotted key that it starts with."""
    if not (match := _KEY_LINE.match(line)):
        return False, ()
    return bool(match[1]), tuple(part.strip().strip("\"'") for part in re.findall(_KEY_PART, match[2]))


class Document:
    def __init__(self, path: str, text: str) -> None:
        self._path = one_line(path)
        self._lines = text.split("\n")
        try:
            self.data = tomllib.loads(text)
        except (ValueError, RecursionError) as error:
            raise self._syntax_error(str(error)) from None

    def take_version(self, newest: int) -> None:
        """A file without `version` is of version 1."""
        version = self.data.pop("version", 1)
        with self.locating(), under("version"):
            if type(version) is not int or version < 1:
                raise Mistake(f"Expected a whole number. Write `version = {newest}`.")
            if version > newest:
                raise Mistake(f"The file has format {version}, and this Stockade reads up to {newest}. Upgrade it.")

    @contextmanager
    def locating(self) -> Iterator[None]:
        """Turn a Mistake into a SetupError that says where it is."""
        try:
            yield
        except Mistake as mistake:
            key = f"{one_line('.'.join(mistake.path))}: " if mistake.path else ""
            raise SetupError(f"{self._path}, line {self._line_of(mistake.path)}: {key}{mistake}") from None

    def _syntax_error(self, message: str) -> SetupError:
        place = re.search(r" \(at line (\d+), column \d+\)", message)
        line = int(place[1]) if place else len("\n".join(self._lines).rstrip().split("\n"))
        cause = one_line(message[: place.start()] if place else message)
        if hint := toml_hint("\n".join(self._lines), message):
            cause += hint
        elif "\0" in self._lines[line - 1]:
            cause += ". Save the file as UTF-8"
        elif cause == "Invalid value":
            cause += '. Text needs quotes, as in `key = "text"`'
        return SetupError(f"{self._path}, line {line}: not valid TOML: {cause}.")

    def _line_of(self, path: KeyPath) -> int:
        """The first line that spells the most of `path`. tomllib keeps no positions."""
        path = tuple(key.replace("-", "_") for key in path)
        section: KeyPath = ()
        best, depth = 1, 0
        for number, line in enumerate(self._lines, 1):
            is_header, keys = keys_on(line.replace("-", "_"))
            if is_header:
                section = keys
            else:
                keys = section + keys
            if len(shared := keys[: len(path)]) > depth and shared == path[: len(shared)]:
                best, depth = number, len(shared)
        return best
