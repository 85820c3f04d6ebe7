"""Where a text tool's input comes from, and where its output goes."""

import contextlib
import io
import os
import tempfile
from collections.abc import Iterable, Iterator
from typing import Annotated, BinaryIO

from catalog.context import Context, Finished
from catalog.fs.encoding import SAMPLE_BYTES
from catalog.fs.reading import TextFile, open_bytes, open_text, visible
from catalog.rules import Doc, ReadPath
from protocol.errors import Invalid, OverLimit
from protocol.limits import MIB
from protocol.outcome import Outcome
from protocol.text import quoted, size

Source = Annotated[str | None, ReadPath, Doc("The file. Leave it out to read the pipe.")]
Sources = Annotated[tuple[str, ...], ReadPath, Doc("The files. Leave them out to read the pipe.")]
PIPE = "stdin"

LONGEST_LINE = 8 * MIB
_MOST_SHOWN = 4 * MIB
_BATCH = 64 * 1024


def _piped(ctx: Context) -> BinaryIO:
    if ctx.stdin is None:
        raise Invalid("There is no input. Name a file, or pipe a step of RunChain into this one.")
    return io.BytesIO(ctx.stdin)


def bytes_of(path: str | None, ctx: Context, notes: list[str]) -> BinaryIO:
    return _piped(ctx) if path is None else open_bytes(path, ctx, notes)


def text_of(path: str | None, ctx: Context) -> TextFile:
    return TextFile(_piped(ctx), PIPE, ctx) if path is None else open_text(path, ctx)


def whole_lines(source: TextFile) -> Iterator[str]:
    """For tools whose answer would be wrong if a line were cut."""
    for line in source.lines(longest=LONGEST_LINE):
        if len(line) > LONGEST_LINE + 1:
            raise _too_long(source)
        yield line


def _too_long(source: TextFile) -> OverLimit:
    return OverLimit(
        f"{quoted(source.path)} has a line longer than {size(LONGEST_LINE)}, too long for a tool that works by lines. "
        "Grep, Tr and Hexdump take it."
    )


@contextlib.contextmanager
def plain_file(source: TextFile, *, by_lines: bool = True, keep_endings: bool = False) -> Iterator[str]:
    """A path at which a program finds the text as UTF-8 with LF endings: the file itself, or a private copy."""
    source.file.seek(0)
    has_cr = by_lines and not keep_endings and b"\r" in source.file.read(SAMPLE_BYTES)
    if by_lines and source.size > LONGEST_LINE:
        _require_lines(source)
    if isinstance(source.file, io.BytesIO) or source.encoding.codec != "utf-8" or source.encoding.bom or has_cr:
        with tempfile.NamedTemporaryFile(dir="/tmp") as copy:
            for piece in _whole_endings(source.chunks()):
                piece = piece.replace("\r\n", "\n").replace(source.newline, "\n") if has_cr else piece
                copy.write(piece.encode(errors="surrogateescape"))
            copy.flush()
            yield copy.name
    else:
        # Awk takes `a=b` for an assignment.
        yield source.path if os.path.isabs(source.path) or source.path.startswith("./") else f"./{source.path}"


def _require_lines(source: TextFile) -> None:
    """A program holds a line in memory, several times over."""
    run = 0
    for chunk in source.chunks():
        run = 0 if source.newline in chunk else run + len(chunk)
        if run > LONGEST_LINE:
            raise _too_long(source)


def _whole_endings(pieces: Iterable[str]) -> Iterator[str]:
    """The same text in batches, none of which ends between a CR and its LF."""
    batch: list[str] = []
    length = 0
    for piece in pieces:
        batch.append(piece)
        length += len(piece)
        if length >= _BATCH:
            joined = "".join(batch)
            rest = "\r" * joined.endswith("\r")
            yield joined.removesuffix(rest)
            batch, length = [rest], 0
    yield "".join(batch)


def send(pieces: Iterable[str], ctx: Context, notes: list[str]) -> Outcome:
    """Emit text: raw and whole to a pipe; to a reader with its odd bytes marked, and not without end."""
    sent = 0
    for batch in _whole_endings(pieces):
        if not ctx.piped and sent > _MOST_SHOWN:
            note = f"Stopped after {size(sent)} of output. Ask for less, or pipe it into Grep, Tail or Wc."
            return Outcome(notes=(*notes, note), truncated=True)
        data = batch.encode(errors="surrogateescape") if ctx.piped else visible(batch).encode()
        ctx.emit(data)
        sent += len(data)
    return Outcome(notes=tuple(notes))


def finish(done: Finished, source: TextFile) -> Outcome:
    outcome = done.outcome()
    outcome.notes = tuple(source.notes)
    return outcome
