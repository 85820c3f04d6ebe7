"""Encodings: the one that chardet finds in some bytes, that a caller names, or that new text declares."""

import codecs
import re
from typing import NamedTuple

from catalog.fs.formats import identify
from protocol.errors import Invalid
from protocol.text import quoted

SAMPLE_BYTES = 64 * 1024


class Encoding(NamedTuple):
    codec: str
    bom: bytes = b""
    guessed: bool = False

    @property
    def unit(self) -> int:
        """Bytes in a line break."""
        return {"utf-16": 2, "utf-32": 4}.get(self.codec[:6], 1)

    @property
    def errors(self) -> str:
        """The error handler under which bytes that are not text survive decoding."""
        return "surrogateescape" if self.unit == 1 else "surrogatepass"

    @property
    def label(self) -> str:
        return self.codec.upper().replace("_", "-") + (" with a byte order mark" if self.bom else "")


UTF8 = Encoding("utf-8")

_MARKED = (
    Encoding("utf-8", codecs.BOM_UTF8),
    Encoding("utf-32-le", codecs.BOM_UTF32_LE),
    Encoding("utf-32-be", codecs.BOM_UTF32_BE),
    Encoding("utf-16-le", codecs.BOM_UTF16_LE),
    Encoding("utf-16-be", codecs.BOM_UTF16_BE),
)
# Only where the language itself reads one: `open(path, encoding="latin-1")` says nothing about the source.
_BINDING_DECLARATION = (
    r"(?:#.*\n|\r?\n)?[ \t]*#(?:.*?[\s*])?(?:file)?(?:en)?coding[:=][ \t]*(?P<script>[-\w]+)"
    r"|<\?xml [^>]*encoding *= *[\"'](?P<xml>[-\w]+)"
    r"|(?is:\s*<(?:!doctype html|html).*?<meta [^>]*charset *= *[\"']?(?P<html>[-\w]+))"
    r"|@charset \"(?P<css>[-\w]+)"
)


def detect(sample: bytes) -> Encoding | None:
    """The encoding of a file that starts with `sample`, or None if it is not text."""
    if _is_plain_utf8(sample):
        return UTF8
    if (codec := identify(sample).codec) is None:
        return None
    found = named("utf-8" if codec == "ascii" else codec, sample)
    return found if found.bom or found == UTF8 else found._replace(guessed=True)


def _is_plain_utf8(sample: bytes) -> bool:
    """Such bytes need no detection. chardet would call a coloured log binary, and `BMW` the start of a bitmap."""
    try:
        codecs.getincrementaldecoder("utf-8")().decode(sample, len(sample) < SAMPLE_BYTES)
    except UnicodeError:
        return False
    return b"\0" not in sample and not sample.startswith(codecs.BOM_UTF8)


def named(name: str, sample: bytes = b"") -> Encoding:
    """The encoding that a caller asks for, with the byte order mark that `sample` has for it."""
    try:
        codec = codecs.lookup(name).name
        is_plain = codec.startswith(("utf-8", "utf-16", "utf-32")) or _extends_ascii(codec)
    except (LookupError, ValueError):
        is_plain = False
    if not is_plain:
        raise Invalid(f"encoding: {quoted(name)} is not supported. Use a name such as utf-8, utf-16, cp1252 or cp932.")
    family = [marked for marked in _MARKED if marked.codec.startswith(codec.removesuffix("-sig"))]
    if found := next((marked for marked in family if sample.startswith(marked.bom)), None):
        return found
    if codec in ("utf-8-sig", "utf-16", "utf-32"):
        return Encoding(family[0].codec) if sample else family[0]
    return Encoding(codec)


def declared_by(text: str) -> Encoding | None:
    """The superset of ASCII in which a script, XML, HTML or CSS file says that it is to be read."""
    match = re.match(_BINDING_DECLARATION, text[:1024])
    try:
        found = named(match[match.lastgroup or 0]) if match else None
    except Invalid:
        return None
    return Encoding(found.codec) if found and found.unit == 1 else None


def _extends_ascii(codec: str) -> bool:
    """Codecs with shift states or escapes cannot be read from the middle, nor edited in place."""
    plain = b"a\n+~{\\u0041\x1b(B.xn--a"
    return not codec.startswith("iso2022") and plain.decode(codec) == plain.decode()
