"""The changes that a listing, a diff or an Undo is about."""

from collections.abc import Iterator
from typing import NamedTuple, Self

from catalog.context import Context
from catalog.history.log import Log
from catalog.history.model import Header
from protocol.errors import Conflict, Failed, Invalid
from protocol.moments import MOMENT_FORMS, parse_moment
from protocol.text import quoted


class ChangeFilter(NamedTuple):
    agent: str | None
    """None for every agent."""
    is_own: bool
    first_number: int = 0
    first_time: float = 0

    @classmethod
    def of(cls, ctx: Context, since: str | None, *, all_agents: bool, agent: str | None) -> Self:
        agent = agent or (None if all_agents else ctx.agent)
        if since is None or (since.isdecimal() and len(since) < 20):
            return cls(agent, agent == ctx.agent, first_number=int(since or 0))
        if moment := parse_moment(since):
            return cls(agent, agent == ctx.agent, first_time=moment.timestamp())
        raise Invalid(f"since: {quoted(since)} is not understood. Write a change's number, or {MOMENT_FORMS}.")

    def is_recent(self, header: Header) -> bool:
        return header.number >= self.first_number and header.time >= self.first_time

    def matches(self, header: Header) -> bool:
        return self.is_recent(header) and header.may_be_by(self.agent)

    def headers(self, log: Log) -> Iterator[Header]:
        return filter(self.matches, log.headers())


class Chosen(NamedTuple):
    headers: list[Header]
    """Newest first."""
    notes: list[str]


def all_in_effect(log: Log, wanted: ChangeFilter) -> Chosen:
    """An undo is among them like any change, and cancels out with what it undid."""
    headers, undone_by_others, oldest = [], set[int](), None
    for oldest in log.headers():
        if not wanted.matches(oldest):
            undone_by_others.update(() if oldest.is_undone or oldest.is_interrupted else oldest.undoes)
        elif oldest.number not in undone_by_others:
            headers.append(oldest)
    is_cut = oldest and oldest.number > max(wanted.first_number, 1) and wanted.is_recent(oldest)
    notes = [f"The history no longer has what came before change {oldest.number}."] if oldest and is_cut else []
    return Chosen(headers, notes)


def numbered(log: Log, number: int) -> Chosen:
    header = next((one for one in log.headers() if one.number <= number), None)
    if header is None or header.number != number:
        raise Failed(f"There is no change {number}. Changes lists them; the history is capped by size and age.")
    if header.is_undone:
        raise Failed(f"Change {number} is already undone. To redo it, undo the Undo that Changes lists.")
    return Chosen([header], [])


def latest(log: Log, wanted: ChangeFilter, root: str, *, force: bool) -> Chosen:
    """It stops at an unsure change, and never passes over one to reverse something older."""
    standing = (it for it in wanted.headers(log) if not (it.is_undone or it.undoes or it.is_passed_over))
    if (header := next(standing, None)) is None:
        whose = "There is" if not wanted.agent else "You have" if wanted.is_own else f"{quoted(wanted.agent)} has"
        raise Failed(f"{whose} no change to undo in {root}.")
    if header.unsure and not force:
        earlier = next(standing, None)
        other = f" To reverse {title([earlier])} instead, give change={earlier.number}." if earlier else ""
        raise Conflict(f"Nothing was undone. {why_it_needs_force(header)}{other}")
    return Chosen([header], [])


def why_it_needs_force(header: Header) -> str:
    return (
        f"Change {header.number} ({header.summary}) is unsure: {header.unsure}. With force=true and dry_run=true you "
        "see what would be reversed, and with force=true alone it is (Undo can bring it back)."
    )


def title(headers: list[Header]) -> str:
    newest, oldest = headers[0], headers[-1]
    if newest is oldest:
        return f"change {newest.number}: {newest.summary}"
    agents = ", ".join(sorted({header.agent for header in headers})[:5])
    return f"{len(headers):,} changes by {agents}, from {oldest.number} to {newest.number}"
