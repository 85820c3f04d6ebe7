"""`stockade approvals`, `approve` and `deny`."""

import json
import os
import time
from typing import Any

import click

from broker.client.requests import NotRunning, control
from broker.policy.questions import Choice
from broker.policy.standing import EVERY_AGENT, StandingApprovals
from broker.store.aside import AsideStore, Record
from broker.store.home import Home
from protocol.errors import SetupError
from protocol.text import decode, one_line

_MOST_FILES, _MOST_LINES, _MOST_COLUMNS = 20, 60, 400
_KINDS = {"link": ", a link to:", "settings": ", these settings:"}


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print what waits as a JSON list.")
def approvals(as_json: bool) -> None:
    """List the calls and set-aside files that wait for your approval, and the approvals that stand."""
    home = Home.current()
    try:
        waiting = control(home, "approvals")
    except NotRunning:
        waiting = []
    waiting += map(_as_request, AsideStore(home).waiting())
    if as_json:
        click.echo(json.dumps(waiting))
        return
    for request in waiting:
        _show(request)
    if not waiting:
        click.echo("No call is waiting for approval.")
    if standing := StandingApprovals(home, time.time).current():
        click.echo("Standing approvals (`stockade deny ID` takes one back):")
    for each in standing:
        until = "taken back" if each.agent == EVERY_AGENT else time.strftime("%a %H:%M", time.localtime(each.expires))
        click.echo(one_line(f"{each.id}  {each.describe()} in {each.root}, until {until}"))


@click.command()
@click.argument("id")
@click.option("--tool", is_flag=True, help="Also approve this agent's later calls of the same tool.")
@click.option(
    "--workspace",
    is_flag=True,
    help="Also approve all that this agent does inside its workspace, and keep its programs for every agent there.",
)
def approve(id: str, tool: bool, workspace: bool) -> None:
    """Approve a waiting call. It runs, once, when the agent sends it again. Or put back what was set aside."""
    if tool and workspace:
        raise SetupError("Give --tool or --workspace, not both.")
    choice = Choice.TOOL if tool else Choice.WORKSPACE if workspace else Choice.ONCE
    _settle(id, choice)


@click.command()
@click.argument("id")
def deny(id: str) -> None:
    """Refuse a waiting call, leave out what was set aside, or take back an approval."""
    _settle(id, Choice.NO)


def _settle(id: str, choice: Choice) -> None:
    home = Home.current()
    try:
        told = control(home, "settle", id=id, choice=choice.value)
    except NotRunning:
        if record := (store := AsideStore(home)).find(id):
            told = store.settle(record, keep=choice is not Choice.NO)
        elif choice is Choice.NO and (revoked := StandingApprovals(home, time.time).revoke(id)):
            told = f"Revoked: {revoked}."
        else:
            raise
    click.echo(one_line(told))


def _as_request(record: Record) -> dict[str, Any]:
    """In the form of a waiting call. It never expires."""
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
    return {
        "id": record.id,
        "agent": record.agent,
        "root": record.root,
        "tools": [record.tool],
        "remote": False,
        "hosts": [],
        "programs": [],
        "expires_in_s": None,
        "message": "\n".join(map(one_line, lines)),
        "choices": [Choice.ONCE.value, Choice.NO.value],
        "set_aside": [one_line(os.path.relpath(item.path, record.root)) for item in items],
    }


def _show(request: dict[str, Any]) -> None:
    id = request["id"]
    left = "" if (seconds := request["expires_in_s"]) is None else f", for {max(1, round(seconds / 60))} min more"
    click.secho(one_line(f"{id}  {request['agent']} in {request['root']}{left}"), bold=True)
    # The agent wrote part of this. Indented, with its control characters shown, it cannot pose as our lines.
    for line in request["message"].split("\n"):
        click.echo(f"    {one_line(line)}")
    wider = " | ".join(f"--{choice}" for choice in (Choice.TOOL, Choice.WORKSPACE) if choice in request["choices"])
    click.echo(f"  stockade approve {id}{f' [{wider}]' if wider else ''}    stockade deny {id}\n")
