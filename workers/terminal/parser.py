"""From a program's bytes to changes of its screen."""

import codecs
import contextlib
import re

import pyte

from workers.terminal.screen import Screen

# pyte prints the tail of a sequence that it does not know, and collects a title without end. So it gets only these.
_FOR_PYTE = re.compile(r"\x1b(?:\[\??[0-9;]{0,64}[@-ln-~]|[()][0B]|[78DEHMc])")
_PIECE = re.compile(
    r"(?P<text>[\x08-\x0f -~\xa0-\U0010ffff]+)"
    r"|\x1b\[[0-?]*[ -/]*[@-~]"
    r"|\x1b[\]P^_X][^\x07\x1b\n]*(?:\x07|\x1b\\)"
    r"|(?P<unfinished>\x1b(?:\[[0-?]*[ -/]*|[\]P^_X][^\x07\x1b\n]*\x1b?|[ -/]*)\Z)"
    r"|\x1b[ -/]*[0-~]"
)
_LONGEST_SEQUENCE = 8192


class _Stream(pyte.Stream):
    escape = pyte.Stream.escape | {"c": "full_reset", "E": "next_line"}
    csi = pyte.Stream.csi | {
        "H": "place_cursor",
        "f": "place_cursor",
        "S": "scroll_up",
        "T": "scroll_down",
        "Z": "back_tab",
        "`": "cursor_to_column",
        "b": "repeat",
        "s": "save_cursor",
        "u": "restore_cursor",
    }


class Parser:
    """Takes any bytes, cut anywhere, in bounded memory. Colours and titles are dropped."""

    def __init__(self, screen: Screen) -> None:
        self._stream = _Stream(screen)
        self._stream.use_utf8 = False  # it gets text already, and would otherwise ignore the line-drawing set
        self._decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")
        self._unfinished = ""

    def feed(self, data: bytes) -> None:
        text, self._unfinished = self._unfinished + self._decoder.decode(data), ""
        for piece in _PIECE.finditer(text):
            if piece["text"]:
                self._stream.feed(piece[0])
            elif piece["unfinished"]:
                self._unfinished = piece[0] if len(piece[0]) <= _LONGEST_SEQUENCE else ""
            elif _FOR_PYTE.fullmatch(piece[0]):
                # pyte raises all kinds of errors for parameters that it does not expect, and then carries on.
                with contextlib.suppress(Exception):
                    self._stream.feed(piece[0])
