"""Between a body's bytes and its text."""

import codecs
import re

from protocol.errors import Invalid
from protocol.text import quoted

_MARKS = (
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_IN_HEADER = re.compile(r";\s*charset\s*=\s*[\"']?([\w.:-]+)", re.IGNORECASE | re.ASCII)
_IN_MARKUP = re.compile(rb"<(?:meta[^>]*charset|\?xml[^>]*encoding)\s*=\s*[\"']?([\w.:-]+)", re.IGNORECASE)
_BINARY_TYPE = re.compile(r"(image/(?!svg)|audio/|video/|font/|application/(pdf|zip|gzip|wasm)\b)", re.IGNORECASE)
_NOT_CHARSETS = ("idna", "punycode", "unicode-escape", "raw-unicode-escape", "undefined")
_SAMPLE_BYTES = 64 * 1024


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
    codec = next((name for mark, name in _MARKS if data.startswith(mark)), None)
    if not codec and (declared := _IN_HEADER.search(content_type)):
        codec = _codec(declared[1])
    if not codec and (marked := _IN_MARKUP.search(data[:2048])):
        codec = _codec(marked[1].decode())
        if codec and codec.startswith(("utf-16", "utf-32")):  # it was just read as ASCII
            codec = "utf-8"
    if codec in ("iso8859-1", "ascii"):  # on the web these labels mean their superset
        codec = "cp1252"
    if not codec and b"\0" in data[:_SAMPLE_BYTES]:
        return None
    text = data.decode(codec or _guess(data[:_SAMPLE_BYTES]), "backslashreplace")
    return None if "\0" in text[:_SAMPLE_BYTES] else text


def _guess(sample: bytes) -> str:
    text = codecs.getincrementaldecoder("utf-8")("replace").decode(sample, final=len(sample) < _SAMPLE_BYTES)
    bad = text.count("\ufffd")
    if bad <= len(text) - len(text.encode("ascii", "ignore")) - bad:
        return "utf-8"
    from charset_normalizer import from_bytes

    # Statistics need more than a few foreign letters; Western text is the usual case of so few.
    best = from_bytes(sample).best() if bad * 5 > len(sample) else None
    return best.encoding if best else "cp1252"
