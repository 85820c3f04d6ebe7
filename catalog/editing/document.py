"""A text file in memory, edited so that every byte outside the edits stays as it was."""

import io
import os
import re
from bisect import bisect_left
from collections.abc import Iterable
from typing import NamedTuple, Self

from catalog.confinement import relative
from catalog.context import Context
from catalog.fs.diffs import CONTEXT, unified
from catalog.fs.encoding import UTF8, Encoding, declared_by
from catalog.fs.reading import TextFile, open_bytes
from catalog.history.change import Change
from protocol.errors import Failed, Invalid, OverLimit
from protocol.limits import MIB
from protocol.text import quoted, size

EDITABLE_BYTES = 16 * MIB
_HEAD = 1024
_ALWAYS_READ_BACK = ("utf-8", "iso8859-1")


class Span(NamedTuple):
    start: int
    end: int
    new: str


def encode(text: str, encoding: Encoding, name: str) -> bytes:
    """Without the byte order mark."""
    try:
        return text.encode(encoding.codec, encoding.errors)
    except UnicodeEncodeError as error:
        character = error.object[error.start]
        # Converting what was read by a wrong guess would store the misreading for good.
        advice = (
            "If the guess is wrong, name the file's real `encoding`. Otherwise use another character or an escape."
            if encoding.guessed
            else "Use another character or an escape, or convert the file: Write it whole with encoding=utf-8."
        )
        raise Invalid(
            f"{quoted(name)} is in {encoding.described}, which cannot hold {quoted(character)} "
            f"(U+{ord(character):04X}), so nothing was written. {advice}"
        ) from None


class Document:
    """`plain` is the text as a model sees it, with LF for every line ending. `text` has the real ones."""

    def __init__(
        self, path: str, data: bytes, ctx: Context, encoding: str | None = None, status: os.stat_result | None = None
    ) -> None:
        self.path = path
        self.name = relative(path, ctx.cwd)
        self.status = status
        source = TextFile(io.BytesIO(data), self.name, ctx, encoding)
        self.encoding, self.notes = source.encoding, source.notes
        self._is_undecided = source.is_undecided
        end = len(data) - len(data) % self.encoding.unit
        self._body, self._tail = data[source.start : end], data[end:]
        try:
            self.text = self.original = self._body.decode(self.encoding.codec, self.encoding.errors)
        except UnicodeError:
            raise Failed(f"{quoted(self.name)} is not valid {self.encoding.label}. Name its `encoding`.") from None
        self._only_cr = source.newline == "\r" and "\n" not in self.text

    @classmethod
    def load(cls, path: str, ctx: Context, encoding: str | None = None) -> Self:
        """A file that this agent may write, or its look-alike."""
        notes: list[str] = []
        with open_bytes(path, ctx, notes) as file:
            resolved = ctx.confinement.write(file.name, ctx.cwd).target
            status = os.fstat(file.fileno())
            if status.st_size > EDITABLE_BYTES:
                TextFile(file, path, ctx, encoding)  # a binary file is better described as that
                raise OverLimit(
                    f"{quoted(path)} is {size(status.st_size)}, and files are edited up to {size(EDITABLE_BYTES)}. "
                    "Change it with a script."
                )
            document = cls(resolved, file.read(status.st_size), ctx, encoding, status)
        document.notes += notes
        return document

    @property
    def plain(self) -> str:
        if "\r" not in self.text:  # far quicker to look for than the pair
            return self.text
        return self.text.replace("\r", "\n") if self._only_cr else self.text.replace("\r\n", "\n")

    @property
    def data(self) -> bytes:
        return self.encoding.bom + self._body + self._tail

    @property
    def is_changed(self) -> bool:
        return self.text != self.original

    def diff(self, old_name: str | None = None, new_name: str | None = None, context: int = CONTEXT) -> str:
        old, new = self.original, self.text
        if self._only_cr:
            old, new = old.replace("\r", "\n"), new.replace("\r", "\n")
        return unified(old, new, old_name or self.name, new_name or self.name, context)

    def save(self, change: Change) -> None:
        change.write(self.path, self.data, based_on=self.status)

    def replace(self, spans: Iterable[Span]) -> None:
        """Spans of `plain`, in order. New lines end as their neighbours do."""
        if "\r" not in self.text:
            return self.replace_exactly(spans)
        breaks = [match.start() - index for index, match in enumerate(re.finditer("\r\n", self.text))]
        real = []
        for start, end, new in spans:
            start, end = start + bisect_left(breaks, start), end + bisect_left(breaks, end)
            real.append(Span(start, end, self._with_endings(new, start, end) if "\n" in new else new))
        return self.replace_exactly(real)

    def replace_exactly(self, spans: Iterable[Span]) -> None:
        """Spans of `text`, in order."""
        if not (spans := list(spans)):
            return
        if self._is_undecided:
            self._decide(spans)
        text, body = self._text_with(spans), self._body_with(spans)
        if (
            self.encoding.codec not in _ALWAYS_READ_BACK
            and body.decode(self.encoding.codec, self.encoding.errors) != text
        ):
            raise Invalid(
                f"In {self.encoding.label}, {quoted(self.name)} would not read back as the text given, so nothing "
                "was written. Use other characters, or name the file's real `encoding`."
            )
        if text[:_HEAD] != self.text[:_HEAD] and not text.isascii():
            self._check_declaration(text)
        self.text, self._body = text, body

    def _text_with(self, spans: list[Span]) -> str:
        parts, at = [], 0
        for start, end, new in spans:
            parts += [self.text[at:start], new]
            at = end
        return "".join([*parts, self.text[at:]])

    def _body_with(self, spans: list[Span]) -> bytes:
        """Some encodings spell a character in two ways, so the bytes around an edit are copied, never encoded again."""
        body, parts, at, offset = memoryview(self._body), list[bytes | memoryview](), 0, 0
        for start, end, new in spans:
            length = self._bytes_in(at, start)
            parts += [body[offset : offset + length], self._encode(new)]
            at, offset = end, offset + length + self._bytes_in(start, end)
        return b"".join([*parts, body[offset:]])

    def _bytes_in(self, start: int, end: int) -> int:
        return end - start if len(self.text) == len(self._body) else len(self._encode(self.text[start:end]))

    def _check_declaration(self, text: str) -> None:
        """Changing what a file declares does not convert it."""
        declared = declared_by(text)
        if declared and declared.codec != self.encoding.codec and declared != declared_by(self.text):
            self.notes.append(
                f"{quoted(self.name)} now declares {declared.label}, but is still in {self.encoding.label}. "
                f"To convert it, Write it whole with encoding={declared.codec}."
            )

    def _decide(self, spans: list[Span]) -> None:
        """The first characters beyond ASCII go in the encoding that the file will declare."""
        if all(span.new.isascii() for span in spans):
            return
        head = self.text[:_HEAD]
        for start, end, new in reversed([span for span in spans if span.start < _HEAD]):
            head = head[:start] + new + head[end:]
        self.encoding, self._is_undecided = declared_by(head) or UTF8, False
        if self.encoding != UTF8:
            self.notes.append(f"{quoted(self.name)} declares {self.encoding.label}, so the new text is in that.")

    def _encode(self, text: str) -> bytes:
        return encode(text, self.encoding, self.name)

    def _with_endings(self, new: str, start: int, end: int) -> str:
        *lines, last = new.replace("\r\n", "\n").split("\n")
        if self._only_cr:
            return "\r".join([*lines, last])
        *old, rest = self.text[start:end].split("\n")
        endings = ["\r\n" if line.endswith("\r") else "\n" for line in old]
        if rest or not old:
            endings.append(self._ending_near(end))
        if len(set(endings)) == 1:
            return endings[0].join([*lines, last])
        from difflib import SequenceMatcher

        chosen = []
        matcher = SequenceMatcher(None, [line.removesuffix("\r") for line in old], lines)
        for _, first, stop, new_first, new_stop in matcher.get_opcodes():
            limit = min(max(first, stop - 1), len(endings) - 1)
            chosen += [endings[min(first + index, limit)] for index in range(new_stop - new_first)]
        return "".join(line + ending for line, ending in zip(lines, chosen, strict=True)) + last

    def _ending_near(self, at: int) -> str:
        found = self.text.find("\n", at)
        found = self.text.rfind("\n") if found < 0 else found
        return "\r\n" if found > 0 and self.text[found - 1] == "\r" else "\n"
