"""The questions that wait for the user, and the answers that stand."""

from itertools import groupby
from typing import NamedTuple

from starlette.responses import Response

from broker.client import questions
from broker.policy.questions import Choice, Waiting
from broker.ui.patches import Line, coloured
from broker.ui.rendering import digest
from broker.ui.visit import Visit
from protocol.setup_error import SetupError


class Passage(NamedTuple):
    """Stockade's own lines, or lines that the agent wrote."""

    said: list[str]
    quoted: list[Line]


def listing(visit: Visit) -> Response:
    # The card's heading names the workspace.
    messages = (question["message"].replace(f" in {question['root']}\n", "\n", 1) for question in visit.waiting)
    cards = list(zip(visit.waiting, map(_fingerprint, visit.waiting), map(passages, messages), strict=True))
    return visit.page("questions", cards=cards, standing=questions.standing(visit.home))


def answer(visit: Visit) -> str:
    """Without `seen`, it can only be a no, which also takes an answer back."""
    if (choice := visit["choice"]) not in list(Choice):
        raise SetupError(f"The answer must be one of: {', '.join(Choice)}.")
    is_as_seen = any(_fingerprint(it) == visit["seen"] and it["id"] == visit["id"] for it in visit.waiting)
    if not is_as_seen and (visit["seen"] or choice != Choice.NO):
        raise SetupError("That question has changed, or no longer waits. Nothing was answered.")
    return questions.answer(visit.home, visit["id"], Choice(choice))


def _fingerprint(question: Waiting) -> str:
    return digest(ascii([question["id"], question["message"], question["answers"]]))


def passages(message: str) -> list[Passage]:
    found = []
    for bar, group in groupby(message.split("\n"), key=lambda line: line[:2] if line[:2] in ("| ", "+ ") else ""):
        lines = [line.removeprefix(bar) for line in group]
        if bar == "+ ":  # a whole file
            lines = [f"@@ -0,0 +1,{len(lines)} @@", *(f"+{line}" for line in lines)]
        found.append(Passage([], coloured("\n".join(lines))[bar == "+ " :]) if bar else Passage(lines, []))
    return found
