"""The changes that a review or a rewind is about."""

from collections.abc import Iterator
from typing import NamedTuple, Self

from catalog.context import Context
from catalog.fs.history import Entry, History
from protocol.errors import Invalid
from protocol.moments import MOMENT_FORMS, parse_moment
from protocol.text import quoted, some


class Filter(NamedTuple):
    agent: str | None
    """None for every agent."""
    first_number: int = 0
    first_time: float = 0

    @classmethod
    def of(cls, ctx: Context, since: str | None, *, all_agents: bool) -> Self:
        agent = None if all_agents else ctx.agent
        if since is None or (since.isdecimal() and len(since) < 20):
            return cls(agent, first_number=int(since or 0))
        if moment := parse_moment(since):
            return cls(agent, first_time=moment.timestamp())
        raise Invalid(f"since: {quoted(since)} is not understood. Write a change's number, or {MOMENT_FORMS}.")

    def is_recent(self, entry: Entry) -> bool:
        return entry.number >= self.first_number and entry.header.time >= self.first_time

    def matches(self, entry: Entry) -> bool:
        """A damaged change may be anyone's."""
        return self.is_recent(entry) and (entry.damaged or self.agent in (None, entry.header.agent))

    def entries(self, history: History) -> Iterator[Entry]:
        return filter(self.matches, history.entries())


class Selection(NamedTuple):
    entries: list[Entry]
    """Newest first. An undo is among them like any change, and cancels out with what it undid."""
    notes: list[str]
    """What matches but is left out."""


def select(history: History, wanted: Filter) -> Selection:
    chosen, by_jobs, unrecorded = [], [], []
    undone_by_others: set[int] = set()
    oldest = None
    for entry in history.entries():
        oldest, header = entry, entry.header
        if not wanted.matches(entry):
            if not (entry.undone or entry.interrupted):
                undone_by_others.update((header.undoes, *header.also_undoes))
        elif entry.number in undone_by_others:
            continue
        elif not (header.owned or entry.undone):
            by_jobs.append(str(entry.number))
        elif not header.recorded:
            unrecorded.append(str(entry.number))
        else:
            chosen.append(entry)
    notes = []
    if by_jobs:
        notes.append(f"Left out, since anyone may have made it while a job ran: change {some(by_jobs)}.")
    if unrecorded:
        notes.append(f"Left out, since it was not recorded: change {some(unrecorded)}.")
    if any(entry.header.lost_ignored for entry in chosen):
        notes.append("Some ignored files are left out: the history had no room to keep them.")
    if oldest and oldest.number > max(wanted.first_number, 1) and wanted.is_recent(oldest):
        notes.append(f"The history no longer has what came before change {oldest.number}.")
    return Selection(chosen, notes)
