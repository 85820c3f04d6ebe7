"""The beginning and end of a change: its journal goes into the history, or all that it did is put back."""

import errno
import os
import time
from typing import Self

from msgspec.structs import replace

from catalog.confinement import relative
from catalog.context import Context
from catalog.fs.history import History
from catalog.fs.journal import (
    Header,
    HistoryUnwritable,
    Put,
    Step,
    Workplace,
)
from catalog.history.staging import Stage
from catalog.syntax.check import SyntaxCheck
from protocol.errors import Failed
from protocol.outcome import Outcome
from protocol.text import one_line, quoted


class Transaction:
    """The `with` block of a `Change`, and what its operations leave for the end."""

    def __init__(
        self,
        ctx: Context,
        summary: str,
        *,
        record: bool = True,
        undoes: int = 0,
        also_undoes: tuple[int, ...] = (),
        ignored: frozenset[bytes] = frozenset(),
    ) -> None:
        """`summary` is what Changes lists. Without `record`, old content is not kept and there is no size limit.

        The steps for the paths in `ignored` are marked so.
        """
        self.ctx = ctx
        self.notes: list[str] = []
        self.number = 0
        """Its number in the history, after the block. 0 if nothing changed."""
        self._header = Header(
            ctx.agent,
            one_line(summary)[:200],
            time.time(),
            record and not ctx.no_undo,
            undoes,
            has_ignored=bool(ignored),
            also_undoes=also_undoes,
        )
        self._ignored = ignored
        self._history = History(ctx.limits)
        self._syntax = SyntaxCheck(ctx)
        self._views: dict[str, str] = {}
        self._made: dict[str, str] = {}
        self._folder_modes: list[tuple[str, int]] = []
        self._restorable: set[str] = set()
        self._restored: set[str] = set()
        self._weight = 0
        self._steps = 0
        self._current = ""

    def __enter__(self) -> Self:
        try:
            self._token, self._journal = self._history.begin(self._header, self.notes)
        except HistoryUnwritable as error:
            raise Failed(f"{error.strerror}. Nothing was changed.") from None
        self._stage = Stage(self._token, lambda folder: self._log(Workplace(os.fsencode(folder))))
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        self.ctx.shield()
        if error is None:
            try:
                return self._commit()
            except OSError as late:
                error = late
        problems = self._stage.roll_back()
        if problems:
            self._history.drop(self._token, self._journal)
            raise Failed(
                f"The change failed ({error}), and putting things back failed too: {one_line(problems[0])}. "
                f"The old files are beside the new, under names that start with {self._stage.prefix}."
            )
        self._stage.tidy()
        self._history.drop(self._token, self._journal)
        if isinstance(error, HistoryUnwritable):
            raise Failed(f"{error.strerror}. Nothing was changed. Rm with no_undo=true needs no history.") from None
        if isinstance(error, OSError):
            about = (
                error.filename if isinstance(error.filename, str) and self._stage.prefix not in error.filename else ""
            )
            name = quoted(relative(about if self.ctx.confinement.contains(about) else self._current, self.ctx.cwd))
            advice = (
                " Free some space; Rm with no_undo=true needs none."
                if error.errno in (errno.ENOSPC, errno.EDQUOT)
                else ""
            )
            raise Failed(f"{name}: {error.strerror or error}. Nothing was changed.{advice}") from None
        return None

    def outcome(self, text: str) -> Outcome:
        """After the block: `text` with this change's notes, and its number as the fact `change`."""
        notes = (*self._syntax.notes(), *self.notes)
        return Outcome(text, notes=notes, facts={"change": self.number} if self.number else None)

    def _name(self, path: str) -> str:
        return quoted(relative(path, self.ctx.cwd))

    def _log(self, step: Step | Workplace) -> None:
        if step.path in self._ignored and isinstance(step, Put):
            step = replace(step, ignored=True)
        try:
            self._journal.add(step)
            self._journal.file.flush()
        except OSError:
            if self._header.recorded:  # otherwise go on: removing files is the way out of a full disk
                raise
        self._steps += not isinstance(step, Workplace)

    def _commit(self) -> None:
        for folder, mode in reversed(self._folder_modes):
            os.chmod(folder, mode)
        # The journal stays pending while the old files go, so that they are found if the worker dies.
        self.notes += [f"{self._name(name)} is left over and could not be removed." for name in self._stage.tidy()]
        for path, stamp in self._views.items():
            self.ctx.saw(path, stamp)
        if self._made:
            self.ctx.made(self._made)
        if not (self._steps or self._header.undoes):
            return self._history.drop(self._token, self._journal)
        try:
            self.number = self._history.keep(self._token, self._journal)
        except OSError as error:
            self._history.drop(self._token, self._journal)
            self.notes.append(f"The change was made, but Undo cannot reverse it. {error.strerror}.")
        if not self._header.recorded:
            self.notes.append("This change was not recorded, so Undo cannot reverse it.")
        return None
