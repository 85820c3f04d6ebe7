"""The terminal that a job can have: its size, and what its keys send."""

import re

COLUMNS, ROWS = 120, 40

_CURSOR_KEYS = {"up": "A", "down": "B", "right": "C", "left": "D", "home": "H", "end": "F"}
_OTHER_KEYS = {
    "enter": "\r",
    "tab": "\t",
    "shift-tab": "\x1b[Z",
    "space": " ",
    "esc": "\x1b",
    "escape": "\x1b",
    "backspace": "\x7f",
    "insert": "\x1b[2~",
    "delete": "\x1b[3~",
    "pageup": "\x1b[5~",
    "pagedown": "\x1b[6~",
    **{f"f{number}": f"\x1bO{letter}" for number, letter in enumerate("PQRS", 1)},
    **{f"f{number}": f"\x1b[{code}~" for number, code in enumerate((15, 17, 18, 19, 20, 21, 23, 24), 5)},
}
_MODIFIED = re.compile(r"(?:ctrl[-+]([@-_a-z])|alt[-+](.))", re.IGNORECASE | re.ASCII)


def key_sequence(key: str, *, application_mode: bool = False) -> str | None:
    """What an xterm sends for a key, or None if there is no such key. A program chooses the cursor keys' mode."""
    if len(key) == 1:
        return key
    if modified := _MODIFIED.fullmatch(key):
        return chr(ord(modified[1]) & 0x1F) if modified[1] else f"\x1b{modified[2]}"
    name = key.lower().replace("+", "-")
    if name in _CURSOR_KEYS:
        return ("\x1bO" if application_mode else "\x1b[") + _CURSOR_KEYS[name]
    return _OTHER_KEYS.get(name)
