"""Reading ripgrep's output as it arrives, and showing what may be shown of it."""

import codecs
import io
import os
import re
import time
from collections.abc import Callable, Iterator
from typing import BinaryIO, Literal, NamedTuple

from catalog.context import Context
from catalog.fs.encoding import UTF8, detect, sample_of
from catalog.fs.reading import open_bytes, visible
from catalog.viewing.glimpses import glimpsed
from protocol.text import one_line

PIPE = "<stdin>"
WIDTH = 400
"""Bytes shown of a line."""
_SHORT = 2000
"""Up to so many characters, every match has its file's name. In a longer answer only the first has."""
_LIKE_A_LINE_NUMBER = re.compile(r"\d+([:-]|$)")

_RECORDS = {
    "lines": re.compile(rb"([^\0]+)\0(?P<number>\d+)(?:-\d+-|:(?:(?P<column>\d+):)?(?P<at>\d+):)(?P<text>[^\n]*)\n"),
    "count": re.compile(rb"([^\0]+)\0(?P<text>\d+)\r?\n"),
    "files": re.compile(rb"([^\0]+)\0"),
}
_BINARY = re.compile(rb"([^\0]+?): (?:WARNING: stopped searching binary file|binary file matches)[^\0\n]*\n")


class Hit(NamedTuple):
    number: int
    is_match: bool
    text: str


class Around(NamedTuple):
    """How many lines are shown on each side of a match."""

    before: int
    after: int


class Input(NamedTuple):
    """What one run of ripgrep is given."""

    name: str = PIPE
    data: bytes | None = None
    """Its standard input, which results call `name`."""
    lines_before: int = 0
    is_transcoded: bool = False


class Hits:
    """Takes up to `limit` matches from files that the confinement and the latest `choose` allow."""

    def __init__(self, ctx: Context, mode: str, limit: int | None, around: Around, bare: bool) -> None:
        """If `bare`, only one file or the pipe is searched, and lines go without its name."""
        self.count = 0
        self.is_cut = False
        self.binary: list[str] = []
        self.excluded: set[str] = set()
        self._input = Input()
        self._ctx = ctx
        self._mode = mode
        self._limit = limit
        self._around = around
        self._accepts: Callable[[str], bool] = lambda _: True
        self._matched: set[str] = set()
        self._matched_earlier: set[str] = set()
        """Resolved paths, so that a file is shown once however many of the given paths lead to it."""
        self._bare = bare
        self._pending = bytearray()
        self._files: dict[str, list[Hit]] = {}
        self._last: tuple[bytes, str | None] = (b"", None)
        self._last_match = ("", 0)
        self._encodings: dict[str, tuple[str, bool]] = {}
        self._began_ns = time.time_ns()

    def choose(self, accepts: Callable[[str], bool]) -> None:
        """Call this before each of the given paths is searched."""
        self._accepts = accepts
        self._matched_earlier.update(map(os.path.realpath, self._matched))
        self._matched.clear()
        self._last = (b"", None)

    def begin(self, source: Input) -> None:
        """Call this before each run of ripgrep."""
        self._input = source
        self._pending.clear()
        self._encodings.clear()
        self._last = (b"", None)

    def consume(self, data: bytes) -> bool:
        self._pending += data
        if b"\n" not in data and self._mode != "files":
            return True
        at, pending = 0, bytes(self._pending)
        while not self.is_cut:
            if match := _BINARY.match(pending, at):
                self.binary += filter(None, [self.allowed(match[1])])
            elif match := _RECORDS[self._mode].match(pending, at):
                if path := self.allowed(match[1]):
                    self._take(path, match.groupdict())
            else:
                break
            at = match.end()
        del self._pending[:at]
        return not self.is_cut

    def flush(self) -> None:
        """Ripgrep's threads finish in any order, so files are sorted here."""
        is_long = sum(len(path) + len(hit.text) for path, hits in self._files.items() for hit in hits) > _SHORT
        answer = b"".join(self._lines("first" if is_long else "matches"))
        is_clipped = len(answer) >= self._ctx.budget
        if is_clipped and not self._bare:
            # The lines after the gap would seem to be of the last file that is named before it.
            answer = b"".join(self._lines("all"))
        if answer:
            self._ctx.emit(answer)
        if self._mode == "lines" and not is_clipped:
            for path in self._files.keys() - {PIPE}:
                rows = [(hit.number, visible(hit.text.removesuffix("\r"))) for hit in self._files[path]]
                glimpsed(path, rows, self._began_ns, self._ctx)

    def _lines(self, named: Literal["first", "matches", "all"]) -> Iterator[bytes]:
        """`named` says which of a file's lines have its name: its first match, all its matches, or all."""
        previous: tuple[str, int] | None = None
        has_unnamed = self._mode == "lines" and (named == "first" or any(self._around))
        for path in sorted(self._files):
            name = f"./{path}" if has_unnamed and _LIKE_A_LINE_NUMBER.match(path) else path
            is_named = False
            for hit in self._files[path]:
                if any(self._around) and previous not in (None, (path, hit.number - 1)):
                    yield b"--\n"
                previous = (path, hit.number)
                yield self._line(name, hit, needs_name=named == "all" or (hit.is_match and not is_named))
                is_named |= hit.is_match and named == "first"

    def allowed(self, name: bytes) -> str | None:
        """The path to show for a name that ripgrep printed, or None to leave the file out."""
        if name != self._last[0]:
            path = (self._input.name if name == PIPE.encode() else os.fsdecode(name)).removeprefix("./")
            is_piped_in = self._bare and path == PIPE
            resolved = os.path.realpath(path)
            confinement = self._ctx.confinement
            is_open = is_piped_in or (confinement.contains(resolved) and not confinement.is_hidden(resolved))
            is_new = path not in self.excluded and resolved not in self._matched_earlier
            self._last = (name, path if is_open and is_new and self._accepts(path) else None)
        return self._last[1]

    def _take(self, path: str, fields: dict[str, bytes]) -> None:
        if self._mode != "lines" and (earlier := self._files.get(path)):  # another piece of the same file
            if self._mode == "count":
                earlier[0] = earlier[0]._replace(text=str(int(earlier[0].text) + int(fields["text"])))
            return
        number = int(fields["number"]) + self._input.lines_before if self._mode == "lines" else 0
        is_match = not number or fields["at"] is not None
        if self.count == self._limit:
            self.is_cut = is_match
            if is_match or self._last_match[0] != path or number > self._last_match[1] + self._around.after:
                return
        if is_match:
            self.count += 1
            self._last_match = (path, number)
            self._matched.add(path)
        hit = Hit(number, is_match, self._text(path, fields))
        if self._ctx.piped and self._mode == "lines":
            self._ctx.emit(self._line(path, hit, needs_name=True))
        else:
            self._files.setdefault(path, []).append(hit)

    def _text(self, path: str, fields: dict[str, bytes]) -> str:
        data = fields.get("text", b"")
        column = int(fields.get("column") or 0)
        # Ripgrep shows the start of a giant line, which need not hold the match.
        if column > WIDTH // 2 and len(data) > WIDTH and not self._ctx.piped:
            start = int(fields["at"]) + column - 1 - WIDTH // 4
            if self._encoding(path)[1]:
                window = self._read(path, start, WIDTH).lstrip(bytes(range(0x80, 0xC0))).split(b"\n")[0]
                return f"[…] {self._decode(path, window, whole=False)} […]"
            return f"{self._decode(path, data)} [the match is at column {column:,}]"
        return self._decode(path, data)

    def _decode(self, path: str, data: bytes, *, whole: bool = True) -> str:
        try:
            return codecs.getincrementaldecoder("utf-8")().decode(data, whole)
        except UnicodeError:
            return data.decode(self._encoding(path)[0], "surrogateescape")

    def _encoding(self, path: str) -> tuple[str, bool]:
        """The codec of what ripgrep prints for a file, and whether its offsets are the file's own."""
        if self._input.is_transcoded:
            return "utf-8", False
        if path not in self._encodings:
            with self._open(path) as file:
                found = detect(sample_of(file)) or UTF8
            self._encodings[path] = (found.codec if found.unit == 1 else "utf-8", found.unit == 1)
        return self._encodings[path]

    def _read(self, path: str, start: int, count: int) -> bytes:
        with self._open(path) as file:
            file.seek(start)
            return file.read(count)

    def _open(self, path: str) -> BinaryIO:
        return open_bytes(path, self._ctx) if self._input.data is None else io.BytesIO(self._input.data)

    def _line(self, path: str, hit: Hit, *, needs_name: bool) -> bytes:
        mark = ":" if hit.is_match else "-"
        text = hit.text if self._ctx.piped else visible(hit.text.removesuffix("\r"))
        if self._mode == "files":
            line = one_line(path)
        elif self._bare and (self._ctx.piped or path == PIPE):
            line = text if self._ctx.piped or not hit.number else f"{hit.number}{mark}{text}"
        elif not needs_name:
            line = f"{hit.number}{mark}{text}"
        else:
            line = f"{one_line(path)}{mark}{f'{hit.number}{mark}' if hit.number else ''}{text}"
        return f"{line}\n".encode(errors="surrogateescape")
