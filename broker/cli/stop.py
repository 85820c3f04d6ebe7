"""`stockade stop`."""

import click

from broker.client.requests import NotRunning, stop_daemon
from broker.store.home import Home


@click.command()
def stop() -> None:
    """Stop the daemon, with its workers and jobs.

    Calls in progress end as worker_lost. Attached stdio agents start a new daemon with their next request.
    """
    try:
        click.echo(f"Stopped the daemon (pid {stop_daemon(Home.current())}).")
    except NotRunning:
        click.echo("No daemon is running.")
