"""Showing a range of any file to a model, or handing it to a pipe."""

import os
from collections.abc import Callable, Iterable
from typing import BinaryIO

from catalog.confinement import locate
from catalog.context import Context
from catalog.fs.reading import CHUNK_BYTES, NotText, TextFile, open_bytes, visible
from catalog.fs.views import CHECKED_BYTES, stamp_of
from catalog.viewing.ranges import Range
from protocol.errors import Invalid
from protocol.limits import KIB
from protocol.outcome import Outcome
from protocol.shown import Shown
from protocol.text import quoted, size


def show(path: str, ctx: Context, wanted: Range, encoding: str | None, budget: int) -> Outcome:
    """Numbered lines that fit in `budget` bytes, with a note on how to go on."""
    notes: list[str] = []
    with open_bytes(path, ctx, notes) as file:
        resolved, stamp = locate(file.name, ctx.cwd).target, stamp_of(file.fileno())
        if ctx.piped:
            outcome = _pipe(file, ctx, wanted, encoding)
        elif not encoding and (viewer := _viewer(file)):
            outcome = viewer(file, wanted, budget)
        else:
            try:
                text = TextFile(file, file.name, ctx, encoding, notes)
            except NotText as binary:
                outcome = _binary(file, binary)
            else:
                outcome = (_definitions if wanted.symbol else _numbered)(text, wanted, budget)
                if rows := outcome.text if wanted.column == 1 else (outcome.text or "").partition("\n")[2]:
                    ctx.showed(Shown(resolved, stamp, rows))
        ctx.saw(resolved, stamp)
    outcome.notes = (*notes, *outcome.notes)
    return outcome


def _viewer(file: BinaryIO) -> Callable[[BinaryIO, Range, int], Outcome] | None:
    head = os.pread(file.fileno(), KIB, 0)
    if head.startswith(b"SQLite format 3\0"):
        from catalog.viewing.databases import show_database

        return show_database
    # Readers allow for something before the signature, such as a web server's stray output.
    if head.startswith(b"%PDF-") or (file.name.lower().endswith(".pdf") and b"%PDF-" in head):
        from catalog.viewing.pdfs import show_pdf

        return show_pdf
    return None


def _pipe(file: BinaryIO, ctx: Context, wanted: Range, encoding: str | None) -> Outcome:
    """The file's own bytes."""
    spans = [(0, os.fstat(file.fileno()).st_size)]
    if wanted.offset != 1 or wanted.limit or wanted.symbol:
        text, spans = TextFile(file, file.name, ctx, encoding), []
        for part in _parts(text, wanted) if wanted.symbol else [wanted]:
            start = text.seek_line(part.offset)
            spans.append((start, text.seek_line(part.limit + 1, start) if part.limit else text.size))
        ctx.emit(text.encoding.bom)
    for start, end in spans:
        for at in range(start, end, CHUNK_BYTES):
            ctx.check()
            ctx.emit(os.pread(file.fileno(), min(CHUNK_BYTES, end - at), at))
    return Outcome()


def _binary(file: BinaryIO, binary: NotText) -> Outcome:
    if not binary.format.media_type.startswith("image/"):
        return Outcome(str(binary))
    from catalog.viewing.images import show_image

    return show_image(file, binary.format.media_type, quoted(file.name))


def _parts(text: TextFile, wanted: Range) -> list[Range]:
    """The lines of its symbol, from the file's line `offset` on."""
    from catalog.syntax.symbols import lines_of

    ranges = lines_of(wanted.symbol or "", text)
    parts = [Range(at, last - at + 1) for first, last in ranges if (at := max(first, wanted.offset)) <= last]
    if not parts or wanted.offset < 0:
        raise Invalid(f"offset: With `symbol` it is a line of the file, from {ranges[0][0]} to {ranges[-1][1]}.")
    return [parts[0]._replace(column=wanted.column), *parts[1:]]


def _definitions(text: TextFile, wanted: Range, budget: int) -> Outcome:
    shown: list[str] = []
    notes: list[str] = []
    left, is_cut = wanted.limit or text.size, False
    for part in _parts(text, wanted):
        count = 0
        if left and (budget > KIB or not shown):
            outcome = _numbered(text, part._replace(limit=min(part.limit or left, left)), budget, says_more=False)
            shown.append(rows := outcome.text or "")
            notes += outcome.notes
            count, is_cut = rows.count("\n"), is_cut or outcome.truncated
            budget, left = budget - len(rows.encode()) - 1, left - count
        if count < (part.limit or 0):
            notes.append(f"There is more. Go on with the same `symbol` and offset={part.offset + count}.")
            is_cut |= bool(left)
            break
    return Outcome("\n".join(shown), notes=tuple(dict.fromkeys(notes)), truncated=is_cut)


def _numbered(text: TextFile, wanted: Range, budget: int, *, says_more: bool = True) -> Outcome:
    start = text.seek_line(wanted.offset)
    first = text.count_lines(start) + 1 if wanted.offset < 0 else max(wanted.offset, 1)
    # A line may take much of the budget, but never so much that its own note is clipped.
    longest = budget // 5 if text.size >= budget else budget
    shown: list[str] = []
    notes: list[str] = []
    has_more = is_full = is_marked = False
    lines: Iterable[tuple[int, str]] = enumerate(text.lines(start, longest=longest, skip=wanted.column - 1), first)
    if is_notebook := text.path.lower().endswith(".ipynb"):
        from catalog.viewing.base64_runs import lines_without_base64

        lines = lines_without_base64(lines)
    for number, line in lines:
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
    if is_notebook and shown:
        lacks = "Base64 is left out, and Write would lose it. " * any("…[base64]" in row for row in shown)
        notes.append(f"{lacks}The Notebook tool shows this as cells, and edits them.")
    if has_more and says_more:
        last = number - 1
        total = f"{text.count_lines():,}" if text.size <= CHECKED_BYTES else f"a {size(text.size)} file"
        notes.append(f"Lines {first}-{last} of {total}. Go on with offset={last + 1}.")
    elif not shown:
        count = text.count_lines()
        notes.append(f"The file ends at line {count:,}, before line {first:,}." if count else "The file is empty.")
    return Outcome("".join(shown), notes=tuple(notes), truncated=is_full or is_cut)
