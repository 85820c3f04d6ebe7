"""`stockade status`."""

import json

import click

from broker.front.client import NotRunning, control
from broker.home import Home


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print everything as one JSON object.")
def status(as_json: bool) -> None:
    """Show the daemon, its agents, workers and jobs. Exits with 1 if none runs."""
    try:
        state = control(Home.current(), "status")
    except NotRunning as error:
        click.echo(error, err=True)
        raise SystemExit(1) from None
    click.echo(json.dumps(state, indent=None if as_json else 2))
