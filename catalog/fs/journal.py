"""The file that records one change. Each step is written before it is made, so a crash loses none."""

import errno
import io
import os
import stat
import struct
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO
from zlib import crc32

from msgspec import DecodeError, Struct, msgpack
from msgspec.structs import replace

from catalog.fs.reading import CHUNK_BYTES
from catalog.fs.trees import status_of
from catalog.fs.views import OPEN_FLAGS, checksum, stamp
from protocol.errors import Conflict, Failed
from protocol.text import quoted

FORMAT = 1
MOST_TWINS = 16

_START = struct.Struct("<13sH?")  # magic, format, whether the change was interrupted
_MAGIC = b"stockade undo"
_FRAME = struct.Struct("<cQ")  # kind, length
_HEADER, _CONTENT, _STEP = b"H", b"C", b"S"
_END = _FRAME.pack(_HEADER, 0)


class State(Struct, frozen=True, omit_defaults=True):
    """What is at a path. Paths are bytes throughout, since a name need not be text."""

    mode: int = 0
    """With the kind's bits. 0 if nothing is there."""
    size: int = 0
    crc: int = 0
    mtime_ns: int = 0
    target: bytes = b""
    content_at: int = 0
    """Where the journal holds a file's bytes, if it does."""
    twins: tuple[bytes, ...] = ()
    """The file's other names."""

    def matches(self, other: "State") -> bool:
        """Times do not count, nor does a folder's mode."""
        if stat.S_ISDIR(self.mode):
            return stat.S_ISDIR(other.mode)
        return (self.mode, self.size, self.crc, self.target) == (other.mode, other.size, other.crc, other.target)

    @property
    def stamp(self) -> str:
        return stamp(self.size, self.crc, self.mtime_ns) if stat.S_ISREG(self.mode) else ""


ABSENT = State()


class Header(Struct, frozen=True):
    agent: str
    summary: str
    time: float
    recorded: bool = True
    undoes: int = 0
    has_end: bool = False
    """The finished journal ends with a mark, so that one cut short between two frames is known to be damaged."""
    call: str = ""
    """For a change that checkpoints found, the command's id in the audit log."""
    owned: bool = True
    """False for what changed while a job ran. It is undone only if its number is named."""
    doubt: str = ""
    """Why undoing it needs `force`: mostly, that it may hold others' edits."""
    has_ignored: bool = False
    """Some of its steps are marked `ignored`."""
    lost_ignored: bool = False
    """Those steps were dropped to make room."""
    also_undoes: tuple[int, ...] = ()
    """For a rewind, the changes that it reverses besides `undoes`."""


class Put(Struct, frozen=True, tag=True, omit_defaults=True):
    """Something was created, replaced or removed."""

    path: bytes
    before: State
    after: State | None
    """None while a program is still making the change."""
    implied: bool = False
    """A parent folder, made on the way to something else."""
    ignored: bool = False
    """A command wrote it and git ignores it, as it does build output. A full history drops these steps first."""


class Move(Struct, frozen=True, tag=True):
    source: bytes
    path: bytes
    kind: int
    stamp: str


class Attributes(Struct, frozen=True, tag=True):
    path: bytes
    modes: tuple[int, int]
    """Before and after."""
    mtime_ns: int | None
    """Before, if it was set."""


class Workplace(Struct, frozen=True, tag=True):
    """A folder that may hold temporary files of this change."""

    path: bytes


Step = Put | Move | Attributes

_encode = msgpack.Encoder().encode
_decode_step = msgpack.Decoder(Step | Workplace).decode


def paths_of(step: Step) -> list[str]:
    return [os.fsdecode(path) for path in ((step.path, step.source) if isinstance(step, Move) else (step.path,))]


def state_of(path: str, status: os.stat_result | None = None) -> State:
    if not (status := status or status_of(path)):
        return ABSENT
    if stat.S_ISLNK(status.st_mode):
        return State(status.st_mode, target=os.fsencode(os.readlink(path)))
    if not stat.S_ISREG(status.st_mode):
        return State(status.st_mode)
    descriptor = os.open(path, OPEN_FLAGS | os.O_NOFOLLOW)
    try:
        return State(status.st_mode, status.st_size, checksum(descriptor), status.st_mtime_ns)
    finally:
        os.close(descriptor)


def newer_format(found: int) -> Failed:
    return Failed(
        f"This workspace's undo history has format {found}, and this Stockade knows {FORMAT}, so nothing was "
        "changed. Upgrade Stockade, or ask the user to move that history away."
    )


class HistoryUnwritable(OSError):
    """A failure on the history's disk, which need not be the disk of the file that is being changed."""

    def __init__(self, cause: OSError) -> None:
        is_full = cause.errno in (errno.ENOSPC, errno.EDQUOT)
        super().__init__(
            cause.errno,
            f"The undo history cannot be written: {cause.strerror}. It is on the disk of Stockade's state folder, "
            f"which `stockade doctor` names. Ask the user to {'free space there' if is_full else 'check that disk'}",
        )


class _JournalFile(io.FileIO):
    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            raise HistoryUnwritable(error) from None


class Journal:
    def __init__(self, file: BinaryIO) -> None:
        self.file = file

    @classmethod
    def for_writing(cls, path: str, mode: str) -> "Journal":
        return cls(io.BufferedRandom(_JournalFile(path, mode)))

    def begin(self, header: Header) -> None:
        self.file.write(_START.pack(_MAGIC, FORMAT, False))
        self._add(_HEADER, _encode(replace(header, has_end=True)))

    def end(self) -> None:
        self.file.seek(0, os.SEEK_END)
        self.file.write(_END)
        self.file.flush()

    def add(self, step: Step | Workplace) -> None:
        self._add(_STEP, _encode(step))

    def save(self, path: str, status: os.stat_result) -> State:
        """The state of `path`, with a file's bytes copied into the journal."""
        if not stat.S_ISREG(status.st_mode):
            return state_of(path, status)
        descriptor = os.open(path, OPEN_FLAGS | os.O_NOFOLLOW)
        try:
            self.file.write(_FRAME.pack(_CONTENT, status.st_size))
            at, crc, left = self.file.tell(), 0, status.st_size
            while left:
                if not (block := os.read(descriptor, min(left, CHUNK_BYTES))):
                    raise Conflict(f"{quoted(path)} is being changed by something else. Try again.")
                self.file.write(block)
                crc, left = crc32(block, crc), left - len(block)
        finally:
            os.close(descriptor)
        return State(status.st_mode, status.st_size, crc, status.st_mtime_ns, content_at=at)

    def add_content(self, state: State, blocks: Iterable[bytes]) -> State:
        """The state of a file whose bytes come from elsewhere, with those copied into the journal."""
        self.file.write(_FRAME.pack(_CONTENT, state.size))
        at = self.file.tell()
        self.file.writelines(blocks)
        return replace(state, content_at=at)

    def mark_interrupted(self) -> None:
        os.pwrite(self.file.fileno(), _START.pack(_MAGIC, FORMAT, True), 0)

    def header(self) -> tuple[Header, bool] | None:
        """The header and whether the change was interrupted, or None if the file is damaged."""
        self.file.seek(0)
        try:
            magic, version, interrupted = _START.unpack(self.file.read(_START.size))
            if magic != _MAGIC:
                return None
            if version > FORMAT:
                raise newer_format(version)
            length = _FRAME.unpack(self.file.read(_FRAME.size))[1]
            return msgpack.decode(self.file.read(min(length, CHUNK_BYTES)), type=Header), interrupted
        except (struct.error, DecodeError):
            return None

    def steps(self) -> tuple[list[Step | Workplace], bool]:
        """The steps that can be read, and whether that is all of them."""
        steps: list[Step | Workplace] = []
        end = self.file.seek(0, os.SEEK_END)
        at, is_ended = _START.size, False
        while at + _FRAME.size <= end:
            self.file.seek(at)
            kind, length = _FRAME.unpack(self.file.read(_FRAME.size))
            if (at := at + _FRAME.size + length) > end or kind not in (_HEADER, _CONTENT, _STEP):
                return steps, False
            is_ended = (kind, length) == (_HEADER, 0)
            if kind == _STEP:
                try:
                    steps.append(_decode_step(self.file.read(length)))
                except DecodeError:
                    return steps, False
        start = self.header()
        return steps, at == end and start is not None and (is_ended or not start[0].has_end)

    def content(self, state: State) -> Iterator[bytes]:
        crc = 0
        for at in range(0, state.size, CHUNK_BYTES):
            block = os.pread(self.file.fileno(), min(CHUNK_BYTES, state.size - at), state.content_at + at)
            crc = crc32(block, crc)
            yield block
        if crc != state.crc:
            raise Failed("The recorded content is damaged, so the change cannot be undone. Nothing was changed.")

    def _add(self, kind: bytes, payload: bytes) -> None:
        self.file.write(_FRAME.pack(kind, len(payload)) + payload)
