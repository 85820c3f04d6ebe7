"""Tar archives: plain, gzip, bzip2 and xz."""

import contextlib
import io
import os
from collections.abc import Iterator
from functools import partial
from typing import Any

from catalog.context import Context
from catalog.fs.reading import open_bytes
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
from protocol.errors import Invalid, OverLimit
from protocol.levels import Access
from protocol.limits import MIB
from protocol.outcome import Outcome
from protocol.text import quoted, size

_SUFFIXES = {"": (".tar",), "gz": (".tar.gz", ".tgz"), "bz2": (".tar.bz2", ".tbz2"), "xz": (".tar.xz", ".txz")}
_LEVELS = {"w:gz": {"compresslevel": 6}, "w:xz": {"preset": 3}}  # xz's usual level takes 100 MB of memory
_MOST_HEADER_BYTES = MIB
_KINDS: dict[bytes, Kind] = {b"1": "hard link", b"2": "link", b"5": "folder"}


@contextlib.contextmanager
def _entries(path: str, ctx: Context, notes: list[str]) -> Iterator[Iterator[Entry]]:
    import gzip
    import lzma
    import tarfile
    import zlib

    class Header(tarfile.TarInfo):
        @classmethod
        def fromtarfile(cls, tar: tarfile.TarFile) -> Any:
            """Tarfile takes a damaged or missing header for the end."""
            try:
                return super().fromtarfile(tar)
            except tarfile.HeaderError as error:
                kind = type(error).__name__
                if kind in ("InvalidHeaderError", "TruncatedHeaderError"):
                    raise tarfile.ReadError(str(error)) from None
                if kind == "EmptyHeaderError" and tar.offset:
                    notes.append(f"{quoted(path)} has no end marker, so it may be cut short.")
                raise

        def _proc_member(self, tar: tarfile.TarFile) -> Any:
            """Tarfile's hook for subclasses. It would load an extended header whole."""
            if self.size < 0 or (self.type in b"LKxgX" and self.size > _MOST_HEADER_BYTES):
                raise OverLimit(f"{quoted(path)} has a header of {size(self.size)}, which no sound archive has.")
            return super()._proc_member(tar)  # type: ignore[misc]

    def read(tar: tarfile.TarFile) -> Iterator[Entry]:
        while (member := tar.next()) is not None:
            tar.members.clear()  # type: ignore[attr-defined]  # or it would keep every header
            yield Entry(
                member.name,
                "file" if member.isreg() else _KINDS.get(member.type, "special"),
                member.size if member.isreg() else 0,
                member.mode,
                member.mtime,
                partial(tar.extractfile, member),
                member.linkname,
            )
        # A compressed stream's checksum comes last.
        has_more = False
        while block := tar.fileobj.read(MIB):
            ctx.check()
            has_more = has_more or bool(block.strip(b"\0"))
        if has_more:
            notes.append(f"{quoted(path)} goes on after its end marker, and that part was not read. It may be damaged.")

    with open_bytes(path, ctx, notes) as file:
        try:
            with tarfile.open(fileobj=file, tarinfo=Header, encoding="utf-8") as tar:
                yield read(tar)
        except (tarfile.TarError, EOFError, gzip.BadGzipFile, zlib.error, lzma.LZMAError, ValueError) as error:
            raise unreadable(path, file, "tar", error) from None


@archive.native(access=Access.READ)
def tar_list(args: ListArgs, ctx: Context) -> Outcome:
    """List the entries of a tar archive: plain, gzip, bzip2 or xz."""
    return listing(_entries, args, ctx)


@archive.native(access=Access.WRITE, slow=True, preview=partial(unpacking.preview, _entries))
def tar_extract(args: ExtractArgs, ctx: Context) -> Outcome:
    """Extract a tar archive, all of it or nothing. Undo reverses it."""
    return unpacking.extract("TarExtract", _entries, args, ctx)


@archive.native(access=Access.WRITE, slow=True, preview=preview_create)
def tar_create(args: CreateArgs, ctx: Context) -> Outcome:
    """Make a .tar, .tar.gz, .tar.bz2 or .tar.xz archive. Hidden files such as .env are never packed."""
    import tarfile

    compression = next((kind for kind, ends in _SUFFIXES.items() if args.path.lower().endswith(ends)), None)
    if compression is None and args.path.lower().endswith((".zip", ".zst", ".7z", ".gz", ".xz", ".bz2")):
        raise Invalid("path: end the name in .tar, .tar.gz, .tar.bz2 or .tar.xz. ZipCreate makes .zip.")
    selection = PathsToPack(args, ctx)
    mode = f"w:{compression or ''}"
    options: Any = {"mode": mode, **_LEVELS.get(mode, {})}
    with (
        Change(ctx, f"TarCreate {args.path}") as change,
        change.stream(selection.path) as file,
        tarfile.open(os.path.basename(args.path), fileobj=file, encoding="utf-8", **options) as tar,
    ):
        change.notes += selection.notes
        for name, path in selection.paths.items():
            ctx.check()
            member = tar.gettarinfo(path, name)
            member.uid, member.gid, member.uname, member.gname, member.mtime = 0, 0, "", "", int(member.mtime)
            with open_bytes(path, ctx) if member.isreg() else io.BytesIO() as content:
                tar.addfile(member, content)
    return change.outcome(selection.summary())
