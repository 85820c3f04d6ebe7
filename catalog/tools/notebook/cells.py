"""A notebook file, edited as text, so that all but the changed values stay byte for byte."""

import hashlib
import json
import os
import re
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple, Self

from catalog.confinement import locate
from catalog.context import Context
from catalog.editing.document import Document, Span, encode
from catalog.fs.encoding import UTF8, detect, sample_of
from catalog.fs.names import meant
from catalog.fs.reading import open_bytes
from catalog.fs.views import stamp_of
from protocol.errors import Failed, OverLimit
from protocol.limits import MIB
from protocol.text import quoted, size

_MOST_BYTES = 64 * MIB
_EMPTY = b'{\n "cells": [],\n "metadata": {},\n "nbformat": 4,\n "nbformat_minor": 5\n}\n'
_GAP = re.compile(r"[ \t\r\n]*")
_ID = re.compile(r"[\w-]{1,64}")
_BYTEWISE = "latin-1"
_DECODER = json.JSONDecoder()


def joined(value: object) -> str:
    """The format stores text as a string or as a list of lines."""
    if isinstance(value, list) and all(isinstance(line, str) for line in value):
        return "".join(value)
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


class _Member(NamedTuple):
    """Of a JSON object or array. It starts with its key, if it has one."""

    key: str
    value: Any
    start: int
    value_start: int
    end: int


def _members(text: str, opening: int, read: Callable[[str, int], tuple[Any, int]]) -> tuple[list[_Member], int]:
    """With their end. `read` is given a key and the place of its value, and returns what to keep of it and its end."""
    members, is_object, at = list[_Member](), text[opening] == "{", _past(text, opening + 1)
    while not text.startswith("}" if is_object else "]", at):
        key, start = "", (at := _past(text, at, "," * bool(members)))
        if is_object:
            _past(text, at, '"')
            key, at = _DECODER.raw_decode(text, at)
            at = _past(text, _past(text, at), ":")
        value, end = read(key, at)
        members.append(_Member(key, value, start, at, end))
        at = _past(text, end)
    return members, at + 1


def _past(text: str, at: int, mark: str = "") -> int:
    """The place after `mark`, which must be there, and any space."""
    if not text.startswith(mark, at) or not (gap := _GAP.match(text, at + len(mark))):
        raise json.JSONDecodeError(f"Expecting {mark!r}", text, at)
    return gap.end()


class Cell(NamedTuple):
    number: int
    fields: dict[str, Any]

    @property
    def type(self) -> str:
        return joined(self.fields.get("cell_type", ""))

    @property
    def source(self) -> str:
        return joined(self.fields.get("source", ""))

    @property
    def digest(self) -> str:
        """Of its type and source. Running it changes neither."""
        return hashlib.sha256(json.dumps([self.type, self.source]).encode()).hexdigest()[:16]

    @property
    def id(self) -> str:
        """Formats before 4.5 have none, so there a cell is known by what it holds."""
        own = self.fields.get("id")
        return own if isinstance(own, str) and _ID.fullmatch(own) else self.digest[:6]


class NotebookFile:
    """Its cells are as they were loaded, and it takes one edit. Only their places and ids are kept, for memory's sake.

    For the same reason, UTF-8 is held `bytewise`, as Latin-1: one emoji would make the text four times as large.
    """

    def __init__(self, document: Document, stamp: str, *, bytewise: bool = False) -> None:
        self.document = document
        self.stamp = stamp
        self._bytewise = bytewise
        self._text = text = document.plain
        self._whole = whole = _parsed(text, document.name)
        self._array = whole["cells"]
        self._items: list[_Member] = self._array.value
        self.count = len(self._items)
        minor = self._value(whole.get("nbformat_minor"))
        self._has_ids = isinstance(minor, int) and minor >= 5
        layout = re.match(r'\s*\{[ \t]*(?:\n([ \t]*))?\s*"(?:[^"\\]|\\.)*"(\s*: *)', text)
        self._indent, self._colon = layout.groups() if layout else (" ", ": ")
        self._comma = "," + " " * (self._indent is None and self._colon != ":")

    @classmethod
    def load(cls, path: str, ctx: Context, *, creates: bool = False) -> Self:
        notes: list[str] = []
        if creates and path.lower().endswith(".ipynb") and not os.path.lexists(meant(path, ctx, [])):
            return cls(Document(locate(path, ctx.cwd).target, _EMPTY, ctx), "")
        with open_bytes(path, ctx, notes) as file:
            status, stamp = os.fstat(file.fileno()), stamp_of(file.fileno())
            if status.st_size > _MOST_BYTES:
                raise OverLimit(
                    f"{quoted(path)} is {size(status.st_size)}, and notebooks are read up to {size(_MOST_BYTES)}. "
                    "Cat reads any part of it."
                )
            bytewise, target = detect(sample_of(file)) == UTF8, locate(file.name, ctx.cwd).target
            file.seek(0)
            document = Document(target, file.read(status.st_size), ctx, _BYTEWISE if bytewise else None, status)
        document.notes += notes
        if creates and _is_blank(document.text):  # as Touch or an editor's "New file" leaves it
            document.replace([Span(0, len(document.plain), _EMPTY.decode())])
        return cls(document, stamp, bytewise=bytewise)

    @property
    def metadata(self) -> object:
        return self._value(self._whole.get("metadata"))

    @cached_property
    def ids(self) -> list[str]:
        return [item.value or self.cell(number).id for number, item in enumerate(self._items, 1)]

    def cell(self, number: int) -> Cell:
        return Cell(number, self._value(self._items[number - 1]))

    def insert(self, after: int, kind: str, source: str) -> Cell:
        fields: dict[str, Any] = {"cell_type": kind, "metadata": {}, "source": source.splitlines(keepends=True)}
        if self._has_ids:  # not at random, since an approval holds only while the preview stays the same
            fields["id"] = hashlib.sha256(self.document.data + f"{after} {source}".encode()).hexdigest()[:8]
        fields |= {"execution_count": None, "outputs": []} if kind == "code" else {}
        array, items = self._array, self._items
        new, separator = self._dumped(dict(sorted(fields.items())), 2), self._comma + self._break(2)
        if not items:
            span = Span(array.value_start, array.end, f"[{self._break(2)}{new}{self._break(1)}]")
        elif after:
            span = Span(items[after - 1].end, items[after - 1].end, separator + new)
        else:
            span = Span(items[0].start, items[0].start, new + separator)
        self._put(span)
        return Cell(after + 1, fields)

    def delete(self, cell: Cell) -> None:
        array, items, index = self._array, self._items, cell.number - 1
        if len(items) == 1:
            span = Span(array.value_start, array.end, "[]")
        elif index:
            span = Span(items[index - 1].end, items[index].end, "")
        else:
            span = Span(items[0].start, items[1].start, "")
        self._put(span)

    def replace(self, cell: Cell, kind: str, source: str) -> Cell:
        """Outputs go, since they came from other code."""
        fields = {**cell.fields, "cell_type": kind}
        if source != cell.source:
            fields["source"] = source if isinstance(fields.get("source"), str) else source.splitlines(keepends=True)
        fields |= {"execution_count": None, "outputs": []}
        for key in ("attachments",) if kind == "code" else ("execution_count", "outputs"):
            fields.pop(key, None)
        item = self._items[cell.number - 1]
        text = self._source(item)
        old = _members(text, 0, lambda _, at: _DECODER.raw_decode(text, at))[0]
        kept = {one.key: text[one.start : one.end] for one in old}
        members = [
            kept[key]
            if key in kept and cell.fields[key] is fields[key]
            else json.dumps(key) + self._colon + self._dumped(fields[key], 3)
            for key in (sorted(fields) if list(kept) == sorted(kept) else fields)
        ]
        body = (self._comma + self._break(3)).join(members)
        self._put(Span(item.start, item.end, f"{{{self._break(3)}{body}{self._break(2)}}}"))
        return Cell(cell.number, fields)

    def _source(self, member: _Member) -> str:
        text = self._text[member.value_start : member.end]
        return text.encode(_BYTEWISE).decode(errors=UTF8.errors) if self._bytewise else text

    def _value(self, member: _Member | None) -> Any:
        return member and json.loads(self._source(member))

    def _put(self, span: Span) -> None:
        new = encode(span.new, UTF8, self.document.name).decode(_BYTEWISE) if self._bytewise else span.new
        self.document.replace([span._replace(new=new)])

    def _break(self, depth: int) -> str:
        return "" if self._indent is None else "\n" + self._indent * depth

    def _dumped(self, value: object, depth: int) -> str:
        """Jupyter writes other characters than ASCII as they are, but some programs escape them."""
        escapes = self.document.encoding.guessed or (
            self._text.isascii() and re.search(r"\\u(?<!\\\\u)(?!00[0-7])[0-9a-fA-F]{4}", self._text) is not None
        )
        text = json.dumps(value, indent=self._indent, separators=(self._comma, self._colon), ensure_ascii=escapes)
        return text.replace("\n", self._break(depth))


def _is_blank(text: str) -> bool:
    return not text or text.isspace()


def _parsed(text: str, name: str) -> dict[str, _Member]:
    """The value of `cells` is their members, and that of each is its id, if that is plain to see."""

    def read_cell(_: str, at: int) -> tuple[str, int]:
        fields, end = _DECODER.raw_decode(text, at)
        own = fields.get("id") if isinstance(fields, dict) else None
        return own if isinstance(own, str) and own.isascii() and _ID.fullmatch(own) else "", end

    def read(key: str, at: int) -> tuple[list[_Member] | None, int]:
        is_cells = key == "cells" and text.startswith("[", at)
        return _members(text, at, read_cell) if is_cells else (None, _DECODER.raw_decode(text, at)[1])

    if _is_blank(text):
        raise Failed(f"{quoted(name)} is empty. action=insert gives it a first cell.")
    try:
        members, end = _members(text, at, read) if text.startswith("{", at := _past(text, 0)) else read("", at)
        if (end := _past(text, end)) < len(text):
            raise json.JSONDecodeError("Extra data", text, end)
    except (ValueError, RecursionError) as error:
        cause = "it has the marks of a merge conflict" if re.search("(?m)^<{7} ", text) else error
        raise Failed(f"{quoted(name)} is not a notebook's JSON: {cause}. Cat and Edit can mend it.") from None
    whole = {one.key: one for one in members or ()}
    cells = whole["cells"].value if "cells" in whole else None
    if cells is not None and all(text[cell.start] == "{" for cell in cells):
        return whole
    if "worksheets" in whole:
        raise Failed(
            f"{quoted(name)} is in a notebook format before 4. Cat reads it, and `jupyter nbconvert --to notebook` "
            "converts it."
        )
    raise Failed(f"{quoted(name)} is JSON, but has no list of `cells`, so it is no notebook. Cat reads it.")
