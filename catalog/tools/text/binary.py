"""Tools that take any file, text or not."""

import base64
import binascii
import io
import os
import re
import stat
from collections.abc import Iterator
from typing import Annotated, BinaryIO, Literal

from catalog.context import Context
from catalog.fs import formats
from catalog.fs.encoding import SAMPLE_BYTES, detect
from catalog.fs.names import existing
from catalog.fs.reading import NotText, TextFile, kind_of, visible
from catalog.rules import Between, Content, Doc, Grammar
from catalog.spec import Args
from catalog.tools.text import text
from catalog.tools.text.streams import PIPE, Source, Sources, bytes_of, send, text_of
from protocol.errors import Failed, Invalid, OverLimit
from protocol.levels import Access
from protocol.limits import KIB, MIB
from protocol.outcome import Outcome, Status
from protocol.text import one_line, quoted, size

Digest = Grammar("a hexadecimal digest", r"[0-9a-fA-F]{8,128}")
_BLOCK = 3 * 64 * KIB  # whole groups of base64
_MOST_SHOWN = MIB
_AS_ASCII = bytes(byte if 32 <= byte < 127 else ord(".") for byte in range(256))


def _blocks(file: BinaryIO, ctx: Context) -> Iterator[bytes]:
    while block := file.read(_BLOCK):
        ctx.check()
        yield block


class Base64Args(Args, frozen=True):
    path: Source = None
    text: Annotated[str | None, Content, Doc("Or the input itself.")] = None
    decode: Annotated[bool, Doc("Decode either alphabet, padded or not.")] = False
    url_safe: Annotated[bool, Doc("Encode with `-` and `_`.")] = False

    def __post_init__(self) -> None:
        if self.path and self.text:
            raise Invalid("Give `path` or `text`, not both.")


@text.native(access=Access.READ, name="Base64")
def base_64(args: Base64Args, ctx: Context) -> Outcome:
    """Encode or decode base64. Decoded binary data is described, unless it is piped on."""
    notes: list[str] = []
    is_given = args.text or (args.text == "" and args.path is None and ctx.stdin is None)
    with io.BytesIO((args.text or "").encode()) if is_given else bytes_of(args.path, ctx, notes) as file:
        length = file.seek(0, os.SEEK_END)
        file.seek(0)
        if length > _MOST_SHOWN and not ctx.piped:
            head = file.read(SAMPLE_BYTES)
            what = f"{size(length)} of text" if detect(head) else formats.describe(head, length)
            raise OverLimit(f"The input is {what}: too much to show. Pipe the result on, or use Hexdump for a part.")
        if not args.decode:
            encode = base64.urlsafe_b64encode if args.url_safe else base64.b64encode
            for block in _blocks(file, ctx):
                ctx.emit(encode(block))
            ctx.emit(b"\n")
            return Outcome(notes=tuple(notes))
        blocks = _decoded(TextFile(file, args.path or "the input", ctx))
        if ctx.piped:
            for block in blocks:
                ctx.emit(block)
            return Outcome(notes=tuple(notes))
        data = b"".join(blocks)
    if (encoding := detect(data[:SAMPLE_BYTES])) is None or (encoding.guessed and encoding.unit == 1):
        notes.append("Pipe it into Hexdump or Checksum to see more.")
        return Outcome(formats.describe(data, len(data)) + "\n", notes=tuple(notes))
    return Outcome(visible(data[len(encoding.bom) :].decode(encoding.codec, "backslashreplace")), notes=tuple(notes))


def _decoded(source: TextFile) -> Iterator[bytes]:
    held = ""
    try:
        for chunk in source.chunks():
            held += "".join(chunk.split()).replace("-", "+").replace("_", "/")
            whole = (len(held) - 1) // 4 * 4 if held else 0
            yield base64.b64decode(held[:whole], validate=True)
            held = held[whole:]
        yield base64.b64decode(held + "=" * (-len(held) % 4), validate=True)
    except (binascii.Error, ValueError) as error:
        odd = re.search(r"[^A-Za-z0-9+/=]", held)
        raise Failed(f"The input is not base64: {f'it holds {quoted(odd[0])}' if odd else error}.") from None


class ChecksumArgs(Args, frozen=True):
    paths: Sources = ()
    algorithm: Annotated[Literal["sha256", "sha512", "sha384", "sha1", "md5", "blake2b"], Doc("The hash.")] = "sha256"
    expected: Annotated[str, Digest, Doc("Fail unless each digest is this one.")] = ""


@text.native(access=Access.READ)
def checksum(args: ChecksumArgs, ctx: Context) -> Outcome:
    """Hash files or the pipe, in the format of sha256sum."""
    import hashlib

    lines, status = [], Status.OK
    notes: list[str] = []
    for path in args.paths or (None,):
        digest = hashlib.new(args.algorithm, usedforsecurity=False)
        with bytes_of(path, ctx, notes) as file:
            for block in _blocks(file, ctx):
                digest.update(block)
        lines.append(f"{digest.hexdigest()}  {one_line(path or '-')}\n")
        if args.expected and args.expected.lower() != digest.hexdigest():
            status = Status.FAILED
            notes.append(f"{quoted(path or PIPE)} does not have the expected {args.algorithm} digest.")
    return Outcome("".join(lines), status, tuple(notes))


class HexdumpArgs(Args, frozen=True):
    path: Source = None
    offset: Annotated[int, Between(-(2**53), 2**53), Doc("The first byte, from 0; negative counts from the end.")] = 0
    length: Annotated[int, Between(1, MIB), Doc("Bytes to show, up to 1 MiB.")] = 256


@text.native(access=Access.READ)
def hexdump(args: HexdumpArgs, ctx: Context) -> Outcome:
    """Show bytes in hexadecimal, with their ASCII beside them."""
    notes: list[str] = []
    with bytes_of(args.path, ctx, notes) as file:
        total = file.seek(0, os.SEEK_END)
        start = file.seek(min(args.offset, total) if args.offset >= 0 else max(total + args.offset, 0))
        data = file.read(args.length)
    if start + len(data) < total:
        notes.append(f"The file has {total:,} bytes. For more, pass offset={start + len(data)}.")
    elif not data:
        notes.append(f"Nothing is there: the file has {total:,} bytes.")
    rows = ((start + at, data[at : at + 16]) for at in range(0, len(data), 16))
    lines = (f"{at:08x}  {row.hex(' '):47}  |{row.translate(_AS_ASCII).decode()}|\n" for at, row in rows)
    return send(lines, ctx, notes)


class FileTypeArgs(Args, frozen=True):
    paths: Sources = ()


@text.native(access=Access.READ)
def file_type(args: FileTypeArgs, ctx: Context) -> Outcome:
    """Tell what files hold, by content: a binary's format, or a text's encoding and line endings."""
    notes: list[str] = []
    paths = [existing(path, ctx, notes) for path in args.paths]
    lines = [f"{one_line(path or PIPE)}: {_describe(path, ctx)}\n" for path in paths or (None,)]
    return Outcome("".join(lines), notes=tuple(notes))


def _describe(path: str | None, ctx: Context) -> str:
    if path and not stat.S_ISREG(mode := os.stat(path).st_mode):
        return kind_of(mode)
    try:
        with text_of(path, ctx) as source:
            sample = next(source.chunks())
    except NotText as binary:
        length = os.path.getsize(path) if path else len(ctx.stdin or b"")
        return f"binary, {binary.format.media_type}, {size(length)}"
    if not source.size:
        return "empty"
    crlf = sample.count("\r\n")
    counts = {"LF": sample.count("\n") - crlf, "CRLF": crlf, "CR": sample.removesuffix("\r").count("\r") - crlf}
    endings = " and ".join(name for name, count in counts.items() if count > 0) or "no"
    parts = ["text", source.encoding.described, f"{endings} line endings"]
    if sample.startswith("#!"):
        parts.append(f"script for {quoted(sample[2:].splitlines()[0].strip() if sample[2:] else '', 80)}")
    return ", ".join([*parts, size(source.size)])
