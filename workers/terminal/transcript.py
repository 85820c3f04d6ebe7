"""Turning lines that a program can still rewrite into a log, which only grows."""

from collections.abc import Callable


class Transcript:
    """A line that grows is continued in the log. After any other change, the lines from there on are logged again."""

    def __init__(self, write: Callable[[str], None]) -> None:
        self._write = write
        self._logged = ""
        """The visible text as the log has it."""
        self._mid_line = False

    def only_adds(self, visible: str) -> bool:
        return visible.startswith(self._logged.rstrip(" "))

    def update(self, scrolled_off: str, visible: str) -> None:
        text = scrolled_off + visible
        if not scrolled_off and self._logged.startswith(text) and not self._logged[len(text) :].strip():
            return  # only the cursor has moved
        differences = (at for at, (old, new) in enumerate(zip(self._logged, text, strict=False)) if old != new)
        same = next(differences, min(len(self._logged), len(text)))
        if self.only_adds(text):
            self._add(text[same:])
        else:
            self.start_afresh()
            self._add(text[text.rfind("\n", 0, same) + 1 :])
        self._logged = visible

    def start_afresh(self) -> None:
        """What is visible from now on has nothing to do with what was."""
        self._add("\n" * self._mid_line)
        self._logged = ""

    def _add(self, text: str) -> None:
        if text:
            self._write(text)
            self._mid_line = not text.endswith("\n")
