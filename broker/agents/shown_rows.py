"""What an agent was shown of each file under which number, so that an edit by number can be a `conflict`."""

from collections import OrderedDict
from collections.abc import Container, Iterable

from protocol.limits import MIB
from protocol.shown import Shown

_MOST_CHARACTERS = MIB
"""About what a model's context holds."""
_MOST_EXCERPTS = 10_000


class ShownRows:
    def __init__(self) -> None:
        self._excerpts: OrderedDict[Shown, str] = OrderedDict()
        """Each with its rows, the oldest first. The text of a plain Cat is only referred to, never hashed or copied."""
        self._characters = 0

    def remember(self, shown: Iterable[Shown], text: str | None) -> None:
        """`text` is that of the call's outcome."""
        excerpts = self._excerpts
        for one in shown:
            if not one.stamp:
                for key in [key for key in excerpts if key.path == one.path]:
                    self._drop(key)
            elif one in excerpts:
                excerpts.move_to_end(one)
            else:
                excerpts[one] = rows = one.rows or text or ""
                self._characters += len(one.path) + len(one.stamp) + len(rows)
                while self._characters > _MOST_CHARACTERS or len(excerpts) > _MOST_EXCERPTS:
                    self._drop(next(iter(excerpts)))

    def of(self, paths: Container[str] | None) -> list[Shown]:
        """None stands for every file."""
        return [
            Shown(key.path, key.stamp, rows)
            for key, rows in self._excerpts.items()
            if paths is None or key.path in paths
        ]

    def _drop(self, key: Shown) -> None:
        self._characters -= len(key.path) + len(key.stamp) + len(self._excerpts.pop(key))
