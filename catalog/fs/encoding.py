"""Encodings: the one that a caller names, that a file states, or that chardetng guesses."""

import codecs
import json
import re
from itertools import takewhile
from typing import BinaryIO, NamedTuple

from catalog.fs.formats import is_binary
from protocol.errors import Invalid
from protocol.text import quoted

SAMPLE_BYTES = 64 * 1024
_MOST_BLOCKS = 256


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

    @property
    def described(self) -> str:
        return self.label + " (a guess)" * self.guessed


UTF8 = Encoding("utf-8")

# The web's names for these mean the larger sets that Windows has.
_PYTHON_NAMES = {"Shift_JIS": "cp932", "Big5": "cp950", "EUC-KR": "cp949"}
# Only where the language itself reads one: `open(path, encoding="latin-1")` says nothing about the source.
_BINDING_DECLARATION = (
    r"(?:#.*\n|\r?\n)?[ \t]*#(?:.*?[\s*])?(?:file)?(?:en)?coding[:=][ \t]*(?P<script>[-\w]+)"
    r"|<\?xml [^>]*encoding *= *[\"'](?P<xml>[-\w]+)"
    r"|(?is:(?=\s*<(?:!doctype html|html|head|meta)).*?<meta [^>]*charset *= *[\"']?(?P<html>[-\w]+))"
    r"|@charset \"(?P<css>[-\w]+)"
)


def sample_of(file: BinaryIO) -> bytes:
    """What `detect` is given of a file: its first block, and if that is ASCII, the first within 16 MiB that is not."""
    file.seek(0)
    blocks = (file.read(SAMPLE_BYTES) + file.readline(1024) for _ in range(_MOST_BLOCKS))
    if not (first := next(blocks)).isascii():
        return first
    return first + next((block for block in takewhile(bool, blocks) if not block.isascii()), b"")


def detect(sample: bytes) -> Encoding | None:
    """The encoding of a file with that sample, or None if it is not text."""
    is_whole = len(sample) < SAMPLE_BYTES
    found = unicode_form(sample)
    if found.bom:
        return found
    if found.unit > 1 and sample[:4].count(0) > 1:  # a single zero is more often a separator, as from `find -print0`
        return None if is_binary(sample, found.codec) else found._replace(guessed=True)
    is_utf8 = _fits(UTF8, sample, is_whole)
    if (b"\0" in sample or not is_utf8) and is_binary(sample[:SAMPLE_BYTES]):
        return None
    if is_utf8:
        return UTF8
    declared = declared_by(sample[:1024].decode("latin-1"))
    return declared if declared and _fits(declared, sample, is_whole) else _guess(sample, is_whole)


def unicode_form(data: bytes) -> Encoding:
    """By a byte order mark, or else by the zeros round a first ASCII character. Otherwise UTF-8."""
    name = json.detect_encoding(data)
    return UTF8 if name == "utf-8" else named(name, data)


def _fits(encoding: Encoding, sample: bytes, is_whole: bool) -> bool:
    try:
        codecs.getincrementaldecoder(encoding.codec)().decode(sample, is_whole)
    except UnicodeError:
        return False
    return True


def _guess(sample: bytes, is_whole: bool) -> Encoding:
    from chardetng_py import EncodingDetector

    detector = EncodingDetector()
    detector.feed(sample, last=is_whole)  # its `detect` would rule an encoding out for a character that the sample cuts
    name = detector.guess(tld=None, allow_utf8=False)
    return Encoding(codecs.lookup(_PYTHON_NAMES.get(name, name)).name, guessed=True)


def named(name: str, sample: bytes = b"") -> Encoding:
    """The encoding that a caller asks for, with the byte order mark that `sample` has for it."""
    try:
        codec = codecs.lookup(name).name
        is_plain = codec.startswith(("utf-8", "utf-16", "utf-32")) or _extends_ascii(codec)
    except (LookupError, ValueError):
        is_plain = False
    if not is_plain:
        raise Invalid(f"encoding: {quoted(name)} is not supported. Use a name such as utf-8, utf-16, cp1252 or cp932.")
    if not codec.startswith("utf-"):
        return Encoding(codec)
    forms = [f"{codec}-le", f"{codec}-be"] if codec in ("utf-16", "utf-32") else [codec.removesuffix("-sig")]
    marked = [Encoding(form, "\ufeff".encode(form)) for form in forms]
    plain = marked[0] if codec not in forms and not sample else Encoding(forms[0])
    return next((one for one in marked if sample.startswith(one.bom)), plain)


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
