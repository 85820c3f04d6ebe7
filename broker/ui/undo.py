"""Undoing a file, a change or all since a point, once the user has seen what that does."""

import re
from typing import Any

from starlette.responses import Response

from broker.client.history import text_of
from broker.ui.history import call_for_user
from broker.ui.patches import coloured
from broker.ui.questions import passages
from broker.ui.rendering import digest, url
from broker.ui.visit import Visit
from protocol.setup_error import SetupError

_REMARK = re.compile(r"^\[stockade\] (?:\w+: )?", re.MULTILINE)
_FOR_AGENTS = re.compile(r" (?:With|Pass|Or pass|Stop it first, or pass) force=true[^.]*\.")


class _Protected(Exception):
    """It changes protected paths, and the user has yet to see how."""


def undo(visit: Visit) -> Response | str:
    """Agents go on working meanwhile, so it is planned again, and done only if the plan is the one that was shown."""
    wanted = {"change": visit.number("change") or None, "since": visit["since"] or None, "file": visit["file"] or None}
    if not (wanted["change"] or wanted["since"]):
        raise SetupError("Name a change to undo, or a point to go back to.")
    plan, warning = call_for_user(visit, "Undo", {**wanted, "dry_run": True}), ""
    if plan["isError"]:
        warning, plan = _said(plan), call_for_user(visit, "Undo", {**wanted, "dry_run": True, "force": True})
    if plan["isError"]:
        raise SetupError(_said(plan))
    title, _, rest = text_of(plan).partition("\n")
    steps, dashes, diff = f"\n{rest}".partition("\n--- ")
    seen = digest(title + steps + warning)
    address = {**wanted, "root": visit["root"], "agent": visit["agent"], "seen": seen}

    def ask(question: str, _choices: list[str]) -> str:
        if digest(question) != visit["agreed"]:
            raise _Protected(question)
        return "once"

    if not visit.acts or visit["seen"] != seen:
        return visit.confirm(
            title=f"{title.replace('Would undo', 'Undo', 1)}?",
            warnings=["It has changed while you looked, so nothing was undone."] * visit.acts + _as_warning(warning),
            steps=steps.strip("\n").split("\n"),
            lines=coloured(dashes[1:] + diff),
            notes=["This is a change too, which you can undo."],
            label="Undo anyway" if warning else "Undo",
            action=url("undo", **address),
        )
    try:
        done = call_for_user(visit, "Undo", {**wanted, "force": bool(warning)}, ask)
    except _Protected as asked:
        action = url("undo", **address, agreed=digest(str(asked)))
        return visit.confirm(
            title="Change protected files?", passages=passages(str(asked)), label="Undo", action=action
        )
    if done["isError"]:
        raise SetupError(_said(done))
    report, *remarks = (_REMARK.sub("", block["text"]) for block in done["content"])
    notes = [line for text in remarks for line in text.split("\n") if not line.startswith("Undo with change=")]
    return "\n".join([report.partition("\n")[0], *notes])


def _said(result: dict[str, Any]) -> str:
    return _REMARK.sub("", text_of(result))


def _as_warning(refusal: str) -> list[str]:
    """Why an Undo needs `force`, without the words on how an agent passes that."""
    reason = re.sub(r"^(?:Nothing was|Change \d+ was not) undone[.:] ", "", _FOR_AGENTS.sub("", refusal))
    return [reason[:1].upper() + reason[1:]] if refusal else []
