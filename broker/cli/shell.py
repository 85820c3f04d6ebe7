"""`stockade shell`."""

import sys

import click

from broker.cli.flags import agent_flags
from broker.client.shell import run_shell
from broker.store.home import Home
from protocol.text import one_line


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, type=click.UNPROCESSED)
@agent_flags
def shell(command: tuple[str, ...], name: str | None, flags: dict[str, object]) -> None:
    """Open a shell, or run one command, in an agent's sandbox.

    \b
    stockade shell                  for the agent that works in this folder
    stockade shell --agent ann
    stockade shell --agent ann -- curl localhost:8000

    It has that agent's files, HOME, /tmp, loopback and hosts, also while the agent is paused or stopped. What you
    change is in the history as the work of `(user)`. With other flags, or with no agent here, it is the sandbox that
    such an agent would get.

    Exits with the command's status, or with 127 if that could not be started.
    """
    ended = run_shell(Home.current(), name, flags, command)
    for note in ended["notes"]:
        click.echo(f"stockade: {one_line(note)}".encode(), err=True)
    if (code := ended["exit_code"]) is None:
        sys.exit(1 if ended["status"] != "failed" else 127)
    sys.exit(code if code >= 0 else 128 - code)
