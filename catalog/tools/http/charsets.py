"""Between a body's bytes and its text."""

import io
from email.message import Message

import webencodings

from catalog.fs.encoding import detect, sample_of
from protocol.errors import Invalid
from protocol.text import quoted


def _parsed(content_type: str) -> Message:
    header = Message()
    header["Content-Type"] = content_type
    return header


def encode_body(text: str, content_type: str) -> bytes:
    label = _parsed(content_type).get_content_charset() or "utf-8"
    try:
        return text.encode(label)
    except UnicodeEncodeError as error:
        raise Invalid(f"The body holds {quoted(text[error.start])}, which {label} cannot. Use utf-8.") from None
    except (LookupError, ValueError):
        raise Invalid(f"Content-Type names the unknown charset {quoted(label)}. Use utf-8.") from None


def decode_body(data: bytes, content_type: str, notes: list[str]) -> str | None:
    """The text, or None for a binary body. The header's charset does what the `encoding` argument does for a file."""
    header = _parsed(content_type)
    found = detect(sample_of(io.BytesIO(data)))
    declared = webencodings.lookup(header.get_content_charset(""))
    # Some servers put a charset on every type, images included.
    if declared and (found or header.get_content_maintype() == "text"):
        return webencodings.decode(data, declared, "backslashreplace")[0]
    if found and found.guessed:
        notes.append(
            f"The body was read as {found.described}. If that looks wrong, Download it and Cat with `encoding`."
        )
    return data[len(found.bom) :].decode(found.codec, "backslashreplace") if found else None
