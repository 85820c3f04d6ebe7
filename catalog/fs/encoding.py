"""Telling text from binary data, and which encoding the text is in."""

import codecs
import re
from functools import lru_cache
from typing import NamedTuple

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
_WESTERN = Encoding("cp1252", guessed=True)

_MARKED = (
    Encoding("utf-8", codecs.BOM_UTF8),
    Encoding("utf-32-le", codecs.BOM_UTF32_LE),  # before UTF-16, whose mark begins it
    Encoding("utf-32-be", codecs.BOM_UTF32_BE),
    Encoding("utf-16-le", codecs.BOM_UTF16_LE),
    Encoding("utf-16-be", codecs.BOM_UTF16_BE),
)
_LEGACY = (
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257", "cp874", "koi8_r"),
    *("cp932", "euc_jis_2004", "gb18030", "big5hkscs", "cp949"),
)
_LEAST_CONFIDENCE = 0.025
_WESTERN_ADVANTAGE = 1.3
_ODD_BYTES = bytes([*range(0x07), *range(0x0E, 0x1A), 0x7F])
_STRAY_BYTES = b"\x81\x8d\x8f\x90\x9d\xfe\xff"  # on their own, more likely damage than any language
_DECLARATION = rb"(?i)(?:coding|charset)[:=]\s*[\"']?([-\w]+)"
# Only where the language itself reads one: `open(path, encoding="latin-1")` says nothing about the source.
_BINDING_DECLARATION = (
    r"(?:#.*\n|\r?\n)?[ \t]*#(?:.*?[\s*])?(?:file)?(?:en)?coding[:=][ \t]*(?P<script>[-\w]+)"
    r"|<\?xml [^>]*encoding *= *[\"'](?P<xml>[-\w]+)"
    r"|(?is:\s*<(?:!doctype html|html).*?<meta [^>]*charset *= *[\"']?(?P<html>[-\w]+))"
    r"|@charset \"(?P<css>[-\w]+)"
)


def detect(sample: bytes) -> Encoding | None:
    """The encoding of a file that starts with `sample`, or None if it is not text."""
    for marked in _MARKED:
        if sample.startswith(marked.bom):
            return marked if marked.unit == 1 or _reads_as(sample, marked.codec) else None
    if b"\0" in sample:
        return _unmarked_wide(sample) or (UTF8 if _has_stray_nul(sample) else None)
    if sample.startswith(b"%PDF-") or _share(sample, _ODD_BYTES) > 0.3:
        return None
    if sample.isascii():
        return UTF8
    text = _decode(sample, "utf-8", "surrogateescape")
    bad = text.encode(errors="replace").count(b"?") - text.count("?")
    good = len(text) - len(text.encode("ascii", "ignore")) - bad
    if good >= bad and (good or len(sample) >= SAMPLE_BYTES):
        return UTF8
    if _share(sample, _ODD_BYTES) > 0.02:
        return None
    return _declared(sample) or (UTF8 if sample.translate(None, _STRAY_BYTES).isascii() else _guess(sample))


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


def _decode(sample: bytes, codec: str, errors: str = "strict") -> str:
    """A sample may end in the middle of a character."""
    return codecs.getincrementaldecoder(codec)(errors).decode(sample)


def _share(sample: bytes, among: bytes) -> float:
    return 1 - len(sample.translate(None, among)) / len(sample) if sample else 0


def _reads_as(sample: bytes, codec: str) -> bool:
    try:
        text = _decode(sample, codec, "surrogatepass")
    except UnicodeError:
        return False
    return len(re.findall(r"[\x00-\x06\x0e-\x19\ud800-\udfff]", text)) <= len(text) // 50


def _unmarked_wide(sample: bytes) -> Encoding | None:
    """Without a mark, UTF-16 and UTF-32 show in where their ASCII characters have zeros."""
    sample = sample[:4096]
    best, most = None, 0.0
    for marked in _MARKED[1:]:
        if len(sample) >= 2 * marked.unit and len(sample) % marked.unit == 0 and _reads_as(sample, marked.codec):
            text = _decode(sample, marked.codec, "surrogatepass")
            plain = len(text.encode("ascii", "ignore")) / len(text)
            if plain > most and (plain > 0.7 or (plain > 0.1 and "\n" in text and "".join(text.split()).isprintable())):
                best, most = Encoding(marked.codec, guessed=True), plain
    return best


def _has_stray_nul(sample: bytes) -> bool:
    """Source code and logs sometimes hold a NUL or two."""
    if _share(sample, _ODD_BYTES) > (0.02 if sample.count(0) <= 2 else 0.002):
        return False
    try:
        return "\n" in _decode(sample, "utf-8")
    except UnicodeError:
        return False


def _declared(sample: bytes) -> Encoding | None:
    """The encoding that the file's language would read it in, or else one that its first lines mention."""
    try:
        encoding = declared_by(sample[:1024].decode("latin-1"))
        if not encoding and (match := re.search(_DECLARATION, sample[:512])):
            encoding = named(match[1].decode())
        if not encoding or encoding.codec.startswith("utf"):
            return None
        _decode(sample, encoding.codec)
    except (Invalid, UnicodeError):
        return None
    return encoding


@lru_cache(maxsize=8)
def _guess(sample: bytes) -> Encoding:
    """Western, unless the evidence for something else is clear: a few accents fit many languages."""
    import chardet

    # Code around the foreign text would only dilute it. The last line of a full sample may be cut.
    lines = sample.splitlines()[: -1 if len(sample) >= SAMPLE_BYTES else None]
    telling = b"\n".join([line for line in lines if not line.isascii()][:200]) or sample
    results = chardet.detect_all(telling, ignore_threshold=True, include_encodings=_LEGACY, compat_names=False)
    scores = {result["encoding"]: result["confidence"] for result in results if result["encoding"]}
    best = max(scores, key=scores.__getitem__, default="cp1252")
    if scores.get(best, 0) < max(_LEAST_CONFIDENCE, _WESTERN_ADVANTAGE * scores.get("cp1252", 0)):
        return _WESTERN
    reads_alike = telling.decode(best, "replace") == telling.decode("cp1252", "replace")
    return _WESTERN if reads_alike else Encoding(codecs.lookup(best).name, guessed=True)
