"""The beginning and end of a file tool's change: it goes into the history, or all that it did is put back."""

import errno
from typing import Self

from catalog.confinement import relative
from catalog.context import Context
from catalog.history.database import HistoryUnwritable
from catalog.history.recording import Recording
from catalog.history.staging import Stage
from catalog.history.wording import changed
from catalog.syntax.check import SyntaxCheck
from protocol.errors import Failed
from protocol.outcome import Outcome
from protocol.text import one_line, quoted, some

_WITHOUT_ROOM = "Rm with no_undo=true needs no room."


class Transaction:
    """The `with` block of a `Change`, and what its operations leave for the end."""

    def __init__(self, ctx: Context, summary: str, *, undoes: tuple[int, ...] = ()) -> None:
        """`summary` is what Changes lists."""
        self.ctx = ctx
        self.notes: list[str] = []
        self.number = 0
        """Its number in the history, after the block. 0 if nothing changed."""
        self._summary = summary
        self._undoes = undoes
        self._syntax = SyntaxCheck(ctx)
        self._views: dict[str, str] = {}
        self._made: dict[str, str] = {}
        self._current = ""
        self._can_go_back = True

    def __enter__(self) -> Self:
        try:
            self.recording = Recording(self.ctx, self._summary, self._undoes)
        except HistoryUnwritable as error:
            raise Failed(f"{error.strerror}. Nothing was changed. {_WITHOUT_ROOM}") from None
        self._stage = Stage(self.recording.token, self.recording.announce)
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        self.ctx.shield()
        if error is None:
            try:
                return self._commit()
            except OSError as late:
                error = late
        if problems := self._stage.roll_back():
            self.recording.drop()
            raise Failed(
                f"The change failed ({error}), and putting things back failed too: {one_line(problems[0])}. "
                f"The old files are beside the new, under names that start with {self._stage.prefix}."
            )
        self._stage.tidy()
        if not self._can_go_back:
            number = self.recording.finish(is_interrupted=True)
            raise Failed(f"It stopped halfway ({error}), as change {number}. Free some space, then repeat the call.")
        self.recording.drop()
        if isinstance(error, HistoryUnwritable):
            raise Failed(f"{error.strerror}. Nothing was changed. {_WITHOUT_ROOM}") from None
        if isinstance(error, OSError):
            about = (
                error.filename if isinstance(error.filename, str) and self._stage.prefix not in error.filename else ""
            )
            name = self._name(about if self.ctx.confinement.contains(about) else self._current)
            message = f"{name}: {error.strerror or error}. Nothing was changed."
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise DiskFull(f"{message} Free some space; {_WITHOUT_ROOM}") from None
            raise Failed(message) from None
        return None

    def free_room(self) -> None:
        """Let go of what was removed so far. The history has it, but a failure can no longer put it back."""
        self._can_go_back = False
        self._stage.settle()

    def outcome(self, text: str) -> Outcome:
        """After the block: `text` with this change's notes, and its number as the fact `change`."""
        notes = (*self._syntax.notes(), *self.notes)
        if not self.number:
            return Outcome(text, notes=notes)
        changes = (changed(self.number, self.recording.steps, self.ctx.workspace.root),)
        return Outcome(text, notes=notes, facts={"change": self.number}, changes=changes)

    def _name(self, path: str) -> str:
        return quoted(relative(path, self.ctx.cwd))

    def _commit(self) -> None:
        # The change stays pending while the old files go, so that they are found if the worker dies.
        self.notes += [f"{self._name(name)} is left over and could not be removed." for name in self._stage.tidy()]
        for path, stamp in self._views.items():
            self.ctx.saw(path, stamp)
        if self._made:
            self.ctx.made(self._made)
        try:
            self.number = self.recording.finish()
        except HistoryUnwritable as error:
            self.notes.append(f"The change was made, but is not in the history yet. {error.strerror}.")
        if not self.recording.is_recorded:
            self.notes.append("This change was not recorded, so Undo cannot reverse it.")
        elif unsaved := self.recording.unsaved:
            self.notes.append(f"Not saved, so Undo cannot bring back {some(list(map(self._name, unsaved)))}.")


class DiskFull(Failed):
    """The disk of the files that were to change."""
