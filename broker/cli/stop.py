"""`stockade stop`."""

import click

from broker.client.requests import NotRunning, stop_daemon
from broker.store.audit_files import unwritten_warning
from broker.store.home import Home
from protocol.text import one_line


@click.command()
def stop() -> None:
    """Stop the daemon, with its workers and jobs.

    Calls in progress end as worker_lost. Attached stdio agents start a new daemon with their next request.
    A daemon that is suspended or does not answer is ended too.
    """
    home = Home.current()
    try:
        click.echo(f"Stopped the daemon (pid {stop_daemon(home)}).")
    except NotRunning:
        click.echo("No daemon is running.")
    if warning := unwritten_warning(home):
        click.echo(f"stockade: {one_line(warning)}", err=True)
