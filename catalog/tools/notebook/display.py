"""Cells and their outputs as text for a model, and an output's image as an image."""

import base64
import io
import re
from typing import Any, NamedTuple

from catalog.fs.reading import visible
from catalog.tools.notebook.cells import Cell, joined
from catalog.viewing.base64_runs import without_base64
from protocol.errors import Invalid
from protocol.outcome import Outcome
from protocol.text import one_line, printable, size

_TEXT_TYPES = ("text/plain", "text/markdown", "text/latex", "text/html", "application/json")
_PLACEHOLDER = r"<[\w.]+( object)?( at 0x\w+| size .*)?>"
"""What `text/plain` holds where the content is in another type."""


class Room(NamedTuple):
    """The characters shown of a cell's source, of one output and of all its outputs."""

    source: int
    output: int
    outputs: int


class _Picture(NamedTuple):
    media_type: str
    encoded: str


class CellDisplay:
    def __init__(self, cell: Cell, room: Room) -> None:
        self._cell = cell
        self._room = room
        self.pictures: list[_Picture] = []
        self.is_clipped = False
        count = cell.fields.get("execution_count")
        ran = f" In[{count}]" if isinstance(count, int) else ""
        source = self._clipped(visible(without_base64(cell.source)), room.source)
        self.has_whole_source = not self.is_clipped
        parts = [self._bundle(f"attachment {name}", one) for name, one in _map(cell.fields.get("attachments")).items()]
        parts += [self._output(_map(one)) for one in _merged_streams(_list(cell.fields.get("outputs")))]
        heading = f"--- {cell.number} {one_line(cell.type[:20])} #{cell.id}{ran} ---\n"
        self.text = heading + source + self._clipped("".join(parts), room.outputs)

    def picture(self, number: int) -> Outcome:
        from catalog.viewing.images import show_image

        if number > len(self.pictures):
            raise Invalid(f"image: Cell {self._cell.number} has {len(self.pictures)} of them.")
        media_type, encoded = self.pictures[number - 1]
        try:
            data = base64.b64decode(encoded + "==")
        except ValueError:
            data = b""
        return show_image(io.BytesIO(data), media_type, f"Number {number} of {len(self.pictures)}")

    def _output(self, output: dict[str, Any]) -> str:
        kind = output.get("output_type")
        if kind == "stream":
            return self._section(joined(output.get("name", "stdout")), joined(output.get("text", "")))
        if kind == "error":
            lines = [joined(line) for line in _list(output.get("traceback"))]
            return self._section("error", "\n".join(lines) or f"{output.get('ename')}: {output.get('evalue')}")
        return self._bundle("result" if kind == "execute_result" else "display", output.get("data"))

    def _bundle(self, label: str, bundle: object) -> str:
        """One thing in several media types."""
        data = _map(bundle)
        texts = {kind: joined(data[kind]) for kind in _TEXT_TYPES if kind in data}
        if image := next((kind for kind in data if kind.startswith("image/") and "svg" not in kind), None):
            self.pictures.append(picture := _Picture(image, joined(data[image])))
            label += f": image {len(self.pictures)}, {image}, {size(len(picture.encoded) * 3 // 4)}"
            texts = {"text/plain": texts.get("text/plain", "")}
        elif others := [kind for kind in data if kind not in _TEXT_TYPES]:
            label += f": {', '.join(others)} not shown"
        useful = (text for kind, text in texts.items() if kind != "text/plain" or not re.fullmatch(_PLACEHOLDER, text))
        return self._section(label, next(useful, "" if image else texts.get("text/plain", "")))

    def _section(self, label: str, text: str) -> str:
        # A progress bar returns to the start of its line, and only its last state counts.
        lines = (line.rstrip("\r").rpartition("\r")[2] for line in text.split("\n"))
        body = self._clipped(without_base64(printable("\n".join(lines))), self._room.output)
        return f"[{one_line(label[:200])}]\n{body}"

    def _clipped(self, text: str, most: int) -> str:
        """Its start and its end, in whole lines where they are short enough, and with a last line break."""
        if len(text) > most:
            head, tail = text[: most // 2], text[-(most // 2) :]
            head, tail = head.rpartition("\n")[0] or head, tail.partition("\n")[2] or tail
            text = f"{head}\n… [{len(text) - len(head) - len(tail):,} characters left out]\n{tail}"
            self.is_clipped = True
        return text + "\n" * (text[-1:] not in ("", "\n"))


def _merged_streams(outputs: list[Any]) -> list[Any]:
    """A kernel may store each flush as an output of its own."""
    merged: list[dict[str, Any]] = []
    for output in map(_map, outputs):
        if output.get("output_type") != "stream":
            merged.append(output)
        elif merged and (merged[-1].get("output_type"), merged[-1].get("name")) == ("stream", output.get("name")):
            merged[-1]["text"].append(joined(output.get("text", "")))
        else:
            merged.append({**output, "text": [joined(output.get("text", ""))]})
    return merged


def _map(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []
