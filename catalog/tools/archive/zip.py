"""Zip archives."""

import contextlib
import os
import stat
import time
from collections.abc import Iterator
from functools import partial
from typing import IO, TYPE_CHECKING

from catalog.context import Context
from catalog.fs.reading import CHUNK_BYTES, open_bytes
from catalog.history.change import Change
from catalog.tools.archive import archive, unpacking
from catalog.tools.archive.entries import (
    CreateArgs,
    Entry,
    Kind,
    ListArgs,
    PathsToPack,
    listing,
    preview_create,
    unreadable,
)
from catalog.tools.archive.unpacking import ExtractArgs
from protocol.errors import Failed
from protocol.levels import Access
from protocol.outcome import Outcome
from protocol.text import quoted

if TYPE_CHECKING:
    from zipfile import ZipFile, ZipInfo

_UNIX = 3
_ENCRYPTED, _NAMED_IN_UTF8 = 0x1, 0x800
_STORED, _DEFLATED = 0, 8
_KINDS: dict[int, Kind] = {0: "file", stat.S_IFREG: "file", stat.S_IFDIR: "folder", stat.S_IFLNK: "link"}
_EARLIEST, _LATEST = (1980, 1, 1, 0, 0, 0), (2107, 12, 31, 23, 59, 58)


@contextlib.contextmanager
def _entries(path: str, ctx: Context, notes: list[str]) -> Iterator[Iterator[Entry]]:
    import zipfile
    import zlib

    with open_bytes(path, ctx, notes) as file:
        try:
            with zipfile.ZipFile(file) as opened:
                yield (_entry(opened, member) for member in opened.infolist())
        except (zipfile.BadZipFile, EOFError, zlib.error, NotImplementedError, ValueError) as error:
            raise unreadable(path, file, "zip", error) from None


def _entry(opened: "ZipFile", member: "ZipInfo") -> Entry:
    name = member.filename
    if not member.flag_bits & _NAMED_IN_UTF8:
        # The format says cp437, but macOS and Linux write UTF-8 without saying so.
        with contextlib.suppress(UnicodeError):
            name = name.encode("cp437").decode()
    mode = member.external_attr >> 16 if member.create_system == _UNIX else 0
    name = name if member.create_system == _UNIX else name.replace("\\", "/")
    # `zip -` records the pipe that it read as the entry's kind.
    kind = "folder" if name.endswith("/") else _KINDS.get(stat.S_IFMT(mode), "file")
    target = ""
    if kind == "link" and not member.flag_bits & _ENCRYPTED:
        with _content(opened, member) as content:
            target = os.fsdecode(content.read(4096))
    mtime = time.mktime((*member.date_time, 0, 0, -1))
    length = member.file_size if kind == "file" else 0
    return Entry(name, kind, length, stat.S_IMODE(mode) or None, mtime, partial(_content, opened, member), target)


def _content(opened: "ZipFile", member: "ZipInfo") -> IO[bytes]:
    if member.flag_bits & _ENCRYPTED:
        raise Failed(f"{quoted(member.filename)} needs a password. Ask the user to unpack this archive.")
    # Zipfile inflates the other methods without bound: a few bytes of bzip2 become gigabytes in memory.
    if member.compress_type not in (_STORED, _DEFLATED):
        raise Failed(f"{quoted(member.filename)} is not compressed with deflate. Ask the user to unpack this archive.")
    return opened.open(member)


@archive.native(access=Access.READ)
def zip_list(args: ListArgs, ctx: Context) -> Outcome:
    """List the entries of a zip archive, such as a wheel or a jar."""
    return listing(_entries, args, ctx)


@archive.native(access=Access.WRITE, slow=True, preview=partial(unpacking.preview, _entries))
def zip_extract(args: ExtractArgs, ctx: Context) -> Outcome:
    """Extract a zip archive, all of it or nothing. Undo reverses it."""
    return unpacking.extract("ZipExtract", _entries, args, ctx)


@archive.native(access=Access.WRITE, slow=True, preview=preview_create)
def zip_create(args: CreateArgs, ctx: Context) -> Outcome:
    """Make a zip archive. Hidden files such as .env are never packed."""
    import zipfile

    selection = PathsToPack(args, ctx)
    with (
        Change(ctx, f"ZipCreate {args.path}") as change,
        change.stream(selection.path) as file,
        zipfile.ZipFile(file, "w") as opened,
    ):
        change.notes += selection.notes
        for name, path in selection.paths.items():
            _pack(opened, name, path, ctx)
    return change.outcome(selection.summary())


def _pack(opened: "ZipFile", name: str, path: str, ctx: Context) -> None:
    import zipfile

    if name != name.encode(errors="replace").decode():
        raise Failed(f"The name {quoted(name)} is not UTF-8, which zip needs. Rename it, or use TarCreate.")
    status = os.lstat(path)
    changed = min(max(time.localtime(status.st_mtime)[:6], _EARLIEST), _LATEST)
    member = zipfile.ZipInfo(name + "/" * stat.S_ISDIR(status.st_mode), changed)
    member.external_attr = status.st_mode << 16
    if not stat.S_ISREG(status.st_mode):
        opened.writestr(member, os.fsencode(os.readlink(path)) if stat.S_ISLNK(status.st_mode) else b"")
        return
    member.compress_type, member.file_size = zipfile.ZIP_DEFLATED, status.st_size
    with open_bytes(path, ctx) as content, opened.open(member, "w") as packed:
        while block := content.read(CHUNK_BYTES):
            ctx.check()
            packed.write(block)
