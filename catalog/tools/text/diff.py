"""Comparing two files or two folders."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from typing import Annotated, BinaryIO

from catalog.context import Context
from catalog.fs import formats
from catalog.fs.encoding import SAMPLE_BYTES, detect
from catalog.fs.names import existing
from catalog.fs.reading import CHUNK_BYTES
from catalog.fs.walk import Found, walk
from catalog.rules import Between, Doc, ReadPath
from catalog.spec import Args
from catalog.tools.text import text
from catalog.tools.text.streams import PIPE, bytes_of
from protocol.errors import Failed, Invalid
from protocol.levels import Access
from protocol.limits import MIB
from protocol.outcome import Outcome
from protocol.text import decode, one_line, quoted, size

_MOST_BYTES = 16 * MIB  # diff holds both files in memory, with an index of their lines


class DiffArgs(Args, frozen=True):
    old: Annotated[str, ReadPath, Doc("A file or a folder.")]
    new: Annotated[str | None, ReadPath, Doc("Another of the same kind. Leave it out to read the pipe.")] = None
    context: Annotated[int, Between(0, 10_000), Doc("Unchanged lines around each change.")] = 3
    ignore_whitespace: Annotated[bool, Doc("Ignore changes in white space and line endings.")] = False
    brief: Annotated[bool, Doc("Only say which files differ.")] = False


@text.procedure(access=Access.READ, programs=("diff",), install="Install the `diffutils` package.")
def diff(args: DiffArgs, ctx: Context) -> Outcome:
    """Show a unified diff of two files, or of two folders without their ignored files."""
    comparison = _Comparison(args, ctx)
    old = existing(args.old, ctx, comparison.notes)
    new = args.new and existing(args.new, ctx, comparison.notes)
    if os.path.isdir(old) != bool(new and os.path.isdir(new)):
        raise Invalid("One side is a folder and the other is not. Give two files, or two folders.")
    if new and os.path.isdir(new):
        comparison.folders(old, new)
    else:
        comparison.files(old, new)
    notes = comparison.notes if comparison.differ else [*comparison.notes, "No differences."]
    return Outcome(notes=tuple(notes), facts={"differ": comparison.differ})


class _Comparison:
    def __init__(self, args: DiffArgs, ctx: Context) -> None:
        self.notes: list[str] = []
        self.differ = False
        self._args = args
        self._ctx = ctx

    def folders(self, old: str, new: str) -> None:
        olds, news = ({found.relative: found for found in walk(self._ctx, side)} for side in (old, new))
        for name in sorted(olds.keys() | news.keys()):
            left, right = olds.get(name), news.get(name)
            if left is None or right is None:
                if (parent := os.path.dirname(name)) == "" or (parent in olds and parent in news):
                    self._report(f"Only in {old if left else new}: {name}")
            elif left.hidden or right.hidden:
                self.notes.append(f"{quoted(name)} is a hidden file, and was not compared.")
            elif left.is_readable_file and right.is_readable_file:
                self.files(f"{old}/{name}", f"{new}/{name}")
            elif _nature(left) != _nature(right):
                self._report(f"{old}/{name} is {_nature(left)}, and {new}/{name} is {_nature(right)}")

    def files(self, old: str, new: str | None) -> None:
        ctx = self._ctx
        with bytes_of(old, ctx, self.notes) as left, bytes_of(new, ctx, self.notes) as right:
            if (place := _first_difference(left, right, ctx)) is None:
                return
            names = (old, new or PIPE)
            lengths = [file.seek(0, os.SEEK_END) for file in (left, right)]
            heads = [_read(file, SAMPLE_BYTES) for file in (left, right)]
            differ = f"Files {names[0]} and {names[1]} differ"
            if binary := [formats.describe(*side) for side in zip(heads, lengths, strict=True) if not detect(side[0])]:
                self._report(f"{differ} from byte {place[0]:,}: {' and '.join(binary)}")
            elif max(lengths) > _MOST_BYTES:
                self._report(f"{differ} from line {place[1]:,}; above {size(_MOST_BYTES)} no diff is made")
            elif self._args.brief and not self._args.ignore_whitespace:
                self._report(differ)
            else:
                self._texts(names, _read(left, _MOST_BYTES), _read(right, _MOST_BYTES))

    def _texts(self, names: tuple[str, str], left: bytes, right: bytes) -> None:
        args = self._args
        pair = " and ".join(map(quoted, names))
        (left, left_label), (right, right_label) = _narrowed(left), _narrowed(right)
        if left == right:
            self._report(f"Files {names[0]} and {names[1]} hold the same text, as {left_label} and {right_label}")
            return
        argv = ["--text", "--brief" if args.brief else f"--unified={args.context}"]
        argv += [f"--label={one_line(name)}" for name in names]
        argv += ["--ignore-all-space"] if args.ignore_whitespace else []
        with _copy(left) as one, _copy(right) as other:
            done = self._ctx.run([*argv, "--", one, other], env={"LC_ALL": "C"}, consume=self._pass_on)
        if done.exit_code not in (0, 1):
            raise Failed(f"{pair} could not be compared: {decode(done.errors)}")
        if done.exit_code and (b"\r\n" in left) != (b"\r\n" in right):
            self.notes.append(f"{pair} have different line endings. `ignore_whitespace` leaves those out.")

    def _pass_on(self, data: bytes) -> bool:
        self.differ = True
        self._ctx.emit(data)
        return True

    def _report(self, line: str) -> None:
        self._pass_on(f"{one_line(line)}\n".encode())


def _nature(found: Found) -> str:
    if found.entry.is_symlink():
        return f"a link to {os.readlink(found.path)}"
    return "a folder" if found.is_folder else "a file" if found.is_readable_file else "a special file"


def _read(file: BinaryIO, most: int) -> bytes:
    file.seek(0)
    return file.read(most)


def _first_difference(left: BinaryIO, right: BinaryIO, ctx: Context) -> tuple[int, int] | None:
    """Its byte and its line, from 1."""
    byte = line = 1
    while (one := left.read(CHUNK_BYTES)) == (other := right.read(CHUNK_BYTES)):
        if not one:
            return None
        ctx.check()
        byte, line = byte + len(one), line + one.count(b"\n")
    same = next((at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), min(len(one), len(other)))
    return byte + same, line + one.count(b"\n", 0, same)


def _narrowed(data: bytes) -> tuple[bytes, str]:
    """UTF-16 and UTF-32 as UTF-8. Other bytes stay as they are, so that the diff is the real one."""
    encoding = detect(data[:SAMPLE_BYTES])
    if encoding is None or encoding.unit == 1:
        return data, encoding.label if encoding else ""
    return data[len(encoding.bom) :].decode(encoding.codec, "backslashreplace").encode(), encoding.label


@contextlib.contextmanager
def _copy(data: bytes) -> Iterator[str]:
    with tempfile.NamedTemporaryFile(dir="/tmp") as file:
        file.write(data)
        file.flush()
        yield file.name
