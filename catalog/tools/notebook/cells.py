"""A notebook file, edited as text, so that all but the changed values stay byte for byte."""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

from catalog.confinement import locate
from catalog.context import Context
from catalog.editing.document import Document, Span
from catalog.fs.names import meant
from catalog.fs.reading import open_bytes
from catalog.fs.views import stamp_of
from protocol.errors import Failed, OverLimit
from protocol.limits import MIB
from protocol.text import quoted, size

_MOST_BYTES = 64 * MIB
_EMPTY = b'{\n "cells": [],\n "metadata": {},\n "nbformat": 4,\n "nbformat_minor": 5\n}\n'
_GAP = re.compile(r"[\s,:]*")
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


def _members(text: str, opening: int) -> Iterator[_Member]:
    """`text` is known to be valid."""

    def skip(at: int) -> int:
        return gap.end() if (gap := _GAP.match(text, at)) else at

    at = opening + 1
    while text[start := skip(at)] not in "]}":
        key, at = _DECODER.raw_decode(text, start) if text[opening] == "{" else ("", start)
        value, end = _DECODER.raw_decode(text, at := skip(at))
        yield _Member(key, value, start, at, end)
        at = end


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
        return own if isinstance(own, str) and re.fullmatch(r"[\w-]{1,64}", own) else self.digest[:6]


class NotebookFile:
    """`cells` are as they were loaded. It takes one edit."""

    def __init__(self, document: Document, stamp: str) -> None:
        self.document = document
        self.stamp = stamp
        self._text = text = document.plain
        whole = _parsed(text, document.name)
        self.metadata = whole.get("metadata")
        self.cells = [Cell(number, fields) for number, fields in enumerate(whole["cells"], 1)]
        self._has_ids = isinstance(minor := whole.get("nbformat_minor"), int) and minor >= 5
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
            document = Document(locate(file.name, ctx.cwd).target, file.read(status.st_size), ctx, None, status)
        document.notes += notes
        if creates and not document.text.strip():  # as Touch or an editor's "New file" leaves it
            document.replace([Span(0, len(document.plain), _EMPTY.decode())])
        return cls(document, stamp)

    def insert(self, after: int, kind: str, source: str) -> Cell:
        fields: dict[str, Any] = {"cell_type": kind, "metadata": {}, "source": source.splitlines(keepends=True)}
        if self._has_ids:  # not at random, since an approval holds only while the preview stays the same
            fields["id"] = hashlib.sha256(self.document.data + f"{after} {source}".encode()).hexdigest()[:8]
        fields |= {"execution_count": None, "outputs": []} if kind == "code" else {}
        array, items = self._places()
        new, separator = self._dumped(dict(sorted(fields.items())), 2), self._comma + self._break(2)
        if not items:
            span = Span(array.value_start, array.end, f"[{self._break(2)}{new}{self._break(1)}]")
        elif after:
            span = Span(items[after - 1].end, items[after - 1].end, separator + new)
        else:
            span = Span(items[0].start, items[0].start, new + separator)
        self.document.replace([span])
        return Cell(after + 1, fields)

    def delete(self, cell: Cell) -> None:
        (array, items), index = self._places(), cell.number - 1
        if len(items) == 1:
            span = Span(array.value_start, array.end, "[]")
        elif index:
            span = Span(items[index - 1].end, items[index].end, "")
        else:
            span = Span(items[0].start, items[1].start, "")
        self.document.replace([span])

    def replace(self, cell: Cell, kind: str, source: str) -> Cell:
        """Outputs go, since they came from other code."""
        fields = {**cell.fields, "cell_type": kind}
        if source != cell.source:
            fields["source"] = source if isinstance(fields.get("source"), str) else source.splitlines(keepends=True)
        fields |= {"execution_count": None, "outputs": []}
        for key in ("attachments",) if kind == "code" else ("execution_count", "outputs"):
            fields.pop(key, None)
        item = self._places()[1][cell.number - 1]
        kept = {one.key: self._text[one.start : one.end] for one in _members(self._text, item.start)}
        members = [
            kept[key]
            if key in kept and cell.fields[key] is fields[key]
            else json.dumps(key) + self._colon + self._dumped(fields[key], 3)
            for key in (sorted(fields) if list(kept) == sorted(kept) else fields)
        ]
        body = (self._comma + self._break(3)).join(members)
        self.document.replace([Span(item.start, item.end, f"{{{self._break(3)}{body}{self._break(2)}}}")])
        return Cell(cell.number, fields)

    def _places(self) -> tuple[_Member, list[_Member]]:
        array = [one for one in _members(self._text, self._text.index("{")) if one.key == "cells"][-1]
        return array, list(_members(self._text, array.value_start))

    def _break(self, depth: int) -> str:
        return "" if self._indent is None else "\n" + self._indent * depth

    def _dumped(self, value: object, depth: int) -> str:
        """Jupyter writes other characters than ASCII as they are, but some programs escape them."""
        escapes = self.document.encoding.guessed or (
            self._text.isascii() and re.search(r"(?<!\\)\\u(?!00[0-7])[0-9a-fA-F]{4}", self._text) is not None
        )
        text = json.dumps(value, indent=self._indent, separators=(self._comma, self._colon), ensure_ascii=escapes)
        return text.replace("\n", self._break(depth))


def _parsed(text: str, name: str) -> dict[str, Any]:
    if not text.strip():
        raise Failed(f"{quoted(name)} is empty. action=insert gives it a first cell.")
    try:
        whole = json.loads(text)
    except (ValueError, RecursionError) as error:
        cause = "it has the marks of a merge conflict" if re.search("(?m)^<{7} ", text) else error
        raise Failed(f"{quoted(name)} is not a notebook's JSON: {cause}. Cat and Edit can mend it.") from None
    cells = whole.get("cells") if isinstance(whole, dict) else None
    if isinstance(cells, list) and all(isinstance(cell, dict) for cell in cells):
        return dict(whole)
    if isinstance(whole, dict) and "worksheets" in whole:
        raise Failed(
            f"{quoted(name)} is in a notebook format before 4. Cat reads it, and `jupyter nbconvert --to notebook` "
            "converts it."
        )
    raise Failed(f"{quoted(name)} is JSON, but has no list of `cells`, so it is no notebook. Cat reads it.")
