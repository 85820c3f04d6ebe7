"""Changing one table of a TOML file, and keeping the rest as its owner wrote it."""

import tomllib
from collections.abc import Collection, Mapping
from typing import Any

from broker.policy.document import Document, KeyPath
from protocol.errors import SetupError
from protocol.text import one_line


class TomlEditor:
    """Each change is made twice: with tomlkit, and to plain data. The text is released only if the two agree."""

    def __init__(self, path: str, text: str) -> None:
        import tomlkit  # slow to import, and the daemon only reads

        self._path = one_line(path)
        self._crlf = "\r\n" in text
        self.data = Document(path, text).data
        self._document = tomlkit.parse(text.replace("\r\n", "\n"))

    def update(self, path: KeyPath, values: Mapping[str, Any], drop: Collection[str] = ()) -> None:
        """Set keys of a table, which is made if need be. A key that is there with `-` for `_` keeps its spelling."""
        styled, plain = self._table(path)
        for key in plain.keys() & drop:
            del styled[key], plain[key]
        for key, value in values.items():
            key = key.replace("_", "-") if key.replace("_", "-") in plain else key
            value = list(value) if isinstance(value, tuple) else value
            if plain.get(key) != value:
                styled[key], plain[key] = _styled(value), value

    def remove(self, path: KeyPath) -> None:
        """tomlkit counts the comments above the next table as this one's, so those are put back."""
        import tomlkit

        styled, plain = self._table(path[:-1])
        kept = _closing_comments(styled[path[-1]])
        before = self._document.as_string()
        del styled[path[-1]], plain[path[-1]]
        after = self._document.as_string()
        if kept and after.count(kept) < before.count(kept):
            rest = before[before.index(kept, _first_difference(before, after)) + len(kept) :]
            head = after.removesuffix(rest) if after.endswith(rest) else after
            self._document = tomlkit.parse(head + kept + after[len(head) :])

    def text(self) -> str:
        text = self._document.as_string()
        try:
            text.encode()
            agrees = repr(_canonical(tomllib.loads(text))) == repr(_canonical(self.data))
        except ValueError:
            agrees = False
        if not agrees:
            raise SetupError(f"Cannot make this change to {self._path} safely. It is as it was; edit it by hand.")
        return text.replace("\n", "\r\n") if self._crlf else text

    def _table(self, path: KeyPath) -> tuple[Any, dict[str, Any]]:
        import tomlkit

        styled: Any = self._document
        plain = self.data
        for depth, key in enumerate(path, 1):
            if key not in plain:
                inline = isinstance(styled, tomlkit.items.InlineTable)
                styled[key] = tomlkit.inline_table() if inline else tomlkit.table(is_super_table=depth < len(path))
                plain[key] = {}
            if not isinstance(plain[key], dict):
                raise SetupError(f"In {self._path}, `{'.'.join(path[:depth])}` is not a table. Mend it and try again.")
            styled, plain = styled[key], plain[key]
        return styled, plain


def _styled(value: Any) -> Any:
    import tomlkit

    if isinstance(value, dict):
        inline = tomlkit.inline_table()
        inline.update(value)
        return inline
    if isinstance(value, list):
        array = tomlkit.array()
        array.extend(value)
        return array.multiline(len(str(value)) > 100)
    return value


def _closing_comments(table: Any) -> str:
    from tomlkit.items import Table

    closing: list[str] = []
    for key, item in reversed(table.value.body if isinstance(table, Table) else []):
        if key is not None:
            closing.insert(0, _closing_comments(item))
            break
        closing.insert(0, item.as_string())
    return "".join(closing).lstrip("\n")


def _first_difference(one: str, other: str) -> int:
    """The start of the first line that differs."""
    at = next((at for at, pair in enumerate(zip(one, other, strict=False)) if pair[0] != pair[1]), len(other))
    return one.rfind("\n", 0, at) + 1


def _canonical(value: Any) -> Any:
    """Without order, and without empty tables, which come and go with the tables that they hold."""
    if isinstance(value, dict):
        return sorted((key, _canonical(item)) for key, item in value.items() if item != {})
    return value.replace("\r\n", "\n") if isinstance(value, str) else value
