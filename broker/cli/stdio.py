"""`stockade stdio`, for its help and its mistakes. A plain command line never gets here."""

import click

from broker.cli.flags import agent_flags
from broker.client import stdio_shim


@click.command()
@agent_flags
def stdio(name: str | None, flags: dict[str, object]) -> None:
    """Speak MCP on stdin and stdout. This is the command that clients run.

    It attaches to the shared daemon, starts one if none runs, and carries on when the daemon restarts.
    """
    stdio_shim.run(name, flags)
