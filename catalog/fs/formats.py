"""What some bytes hold: text or binary data, and the media type that filetype finds."""

import re
from typing import NamedTuple

from protocol.text import size

_READERS = {
    "Cat": ("pdf", "sqlite"),
    "TarList": ("x-tar", "gzip", "bzip2", "x-xz"),
    "ZipList": ("zip", "java-archive", "openxmlformats", "opendocument"),
}
_NOT_TEXT = r"[\x00-\x06\x0e-\x19\x1c-\x1f\ue000-\uf8ff\ufffd]"
"""Control characters that text does not use, and what random bytes become in UTF-16 and UTF-32."""
_UNKNOWN = "application/octet-stream"


class Format(NamedTuple):
    media_type: str

    @property
    def reader(self) -> str:
        """The tool that can look inside."""
        return next((tool for tool, kinds in _READERS.items() if any(k in self.media_type for k in kinds)), "Hexdump")


def identify(head: bytes) -> Format:
    """The format of a binary file that starts with `head`."""
    import filetype

    return Format(filetype.guess_mime(head) or _UNKNOWN)


def is_binary(head: bytes, codec: str = "latin-1") -> bool:
    """A signature alone is not enough: `BMW` starts as a bitmap does."""
    text = head.decode(codec, "replace")
    odd = len(re.findall(_NOT_TEXT, text))
    return odd > 0 and (odd * 50 > len(text) or identify(head).media_type != _UNKNOWN)


def describe(head: bytes, length: int) -> str:
    """Such as `binary (application/zip, 1.2 MiB)`."""
    return f"binary ({identify(head).media_type}, {size(length)})"
