"""Opening any file without blocking, and reading its text in bounded memory.

Text keeps each byte that its encoding cannot read as a lone surrogate. `visible` marks these for a reader;
`text.encode(errors="surrogateescape")` gives them back to a pipe.
"""

import codecs
import os
import re
import stat
from collections.abc import Iterator
from typing import BinaryIO, Self

from catalog.context import Context
from catalog.fs import formats
from catalog.fs.encoding import SAMPLE_BYTES, UTF8, Encoding, detect, named, sample_of
from catalog.fs.views import OPEN_FLAGS
from protocol.errors import Failed
from protocol.text import one_line, quoted

CHUNK_BYTES = 256 * 1024

_KINDS = {
    stat.S_IFREG: "file",
    stat.S_IFDIR: "folder",
    stat.S_IFLNK: "link",
    stat.S_IFIFO: "named pipe",
    stat.S_IFSOCK: "socket",
}
_INVISIBLE = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]"


class NotText(Failed):
    """The file is binary. The message describes it."""

    def __init__(self, path: str, head: bytes, length: int) -> None:
        self.format = formats.identify(head)
        super().__init__(
            f"{quoted(path)} is {formats.describe(head, length)}. {self.format.reader} can look inside. "
            "If it is text after all, Cat and Edit take its `encoding`."
        )


def kind_of(mode: int) -> str:
    """`file`, `folder`, `link`, `named pipe`, `socket` or `device`."""
    return _KINDS.get(stat.S_IFMT(mode), "device")


def visible(text: str) -> str:
    """File content for a reader: LF for CRLF, and bad bytes and control characters marked as `\\xff`."""
    return re.sub(_INVISIBLE, lambda match: one_line(match[0]), text.replace("\r\n", "\n"))


def open_bytes(path: str, ctx: Context, notes: list[str] | None = None) -> BinaryIO:
    """Open a regular file, or its look-alike (`notes` is told; the result's `name` is the path opened).

    Raises Failed for one that is missing, a folder or special. `path` must have passed confinement.
    """
    if not os.path.exists(path):
        from catalog.fs.names import existing

        path = existing(path, ctx, notes)
    _require_regular(path, os.stat(path))
    file = open(path, "rb", opener=lambda name, _: os.open(name, OPEN_FLAGS))  # noqa: SIM115 - the caller closes it
    _require_regular(path, os.fstat(file.fileno()))
    if ctx.confinement.own_files and os.path.realpath(path) in ctx.confinement.own_files:
        ctx.confinement.read(path, ctx.cwd)  # it has no mask, and the user may have changed it while this call waited
    return file


def _require_regular(path: str, status: os.stat_result) -> None:
    if stat.S_ISDIR(status.st_mode):
        raise Failed(f"{quoted(path)} is a folder. Ls shows what it holds.")
    if not stat.S_ISREG(status.st_mode):
        raise Failed(
            f"{quoted(path)} is a {kind_of(status.st_mode)}, not a regular file, so it has no content to read."
        )


def open_text(path: str, ctx: Context, encoding: str | None = None) -> "TextFile":
    """`with open_text(path, ctx) as text:`. Raises as `open_bytes` does, and NotText."""
    notes: list[str] = []
    file = open_bytes(path, ctx, notes)
    try:
        return TextFile(file, file.name, ctx, encoding, notes)
    except BaseException:
        file.close()
        raise


class TextFile:
    """Text in any seekable binary file; for a pipe, `TextFile(io.BytesIO(ctx.stdin), "stdin", ctx)`."""

    def __init__(
        self, file: BinaryIO, path: str, ctx: Context, encoding: str | None = None, notes: list[str] | None = None
    ) -> None:
        self.file = file
        self.path = path
        self.notes = [] if notes is None else notes
        """For the outcome: a look-alike name, an encoding other than UTF-8."""
        self._ctx = ctx
        self.size = file.seek(0, os.SEEK_END)
        head = self._read(0, SAMPLE_BYTES) if encoding else sample_of(file)
        found = named(encoding, head) if encoding else detect(head)
        if found is None:
            raise NotText(path, head, self.size)
        self.is_undecided = not encoding and found == UTF8 and head.isascii()
        """Nothing but ASCII was found, so any of its supersets would do."""
        self.encoding: Encoding = found
        self.start = len(found.bom)
        """The offset of the first line."""
        text = head[:SAMPLE_BYTES].decode(found.codec, "replace")
        self.newline = "\r" if "\n" not in text and "\r" in text[:-1] else "\n"
        """What ends a line. CR counts only in a file that has no LF."""
        self._break = self.newline.encode(found.codec)
        if found.codec != "utf-8" and not encoding:
            advice = " If that looks wrong, Cat and Edit take its `encoding`." * found.guessed
            self.notes.append(f"{quoted(path)} was read as {found.described}.{advice}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.file.close()

    def chunks(self, start: int | None = None) -> Iterator[str]:
        """The text in pieces, from the offset of a line, without the byte order mark. Line endings are kept."""
        decoder = codecs.getincrementaldecoder(self.encoding.codec)(
            self.encoding.errors if self.encoding.unit == 1 else "backslashreplace"
        )
        for _, data in self._blocks(self.start if start is None else start):
            yield decoder.decode(data)
        yield decoder.decode(b"", True)

    def lines(self, start: int | None = None, *, longest: int = 1024 * 1024, skip: int = 0) -> Iterator[str]:
        """Each line with its ending. One past `longest` characters is cut, and says how much it lost.

        `skip` leaves out that many characters of the first line.
        """
        held, dropped = "", 0
        for chunk in self.chunks(start):
            if skip:
                first = len(chunk.partition(self.newline)[0])
                chunk, skip = chunk[min(skip, first) :], max(skip - first, 0) if first == len(chunk) else 0
            *whole, rest = chunk.split(self.newline)
            for line in whole:
                if held:
                    line, held = held + line, ""
                if dropped or len(line) > longest:
                    line, dropped = _cut(line, longest, dropped), 0
                yield line + self.newline
            held += rest
            if len(held) > longest:
                held, dropped = held[:longest], dropped + len(held) - longest
        if held:
            yield _cut(held, longest, dropped) if dropped else held

    def seek_line(self, number: int, start: int | None = None) -> int:
        """The offset of a line, counted from 1 at `start`; -1 is the last. It is `size` for a line past the end."""
        if number < 0:
            return self._seek_back(-number)
        left, start = number - 1, start or self.start
        if left <= 0:
            return start
        for at, data in self._blocks(start):
            marks = self._marks(data)
            if (count := marks.count(self.newline.encode())) >= left:
                rest = marks.split(self.newline.encode(), left)[-1]
                return at + (len(marks) - len(rest)) * self.encoding.unit
            left -= count
        return self.size

    def count_lines(self, end: int | None = None) -> int:
        """The number of lines that start before the offset `end`."""
        count, marks = 0, b""
        for _, data in self._blocks(self.start, end):
            marks = self._marks(data)
            count += marks.count(self.newline.encode())
        return count + (marks[-1:] not in (b"", self.newline.encode()))

    def _seek_back(self, left: int) -> int:
        unit = self.encoding.unit
        end = self.size - self.size % unit - unit  # a break at the very end starts no line
        while end > self.start:
            self._ctx.check()
            at = max(self.start, end - CHUNK_BYTES)
            marks = self._marks(self._read(at, end - at))
            if (count := marks.count(self.newline.encode())) >= left:
                return at + (len(marks.rsplit(self.newline.encode(), left)[0]) + 1) * unit
            left, end = left - count, at
        return self.start

    def _marks(self, data: bytes) -> bytes:
        """One byte for each code unit, which is the newline only where the unit is."""
        unit = self.encoding.unit
        if unit == 1:
            return data
        count = len(data) // unit
        low = self._break.index(self.newline.encode())
        merged = 0
        for index in range(unit):
            column = data[index : count * unit : unit]
            merged |= int.from_bytes(column if index == low else column.translate(b"\0" + b"\xff" * 255))
        return merged.to_bytes(count)

    def _blocks(self, at: int, end: int | None = None) -> Iterator[tuple[int, bytes]]:
        end = self.size if end is None else end
        while at < end and (data := self._read(at, min(CHUNK_BYTES, end - at))):
            self._ctx.check()
            yield at, data
            at += len(data)

    def _read(self, at: int, count: int) -> bytes:
        self.file.seek(at)
        return self.file.read(count)


def _cut(line: str, longest: int, dropped: int) -> str:
    return f"{line[:longest]}… [{len(line) - longest + dropped:,} more characters]"
