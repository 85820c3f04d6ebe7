"""Which cell an agent means, and whether that is still the one that it was shown."""

import re
from collections.abc import Iterable

from catalog.context import Context
from catalog.tools.notebook.cells import Cell, NotebookFile
from protocol.errors import Conflict, Failed
from protocol.shown import Shown
from protocol.text import quoted

_ROW = r"(?m)^#(\d+)\t(\S+) (\w+)$"


def remember(cells: Iterable[Cell], path: str, stamp: str, ctx: Context) -> None:
    """That the agent knows these. The `#` keeps them apart from the file's numbered lines."""
    if rows := "".join(f"#{cell.number}\t{cell.id} {cell.digest}\n" for cell in cells):
        ctx.showed(Shown(path, stamp, rows))


def find(name: str, notebook: NotebookFile) -> Cell:
    if _is_number(name, notebook):
        return notebook.cell(int(name))
    found = _numbers_of(name.removeprefix("#"), notebook)
    if len(found) > 1:
        raise Failed(f"Cells {found[0]} and {found[1]} both go by {quoted(name)}. Use the number.")
    if not found:
        raise Failed(
            f"{quoted(notebook.document.name)} has no cell {quoted(name)} among its {notebook.count:,}. Show it."
        )
    return notebook.cell(found[0])


def _numbers_of(cell_id: str, notebook: NotebookFile) -> list[int]:
    return [number for number, one in enumerate(notebook.ids, 1) if one == cell_id]


def _is_number(name: str, notebook: NotebookFile) -> bool:
    return name.isascii() and name.isdecimal() and 0 < int(name) <= notebook.count


class KnownCells:
    def __init__(self, notebook: NotebookFile, ctx: Context) -> None:
        self._notebook = notebook
        self._by_number: dict[int, tuple[str, str, str | None]] = {}
        self._digests: dict[str, str] = {}
        for shown in ctx.shown:
            if shown.path == notebook.document.path:
                for number, cell_id, digest in re.findall(_ROW, shown.rows or ""):
                    self._by_number[int(number)] = (cell_id, digest, shown.stamp)
                    self._digests[cell_id] = digest

    def was_shown(self, number: int) -> bool:
        return number in self._by_number

    def has_its_number(self, cell: Cell) -> bool:
        """Of two cells that are alike, one may have moved into the other's place."""
        cell_id, _, stamp = self._by_number.get(cell.number, ("", "", None))
        return cell_id == cell.id and (stamp == self._notebook.stamp or self._notebook.ids.count(cell_id) == 1)

    def choose(self, name: str, *, discards: bool) -> Cell:
        """For an edit, which `discards` what the cell holds or only goes next to it."""
        cell, file = find(name, self._notebook), quoted(self._notebook.document.name)
        if _is_number(name, self._notebook) and not self.has_its_number(cell):
            if not self.was_shown(cell.number):
                raise Conflict(f"You have not read cell {name} of {file}, so nothing was written. Show it first.")
            seen = self._by_number[cell.number][0]
            now = _numbers_of(seen, self._notebook)
            what = f"is now cell {now[0]} (#{seen})" if len(now) == 1 else "has changed or moved"
            raise Conflict(
                f"What you read as cell {name} of {file} {what}, so nothing was written. Show the notebook again, "
                "or name cells by #id."
            )
        if discards and self._digests.get(cell.id, cell.digest) != cell.digest:
            raise Conflict(
                f"Cell {cell.number} of {file} has changed since you read it, so nothing was written. Show it again."
            )
        return cell
