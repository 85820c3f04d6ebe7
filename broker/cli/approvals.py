"""`stockade approvals`, `approve` and `deny`."""

import json
import time
from typing import Any

import click

from broker.client.requests import NotRunning, control
from broker.policy.questions import Choice
from broker.policy.standing import EVERY_AGENT, StandingApprovals
from broker.store.home import Home
from protocol.errors import SetupError
from protocol.text import one_line


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print the waiting calls as a JSON list.")
def approvals(as_json: bool) -> None:
    """List the calls that wait for your approval, and the approvals that stand."""
    home = Home.current()
    try:
        waiting = control(home, "approvals")
    except NotRunning:
        waiting = []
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
    """Approve a waiting call. It runs, once, when the agent sends it again."""
    if tool and workspace:
        raise SetupError("Give --tool or --workspace, not both.")
    choice = Choice.TOOL if tool else Choice.WORKSPACE if workspace else Choice.ONCE
    click.echo(one_line(control(Home.current(), "settle", id=id, choice=choice.value)))


@click.command()
@click.argument("id")
def deny(id: str) -> None:
    """Refuse a waiting call, or take back an approval."""
    home = Home.current()
    try:
        click.echo(one_line(control(home, "settle", id=id, choice=Choice.NO.value)))
    except NotRunning:
        if not (revoked := StandingApprovals(home, time.time).revoke(id)):
            raise
        click.echo(one_line(f"Revoked: {revoked}."))


def _show(request: dict[str, Any]) -> None:
    id = request["id"]
    minutes = max(1, round(request["expires_in_s"] / 60))
    click.secho(one_line(f"{id}  {request['agent']} in {request['root']}, for {minutes} min more"), bold=True)
    # The agent wrote part of this. Indented, with its control characters shown, it cannot pose as our lines.
    for line in request["message"].split("\n"):
        click.echo(f"    {one_line(line)}")
    wider = " | ".join(f"--{choice}" for choice in (Choice.TOOL, Choice.WORKSPACE) if choice in request["choices"])
    click.echo(f"  stockade approve {id}{f' [{wider}]' if wider else ''}    stockade deny {id}\n")
