"""pyte's screen, with a transcript of its lines, and with what TERM=xterm promises and pyte lacks."""

import copy
from collections.abc import Callable
from typing import Any

import pyte
from pyte.charsets import LAT1_MAP
from pyte.modes import IRM
from pyte.screens import Char, Cursor, Margins, wcwidth

from protocol.terminal import COLUMNS, ROWS
from workers.terminal.transcript import Transcript

_APPLICATION_CURSOR_KEYS = 1
_ORIGIN_AND_WRAPPING = {6, 7}
_ALTERNATE_SCREENS = {47, 1047, 1049}
_INSERTING_AND_NEWLINE = {4, 20}
_ALL_ROWS = Margins(0, ROWS - 1)
_MOST_CELL_CHARACTERS = 8
_ASCII_CELLS = {chr(code): Char(chr(code)) for code in range(0x80)}
# A row that goes on in the next has this mark beyond its last column, where it moves and is erased with the row.
_MARK_COLUMN, _WRAPPED = COLUMNS + 1, Char("wrapped")


class Screen(pyte.Screen):
    """A program is full-screen while it has the alternate screen, or from placing the cursor until it scrolls."""

    def __init__(self, write_log: Callable[[str], None], answer: Callable[[str], None]) -> None:
        self.application_keys = False
        self._transcript = Transcript(write_log)
        self._answer = answer
        self._scrolled_off: list[str] = []
        self._main: tuple[dict[int, Any], Cursor] | None = None
        """The main screen, while the alternate one is shown."""
        self._places_cursor = False
        self._is_drawing = False
        self._last_drawn = ""
        super().__init__(COLUMNS, ROWS)

    @property
    def is_full_screen(self) -> bool:
        return self._places_cursor or self._main is not None

    def picture(self) -> str:
        return "\n".join(self._cells(y).rstrip() for y in range(ROWS)).rstrip()

    def was_rewritten(self) -> bool:
        """Whether `log_lines` would only repeat lines in another form, as for a progress bar."""
        return not (self._scrolled_off or self._transcript.only_adds(self._visible_lines()))

    def log_lines(self) -> None:
        if not self.is_full_screen:
            self._transcript.update("".join(self._scrolled_off), self._visible_lines())
            self._scrolled_off.clear()

    def log_the_rest(self) -> None:
        """At the program's end. If it never gave up its screen, that goes to the log too."""
        if self._main:
            self._transcript.start_afresh()
        self._main, self._places_cursor = None, False
        self.log_lines()

    def _cells(self, y: int, end: int = COLUMNS) -> str:
        row = self.buffer[y]
        return "".join([row[x].data for x in range(min(end, max(row, default=-1) + 1))])

    def _line(self, y: int) -> str:
        return self._cells(y) if self.buffer[y][_MARK_COLUMN] is _WRAPPED else self._cells(y).rstrip(" ") + "\n"

    def _visible_lines(self) -> str:
        x, y = self.cursor.x, self.cursor.y
        rest = "".join(map(self._line, range(y, ROWS))).rstrip(" \n")
        # A prompt keeps its last space.
        return "".join(map(self._line, range(y))) + max(rest, self._cells(y, x), key=len)

    # What follows is called by pyte's parser.

    def draw(self, data: str) -> None:
        self._is_drawing = True
        if data.isascii() and self._is_plain_and_fits(data):  # most output, and several times faster than pyte's way
            self.buffer[self.cursor.y].update(enumerate(map(_ASCII_CELLS.__getitem__, data), self.cursor.x))
            self.cursor.x += len(data)
        elif data.isascii():
            super().draw(data)
        else:
            for character in data:
                if wcwidth(character) == 0:
                    self._attach(character)
                else:
                    super().draw(character)
        self._is_drawing = False
        self._last_drawn = data[-1:]

    def _attach(self, mark: str) -> None:
        """pyte drops most characters without width, such as Thai vowels, and composes or piles up the rest."""
        if not self.cursor.x:
            super().draw(" ")
            self.buffer[self.cursor.y][0] = Char("")
        row, x = self.buffer[self.cursor.y], self.cursor.x - 1
        row[x] = Char((row[x].data + mark)[:_MOST_CELL_CHARACTERS])

    def _is_plain_and_fits(self, data: str) -> bool:
        is_plain = not self.charset and self.g0_charset is LAT1_MAP and IRM not in self.mode
        return is_plain and self.cursor.x + len(data) <= COLUMNS

    def repeat(self, count: int = 0) -> None:
        self.draw(self._last_drawn * min(count or 1, COLUMNS))

    def index(self) -> None:
        top, bottom = self.margins or _ALL_ROWS
        if self._is_drawing:
            self.buffer[self.cursor.y][_MARK_COLUMN] = _WRAPPED
        if self.cursor.y == bottom and top == 0 and not self._main:
            self._places_cursor = False
            self._scrolled_off.append(self._line(0))
        super().index()

    def next_line(self) -> None:
        self.carriage_return()
        self.index()

    def back_tab(self, count: int = 0) -> None:
        stops = [0, *sorted(stop for stop in self.tabstops if stop < self.cursor.x)]
        self.cursor.x = stops[max(len(stops) - (count or 1), 0)]

    def scroll_up(self, count: int = 0) -> None:
        self._scroll(self.index, (self.margins or _ALL_ROWS).bottom, count)

    def scroll_down(self, count: int = 0) -> None:
        self._scroll(self.reverse_index, (self.margins or _ALL_ROWS).top, count)

    def _scroll(self, step: Callable[[], None], edge: int, count: int) -> None:
        y, self.cursor.y = self.cursor.y, edge
        for _ in range(min(count or 1, ROWS)):
            step()
        self.cursor.y = y

    def delete_lines(self, count: int | None = None) -> None:
        for y in range(ROWS):  # pyte does not move a row up that was never used
            self.buffer[y] = self.buffer[y]
        super().delete_lines(count)

    def place_cursor(self, row: int = 0, column: int = 0) -> None:
        if not self.is_full_screen:
            self.log_lines()
            self._places_cursor = True
        self.cursor_position(row, column)

    def erase_in_line(self, how: int = 0, private: bool = False) -> None:
        super().erase_in_line(how)
        self.buffer[self.cursor.y].pop(_MARK_COLUMN, None)

    def erase_in_display(self, how: int = 0, *args: Any, **kwargs: Any) -> None:
        if how < 2:
            super().erase_in_display(how)
        elif how == 2:  # 3 is for the lines that scrolled off
            if not self._main:
                self.log_lines()
                self._transcript.start_afresh()
            self.buffer.clear()

    def full_reset(self) -> None:
        self._leave_alternate_screen()
        self.erase_in_display(2)
        self.reset()
        self.application_keys = self._places_cursor = False

    def save_cursor(self, _parameter: int = 0) -> None:
        self.savepoints.clear()  # a terminal holds one, and pyte any number
        super().save_cursor()

    def restore_cursor(self, _parameter: int = 0) -> None:
        super().restore_cursor()
        self.save_cursor()

    def set_mode(self, *modes: int, **kwargs: Any) -> None:
        if kwargs.get("private"):
            self.application_keys |= _APPLICATION_CURSOR_KEYS in modes
            if _ALTERNATE_SCREENS.intersection(modes) and not self._main:
                self.log_lines()
                self._main = (dict(self.buffer), copy.copy(self.cursor))
                self.buffer.clear()
        super().set_mode(*_left_to_pyte(modes, **kwargs), **kwargs)

    def reset_mode(self, *modes: int, **kwargs: Any) -> None:
        if kwargs.get("private"):
            self.application_keys &= _APPLICATION_CURSOR_KEYS not in modes
            if _ALTERNATE_SCREENS.intersection(modes):
                self._leave_alternate_screen()
        super().reset_mode(*_left_to_pyte(modes, **kwargs), **kwargs)

    def _leave_alternate_screen(self) -> None:
        if self._main:
            (rows, self.cursor), self._main = self._main, None
            self.buffer.clear()
            self.buffer.update(rows)

    def write_process_input(self, data: str) -> None:
        self._answer(data)


def _left_to_pyte(modes: tuple[int, ...], private: bool = False) -> set[int]:
    """Of the rest, some would resize the screen, and none changes its text."""
    return (_ORIGIN_AND_WRAPPING if private else _INSERTING_AND_NEWLINE).intersection(modes)
