"""Letting a sandbox's program draw on the user's terminal, and do nothing else with it.

A terminal also takes orders: to read or set the clipboard, to save a file, or to type its title back as input. Each is
a string sequence, or ends in one of a few letters. Only a whole sequence of another kind keeps its ESC.
"""

import codecs
import re

_STRING = r"\x1b[\]P_^Xk][^\x07\x1b\x9c\n]*"
_CONTROL = r"\x1b\[[0-?]*[ -/]*"
_SEQUENCE = re.compile(
    rf"""
    {_STRING} (?: \x07 | \x1b\\ | \x9c )?
    | {_CONTROL} [ity]  # the printer, the window and its title, a checksum of the screen
    | \x1b % [ -/]* [0-~]  # another encoding, in which a letter's bytes could be the 8-bit forms
    | ( {_CONTROL} [@-~] | \x1b [ -/]+ [0-~] | \x1b [0-Z`-~] )
    | [\x05\x1b\x80-\x9f]  # ENQ, which has the terminal type its answerback, and the 8-bit forms
    """,
    re.VERBOSE,
)
_UNFINISHED = re.compile(rf"(?:{_STRING}\x1b?|{_CONTROL}|\x1b[ -/]*)\Z")
_MOST_HELD = 4096


class DrawingOnly:
    """Filters a stream, which may be cut anywhere."""

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._held = ""

    def __call__(self, data: bytes) -> bytes:
        text = self._held + self._decoder.decode(data)
        unfinished = _UNFINISHED.search(text, max(0, len(text) - _MOST_HELD))
        end = unfinished.start() if unfinished else len(text)
        self._held = text[end:]
        return _SEQUENCE.sub(r"\1", text[:end]).encode()
