"""Changing one table of a TOML file, and keeping the rest as its owner wrote it."""

import re
import tomllib
from collections.abc import Collection, Mapping
from typing import Any

import tomlkit
from tomlkit.items import InlineTable

from broker.policy.document import Document, KeyPath, keys_on
from protocol.errors import SetupError
from protocol.text import one_line


class TomlEditor:
    """Each change is made twice: to the text, and to plain data. The text is released only if the two agree.

    tomlkit counts the comments above a table as part of the table before it, and would move or drop them. So
    whole tables come and go as lines of text wherever the file's style allows.
    """

    def __init__(self, path: str, text: str) -> None:
        self.data = Document(path, text).data
        self._path = one_line(path)
        self._newline = "\r\n" if "\r\n" in text else "\n"
        self._text = text.replace("\r\n", "\n")

    def update(self, path: KeyPath, values: Mapping[str, Any], drop: Collection[str] = ()) -> None:
        """Set keys of a table, which is made if need be. A key that is there with `-` for `_` keeps its spelling."""
        plain = self._plain(path)
        header = ".".join(tomlkit.key(key).as_string() for key in path)
        gap = "\n" * (2 - self._text[-2:].count("\n") if self._text.endswith("\n") else 2 * bool(self._text))
        if path and not plain:
            self._adopt(f"{self._text}{gap}[{header}]\n")
        document = tomlkit.parse(self._text)
        styled = _styled_table(document, path)
        for key in plain.keys() & drop:
            del styled[key], plain[key]
        for key, value in values.items():
            key = key.replace("_", "-") if key.replace("_", "-") in plain else key
            value = list(value) if isinstance(value, tuple) else value
            if plain.get(key) != value:
                styled[key], plain[key] = _styled_value(value), value
        self._text = document.as_string()

    def remove(self, path: KeyPath) -> None:
        """Remove a table and those beneath it. Lines that hold only a comment stay."""
        del self._plain(path[:-1])[path[-1]]
        kept: list[str] = []
        inside = False
        for line in re.findall(r".*\n|.+", self._text):
            is_header, keys = keys_on(line)
            if is_header and (inside := keys[: len(path)] == path) and kept[-1:] == ["\n"]:
                kept.pop()
            if not inside or line.lstrip()[:1] in "#":
                kept.append(line)
        if not self._adopt("".join(kept)):
            document = tomlkit.parse(self._text)
            del _styled_table(document, path[:-1])[path[-1]]
            self._text = document.as_string()

    def text(self) -> str:
        if not self._adopt(self._text):
            raise SetupError(f"Cannot make this change to {self._path} safely. It is as it was; edit it by hand.")
        return self._text.replace("\n", self._newline)

    def _adopt(self, text: str) -> bool:
        try:
            text.encode()
            agrees = repr(_canonical(tomllib.loads(text))) == repr(_canonical(self.data))
        except ValueError:
            return False
        if agrees:
            self._text = text
        return agrees

    def _plain(self, path: KeyPath) -> dict[str, Any]:
        plain = self.data
        for depth, key in enumerate(path, 1):
            plain = plain.setdefault(key, {})
            if not isinstance(plain, dict):
                raise SetupError(f"In {self._path}, `{'.'.join(path[:depth])}` is not a table. Mend it and try again.")
        return plain


def _styled_table(table: Any, path: KeyPath) -> Any:
    for key in path:
        if key not in table:
            table[key] = tomlkit.inline_table() if isinstance(table, InlineTable) else tomlkit.table()
        table = table[key]
    return table


def _styled_value(value: Any) -> Any:
    if isinstance(value, dict):
        inline = tomlkit.inline_table()
        inline.update(value)
        return inline
    if isinstance(value, list):
        array = tomlkit.array()
        array.extend(value)
        return array.multiline(len(str(value)) > 100)
    return value


def _canonical(value: Any) -> Any:
    """Without order, and without empty tables, which come and go with the tables that they hold."""
    if not isinstance(value, dict):
        return value
    items = ((key, _canonical(item)) for key, item in sorted(value.items()))
    return {key: item for key, item in items if item != {}}
