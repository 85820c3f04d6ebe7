"""Naming a binary format by its first bytes."""

from typing import NamedTuple

from protocol.text import size


class Format(NamedTuple):
    name: str
    media_type: str = "application/octet-stream"
    reader: str = "Hexdump"
    """The tool that can look inside."""


_TAR = "TarList"
_SIGNATURES = (
    (0, b"\x89PNG\r\n\x1a\n", Format("PNG image", "image/png")),
    (0, b"\xff\xd8\xff", Format("JPEG image", "image/jpeg")),
    (0, (b"GIF87a", b"GIF89a"), Format("GIF image", "image/gif")),
    (8, b"WEBPVP8", Format("WebP image", "image/webp")),
    (0, (b"II*\0", b"MM\0*"), Format("TIFF image", "image/tiff")),
    (0, b"\0\0\1\0", Format("icon", "image/vnd.microsoft.icon")),
    (0, b"%PDF-", Format("PDF document", "application/pdf")),
    (0, (b"PK\3\4", b"PK\5\6"), Format("zip archive", "application/zip", "ZipList")),
    (257, b"ustar", Format("tar archive", "application/x-tar", _TAR)),
    (0, b"\x1f\x8b", Format("gzip data", "application/gzip", _TAR)),
    (0, b"BZh", Format("bzip2 data", "application/x-bzip2", _TAR)),
    (0, b"\xfd7zXZ\0", Format("xz data", "application/x-xz", _TAR)),
    (0, b"\x28\xb5\x2f\xfd", Format("Zstandard data", "application/zstd")),
    (0, b"7z\xbc\xaf\x27\x1c", Format("7-Zip archive", "application/x-7z-compressed")),
    (0, b"\x7fELF", Format("ELF program or library", "application/x-executable")),
    (0, b"\xcf\xfa\xed\xfe", Format("Mach-O program or library", "application/x-mach-binary")),
    (0, b"MZ", Format("Windows program or library", "application/vnd.microsoft.portable-executable")),
    (0, b"\0asm", Format("WebAssembly module", "application/wasm")),
    (0, b"\xca\xfe\xba\xbe", Format("Java class", "application/java-vm")),
    (0, b"SQLite format 3\0", Format("SQLite database", "application/vnd.sqlite3")),
    (0, b"PAR1", Format("Parquet table", "application/vnd.apache.parquet")),
    (0, b"\x93NUMPY", Format("NumPy array")),
    (0, b"\xd0\xcf\x11\xe0", Format("Microsoft Office document", "application/x-ole-storage")),
    (0, (b"wOFF", b"wOF2"), Format("web font", "font/woff")),
    (4, b"ftyp", Format("MP4, HEIC or AVIF media")),
    (8, b"WAVE", Format("WAV audio", "audio/wav")),
    (0, (b"ID3", b"OggS", b"fLaC"), Format("audio")),
)

VIEWABLE = frozenset({"image/png", "image/jpeg", "image/gif", "image/webp"})
"""The images that models take."""


def identify(head: bytes) -> Format:
    """The format of a file that is known not to be text. `head` is its first 512 bytes or more."""
    return next((known for at, magic, known in _SIGNATURES if head.startswith(magic, at)), Format("unknown format"))


def describe(head: bytes, length: int) -> str:
    """Such as `binary (zip archive, 1.2 MiB)`."""
    return f"binary ({identify(head).name}, {size(length)})"
