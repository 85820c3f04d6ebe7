"""Reversing several changes at once, by giving their net change the form of a single one."""

import contextlib
import stat
from collections.abc import Iterator

from msgspec.structs import replace

from catalog.context import Context
from catalog.fs import trees
from catalog.fs.history import Entry
from catalog.fs.journal import Header, Journal, State, Step
from catalog.fs.net_steps import NetPath, ordered_steps, read_only_parents
from catalog.fs.undo import Reversal
from catalog.history.change import Change
from catalog.review.net import NetChange, Version
from protocol.errors import Conflict, Failed, OverLimit
from protocol.text import size, some
from protocol.workspace import UNDO_STORE


class Rewind:
    """To its Reversal it stands in for a journal, in which `content_at` is a place in the list of differences."""

    def __init__(self, ctx: Context, net: NetChange, *, force: bool) -> None:
        """Raises, before anything is touched, unless the whole net change can be reversed."""
        self._ctx = ctx
        self._net = net
        self._copies: dict[int, tuple[Journal, State]] = {}
        _require_reversible(net, force=force)
        self.reversal = Reversal(ctx, Entry(0, Header(ctx.agent, "", 0), False, False), self, force=force)
        self.reversal.check()
        if (needed := self.reversal.weight) > trees.recordable_bytes(ctx):
            raise OverLimit(
                f"Nothing was undone: to be undone in its turn, this needs {size(needed)}, and the limit "
                f"is {size(trees.recordable_bytes(ctx))} (limits.undo_change_bytes). Undo the largest changes and "
                "moves by their numbers, then try again."
            )

    @property
    def title(self) -> str:
        newest, oldest = self._net.entries[0], self._net.entries[-1]
        if newest is oldest:
            return f"change {newest.number}: {newest.header.summary}"
        agents = some(sorted({entry.header.agent for entry in self._net.entries}))
        return f"{len(self._net.entries):,} changes by {agents}, from {oldest.number} to {newest.number}"

    @property
    def notes(self) -> list[str]:
        if not (kept := self._net.kept_folders):
            return self._net.notes
        return [*self._net.notes, f"Kept, for holding what these changes did not put there: {self._net.names(kept)}."]

    def run(self) -> tuple[Change, list[str]]:
        """The finished change, and a line for each of its steps."""
        newest, *others = (entry.number for entry in self._net.entries)
        change = Change(
            self._ctx, f"Undo {self.title}", undoes=newest, also_undoes=tuple(others), ignored=self.reversal.ignored
        )
        with self._keeping_moved_files(), change:
            done = list(self.reversal.run(change))
        return change, done

    def steps(self) -> tuple[list[Step], bool]:
        paths = {
            path: NetPath(replace(old.state, content_at=place), now, ignored, _differs_only_in_mode(old.state, now))
            for place, (path, old, now, ignored) in enumerate(self._net.differences)
        }
        return list(ordered_steps(read_only_parents(self._net.present, paths) | paths)), True

    def content(self, state: State) -> Iterator[bytes]:
        if copy := self._copies.get(state.content_at):
            return copy[0].content(copy[1])
        return self._net.content(self._net.differences[state.content_at].old)

    @contextlib.contextmanager
    def _keeping_moved_files(self) -> Iterator[None]:
        """A moved file's only copy is at its new name, which the reversal may clear before it needs the bytes."""
        import tempfile

        with tempfile.TemporaryFile(dir=UNDO_STORE) as file:
            journal = Journal(file)
            for place, (path, old, _, _) in enumerate(self._net.differences):
                if _was_moved(old, path):
                    self._copies[place] = journal, journal.add_content(old.state, self._net.content(old))
            file.flush()
            yield


def _require_reversible(net: NetChange, *, force: bool) -> None:
    if net.damaged:
        raise Failed(
            f"Nothing was undone: the record of change {net.damaged[0]} is damaged. Choose a `since` after it."
        )
    if not net.differences:
        raise Failed(" ".join(["There is nothing to undo: no change that matches still has an effect.", *net.notes]))
    if force:
        return
    forcing = "With force=true it goes ahead and discards that too (Undo can bring it back); dry_run=true shows what."
    if edited := [one.path for one in net.differences if one.old.foreign]:
        raise Conflict(f"Nothing was undone: the user or another agent has also changed {net.names(edited)}. {forcing}")
    if doubtful := next((entry for entry in net.entries if entry.header.doubt and not entry.undone), None):
        raise Conflict(f"Nothing was undone, because of change {doubtful.number}: {doubtful.header.doubt}. {forcing}")


def _differs_only_in_mode(old: State, now: State) -> bool:
    return stat.S_IFMT(old.mode) == stat.S_IFMT(now.mode) and replace(old, mode=now.mode).matches(now)


def _was_moved(old: Version, path: str) -> bool:
    return stat.S_ISREG(old.state.mode) and isinstance(old.source, str) and old.source != path
