"""Showing a range of any file to a model, or handing it to a pipe."""

import os
from typing import BinaryIO, NamedTuple

from catalog.confinement import locate
from catalog.context import Context
from catalog.fs.reading import CHUNK_BYTES, NotText, TextFile, open_bytes, visible
from catalog.fs.views import CHECKED_BYTES, stamp_of
from protocol.outcome import Outcome
from protocol.shown import Shown
from protocol.text import size


class Range(NamedTuple):
    offset: int = 1
    limit: int | None = None
    column: int = 1


def show(path: str, ctx: Context, wanted: Range, encoding: str | None, budget: int) -> Outcome:
    """Numbered lines that fit in `budget` bytes, with a note on how to go on."""
    notes: list[str] = []
    with open_bytes(path, ctx, notes) as file:
        resolved, stamp = locate(file.name, ctx.cwd).target, stamp_of(file.fileno())
        if ctx.piped:
            outcome = _pipe(file, ctx, wanted, encoding)
        else:
            try:
                outcome = _numbered(TextFile(file, file.name, ctx, encoding, notes), wanted, budget)
                if rows := outcome.text if wanted.column == 1 else (outcome.text or "").partition("\n")[2]:
                    ctx.showed(Shown(resolved, stamp, rows))
            except NotText as binary:
                outcome = _binary(file, binary)
        ctx.saw(resolved, stamp)
    outcome.notes = (*notes, *outcome.notes)
    return outcome


def _pipe(file: BinaryIO, ctx: Context, wanted: Range, encoding: str | None) -> Outcome:
    """The file's own bytes."""
    start, end = 0, os.fstat(file.fileno()).st_size
    if wanted.offset != 1 or wanted.limit:
        text = TextFile(file, file.name, ctx, encoding)
        start = text.seek_line(wanted.offset)
        end = text.seek_line(wanted.limit + 1, start) if wanted.limit else end
        ctx.emit(text.encoding.bom)
    for at in range(start, end, CHUNK_BYTES):
        ctx.check()
        ctx.emit(os.pread(file.fileno(), min(CHUNK_BYTES, end - at), at))
    return Outcome()


def _binary(file: BinaryIO, binary: NotText) -> Outcome:
    if not binary.format.media_type.startswith("image/"):
        return Outcome(str(binary))
    from catalog.fs.images import show_image

    return show_image(file, binary.format.media_type)


def _numbered(text: TextFile, wanted: Range, budget: int) -> Outcome:
    start = text.seek_line(wanted.offset)
    first = text.count_lines(start) + 1 if wanted.offset < 0 else max(wanted.offset, 1)
    # A line may take much of the budget, but never so much that its own note is clipped.
    longest = budget // 5 if text.size >= budget else budget
    shown: list[str] = []
    notes: list[str] = []
    has_more = is_full = is_marked = False
    for number, line in enumerate(text.lines(start, longest=longest, skip=wanted.column - 1), first):
        line = line.removesuffix("\r\n").removesuffix(text.newline)
        row = f"{number}\t{(marked := visible(line))}\n"
        budget -= len(row.encode())
        is_full = budget < 0 and bool(shown) and len(shown) != wanted.limit
        if has_more := is_full or len(shown) == wanted.limit:
            break
        shown.append(row)
        is_marked |= marked != line
        if len(line) > longest and not notes:
            column = longest + (wanted.column if number == first else 1)
            notes.append(f"Long lines are cut. Line {number} goes on with offset={number}, column={column}.")
    is_cut = bool(notes)
    if is_marked:
        notes.append(r"Control characters and bad bytes are shown as `\xNN`. Edit keeps them; Write would not.")
    if has_more:
        last = first + len(shown) - 1
        total = f"{text.count_lines():,}" if text.size <= CHECKED_BYTES else f"a {size(text.size)} file"
        notes.append(f"Lines {first}-{last} of {total}. Go on with offset={last + 1}.")
    elif not shown:
        count = text.count_lines()
        notes.append(f"The file ends at line {count:,}, before line {first:,}." if count else "The file is empty.")
    return Outcome("".join(shown), notes=tuple(notes), truncated=is_full or is_cut)
