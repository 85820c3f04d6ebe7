"""What an agent was shown of each file under which number, so that an edit by number can be a `conflict`."""

from collections import OrderedDict
from collections.abc import Container, Iterable

from protocol.limits import MIB
from protocol.shown import Shown

_MOST_CHARACTERS = MIB
"""About what a model's context holds."""
_MOST_EXCERPTS = 2000


class ShownRows:
    def __init__(self) -> None:
        self._excerpts: OrderedDict[tuple[str, str, str], None] = OrderedDict()
        """Path, stamp and rows, the oldest first."""
        self._characters = 0

    def remember(self, shown: Iterable[Shown], text: str | None) -> None:
        """`text` is that of the call's outcome."""
        excerpts = self._excerpts
        for one in shown:
            if not one.stamp:
                for key in [key for key in excerpts if key[0] == one.path]:
                    self._drop(key)
            elif (key := (one.path, one.stamp, one.rows or text or "")) in excerpts:
                excerpts.move_to_end(key)
            else:
                excerpts[key] = None
                self._characters += sum(map(len, key))
                while self._characters > _MOST_CHARACTERS or len(excerpts) > _MOST_EXCERPTS:
                    self._drop(next(iter(excerpts)))

    def of(self, paths: Container[str] | None) -> list[Shown]:
        """None stands for every file."""
        return [Shown(*key) for key in self._excerpts if paths is None or key[0] in paths]

    def _drop(self, key: tuple[str, str, str]) -> None:
        del self._excerpts[key]
        self._characters -= sum(map(len, key))
