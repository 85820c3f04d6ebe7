"""Columns that read well on a terminal and stay one row a line in a pipe."""

import shutil
import sys
from collections.abc import Iterable, Sequence

import click

from protocol.text import one_line


def print_table(titles: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    cells = [list(titles), *([one_line(str(cell)) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    room = shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize
    for number, row in enumerate(cells):
        line = "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()
        click.secho(line if len(line) <= room else f"{line[: room - 1]}…", bold=number == 0 or None)
