"""What some bytes hold: their media type, from filetype or chardet, and for text its encoding, from chardet."""

from functools import lru_cache
from typing import NamedTuple

from protocol.text import size

_READERS = {
    "Cat": ("pdf", "sqlite"),
    "TarList": ("x-tar", "gzip", "bzip2", "x-xz"),
    "ZipList": ("zip", "java-archive", "openxmlformats", "opendocument"),
}
_UNUSABLE = ("iso2022_jp_2", "iso2022_jp_2004", "iso2022_jp_ext", "iso2022_kr", "hz", "utf-7", "shift_jis_2004")
"""With shift states, a file cannot be read from the middle, nor edited in place. The last reads `\\` as a yen sign."""


class Format(NamedTuple):
    media_type: str
    codec: str | None
    """None for binary data."""

    @property
    def reader(self) -> str:
        """The tool that can look inside."""
        return next((tool for tool, kinds in _READERS.items() if any(k in self.media_type for k in kinds)), "Hexdump")


@lru_cache(maxsize=8)
def identify(head: bytes) -> Format:
    """The format of a file that starts with `head`."""
    import filetype

    # chardet knows signatures too, but looks for UTF-16 first, and finds it in many small images.
    if media_type := filetype.guess_mime(head):
        return Format(media_type, None)
    import chardet

    eras = chardet.EncodingEra
    found = chardet.detect(
        head,
        encoding_era=eras.MODERN_WEB | eras.LEGACY_ISO,  # DOS and Mac pages would claim short Western texts
        exclude_encodings=_UNUSABLE,
        prefer_superset=False,  # it would read a declared ISO-8859-2 as cp1250, which has other letters
        compat_names=False,
    )
    return Format(found["mime_type"] or "application/octet-stream", found["encoding"])


def describe(head: bytes, length: int) -> str:
    """Such as `binary (application/zip, 1.2 MiB)`."""
    return f"binary ({identify(head).media_type}, {size(length)})"
