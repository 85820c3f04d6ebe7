"""Making untrusted text safe to show to a model, a terminal or a log."""

import re

REMARK_PREFIX = "[stockade]"

_ESCAPES = re.compile(
    r"(?:\x1b\[|\x9b)[0-?]*[ -/]*[@-~]"  # colours and cursor movement
    r"|\x1b[\]P^_X][^\x07\x1b\n]{0,4096}(?:\x07|\x1b\\)"  # titles, links, clipboard
    r"|\x1b[ -/]*[0-~]"
)
_CONTROLS = re.compile(r"[\x00-\x08\x0b\x0e-\x1f\x7f-\x9f\ud800-\udfff]|\r(?!\n)")
_CONTROL_BYTES = bytes([*range(0x09), 0x0B, *range(0x0D, 0x20), 0x7F])
_LINE_BREAKS_AND_BIDI = re.compile("[\n\r\x0c\u2028\u2029\u202a-\u202e\u2066-\u2069]")
_POSING = re.compile(r"^([^\S\n]*|[\u200b-\u200f\u2060\ufeff]+)(\[stockade\])", re.MULTILINE | re.IGNORECASE)


def decode(data: bytes) -> str:
    """UTF-8, with each bad byte marked as `\\xff`."""
    return data.decode("utf-8", "backslashreplace")


def _mark(match: re.Match[str]) -> str:
    code = ord(match[0])
    if 0xDC80 <= code <= 0xDCFF:  # a byte of a file name that is not UTF-8
        code -= 0xDC00
    return f"\\x{code:02x}" if code < 0x100 else f"\\u{code:04x}"


def is_unicode(text: str) -> bool:
    """False for a name or a variable with bytes that are not UTF-8, which no message can carry."""
    try:
        if not text.isascii():
            text.encode()
    except UnicodeEncodeError:
        return False
    return True


def printable(text: str) -> str:
    """Valid Unicode without terminal escapes. Other control characters are marked, not dropped."""
    if text.isascii() and len(text.encode().translate(None, _CONTROL_BYTES)) == len(text):
        return text
    return _CONTROLS.sub(lambda match: "\n" if match[0] == "\r" else _mark(match), _ESCAPES.sub("", text))


def one_line(text: str) -> str:
    """For a name or a value inside a line of ours: nothing is removed, and nothing can start a line."""
    return _CONTROLS.sub(_mark, _LINE_BREAKS_AND_BIDI.sub(_mark, text))


def as_output(text: str) -> str:
    """Printable, and unable to pose as the daemon's own remarks."""
    text = printable(text)
    if "[" in text and REMARK_PREFIX in text.lower():
        return _POSING.sub(r"\1\\\2", text)
    return text


def quoted(value: str, most: int = 200) -> str:
    """A caller's value as an error message shows it."""
    return f"`{one_line(value[:most])}{'…' if len(value) > most else ''}`"


def some(names: list[str], most: int = 10) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def size(count: float) -> str:
    """A number of bytes as people write it."""
    for unit in ("B", "KiB", "MiB"):
        if count < 1024:
            return f"{count:.1f}".removesuffix(".0") + f" {unit}"
        count /= 1024
    return f"{count:.1f}".removesuffix(".0") + " GiB"


def toml_hint(text: str, error: str) -> str:
    """What to add to tomllib's error about a line that looks right. Mostly nothing."""
    place = re.search(r"at line (\d+)", error)
    line = text.replace("\r\n", "\n").rstrip("\n").split("\n")[: int(place[1]) if place else None][-1]
    if "\r" in line:
        return ". A line ends in CR alone; save the file with LF or CRLF"
    if re.search("[\u2018\u2019\u201c\u201d\u00a0\u2009\u202f\u3000]", line):
        return ". The line has curly quotes or a no-break space; retype them as plain ones"
    return ""
