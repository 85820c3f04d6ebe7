"""Changing members of a JSON file with comments, by splicing its text, so that all else stays as it is."""

import json
import re
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from protocol.errors import SetupError
from protocol.text import one_line

_GAP = re.compile(r"(?:[ \t\r\n]+|//[^\r\n]*|/\*.*?\*/)*+", re.DOTALL)
_REST_OF_LINE = re.compile(r"(?:[ \t]+|//[^\r\n]*|/\*.*?\*/)*+", re.DOTALL)
_DECODER = json.JSONDecoder()
_MOST_DEPTH = 200


class _Member(NamedTuple):
    key: str
    start: int
    value: "_Node"
    comma: int | None


class _Node(NamedTuple):
    start: int
    end: int
    data: Any
    members: tuple[_Member, ...] = ()

    def member(self, key: str) -> _Member | None:
        """Of equal keys the last counts, as it does for the clients."""
        return next((member for member in reversed(self.members) if member.key == key), None)


class JsoncEditor:
    def __init__(self, path: str, text: str) -> None:
        self._path = one_line(path)
        self._newline = "\r\n" if "\r\n" in text else "\r" if "\r" in text else "\n"
        self._text = text
        if self._skip(0) == len(text):
            self._text += ("" if text[-1:] in "\r\n" else self._newline) + "{}" + self._newline
        self._top = self._parse()
        indent = self._indent_at(self._top.members[0].start) if self._top.members else ""
        self._step = indent or "  "

    @property
    def data(self) -> Any:
        return self._top.data

    def text(self) -> str:
        return self._text

    def update(self, path: tuple[str, ...], values: Mapping[str, Any], drop: Collection[str] = ()) -> None:
        """Set members of an object, which is made if need be."""
        for depth, key in enumerate(path):
            if self._object(path[:depth]).data.get(key) is None:
                self._set(self._object(path[:depth]), key, {})
        for key in drop:
            while member := self._object(path).member(key):
                self._remove(self._object(path), member)
        for key, value in values.items():
            if self._object(path).data.get(key) != value:
                self._set(self._object(path), key, value)

    def _object(self, path: tuple[str, ...]) -> _Node:
        node = self._top
        for key in path:
            member = node.member(key)
            assert member
            node = member.value
        if not isinstance(node.data, dict):
            raise self._error(node.start, "expected an object, in braces")
        return node

    def _set(self, parent: _Node, key: str, value: Any) -> None:
        if member := parent.member(key):
            self._splice((member.value.start, member.value.end, self._written(value, self._indent_at(member.start))))
            return
        outer = self._indent_at(parent.start)
        last = parent.members[-1] if parent.members else None
        on_own_line = last and re.search("[\r\n]", self._text[parent.start : last.start])
        indent = self._indent_at(last.start) if last and on_own_line else outer + self._step
        added = f"{self._newline}{indent}{json.dumps(key, ensure_ascii=False)}: {self._written(value, indent)}"
        # After any comment on the same line, which belongs to what is before it.
        after = parent.start + 1 if last is None else last.value.end if last.comma is None else last.comma + 1
        at = self._skip(after, _REST_OF_LINE)
        added += "," if last and last.comma is not None else ""
        added += self._newline + outer if at == parent.end - 1 else ""
        self._splice((at, at, added), *([(after, after, ",")] if last and last.comma is None else []))

    def _remove(self, parent: _Node, member: _Member) -> None:
        before = self._text[: member.start].rstrip(" \t")
        start, end = len(before), member.value.end
        edits = []
        if member.comma == end:
            end += 1
        elif member.comma is not None:
            edits.append((member.comma, member.comma + 1, ""))
        if before.endswith(self._newline) and self._text.startswith(self._newline, end):
            end += len(self._newline)
        edits.append((start, end, ""))
        if member.comma is None and len(parent.members) > 1 and (comma := parent.members[-2].comma):
            edits.append((comma, comma + 1, ""))
        self._splice(*edits)

    def _splice(self, *edits: tuple[int, int, str]) -> None:
        """The edits come last first, so that none moves the next."""
        for start, end, replacement in edits:
            self._text = self._text[:start] + replacement + self._text[end:]
        self._top = self._parse()

    def _written(self, value: Any, indent: str) -> str:
        step = None if isinstance(value, list) else self._step
        return json.dumps(value, indent=step, ensure_ascii=False).replace("\n", self._newline + indent)

    def _indent_at(self, at: int) -> str:
        line = self._text[max(self._text.rfind(mark, 0, at) for mark in "\r\n") + 1 : at]
        return line[: len(line) - len(line.lstrip(" \t"))]

    def _skip(self, at: int, pattern: re.Pattern[str] = _GAP) -> int:
        match = pattern.match(self._text, at)
        return match.end() if match else at

    def _parse(self) -> _Node:
        top = self._value(self._skip(0), 0)
        if (end := self._skip(top.end)) < len(self._text):
            raise self._error(end, "there is more after the closing brace")
        return top

    def _value(self, start: int, depth: int) -> _Node:
        closer = {"{": "}", "[": "]"}.get(self._text[start : start + 1])
        if closer is None:
            try:
                data, end = _DECODER.raw_decode(self._text, start)
            except ValueError:
                raise self._error(start, "expected a value, or a name in plain double quotes") from None
            return _Node(start, end, data)
        if depth > _MOST_DEPTH:
            raise self._error(start, "it is nested too deeply")
        members = []
        at = self._skip(start + 1)
        while not self._text.startswith(closer, at):
            key = value = self._value(at, depth + 1)
            if closer == "}":
                colon = self._skip(key.end)
                if not isinstance(key.data, str) or not self._text.startswith(":", colon):
                    raise self._error(at, "expected a name in double quotes, then a colon")
                value = self._value(self._skip(colon + 1), depth + 1)
            at = self._skip(value.end)
            comma = at if self._text.startswith(",", at) else None
            if comma is not None:
                at = self._skip(at + 1)
            elif not self._text.startswith(closer, at):
                raise self._error(value.end, f"expected `,` or `{closer}`")
            members.append(_Member(key.data, key.start, value, comma))
        if closer == "]":
            return _Node(start, at + 1, [member.value.data for member in members])
        return _Node(start, at + 1, {member.key: member.value.data for member in members}, tuple(members))

    def _error(self, at: int, cause: str) -> SetupError:
        line = self._text.count(self._newline[-1], 0, at) + 1
        return SetupError(f"{self._path}, line {line}: {cause}. Nothing was changed. Mend the file and try again.")
