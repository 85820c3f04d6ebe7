"""The user's side of every question: what waits, what stands, and answering. All of it works without a daemon too."""

import os
import time
from typing import TypedDict

from broker.client.requests import NotRunning, control
from broker.policy.questions import Choice, Kind, Waiting
from broker.policy.standing import StandingApprovals
from broker.store.aside import AsideStore, Record
from broker.store.home import Home
from protocol.text import decode, one_line

_MOST_FILES, _MOST_LINES, _MOST_COLUMNS = 20, 60, 400
_KINDS = {"link": ", a link to:", "settings": ", these settings:"}
_SET_ASIDE_ANSWERS = {Choice.ONCE: "put them back", Choice.NO: "leave them out, and keep the copies"}


class Kept(TypedDict):
    """An answer that stands. Answering its id with `no` takes it back."""

    id: str
    root: str
    description: str
    until: float | None
    """Seconds since the epoch; None until it is taken back."""


def waiting(home: Home, *, watching: bool = False) -> list[Waiting]:
    """`watching` is for whoever shows these live, and asks again within 5 s. Connections then wait for an answer."""
    try:
        questions: list[Waiting] = control(home, "approvals", watching=watching)
    except NotRunning:
        questions = []
    return [*questions, *map(_about_set_aside, AsideStore(home).waiting())]


def standing(home: Home) -> list[Kept]:
    return [
        Kept(id=each.id, root=each.root, description=each.describe(), until=each.until)
        for each in StandingApprovals(home, time.time).current()
    ]


def answer(home: Home, id: str, choice: Choice) -> str:
    """Answer a question, or with `no` take an answer back. Returns what to tell the user. Raises SetupError."""
    try:
        return str(control(home, "settle", id=id, choice=choice.value))
    except NotRunning:
        if record := (store := AsideStore(home)).find(id):
            return store.settle(record, keep=choice is not Choice.NO)
        if choice is Choice.NO and (revoked := StandingApprovals(home, time.time).revoke(id)):
            return f"Revoked: {revoked}."
        raise


def _about_set_aside(record: Record) -> Waiting:
    when = time.strftime("%a %H:%M", time.localtime(record.when))
    lines = [f"Set aside during {record.tool} ({when}), since programs outside the sandbox obey them. Put them back?"]
    items, left = [item for item in record.latest() if item.kind != "folder"], _MOST_LINES
    for item in items[:_MOST_FILES]:
        content = decode(record.content(item)).splitlines()
        shown = [line[:_MOST_COLUMNS] for line in content[:left]]
        lines.append(os.path.relpath(item.path, record.root) + _KINDS.get(item.kind, ":"))
        lines += [f"+ {line}" for line in shown]
        lines += [f"(The rest is in {record.folder}/{item.name})"] * (shown != content)
        left -= len(shown)
    if more := len(items[_MOST_FILES:]):
        lines.append(f"And {more:,} more, which {record.folder}/record.json lists.")
    return Waiting(
        id=record.id,
        kind=Kind.SET_ASIDE,
        agent=record.agent,
        root=record.root,
        tools=[record.tool],
        remote=False,
        hosts=[],
        programs=[],
        message="\n".join(map(one_line, lines)),
        choices=list(_SET_ASIDE_ANSWERS),
        answers=_SET_ASIDE_ANSWERS,
        expires_in_s=None,
        set_aside=[one_line(os.path.relpath(item.path, record.root)) for item in items],
    )
