"""What runs now, and pausing, resuming and stopping it."""

import contextlib
from typing import Any

from starlette.responses import Response

from broker.client.requests import control
from broker.ui.patches import coloured
from broker.ui.rendering import render, url
from broker.ui.visit import Visit
from protocol.limits import KIB
from protocol.setup_error import SetupError

_GLIMPSE_BYTES, _PAGE_BYTES = 4 * KIB, 60 * KIB
_MOST_GLIMPSES = 24
_MOST_ENDED = 3
_DONE = {"running": "Resumed", "paused": "Paused", "stopped": "Stopped"}


def overview(visit: Visit) -> Response:
    agents, outputs = control(visit.home, "now"), {}
    for agent in agents:
        ended = [call for call in agent["calls"] if call["has_ended"]]
        agent["calls"] = [call for call in agent["calls"] if call not in ended[:-_MOST_ENDED]]
        agent["running"] = [call for call in agent["calls"] if not call["has_ended"]]
        agent["questions"] = [it for it in visit.waiting if _is_from(it, agent)]
    writing = [call["id"] for agent in agents for call in agent["running"] if call["output_bytes"] or call["is_job"]]
    for id in writing[:_MOST_GLIMPSES]:
        with contextlib.suppress(SetupError):  # it has just ended
            outputs[id] = _end_of_output(visit, id, _GLIMPSE_BYTES)
    return visit.page("now", agents=agents, outputs=outputs)


def _is_from(question: Any, agent: dict[str, Any]) -> bool:
    """A question belongs to a client, such as `codex`, and so to each of its sessions."""
    return question["root"] == agent["root"] and question["agent"] in (agent["name"], agent["name"].partition("#")[0])


def job(visit: Visit) -> Response:
    id, agents = visit["id"], control(visit.home, "now")
    call = next((call for agent in agents for call in agent["calls"] if call["id"] == id), None)
    return visit.page("job", id=id, call=call, output=_end_of_output(visit, id, _PAGE_BYTES))


def result(visit: Visit) -> Response:
    """Of a call in a timeline. Only the daemon has it, and only for a while."""
    try:
        output = _end_of_output(visit, visit["id"], _GLIMPSE_BYTES)
    except SetupError:
        return render("result", output=None, lines=[])
    return render("result", output=output, lines=coloured(output["summary"]) if output["summary"][:4] == "--- " else [])


def _end_of_output(visit: Visit, id: str, most_bytes: int) -> dict[str, Any]:
    output: dict[str, Any] = control(visit.home, "output", id=id, offset=-most_bytes)
    if output["next_offset"] > most_bytes or output["skipped"]:
        output["text"] = "…\n" + (output["text"].partition("\n")[2] or output["text"])
    return output


def steer(visit: Visit) -> str:
    if (state := visit["state"]) not in _DONE:
        raise SetupError(f"The state must be one of: {', '.join(_DONE)}.")
    whose = {"job": visit["job"]} if visit["job"] else {"agent": visit["agent"]}
    name = control(visit.home, "steer", **whose, state=state, reason=visit["reason"])
    return f"{_DONE[state]} {name}."


def stop(visit: Visit) -> Response:
    agent, job = visit["agent"], visit["job"]
    calls = (call for one in control(visit.home, "now") for call in one["calls"] if job or one["name"] == agent)
    ending = [call["command"] for call in calls if not call["has_ended"] and job in ("", call["id"])]
    after = "The agent is told, and goes on." if job else "Its calls are refused until you resume it."
    return visit.confirm(
        title=f"Stop `{job or agent}`?",
        notes=[f"{'This ends at once.' if ending else 'Nothing is running.'} Files stay as they are. {after}"],
        steps=ending,
        asks_why=True,
        label="Stop",
        action=url("steer", agent=agent, job=job, state="stopped"),
    )
