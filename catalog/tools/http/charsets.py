"""Between a body's bytes and its text."""

import codecs
import re

from catalog.fs.encoding import SAMPLE_BYTES, detect
from protocol.errors import Invalid
from protocol.text import quoted

_IN_HEADER = re.compile(r";\s*charset\s*=\s*[\"']?([\w.:-]+)", re.IGNORECASE | re.ASCII)
_IN_MARKUP = re.compile(rb"<(?:meta[^>]*charset|\?xml[^>]*encoding)\s*=\s*[\"']?([\w.:-]+)", re.IGNORECASE)
_BINARY_TYPE = re.compile(r"(image/(?!svg)|audio/|video/|font/|application/(pdf|zip|gzip|wasm)\b)", re.IGNORECASE)
_NOT_CHARSETS = ("idna", "punycode", "unicode-escape", "raw-unicode-escape", "undefined")


def _codec(label: str) -> str | None:
    try:
        name = codecs.lookup(label).name
        "a".encode(name)  # refuses `zip`, `hex` and the like
    except (LookupError, UnicodeError):
        return None
    return None if name in _NOT_CHARSETS else name


def encode_body(text: str, content_type: str) -> bytes:
    label = match[1] if (match := _IN_HEADER.search(content_type)) else "utf-8"
    if not (codec := _codec(label)):
        raise Invalid(f"Content-Type names the unknown charset {quoted(label)}. Use utf-8.")
    try:
        return text.encode(codec)
    except UnicodeEncodeError as error:
        raise Invalid(f"The body holds {quoted(text[error.start])}, which {label} cannot. Use utf-8.") from None


def decode_body(data: bytes, content_type: str) -> str | None:
    """The text, in the order of evidence that browsers use. None for a body that is not text."""
    if _BINARY_TYPE.match(content_type):
        return None
    found = detect(data[:SAMPLE_BYTES])
    if found and found.bom:
        return data[len(found.bom) :].decode(found.codec, "backslashreplace")
    codec = _declared(data, content_type) or (found and found.codec)
    text = data.decode(codec, "backslashreplace") if codec else None
    return text if found or (text and "\0" not in text[:SAMPLE_BYTES]) else None


def _declared(data: bytes, content_type: str) -> str | None:
    codec = _codec(declared[1]) if (declared := _IN_HEADER.search(content_type)) else None
    if not codec and (marked := _IN_MARKUP.search(data[:2048])):
        codec = _codec(marked[1].decode())
        if codec and codec.startswith(("utf-16", "utf-32")):  # it was just read as ASCII
            return "utf-8"
    return "cp1252" if codec in ("iso8859-1", "ascii") else codec  # on the web these labels mean their superset
